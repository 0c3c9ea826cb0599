"""Every way of naming an environment, turned into a Gymnasium vector environment."""

import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from pyrl._extras import import_extra
from pyrl.training.local_envs import Env, LocalEnvs

Envs: TypeAlias = "VectorEnv[Any, Any, Any]"
EnvSource: TypeAlias = "str | Env | Envs | Callable[[], Env]"


def registered_id(env_id: str) -> str:
    """The registered id that `env_id` spells in any letter case, or else `env_id`.

    Registers the Atari or MinAtar games if they are installed and the id may be one of them.
    """
    spelled = env_id.strip().lower()

    def matches() -> list[str]:
        return [known for known in gym.registry if known.lower() == spelled]

    if spelled.startswith("minatar/"):
        if not any(known.startswith("MinAtar/") for known in gym.registry):
            import_extra("minatar.gym", "minatar").register_envs()
    elif not matches() and (spelled.startswith("ale/") or importlib.util.find_spec("ale_py")):
        import_extra("ale_py", "atari")
    return found[0] if len(found := matches()) == 1 else env_id


def named_in_file(env_id: str | None) -> str:
    """Gymnasium would import the module named before a colon, which a file must not cause."""
    if env_id is None or ":" in env_id:
        raise ValueError("env: this agent was built from your own environment; pass it again")
    return env_id


def family(env_id: str) -> str | None:
    """ "atari" or "minatar" for those games' pictures."""
    spec = gym.registry.get(env_id.rpartition(":")[2])
    entry_point = str(spec and spec.entry_point)
    if spec and entry_point.startswith("ale_py") and spec.kwargs.get("obs_type") != "ram":
        return "atari"
    return "minatar" if entry_point.startswith("minatar") else None


@dataclass(frozen=True)
class Portable:
    """A source for another process, which has not run the code that registered the user's ids."""

    source: EnvSource
    spec: EnvSpec | None

    @classmethod
    def of(cls, source: EnvSource) -> "Portable":
        return cls(source, gym.registry.get(source) if isinstance(source, str) else None)

    def arrived(self) -> EnvSource:
        if self.spec and not family(registered_id(self.spec.id)):
            gym.registry[self.spec.id] = self.spec
        return self.source


def can_make_more(source: EnvSource) -> bool:
    return not isinstance(source, gym.Env | VectorEnv)


def make_from_id(env_id: str, preprocess: bool, **options: Any) -> Env:
    try:
        if module := env_id.rpartition(":")[0]:
            importlib.import_module(module)
        if not preprocess or family(env_id) != "atari":
            return gym.make(env_id, **options)
        frames = gym.wrappers.AtariPreprocessing(gym.make(env_id, frameskip=1, **options))
        return gym.wrappers.FrameStackObservation(frames, 4)
    except (gym.error.Error, ModuleNotFoundError) as error:
        raise ValueError(f"env: cannot make {env_id!r}: {error}") from error


def _make_one(source: Any, preprocess: bool) -> Env:
    env = make_from_id(registered_id(source), preprocess) if isinstance(source, str) else source()
    if not isinstance(env, gym.Env):
        raise TypeError(f"env: expected the factory to return a Gymnasium Env, got {env!r}")
    return env


def make_envs(source: EnvSource, num_envs: int, preprocess: bool) -> Envs:
    if isinstance(source, VectorEnv):
        if num_envs != source.num_envs:
            raise ValueError(f"num_envs: the VectorEnv has {source.num_envs}, got {num_envs}")
        return source
    if isinstance(source, gym.Env):
        if num_envs != 1:
            raise ValueError("num_envs: one Env cannot be multiplied; pass an id or a factory")
        return LocalEnvs([source], owned=False)
    if not isinstance(source, str) and not callable(source):
        raise TypeError(f"env: expected an id, an Env, a VectorEnv or a factory, got {source!r}")
    return LocalEnvs([_make_one(source, preprocess) for _ in range(num_envs)], owned=True)
