from typing import Any, NamedTuple

import numpy as np

from pyrl.replay import autoreset
from pyrl.training.environments import Envs
from pyrl.training.nested import map_fields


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
        """Transitions over all environments. NextStep's reset rows are not transitions."""
        self.finished: list[Episode] = []
        """Grows with each episode; whoever reads it empties it."""
        self.rewards = np.zeros(envs.num_envs)
        self.lengths = np.zeros(envs.num_envs, np.int64)
        self._running = np.ones(envs.num_envs, bool)

    def reset(self, seed: int) -> None:
        self.obs = _copied(self.envs.reset(seed=seed)[0])
        self.rewards[:], self.lengths[:], self._running[:] = 0, 0, True

    def step(self, action: Any) -> Step:
        next_obs, reward, terminated, truncated, info = self.envs.step(action)
        step = Step(self.obs, action, reward, _copied(next_obs), terminated, truncated, info)
        self.obs = step.next_obs
        self.steps += int(np.count_nonzero(self._running))
        self.rewards += reward * self._running
        self.lengths += self._running

        ended = np.logical_or(terminated, truncated)
        if self.mode == "NextStep":
            self._running = ~ended
        if ended.any():
            for env in np.flatnonzero(ended).tolist():
                self.finished.append(Episode(env, float(self.rewards[env]), int(self.lengths[env])))
            self.rewards[ended], self.lengths[ended] = 0, 0
            if self.mode == "Disabled":
                # The reset clears flags in place in some environments.
                step = step._replace(
                    reward=np.array(reward),
                    terminated=np.array(terminated),
                    truncated=np.array(truncated),
                )
                self.obs = _copied(self.envs.reset(options={"reset_mask": ended})[0])
        return step


def _copied(obs: Any) -> Any:
    """An environment may overwrite the arrays it has returned."""
    return map_fields(np.array, obs)
