"""Asynchronous one-step and n-step Q-learning (Mnih et al. 2016)."""

from dataclasses import dataclass
from functools import partial
from typing import IO, Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from pyrl._checks import fraction, whole
from pyrl.agents.asyncq_worker import Worker
from pyrl.agents.base import Agent
from pyrl.agents.builder import Builder
from pyrl.agents.dqn import QOptions
from pyrl.agents.values import LossOptions
from pyrl.training import shared_memory
from pyrl.training.actions import Choices
from pyrl.training.checkpoint import Part
from pyrl.training.config import RolloutConfig, TargetOptions
from pyrl.training.descent import Descent
from pyrl.training.options import option
from pyrl.training.workers import Workers

_FINAL_EPSILONS = {0.1: 0.4, 0.01: 0.3, 0.5: 0.3}


@dataclass(frozen=True, kw_only=True)
class AsyncQConfig(QOptions, LossOptions, TargetOptions, RolloutConfig):
    hidden: tuple[int, ...] = (64, 64)
    workers: int = option(2, partial(whole, most=256), "processes, each with num_envs environments")
    n_step: int = option(5, whole, "the longest window of rewards in a target, within a rollout")
    epsilon_end: float | None = option(  # type: ignore[assignment]
        None, fraction, "the last chance of a random action; if unset, each worker draws its own"
    )


class AsyncQ(Agent[AsyncQConfig]):
    """Worker processes update one network without replay or locks. Modules are as `DQN`'s.

    The workers start with the first `learn`, and wait between calls until `close`.
    """

    config_class = AsyncQConfig
    replaceable = ("network", "encoder")
    _workers: Workers | None = None

    def _build(self, builder: Builder) -> None:
        config = self.config
        if self.device.type != "cpu":
            raise ValueError(f"device: AsyncQ's workers share memory on the CPU, got {self.device}")
        self._builder = builder
        self._actions = Choices(self.action_space, "AsyncQ")
        self.network = builder.network("network", (self._actions.size,), dueling=config.dueling)
        self.target_network = self.network.frozen_copy()
        self.optimizer = Descent(config, [(self.network.parameters(), config.learning_rate)])
        # Each worker writes only its own row of steps and updates, so that no count is lost.
        self._counts = torch.zeros((config.workers, 2), dtype=torch.int64)
        self._target_version = torch.zeros((), dtype=torch.int64)

    def _parts(self) -> dict[str, Part]:
        return {"network": self.network, "target": self.target_network, "adam": self.optimizer}

    def _shared(self) -> list[Tensor]:
        modules = self.network, self.target_network
        weights = [each for module in modules for each in (*module.parameters(), *module.buffers())]
        counters = self._counts, self._target_version
        return [
            *weights,
            *self.optimizer.moments().values(),
            *(moments.state for moments in self._scaling.moments()),
            *counters,
        ]

    def _best_action(self, obs: Any) -> Any:
        return self._actions.to_env(self.network.to_act(obs).argmax(1))

    def _cut_episodes(self) -> None:
        pass

    def _experience(self) -> tuple[dict[str, Any], list[Any]]:
        return {}, []

    def _read_experience(self, header: dict[str, Any], snapshot: BinaryIO) -> None:
        pass

    def _enter_episodes(self) -> None:
        """The episodes are the workers'."""

    def _final_epsilons(self) -> Any:
        """From the seed alone, so that a resumed run has the same."""
        config = self.config
        chances = _FINAL_EPSILONS if config.epsilon_end is None else {config.epsilon_end: 1.0}
        random = np.random.default_rng(config.seed)
        return random.choice(list(chances), config.workers, p=list(chances.values()))

    def _start_workers(self) -> Workers:
        config = self.config
        self._counts.zero_()[0] = torch.tensor([self.steps, self.updates])
        self._target_version.fill_(self.updates // config.target_every)
        self._file: IO[bytes] = shared_memory.create(self._shared())
        makers = [
            partial(Worker, index, self._recipe(epsilon_end=epsilon), self._file.fileno())
            for index, epsilon in enumerate(self._final_epsilons())
        ]
        return Workers(makers, self._file.fileno())

    def _run(self, until: int) -> None:
        workers, self._workers = self._workers or self._start_workers(), None
        try:
            answers = workers.ask(until)
        finally:
            self._collector.steps, self.updates = self._counts.sum(0).tolist()
        self._workers = workers
        for episodes, loss_sum, loss_count in answers:
            self._collector.finished += episodes
            self._monitor.loss_sum += loss_sum
            self._monitor.loss_count += loss_count

    def close(self) -> None:
        """Also ends the workers."""
        if self._workers:
            self._workers.close()
            self._workers = None
        super().close()
