"""What every agent offers its user. A family adds its loop, and an algorithm its update."""

import abc
import copy
import dataclasses
import logging
import secrets
from collections.abc import Callable
from typing import Any, BinaryIO, ClassVar, Generic, Self, TypeVar

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from pyrl import _archive, _checks, presets
from pyrl._devices import checked_device, delivery_to
from pyrl.agents.builder import Builder
from pyrl.replay import ReplayBuffer, schema
from pyrl.training import bookmark, checkpoint, environments, evaluation, interrupts
from pyrl.training.collector import Collector
from pyrl.training.config import Config
from pyrl.training.environments import EnvSource
from pyrl.training.monitor import REPORT_EVERY, Monitor, Report
from pyrl.training.observations import as_batch
from pyrl.training.scaling import Scaling

ConfigT = TypeVar("ConfigT", bound=Config)

_log = logging.getLogger("pyrl")


class Agent(abc.ABC, Generic[ConfigT]):
    """`env` is an id, an Env, a VectorEnv, or a function that makes an Env.

    `options` are the fields of `config_class`, and your own modules for the names in `replaceable`.
    """

    config_class: type[ConfigT]
    replaceable: ClassVar[tuple[str, ...]]

    def __init__(self, env: EnvSource, **options: Any) -> None:
        given = {name: options.pop(name, None) for name in self.replaceable}
        self._own_modules = {name: module for name, module in given.items() if module is not None}
        if isinstance(env, gym.vector.VectorEnv):
            options = {"num_envs": env.num_envs} | options
        config = self.config_class.from_options(options)
        if config.seed is None:
            config = dataclasses.replace(config, seed=secrets.randbits(31))
        self.config = config
        self.device = checked_device(config.device)
        self.updates = 0
        self._deliver = delivery_to(self.device)
        self._random = np.random.default_rng(config.seed)
        self._monitor = Monitor()
        self._bookmark: bookmark.Bookmark | None = None
        self._just_loaded = False
        self._source = environments.registered_id(env) if isinstance(env, str) else env
        envs = environments.make_envs(self._source, config.num_envs, config.preprocess)
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self._collector = Collector(envs)
        self._observed = schema.from_space("observation_space", self.observation_space)
        self._scaling = Scaling(config, self.observation_space)
        builder = Builder(
            config, self.observation_space, self._own_modules, self.device, self._scaling
        )
        # Networks are made on the CPU, leaving torch's global generator as it was.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._new_seed())
            self._build(builder)
        builder.check_all_used()

    @classmethod
    def from_preset(cls, env_id: str, **options: Any) -> Self:
        """An agent with the environment's tuned settings, if any. `options` override them."""
        env_id = environments.registered_id(env_id)
        preset = presets.find(cls._algorithm(), env_id, environments.family(env_id))
        if preset is None:
            _log.warning("%s has no preset for %s; using the defaults", cls.__name__, env_id)
        else:
            _log.warning("%s uses its preset for %s", cls.__name__, env_id)
            del preset["steps"]
        return cls(env_id, **((preset or {}) | options))

    @classmethod
    def _built_in_class(cls) -> "type[Self]":
        """The same for a user's subclass."""
        return next(base for base in cls.__mro__ if base.__module__.startswith("pyrl.agents."))

    @classmethod
    def _algorithm(cls) -> str:
        return cls._built_in_class().__module__.removeprefix("pyrl.agents.")

    @abc.abstractmethod
    def _build(self, builder: Builder) -> None:
        """Makes the networks and optimisers, and what holds the experience."""

    @abc.abstractmethod
    def _best_action(self, obs: Any) -> Any:
        """From a normalised batch to the environment's actions, both in NumPy."""

    @abc.abstractmethod
    def _run(self, until: int) -> None:
        """Trains until `steps` reaches `until`, or the monitor is stopping."""

    @abc.abstractmethod
    def _parts(self) -> dict[str, checkpoint.Part]:
        """The modules and optimisers that a checkpoint holds."""

    @abc.abstractmethod
    def _cut_episodes(self) -> None:
        """Tells the stored experience that the running episodes will not go on."""

    @abc.abstractmethod
    def _experience(self) -> tuple[dict[str, Any], list[ReplayBuffer]]:
        """Further entries for a checkpoint's header, and its buffers."""

    @abc.abstractmethod
    def _read_experience(self, header: dict[str, Any], snapshot: BinaryIO) -> None: ...

    def _new_seed(self) -> int:
        return int(self._random.integers(2**30))

    def _recipe(self, **options: Any) -> Callable[[], Self]:
        """Builds a new agent like this one in another process, on the CPU, with its own seed."""
        kind, env = self._built_in_class(), environments.Portable.of(self._source)
        own = {"seed": self._new_seed(), "device": "cpu"} | copy.deepcopy(self._own_modules)
        for part in own.values():
            for module in part if isinstance(part, list | tuple) else [part]:
                if isinstance(module, torch.nn.Module):
                    module.cpu()
        options = dataclasses.asdict(self.config) | own | options
        return lambda: kind(env.arrived(), **options)

    @property
    def steps(self) -> int:
        """Environment steps taken so far, over all environments."""
        return self._collector.steps

    def learn(
        self,
        steps: int | float,
        callback: Callable[[Report], object] | None = None,
        *,
        eval_every: int | float | None = None,
        eval_episodes: int = 10,
        eval_env: "EnvSource | None" = None,
    ) -> Self:
        """Takes that many more steps, rounded up to a step of all environments.

        `callback` gets a report every 1,000 steps, after each evaluation and at the end.
        """
        steps = _checks.whole("steps", steps)
        period = _checks.LARGEST if eval_every is None else _checks.whole("eval_every", eval_every)
        eval_episodes = _checks.whole("eval_episodes", eval_episodes)
        if not (callback is None or callable(callback)):
            raise TypeError(f"callback: expected a function of a report, got {callback!r}")
        if self.config.schedule_steps is None:
            self.config = dataclasses.replace(self.config, schedule_steps=steps)
        goal, monitor = self.steps + steps, self._monitor
        monitor.stopping = False
        with interrupts.deferred(self.stop), torch.enable_grad():
            while self.steps < goal and not monitor.stopping:
                next_report, next_eval = ((self.steps // n + 1) * n for n in (REPORT_EVERY, period))
                self._advance(min(goal, next_report, next_eval))
                report = monitor.report(self.steps, self._collector.finished)
                if self.steps >= next_eval:
                    score = self.evaluate(eval_episodes, env=eval_env).mean
                    report = dataclasses.replace(report, eval_return_mean=score)
                if callback:
                    callback(report)
        return self

    def stop(self) -> None:
        """Makes `learn` return after its current step. For a callback or another thread."""
        self._monitor.stopping = True

    def _advance(self, until: int) -> None:
        try:
            if self._collector.obs is None:
                self._enter_episodes()
            self._run(until)
        except BaseException:
            # The environments may have taken a step that the collector has not seen.
            self._collector.obs = None
            raise

    def _enter_episodes(self) -> None:
        saved, self._bookmark = self._bookmark, None
        just_loaded, self._just_loaded = self._just_loaded, False
        if saved and bookmark.return_to(saved, self._collector):
            return
        if just_loaded:
            why = "replaying it gave another observation" if saved else "it could not be saved"
            _log.warning("Starting a new episode in place of the running one: %s", why)
        self._cut_episodes()
        self._scaling.end_episodes()
        self._collector.reset(self._new_seed())

    def _act(self, obs: Any) -> Any:
        return self._best_action(self._scaling.observation(obs))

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
        episodes = _checks.whole("episodes", episodes)
        max_steps = _checks.whole("max_steps", max_steps)
        # Training's seeds start below 2**30.
        own_seed = 2**30 + int(np.random.default_rng(self.config.seed).integers(2**29))
        seed = own_seed if seed is None else _checks.whole("seed", seed, least=0)
        source = self._source if env is None else env
        count = getattr(source, "num_envs", 1)
        envs = environments.make_envs(source, count, self.config.preprocess)
        try:
            seen, actions = envs.single_observation_space, envs.single_action_space
            if schema.from_space("env", seen) != self._observed or actions != self.action_space:
                raise ValueError(f"env: its spaces, {seen} and {actions}, are not the agent's")
            return evaluation.evaluate(envs, self._act, episodes, seed, max_steps)
        finally:
            if environments.can_make_more(source):
                envs.close()
            elif source is self._source:
                self._collector.obs = None

    def close(self) -> None:
        """Closes the environments, unless they were passed in as instances."""
        if environments.can_make_more(self._source):
            self._collector.envs.close()

    def save(self, path: _archive.FilePath) -> None:
        """Writes a checkpoint for `pyrl.load`. A file at `path` stays until this one is whole."""
        tensors = checkpoint.tensors_of(self._parts() | {"scaling": self._scaling})
        for name, tensor in tensors.items():
            if tensor.isnan().any():
                raise FloatingPointError(f"not saved: {name} holds NaN")
        episodes = self._bookmark or bookmark.take(self._collector)
        if episodes:
            tensors["episodes/actions"] = torch.from_numpy(episodes.actions)
        entries, buffers = self._experience()
        header = {
            "algorithm": self._algorithm(),
            "env": self._source if isinstance(self._source, str) else None,
            "own_networks": list(self._own_modules),
            "config": dataclasses.asdict(self.config),
            "steps": self.steps,
            "updates": self.updates,
            "random": self._random.bit_generator.state,
            "episodes": episodes and episodes.facts,
        }
        checkpoint.write(path, header | entries, tensors, buffers)

    @classmethod
    def _rebuilt(
        cls, header: dict[str, Any], env: Any, placement: dict[str, Any], networks: dict[str, Any]
    ) -> Self:
        """A new agent with a checkpoint's settings."""
        source = environments.named_in_file(header["env"]) if env is None else env
        networks = {name: module for name, module in networks.items() if module is not None}
        if sorted(networks) != sorted(header["own_networks"]):
            raise ValueError(
                f"this agent was built with your own modules for {header['own_networks']}, "
                f"and load was given {list(networks)}"
            )
        return cls(source, **header["config"] | placement | networks)

    def _restore(
        self, header: dict[str, Any], tensors: dict[str, Tensor], snapshot: BinaryIO
    ) -> None:
        self._read_experience(header, snapshot)
        try:
            checkpoint.restore(self._parts() | {"scaling": self._scaling}, tensors)
        except (RuntimeError, KeyError) as error:
            raise ValueError(f"the saved weights do not fit the env or network: {error}") from error
        self._collector.steps, self.updates = header["steps"], header["updates"]
        self._random.bit_generator.state = header["random"]
        self._just_loaded = self.steps > 0
        if header["episodes"]:
            actions = tensors["episodes/actions"].numpy()
            self._bookmark = bookmark.Bookmark(header["episodes"], actions)
