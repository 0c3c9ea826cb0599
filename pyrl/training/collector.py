from typing import Any, NamedTuple

import numpy as np

from pyrl._nested import map_fields
from pyrl.replay import autoreset
from pyrl.training.environments import Envs
from pyrl.training.local_envs import LocalEnvs


class Step(NamedTuple):
    """One row from each environment, in the order of a buffer's `add`."""

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    truncated: Any
    info: dict[str, Any]


class Episode(NamedTuple):
    env: int
    total_reward: float
    length: int


class Collector:
    """Steps a vector environment in any autoreset mode, and keeps count of steps and episodes."""

    def __init__(self, envs: Envs) -> None:
        self.envs = envs
        self.mode = autoreset.mode_name(autoreset.mode_of(envs))
        self.obs: Any = None
        """What the next actions answer; None before `reset`."""
        self.steps = 0
        """Transitions over all environments."""
        self.counted: Any = None
        """Which rows of the last step were transitions and not NextStep's resets; None for all."""
        self.finished: list[Episode] = []
        """Grows with each episode; whoever reads it empties it."""
        self.rewards = np.zeros(envs.num_envs)
        self._rounds = 0
        self._began_at = np.zeros(envs.num_envs, np.int64)
        self._running: Any = None
        self._gives_fresh_arrays = isinstance(envs, LocalEnvs)

    @property
    def lengths(self) -> Any:
        return self._rounds - self._began_at

    def _kept(self, value: Any) -> Any:
        """An environment may overwrite the arrays it has returned."""
        return value if self._gives_fresh_arrays else map_fields(np.array, value)

    def reset(self, seed: int) -> None:
        self.go_on_from(self._kept(self.envs.reset(seed=seed)[0]), 0, 0)

    def go_on_from(self, obs: Any, rewards: Any, lengths: Any) -> None:
        self.obs, self._running = obs, None
        self.rewards[:], self._began_at[:] = rewards, self._rounds - np.asarray(lengths)

    def step(self, action: Any) -> Step:
        *outcome, info = self.envs.step(action)
        next_obs, reward, terminated, truncated = self._kept(tuple(outcome))
        step = Step(self.obs, action, reward, next_obs, terminated, truncated, info)
        self.obs = next_obs
        self._rounds += 1
        self.counted, self._running = self._running, None
        if self.counted is None:
            self.steps += len(reward)
            self.rewards += reward
        else:
            self.steps += int(np.count_nonzero(self.counted))
            self.rewards += reward * self.counted
        ended = np.logical_or(terminated, truncated)
        if np.count_nonzero(ended):
            self._end_episodes(ended)
        return step

    def _end_episodes(self, ended: Any) -> None:
        for env in ended.nonzero()[0].tolist():
            length = self._rounds - int(self._began_at[env])
            self.finished.append(Episode(env, float(self.rewards[env]), length))
        self.rewards[ended] = 0
        self._began_at[ended] = self._rounds + (self.mode == "NextStep")
        if self.mode == "NextStep":
            self._running = ~ended
        elif self.mode == "Disabled":
            self.obs = self._kept(self.envs.reset(options={"reset_mask": ended})[0])
