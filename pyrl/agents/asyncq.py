"""Asynchronous one-step and n-step Q-learning (Mnih et al. 2016)."""

import copy
import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, BinaryIO

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from pyrl._checks import fraction, whole
from pyrl._nested import rows_of
from pyrl.agents.base import Agent
from pyrl.agents.builder import Builder
from pyrl.agents.dqn import QOptions
from pyrl.agents.exploration import epsilon_greedy
from pyrl.agents.values import LossOptions, Scalar
from pyrl.returns import n_step_returns
from pyrl.targets import SoftUpdate
from pyrl.training import environments, on_policy, shared_memory
from pyrl.training.actions import Choices
from pyrl.training.checkpoint import Part
from pyrl.training.collector import Episode
from pyrl.training.config import RolloutConfig, TargetOptions
from pyrl.training.descent import Descent
from pyrl.training.options import option
from pyrl.training.rollout import Rollout, Segment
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
        return [*weights, *self.optimizer.moments().values(), *self._scaling.statistics(), *counters]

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
        config, source = self.config, self._source
        self._counts.zero_()[0] = torch.tensor([self.steps, self.updates])
        self._target_version.fill_(self.updates // config.target_every)
        self._file: IO[bytes] = shared_memory.create(self._shared())
        # A worker has not run the code that registered the user's own ids.
        spec = gym.registry.get(source) if isinstance(source, str) else None
        makers = []
        for index, epsilon in enumerate(self._final_epsilons()):
            own = {"seed": self._new_seed(), "epsilon_end": epsilon} | self._own_modules
            options = dataclasses.asdict(config) | own
            makers.append(partial(_Worker, index, source, spec, options, self._file.fileno()))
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


class _Worker:
    """An agent attached to the shared tensors, with private copies to act and learn with."""

    def __init__(self, index: int, source: Any, spec: Any, options: Any, descriptor: int) -> None:
        if spec and not environments.family(environments.registered_id(source)):
            gym.registry[source] = spec
        self.agent = agent = AsyncQ(source, **options)
        self.index, self.descriptor, config = index, descriptor, agent.config
        shared_memory.attach(agent._shared(), descriptor)
        self.network, self.target = copy.deepcopy(agent.network), agent.target_network.frozen_copy()
        self.reload = SoftUpdate(self.network, agent.network)
        self.reload_target = SoftUpdate(self.target, agent.target_network)
        self.move_target = SoftUpdate(agent.target_network, agent.network)
        self.parameters = list(zip(agent.network.parameters(), self.network.parameters(), strict=True))
        self.buffers = list(zip(agent.network.buffers(), self.network.buffers(), strict=True))
        self.counts, self.shared_version = agent._counts.numpy(), agent._target_version.numpy()
        self.version = -1
        self.values = Scalar(config.huber_threshold if config.loss == "huber" else None)
        self.rollout = Rollout(agent._collector, agent._actions.network_space, config.rollout_steps)
        rows = config.rollout_steps * config.num_envs
        self.gradient = agent._builder.gradient(self.network.parameters(), rows)
        agent._collector.reset(agent._new_seed())

    def __call__(self, until: int) -> tuple[list[Episode], float, int]:
        agent, counts = self.agent, self.counts
        collector, scaling, monitor = agent._collector, agent._scaling, agent._monitor
        monitor.loss_sum, monitor.loss_count, collector.finished = 0.0, 0, []
        while True:
            steps, updates = counts.sum(0).tolist()
            self.refresh(updates)
            if steps >= until:
                return collector.finished, monitor.loss_sum, monitor.loss_count
            progress, before = agent.config.progress(steps), collector.steps
            while not on_policy.fill(self, collector, self.rollout, scaling, progress):
                pass
            segment = self.rollout.take()
            if collector.steps > before:
                self.update(scaling.batch(segment), progress, steps)
                counts[self.index] += collector.steps - before, 1
            if scaling.changes_observations:
                with shared_memory.locked(self.descriptor):
                    scaling.include(segment.obs, segment.counted)

    def refresh(self, updates: int) -> None:
        """The target moves once for each period, whoever sees it end, and is read only whole."""
        self.reload(1.0)
        config = self.agent.config
        if self.version < (due := updates // config.target_every):
            with shared_memory.locked(self.descriptor):
                while self.shared_version < due:
                    self.move_target(config.tau)
                    self.shared_version += 1
                self.reload_target(1.0)
                self.version = int(self.shared_version)

    def greedy(self, obs: Any) -> Any:
        return self.network.to_act(obs).argmax(1)

    def explore(self, obs: Any, progress: float) -> tuple[Any, Any]:
        agent, config = self.agent, self.agent.config
        obs, epsilon, actions = agent._scaling.observation(obs), config.epsilon(progress), agent._actions
        index = epsilon_greedy(self.greedy, obs, epsilon, config.num_envs, actions.size, agent._random)
        return actions.to_env(index), index

    def targets(self, segment: Segment) -> Any:
        config = self.agent.config
        next_q = self.target.to_act(segment.next_obs)
        best = self.greedy(segment.next_obs) if config.double else next_q.argmax(1)
        columns = segment.reward, next_q[np.arange(len(best)), best], segment.terminated, segment.truncated
        return n_step_returns(
            *[column.reshape(self.rollout.shape) for column in columns],
            n_step=config.n_step,
            gamma=config.gamma,
        ).ravel()

    def loss(self, obs: Any, action: Tensor, target: Tensor) -> tuple[Tensor, None]:
        q = self.values.of_action(self.network.to_train(obs), action)
        return self.values.loss(q, target).mean(), None

    def update(self, segment: Segment, progress: float, steps: int) -> None:
        lessons = segment.obs, segment.action, self.targets(segment)
        if segment.counted is not None:
            lessons = rows_of(lessons, segment.counted)
        self.agent._monitor.note_losses([self.gradient(self.loss, *lessons)[0]], steps)
        for shared, own in self.parameters:
            shared.grad = own.grad
        self.agent.optimizer.descend(progress)
        for shared_buffer, own_buffer in self.buffers:
            shared_buffer.copy_(own_buffer)
