"""The latest steps of every environment, held by the replay engine until they are learned from."""

from typing import Any, BinaryIO, NamedTuple

import numpy as np
from gymnasium import spaces

from pyrl.replay import ReplayBuffer
from pyrl.returns import gae, n_step_returns
from pyrl.training.collector import Collector, Step


class Segment(NamedTuple):
    """T x N rows in NumPy arrays, time-major, with the two axes merged."""

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    truncated: Any
    counted: Any
    """Which rows are transitions and not NextStep's resets; None for all."""
    extras: dict[str, Any]


class Rollout:
    """Gives each `length` steps once, followed by the `lookahead` steps after them."""

    def __init__(
        self,
        collector: Collector,
        action_space: spaces.Space[Any],
        length: int,
        lookahead: int = 0,
        extras: dict[str, Any] | None = None,
    ) -> None:
        count, held = collector.envs.num_envs, length + lookahead
        self.shape = held, count
        self.added = 0
        self._length = length
        # Reset rows are kept and marked, so that all environments stay level.
        self._marks = np.ones(count, bool) if collector.mode == "NextStep" else None
        self.buffer = ReplayBuffer(
            held * count,
            collector.envs.single_observation_space,
            action_space,
            num_envs=count,
            autoreset_mode=collector.mode if self._marks is None else "Disabled",
            extras=(extras or {}) | ({} if self._marks is None else {"counted": ((), bool)}),
            seed=0,
        )
        self._envs = np.tile(np.arange(count), held)
        self._positions = np.repeat(np.arange(held), count)

    def add(self, step: Step, action: Any, counted: Any, **extras: Any) -> bool:
        """Stores `action` in place of the step's own. Returns whether it is time to `take`."""
        if self._marks is not None:
            extras["counted"] = self._marks if counted is None else counted
        self.buffer.add(step[0], action, *step[2:], **extras)
        self.added += 1
        past_full = self.added - self.shape[0]
        return past_full >= 0 and past_full % self._length == 0

    def take(self) -> Segment:
        core: Any = self.buffer._core
        oldest = self.added % self.shape[0]
        places = (
            self._envs,
            (self._positions + oldest) % self.shape[0] if oldest else self._positions,
        )
        obs, action, reward, next_obs, _, _, _, _, extras, _ = core.gather(*places, None)
        _, terminated, truncated = core.read_outcomes(*places)
        counted = extras.pop("counted", None)
        return Segment(obs, action, reward, next_obs, terminated, truncated, counted, extras)

    def n_step_returns(self, segment: Segment, next_value: Any, n_step: int, gamma: float) -> Any:
        columns = segment.reward, next_value, segment.terminated, segment.truncated
        reward, next_value, *ends = (column.reshape(self.shape) for column in columns)
        return n_step_returns(
            reward, next_value, ends[0], ends[1], n_step=n_step, gamma=gamma
        ).ravel()

    def gae(
        self, segment: Segment, value: Any, next_value: Any, gamma: float, lam: float
    ) -> list[Any]:
        columns = segment.reward, value, next_value, segment.terminated, segment.truncated
        reward, value, next_value, *ends = (column.reshape(self.shape) for column in columns)
        return [
            each.ravel()
            for each in gae(reward, value, next_value, ends[0], ends[1], gamma=gamma, lam=lam)
        ]

    def end_episodes(self) -> None:
        """Cuts the running episodes, as a time limit would."""
        if self.added:
            core: Any = self.buffer._core
            count = self.shape[1]
            newest = np.arange(count), np.full(count, (self.added - 1) % self.shape[0])
            reward, terminated, _ = core.read_outcomes(*newest)
            core.write_outcomes(*newest, reward, terminated, np.ones(count, bool))

    def read(self, file: BinaryIO, added: int) -> None:
        self.buffer, self.added = self.buffer._read_like(file), added
