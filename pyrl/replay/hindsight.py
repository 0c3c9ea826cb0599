"""Hindsight experience replay (Andrychowicz et al. 2017): new goals for stored transitions."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from pyrl import _checks, _core
from pyrl._nested import rows_of
from pyrl.replay import schema

STRATEGIES = ("future", "final", "episode")
_GOALS = ("achieved_goal", "desired_goal")

Judge = Callable[[Any, Any, Any], Any]


def check_goals(observation: schema.Schema) -> dict[Any, schema.Schema]:
    if not isinstance(observation, dict) or not all(key in observation for key in _GOALS):
        raise ValueError("hindsight: it needs a Dict observation with " + " and ".join(_GOALS))
    achieved, desired = (observation[key] for key in _GOALS)
    if schema.to_json(achieved) != schema.to_json(desired):
        raise ValueError(f"hindsight: the two goals differ in form: {achieved} and {desired}")
    return observation


@dataclass(frozen=True)
class Hindsight:
    """Makes `sample` and `sample_sequences` replace desired goals by achieved ones.

    Args:
        compute_reward: Takes a batch of achieved goals, one of desired goals and a list of empty
            infos, and gives a reward for each pair.
        strategy: The new goal is what the episode achieved at this step or a later one ("future"),
            at its last stored step ("final"), or at any of its steps ("episode").
        share: The part of a batch that gets new goals.
        compute_terminated: Like `compute_reward`, for whether reaching the goal ends the episode.
            Without it, stored terminations stand.
    """

    compute_reward: Judge
    _: KW_ONLY
    strategy: str = "future"
    share: float = 0.8
    compute_terminated: Judge | None = None

    def __post_init__(self) -> None:
        if not callable(self.compute_reward):
            raise TypeError(f"compute_reward: expected a function, got {self.compute_reward!r}")
        if not (self.compute_terminated is None or callable(self.compute_terminated)):
            raise TypeError(
                f"compute_terminated: expected a function, got {self.compute_terminated!r}"
            )
        object.__setattr__(self, "strategy", _checks.choice("strategy", self.strategy, STRATEGIES))
        object.__setattr__(self, "share", _checks.fraction("share", self.share))

    @classmethod
    def from_env(cls, env: Any, **options: Any) -> Self:
        """With the environment's `compute_reward`, and its `compute_terminated` if it has one."""
        if not hasattr(env, "get_wrapper_attr"):
            inner = getattr(env, "unwrapped", env)
            env = inner.envs[0] if hasattr(inner, "envs") else inner

        def method(name: str) -> Any:
            try:
                return getattr(env, "get_wrapper_attr", env.__getattribute__)(name)
            except AttributeError:
                return None

        if (compute_reward := method("compute_reward")) is None:
            raise ValueError(
                "hindsight: it needs the environment's compute_reward(achieved_goal, desired_goal, "
                f"info), which {env} does not offer in this process"
            )
        return cls(compute_reward, **{"compute_terminated": method("compute_terminated")} | options)

    def _rule(self, observation: schema.Schema) -> _core.Hindsight:
        observation = check_goals(observation)
        achieved = observation["achieved_goal"]
        owners = [key for key, part in observation.items() for _ in schema.fields(part)]
        return _core.Hindsight(self.strategy, self.share, achieved, *map(owners.index, _GOALS))

    def _rewards(self, achieved: Any, desired: Any, count: int) -> Any:
        return self.compute_reward(achieved, desired, [{}] * count)

    def _endings(self, achieved: Any, desired: Any, count: int) -> Any:
        """Gymnasium-Robotics gives one answer for a whole batch, so it is asked pair by pair."""
        judge = self.compute_terminated
        assert judge
        if np.ndim(answer := judge(achieved, desired, [{}] * count)):
            return answer
        return [judge(rows_of(achieved, i), rows_of(desired, i), {}) for i in range(count)]
