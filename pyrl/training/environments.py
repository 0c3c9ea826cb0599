"""Every way of naming an environment, turned into a Gymnasium vector environment."""

import copy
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


def _with_own_metadata(env: Env) -> Env:
    """SyncVectorEnv writes its mode into `metadata`, a dict that the whole class shares."""
    env.metadata = copy.copy(env.metadata)
    return env


def make_envs(source: EnvSource, num_envs: int) -> Envs:
    if isinstance(source, VectorEnv):
        if num_envs != source.num_envs:
            raise ValueError(f"num_envs: the VectorEnv has {source.num_envs}, got {num_envs}")
        return source
    if isinstance(source, gym.Env):
        if num_envs != 1:
            raise ValueError("num_envs: one Env cannot be multiplied; pass an id or a factory")
        make = lambda: _with_own_metadata(gym.Wrapper(source))  # noqa: E731
    elif isinstance(source, str) or callable(source):
        make = lambda: _with_own_metadata(gym.Wrapper(_make_one(source)))  # noqa: E731
    else:
        raise TypeError(f"env: expected an id, an Env, a VectorEnv or a factory, got {source!r}")
    # With resets left to the collector, a final observation is never a reference into an array
    # that the reset overwrites.
    return SyncVectorEnv([make] * num_envs, copy=False, autoreset_mode=AutoresetMode.DISABLED)
