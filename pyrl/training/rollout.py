"""The latest steps of every environment, held by the replay engine until they are learned from."""

from typing import Any, BinaryIO, NamedTuple

import numpy as np
from gymnasium import spaces

from pyrl.replay import ReplayBuffer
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


class Rollout:
    def __init__(self, collector: Collector, action_space: spaces.Space[Any], length: int) -> None:
        count = collector.envs.num_envs
        self.shape = length, count
        self.filled = 0
        # Reset rows are kept and marked, so that all environments stay level.
        self._marks = np.ones(count, bool) if collector.mode == "NextStep" else None
        self.buffer = ReplayBuffer(
            length * count,
            collector.envs.single_observation_space,
            action_space,
            num_envs=count,
            autoreset_mode=collector.mode if self._marks is None else "Disabled",
            extras=None if self._marks is None else {"counted": ((), bool)},
            seed=0,
        )
        self._envs = np.tile(np.arange(count), length)
        self._positions = np.repeat(np.arange(length), count)

    def add(self, step: Step, action: Any, counted: Any) -> bool:
        """Stores `action` in place of the step's own. Returns whether it is time to `take`."""
        if self._marks is None:
            self.buffer.add(step[0], action, *step[2:])
        else:
            marks = self._marks if counted is None else counted
            self.buffer.add(step[0], action, *step[2:], counted=marks)
        self.filled += 1
        return self.filled == self.shape[0]

    def take(self) -> Segment:
        self.filled = 0
        core: Any = self.buffer._core
        obs, action, reward, next_obs, _, _, _, _, extras, *_ = core.gather(
            self._envs, self._positions, None
        )
        _, terminated, truncated = core.read_outcomes(self._envs, self._positions)
        return Segment(obs, action, reward, next_obs, terminated, truncated, extras.get("counted"))

    def end_episodes(self) -> None:
        """Cuts the running episodes, as a time limit would."""
        if self.filled:
            core: Any = self.buffer._core
            count = self.shape[1]
            newest = np.arange(count), np.full(count, self.filled - 1)
            reward, terminated, _ = core.read_outcomes(*newest)
            core.write_outcomes(*newest, reward, terminated, np.ones(count, bool))

    def read(self, file: BinaryIO, filled: int) -> None:
        self.buffer, self.filled = self.buffer._read_like(file), filled
