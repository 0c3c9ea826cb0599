"""Every way of naming an environment, turned into a Gymnasium vector environment."""

from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

Env: TypeAlias = "gym.Env[Any, Any]"
Envs: TypeAlias = "VectorEnv[Any, Any, Any]"
EnvSource: TypeAlias = "str | Env | Envs | Callable[[], Env]"


def registered_id(env_id: str) -> str:
    """The registered id that `env_id` spells in any letter case, or else `env_id`."""
    matches = [known for known in gym.registry if known.lower() == env_id.strip().lower()]
    return matches[0] if len(matches) == 1 else env_id


def can_make_more(source: EnvSource) -> bool:
    return not isinstance(source, gym.Env | VectorEnv)


def _make_one(source: Any) -> Env:
    try:
        env = gym.make(source) if isinstance(source, str) else source()
    except (gym.error.Error, ModuleNotFoundError) as error:
        raise ValueError(f"env: cannot make {source!r}: {error}") from error
    if not isinstance(env, gym.Env):
        raise TypeError(f"env: expected the factory to return a Gymnasium Env, got {env!r}")
    return env


class _Member(gym.Wrapper[Any, Any, Any, Any]):
    """Shields an environment from the SyncVectorEnv that it is put in."""

    def __init__(self, env: Env, owned: bool) -> None:
        super().__init__(env)
        self._owned = owned
        # SyncVectorEnv writes its mode into this dict, which the environment's whole class shares.
        self.metadata = dict(env.metadata)

    def close(self) -> None:
        """Some Gymnasium releases call this when the vector environment is collected."""
        if self._owned:
            self.env.close()


def make_envs(source: EnvSource, num_envs: int) -> Envs:
    if isinstance(source, VectorEnv):
        if num_envs != source.num_envs:
            raise ValueError(f"num_envs: the VectorEnv has {source.num_envs}, got {num_envs}")
        return source
    if isinstance(source, gym.Env):
        if num_envs != 1:
            raise ValueError("num_envs: one Env cannot be multiplied; pass an id or a factory")
    elif not isinstance(source, str) and not callable(source):
        raise TypeError(f"env: expected an id, an Env, a VectorEnv or a factory, got {source!r}")

    def make() -> Env:
        if isinstance(source, gym.Env):
            return _Member(source, owned=False)
        return _Member(_make_one(source), owned=True)

    # With resets left to the collector, a final observation is never a reference into an array
    # that the reset overwrites.
    return SyncVectorEnv([make] * num_envs, copy=False, autoreset_mode=AutoresetMode.DISABLED)
