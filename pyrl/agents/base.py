"""What every off-policy agent offers its user. An algorithm adds its networks and its update."""

import abc
import contextlib
import dataclasses
import logging
import secrets
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, ClassVar, Generic, Self, TypeVar

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from pyrl import _archive, _checks, _core, presets
from pyrl._devices import checked_device, delivery_to
from pyrl.replay import Batch, PrioritizedReplayBuffer, ReplayBuffer, schema
from pyrl.training import checkpoint, environments, evaluation, off_policy
from pyrl.training.collector import Collector
from pyrl.training.config import OffPolicyConfig
from pyrl.training.environments import EnvSource
from pyrl.training.nested import map_fields
from pyrl.training.observations import as_batch

ConfigT = TypeVar("ConfigT", bound=OffPolicyConfig)

_log = logging.getLogger("pyrl")


class OffPolicyAgent(abc.ABC, Generic[ConfigT]):
    algorithm: ClassVar[str]
    config_class: type[ConfigT]

    def __init__(self, env: EnvSource, **options: Any) -> None:
        if isinstance(env, gym.vector.VectorEnv):
            options = {"num_envs": env.num_envs} | options
        if options.get("seed") is None:
            options = options | {"seed": secrets.randbits(31)}
        self.config = self.config_class.from_options(options)
        self.device = checked_device(self.config.device)
        self.updates = 0
        self._deliver = delivery_to(self.device)
        self._source = environments.registered_id(env) if isinstance(env, str) else env
        self._collector = Collector(environments.make_envs(self._source, self.config.num_envs))
        self.observation_space = self._collector.envs.single_observation_space
        self.action_space = self._collector.envs.single_action_space
        self._random = np.random.default_rng(self.config.seed)
        self._own_networks: list[str] = []
        self.buffer = self._new_buffer()

    def _new_seed(self) -> int:
        return int(self._random.integers(2**30))

    def _buffer_suits_the_card(self) -> bool:
        """The card preallocates and shares no frames, so a large buffer stays on the host."""
        observation = schema.from_space("observation_space", self.observation_space)
        row = [observation, observation, schema.from_space("action_space", self.action_space)]
        needed = self.config.buffer_size * schema.least_bytes(row, may_share_frames=False)
        fits = needed <= 2**30 and len(list(schema.fields(row))) <= _core.MAX_CARD_FIELDS
        return self.device.type == "cuda" and fits

    def _new_buffer(self) -> ReplayBuffer:
        config, envs = self.config, self._collector.envs
        shared = {
            "n_step": config.n_step,
            "gamma": config.gamma,
            "device": self.device,
            "storage_device": self.device if self._buffer_suits_the_card() else None,
            "seed": self._new_seed(),
        }
        if config.prioritized:
            return PrioritizedReplayBuffer.from_env(
                envs, config.buffer_size, alpha=config.priority_alpha, **shared
            )
        return ReplayBuffer.from_env(envs, config.buffer_size, **shared)

    @contextlib.contextmanager
    def _seeded_torch(self) -> Iterator[None]:
        """For building networks on the CPU, leaving torch's global generator as it was."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._new_seed())
            yield

    @classmethod
    def from_preset(cls, env_id: str, **options: Any) -> Self:
        """An agent with the environment's tuned settings, if any. `options` override them."""
        env_id = environments.registered_id(env_id)
        preset = presets.find(cls.algorithm, env_id)
        if preset is None:
            _log.warning("%s has no preset for %s; using the defaults", cls.__name__, env_id)
        else:
            _log.warning("%s uses its preset for %s", cls.__name__, env_id)
            del preset["steps"]
        return cls(env_id, **((preset or {}) | options))

    @abc.abstractmethod
    def _best_action(self, obs: Any) -> Any:
        """NumPy actions for a batch of observations as tensors."""

    @abc.abstractmethod
    def explore(self, obs: Any, progress: float) -> Any: ...

    @abc.abstractmethod
    def update(self, batch: Batch, progress: float) -> tuple[Tensor, Tensor]: ...

    @abc.abstractmethod
    def _parts(self) -> dict[str, checkpoint.Part]:
        """The modules and optimisers that a checkpoint holds."""

    @torch.inference_mode()
    def _act(self, obs: Any) -> Any:
        return self._best_action(map_fields(self._deliver, obs))

    @property
    def steps(self) -> int:
        """Environment steps taken so far, over all environments."""
        return self._collector.steps

    def learn(
        self, steps: int | float, callback: Callable[[off_policy.Report], object] | None = None
    ) -> Self:
        """Takes that many more steps, rounded up to a step of all environments.

        `callback` gets a report every 1,000 steps and at the end.
        """
        steps = _checks.whole("steps", steps)
        if self.config.schedule_steps is None:
            self.config = dataclasses.replace(self.config, schedule_steps=steps)
        if self._collector.obs is None:
            self._start_episodes()
        try:
            off_policy.run(self, self._collector, self.buffer, self.config, steps, callback)
        except BaseException:
            # The environments may have taken a step that the collector has not seen.
            self._collector.obs = None
            raise
        return self

    def _start_episodes(self) -> None:
        self.buffer.end_episodes()
        self._collector.reset(self._new_seed())

    def predict(self, obs: Any) -> Any:
        """The best action for one observation, or for each of a batch."""
        batch, single = as_batch(self.observation_space, obs)
        action = self._act(batch)
        return action[0] if single else action

    def evaluate(
        self,
        episodes: int = 20,
        *,
        env: "EnvSource | None" = None,
        seed: int | None = None,
        max_steps: int = 200_000,
    ) -> evaluation.Evaluation:
        """Plays the best actions in episodes that training has not seen.

        Without `env`, an agent built from an id or a factory makes a new environment, and one
        built from an instance interrupts that one's episode.
        """
        episodes, max_steps = (
            _checks.whole("episodes", episodes),
            _checks.whole("max_steps", max_steps),
        )
        # Training's seeds are below 2**30.
        own_seed = 2**30 + int(np.random.default_rng(self.config.seed).integers(2**29))
        seed = own_seed if seed is None else _checks.whole("seed", seed, least=0)
        source = self._source if env is None else env
        envs = environments.make_envs(source, getattr(source, "num_envs", 1))
        temporary = environments.can_make_more(source)
        try:
            seen, actions = envs.single_observation_space, envs.single_action_space
            same_arrays = schema.from_space("env", seen) == self.buffer._settings.observation
            if not same_arrays or actions != self.action_space:
                raise ValueError(f"env: its spaces, {seen} and {actions}, are not the agent's")
            return evaluation.evaluate(envs, self._act, episodes, seed, max_steps)
        finally:
            if temporary:
                envs.close()
            elif source is self._source and self._collector.obs is not None:
                self._start_episodes()

    def close(self) -> None:
        """Closes the environments, unless they were passed in as instances."""
        if environments.can_make_more(self._source):
            self._collector.envs.close()

    def save(self, path: _archive.FilePath) -> None:
        """Writes a checkpoint for `pyrl.load`. A file at `path` stays until this one is whole."""
        tensors = checkpoint.tensors_of(self._parts())
        for name, tensor in tensors.items():
            if tensor.isnan().any():
                raise FloatingPointError(f"not saved: {name} holds NaN")
        header = {
            "algorithm": self.algorithm,
            "env": self._source if isinstance(self._source, str) else None,
            "own_networks": self._own_networks,
            "config": dataclasses.asdict(self.config),
            "steps": self.steps,
            "updates": self.updates,
            "random": self._random.bit_generator.state,
        }
        checkpoint.write(path, header, tensors, self.buffer)

    @classmethod
    def _rebuilt(
        cls, header: dict[str, Any], env: Any, device: Any, networks: dict[str, Any]
    ) -> Self:
        """A new agent with a checkpoint's settings."""
        # Gymnasium would import the module named before a colon, which a file must not cause.
        if env is None and (header["env"] is None or ":" in header["env"]):
            raise ValueError("env: this agent was built from your own environment; pass it again")
        if sorted(networks) != sorted(header["own_networks"]):
            raise ValueError(
                f"this agent was built with your own modules for {header['own_networks']}, "
                f"and load was given {list(networks)}"
            )
        options = header["config"] | {"device": device} | networks
        return cls(header["env"] if env is None else env, **options)

    def _restore(
        self, header: dict[str, Any], tensors: dict[str, Tensor], snapshot: BinaryIO
    ) -> None:
        fresh = self.buffer._settings
        self.buffer = ReplayBuffer._read(snapshot, self.buffer._placement)
        kept = self.buffer._settings
        for name in ("observation", "action", "autoreset_mode"):
            if getattr(kept, name) != getattr(fresh, name):
                raise ValueError(
                    f"env: the agent was saved with the {name} {getattr(kept, name)}, "
                    f"got {getattr(fresh, name)}"
                )
        try:
            checkpoint.restore(self._parts(), tensors)
        except RuntimeError as error:
            raise ValueError(f"the saved weights do not fit the env or network: {error}") from error
        self._collector.steps, self.updates = header["steps"], header["updates"]
        self._random.bit_generator.state = header["random"]
