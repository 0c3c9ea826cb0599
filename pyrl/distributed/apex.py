"""Ape-X (Horgan et al. 2018): many actors feed prioritized replay, and one learner draws on it."""

import contextlib
import itertools
import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from pyrl import _archive
from pyrl.agents.dqn import DQNConfig
from pyrl.agents.temporal_difference import TDAgent, TDConfig, Transitions
from pyrl.distributed import cluster
from pyrl.distributed.actor import Actor, Delivery, weights_of
from pyrl.distributed.crew import Crew
from pyrl.distributed.options import ApeXOptions
from pyrl.distributed.shard import Shard
from pyrl.distributed.shard_group import ShardGroup
from pyrl.replay import Hindsight, PrioritizedReplayBuffer, schema
from pyrl.training import environments, off_policy
from pyrl.training.monitor import diverged

_log = logging.getLogger("pyrl")

_CHUNKS_AHEAD = 2  # for each actor: one that it plays, and one that waits


@dataclass
class Losses:
    actors_replaced: int = 0
    shards_replaced: int = 0
    transitions_lost: int = 0
    """Those that dead shards held when last heard from, and chunks that were sent to them."""


class _Order(NamedTuple):
    actor_index: int
    actor: Any
    shard_index: int
    shard: Any


def _hindsight(config: TDConfig, env: environments.Portable) -> Hindsight | None:
    source = env.arrived()
    count = getattr(source, "num_envs", 1)
    return config.hindsight_for(environments.make_envs(source, count, config.preprocess))


def check_suits(algorithm: type) -> None:
    if not issubclass(algorithm, TDAgent):
        raise TypeError(
            f"actors: Ape-X takes DQN, Rainbow, DDPG, TD3, SAC or SACv1, got {algorithm.__name__}"
        )


class ApeX:
    """Inside `with ApeX(agent, actors=4):`, `agent.learn` trains from the actors' experience.

    Options are the fields of `ApeXOptions`. `replay` is a folder that `save_replay` wrote.
    """

    def __init__(
        self,
        agent: TDAgent[Any],
        actors: int,
        *,
        replay: _archive.FilePath | None = None,
        **options: Any,
    ) -> None:
        check_suits(type(agent))
        self.agent, self.options = agent, ApeXOptions.from_options(options | {"actors": actors})
        if self.options.actors is None:
            raise TypeError(f"actors: expected a whole number, got {actors!r}")
        if agent.config.buffer_size < self.options.shards:
            raise ValueError(f"shards: expected at most buffer_size, got {self.options.shards}")
        self._actor_count = self.options.actors
        self._replay = None if replay is None else Path(replay).expanduser().absolute()
        self.losses = Losses()
        self._open: contextlib.ExitStack | None = None

    def __enter__(self) -> Self:
        agent, options = self.agent, self.options
        if agent._remote:
            raise RuntimeError("this agent is already training with actors")
        with contextlib.ExitStack() as stack:
            processes = self._actor_count + options.shards
            self._ray = stack.enter_context(cluster.connected(options.ray_address, processes))
            shards = Crew(self._ray, Shard, options.shards, self._shard_arguments)
            stack.callback(shards.close)
            row = [agent._observed] * 2 + [schema.from_space("action_space", agent.action_space)]
            row_bytes = schema.least_bytes(row, may_share_frames=False)
            self._shards = ShardGroup(
                shards, agent.config.batch_size, row_bytes, agent._random, self._note_lost_shard
            )
            self._shards.start(self._replay)
            if agent.steps and not self._shards.size:
                _log.warning("The replay shards start empty, so updates wait for learning_starts")
            self._actors: Crew | None = None
            self._orders: dict[Any, _Order] = {}
            self._next_shard = itertools.cycle(range(options.shards))
            self._published: tuple[int, list[Any]] | None = None
            agent._remote = self._run
            self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        assert self._open
        stack, self._open, self.agent._remote = self._open, None, None
        self._orders, self._published = {}, None
        stack.close()

    @property
    def stored(self) -> int:
        """The transitions in the shards, when last heard from."""
        return self._shards.size if self._open else 0

    def save_replay(self, folder: _archive.FilePath) -> None:
        """Each shard writes a snapshot there, on its own machine."""
        if not self._open:
            raise RuntimeError("save_replay: the shards exist only inside the with block")
        self._shards.save(Path(folder).expanduser().absolute())

    def _shard_arguments(self, index: int) -> tuple[Any, ...]:
        agent, config = self.agent, self.agent.config
        make_buffer = partial(
            PrioritizedReplayBuffer,
            config.buffer_size // self.options.shards,
            agent.observation_space,
            agent.action_space,
            n_step=config.n_step,
            gamma=config.gamma,
            directory=config.buffer_directory,
            seed=agent._new_seed(),
            **config.priorities() or {"alpha": 0},
        )
        env = environments.Portable.of(agent._source)
        return make_buffer, config.hindsight and partial(_hindsight, config, env)

    def _actor_arguments(self, index: int) -> tuple[Any, ...]:
        config, count = self.agent.config, self._actor_count
        own: dict[str, Any] = {"buffer_size": config.num_envs, "buffer_directory": None}
        explores_by_epsilon = isinstance(config, DQNConfig) and not config.noisy
        if self.options.spread_epsilon and explores_by_epsilon and count > 1:
            own["epsilon_end"] = 0.4 ** (1 + 7 * index / (count - 1))
        return self.agent._recipe(**own), self.options.chunk_steps

    def _note_lost_shard(self, index: int, transitions: int) -> None:
        self.losses.shards_replaced += 1
        self.losses.transitions_lost += transitions
        _log.warning(
            "Shard %d died with %s transitions; an empty one replaces it", index, f"{transitions:,}"
        )

    def _weights(self) -> tuple[int, list[Any]]:
        """A version, and a reference to its bytes."""
        agent = self.agent
        # Before the first update only the running statistics change.
        waiting = agent.updates == 0 and agent._scaling.changes_observations
        version = -agent.steps if waiting else agent.updates // self.options.publish_every + 1
        if self._published is None or self._published[0] != version:
            self._published = version, [self._ray.put(weights_of(agent))]
        return self._published

    def _order_chunk(self, actors: Crew, index: int) -> None:
        shard_index = next(self._next_shard)
        order = _Order(index, actors[index], shard_index, self._shards.crew[shard_index])
        request = order.actor.collect.remote(*self._weights(), self.agent.steps, order.shard)
        self._orders[request] = order

    def _next_delivery(self, actors: Crew) -> Delivery | None:
        """Waits a short while for a chunk to arrive, and orders another in its place."""
        ready, _ = self._ray.wait(list(self._orders), timeout=0.5, fetch_local=False)
        if not ready:
            return None
        order = self._orders.pop(ready[0])
        delivery: Delivery | None = None
        try:
            delivery = actors.result(ready[0])
        except ChildProcessError as death:
            if order.actor is actors[order.actor_index]:
                actors.replace(order.actor_index)
                self.losses.actors_replaced += 1
                _log.warning("Actor %d died; a new one replaces it", order.actor_index)
                _log.info("%s", death)
        else:
            assert delivery
            actors.answered(order.actor_index)
            self._shards.note(order.shard_index, order.shard, delivery.holdings)
            self.losses.transitions_lost += delivery.steps * (delivery.holdings is None)
        finally:
            self._order_chunk(actors, order.actor_index)
        return delivery

    def _update(self, progress: float) -> Any:
        agent, batch = self.agent, self._shards.next_batch()
        if batch is None:
            return None
        fields = (*batch.fields, batch.weights(agent.config.beta(progress)))
        loss, error = agent._learn_from(Transitions._make(fields), progress)
        if agent._has_priorities:
            errors = error.numpy(force=True) if isinstance(error, torch.Tensor) else error.copy()
            if not np.isfinite(errors).all():
                raise diverged("the loss", agent.steps)
            self._shards.note_errors(batch, errors)
        return loss

    def _run(self, until: int) -> None:
        """A chunk is ordered only when one is taken in, so the actors cannot outrun the learner."""
        agent = self.agent
        config, collector, monitor = agent.config, agent._collector, agent._monitor
        if self._actors is None:  # only now is the schedule's length known
            self._actors = Crew(self._ray, Actor, self._actor_count, self._actor_arguments)
            assert self._open
            self._open.callback(self._actors.close)
            for index in list(range(self._actor_count)) * _CHUNKS_AHEAD:
                self._order_chunk(self._actors, index)
        enough = min(config.learning_starts, config.buffer_size // 2)
        while (before := collector.steps) < until and not monitor.stopping:
            if (delivery := self._next_delivery(self._actors)) is None:
                continue
            collector.steps += delivery.steps
            collector.finished += delivery.episodes
            for own, state in zip(agent._scaling.moments(), delivery.moments, strict=True):
                own.merge(state)
            if self._shards.size < enough:
                continue
            progress, due = (
                config.progress(before),
                off_policy.updates_due(config, before, collector.steps),
            )
            losses = (self._update(progress) for _ in range(due))
            monitor.note_losses([loss for loss in losses if loss is not None], collector.steps)
