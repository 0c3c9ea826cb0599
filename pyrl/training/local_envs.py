"""Environments stepped in turn in this process, at a fraction of SyncVectorEnv's cost."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

Env: TypeAlias = "gym.Env[Any, Any]"

LONGEST_HISTORY = 200_000


@dataclass
class History:
    """What brings an environment back to its state, since Gymnasium cannot save one."""

    seed: int
    generator: dict[str, Any] | None = None
    """Its state before the episode's reset; None for the episode that `seed` began."""
    actions: list[Any] = field(default_factory=list)
    whole: bool = True


def stacked(space: Any, items: Sequence[Any]) -> Any:
    if space.shape is not None:
        return np.array(items).astype(space.dtype, casting="same_kind", copy=False)
    if isinstance(space, spaces.Dict):
        return {key: stacked(space[key], [item[key] for item in items]) for key in space}
    return tuple(stacked(part, [item[i] for item in items]) for i, part in enumerate(space))


class LocalEnvs(VectorEnv[Any, Any, Any]):
    """Returns fresh arrays and no infos, and resets only when asked."""

    autoreset_mode = AutoresetMode.DISABLED

    def __init__(self, envs: list[Env], owned: bool) -> None:
        self.envs, self.num_envs, self._owned = envs, len(envs), owned
        self.single_observation_space = envs[0].observation_space
        self.single_action_space = envs[0].action_space
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise ValueError("env: the factory must make a new environment on each call")
        for env in envs[1:]:
            own = env.observation_space, env.action_space
            if own != (self.single_observation_space, self.single_action_space):
                raise ValueError(f"env: the factory's environments differ in their spaces: {own}")
        self.histories: list[History] = []
        self._latest: list[Any] = [None] * len(envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Takes a seed for all, or the option `reset_mask`."""
        if seed is not None:
            return self.replay([History(seed + index) for index in range(self.num_envs)]), {}
        for index in options["reset_mask"].nonzero()[0].tolist():
            env, history = self.envs[index], self.histories[index]
            bits = getattr(env.np_random, "bit_generator", None)
            history.whole = type(bits) is np.random.PCG64
            history.generator, history.actions = bits.state if bits else None, []
            self._latest[index] = env.reset()[0]
        return stacked(self.single_observation_space, self._latest), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        own = actions.copy()  # an environment may write into its action
        results = [env.step(own[index]) for index, env in enumerate(self.envs)]
        for index, history in enumerate(self.histories):
            if len(history.actions) < LONGEST_HISTORY:
                history.actions.append(actions[index])
            else:
                history.whole = False
        obs, reward, terminated, truncated, _ = zip(*results, strict=True)
        self._latest = list(obs)
        return (
            stacked(self.single_observation_space, obs),
            np.array(reward, float).ravel(),
            np.array(terminated, bool).ravel(),
            np.array(truncated, bool).ravel(),
            {},
        )

    def replay(self, histories: list[History]) -> Any:
        """The observations that the histories lead to, or None if an episode ends on the way."""
        self.histories = histories
        for index, (env, history) in enumerate(zip(self.envs, histories, strict=True)):
            obs = env.reset(seed=history.seed)[0]
            if history.generator is not None:
                env.np_random.bit_generator.state = history.generator
                obs = env.reset()[0]
            for action in history.actions:
                obs, _, terminated, truncated, _ = env.step(action.copy())
                if terminated or truncated:
                    return None
            self._latest[index] = obs
        return stacked(self.single_observation_space, self._latest)

    def close_extras(self, **options: Any) -> None:
        for env in self.envs if self._owned else ():
            env.close()
