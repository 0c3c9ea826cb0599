"""One process of AsyncQ."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from pyrl._nested import rows_of
from pyrl.agents.exploration import epsilon_greedy
from pyrl.agents.values import Scalar
from pyrl.targets import SoftUpdate
from pyrl.training import on_policy, shared_memory
from pyrl.training.collector import Episode
from pyrl.training.rollout import Rollout, Segment

if TYPE_CHECKING:
    from pyrl.agents.asyncq import AsyncQ


class Worker:
    """An agent attached to the shared tensors, with private copies to act and learn with."""

    def __init__(self, index: int, make_agent: "Callable[[], AsyncQ]", descriptor: int) -> None:
        self.agent = agent = make_agent()
        self.index, self.descriptor, config = index, descriptor, agent.config
        shared_memory.attach(agent._shared(), descriptor)
        self.network, self.target = copy.deepcopy(agent.network), agent.target_network.frozen_copy()
        self.reload = SoftUpdate(self.network, agent.network)
        self.reload_target = SoftUpdate(self.target, agent.target_network)
        self.move_target = SoftUpdate(agent.target_network, agent.network)
        self.parameters = list(
            zip(agent.network.parameters(), self.network.parameters(), strict=True)
        )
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
        obs, epsilon, actions = (
            agent._scaling.observation(obs),
            config.epsilon(progress),
            agent._actions,
        )
        index = epsilon_greedy(
            self.greedy, obs, epsilon, config.num_envs, actions.size, agent._random
        )
        return actions.to_env(index), index

    def targets(self, segment: Segment) -> Any:
        config = self.agent.config
        next_q = self.target.to_act(segment.next_obs)
        best = self.greedy(segment.next_obs) if config.double else next_q.argmax(1)
        next_value = next_q[np.arange(len(best)), best]
        return self.rollout.n_step_returns(segment, next_value, config.n_step, config.gamma)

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
