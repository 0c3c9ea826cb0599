"""Neural Episodic Control (Pritzel et al. 2017)."""

import hashlib
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import nn

from pyrl import losses
from pyrl._checks import fraction, positive, real, whole
from pyrl._nested import fields, map_fields, rows_of
from pyrl.agents.builder import Builder
from pyrl.agents.exploration import EpsilonOptions, epsilon_greedy
from pyrl.agents.off_policy import OffPolicyAgent
from pyrl.nn import dnd
from pyrl.replay import ReplayBuffer
from pyrl.tape import Gradient
from pyrl.training.actions import Choices
from pyrl.training.checkpoint import Part
from pyrl.training.collector import Step
from pyrl.training.config import ReplayConfig, RolloutConfig
from pyrl.training.descent import Descent
from pyrl.training.monitor import diverged
from pyrl.training.options import option
from pyrl.training.rollout import Rollout, Segment


@dataclass(frozen=True, kw_only=True)
class NECConfig(EpsilonOptions, RolloutConfig, ReplayConfig):
    hidden: tuple[int, ...] = (64,)
    learning_rate: float = 1e-4
    buffer_size: int = 100_000
    batch_size: int = 32
    n_step: int = 100
    epsilon_end: float = 0.01
    rollout_steps: int = option(50, whole, "steps of each environment between writes to memory")
    key_size: int = option(32, partial(whole, most=4096), "numbers in a key")
    memory_size: int = option(500_000, partial(whole, most=1 << 31), "entries for each action")
    neighbours: int = option(50, partial(whole, most=10_000), "entries that a value is read from")
    kernel_delta: float = option(
        1e-3, partial(real, least=1e-30, most=1e30), "a weight is 1 / (squared distance + this)"
    )
    memory_alpha: float = option(0.1, fraction, "how far a state seen again moves its value")
    memory_learning_rate: float = option(1e-3, partial(real, most=1e3), "for keys and values")
    memory_clip: float = option(1.0, positive, "bounds each number of their gradients")

    def first_update(self) -> int:
        """Replay is empty until the first steps have their returns."""
        return max(self.learning_starts, (self.rollout_steps + self.n_step) * self.num_envs)


def _state_ids(obs: Any) -> Any:
    """Hashes of the raw observations. Keys would not do, since they drift as the network learns."""
    rows = zip(*fields(obs), strict=True)
    digests = (hashlib.blake2b(b"".join(f.tobytes() for f in row), digest_size=8) for row in rows)
    return np.frombuffer(b"".join(digest.digest() for digest in digests), np.int64)


class NEC(OffPolicyAgent[NECConfig]):
    """Reads each action's value from the returns of similar states. Options are `NECConfig`'s.

    `network=` maps a batch of observations to keys of shape (B, key_size).
    """

    config_class = NECConfig
    replaceable = ("network", "encoder")

    def _build(self, builder: Builder) -> None:
        config, collector = self.config, self._collector
        self._actions = Choices(self.action_space, "NEC")
        self.network = builder.network("network", (config.key_size,))
        self.optimizer = Descent(config, [(self.network.parameters(), config.learning_rate)])
        self._gradient = Gradient(self.optimizer.parameters, self.device, taped_rows=None)
        sizes = config.key_size, config.memory_size, config.neighbours
        self._tables = [
            dnd.DND(*sizes, config.kernel_delta, config.memory_alpha)
            for _ in range(self._actions.size)
        ]
        self.memory = nn.ModuleList(self._tables).to(self.device)
        extras = {"key": (config.key_size, np.float32), "value": ((), np.float32)}
        space = self._actions.network_space
        self._recent = Rollout(collector, space, config.rollout_steps, config.n_step, extras)
        # Its rewards are the N-step returns, which are never refreshed.
        self.buffer = ReplayBuffer(
            config.buffer_size,
            self.observation_space,
            space,
            num_envs=config.num_envs,
            autoreset_mode="NextStep" if collector.mode == "NextStep" else "Disabled",
            directory=config.buffer_directory,
            seed=self._new_seed(),
        )

    def _parts(self) -> dict[str, Part]:
        return {"network": self.network, "adam": self.optimizer, "memory": self.memory}

    def _cut_episodes(self) -> None:
        self._recent.end_episodes()

    def _experience(self) -> tuple[dict[str, Any], list[ReplayBuffer]]:
        return {"rollout_added": self._recent.added}, [self.buffer, self._recent.buffer]

    def _read_experience(self, header: dict[str, Any], snapshot: BinaryIO) -> None:
        super()._read_experience(header, snapshot)
        self._recent.read(snapshot, header["rollout_added"])

    def _best_action(self, obs: Any) -> Any:
        q = dnd.look_up(self._tables, self.network.to_act(obs), count_as_use=False)
        return self._actions.to_env(q.argmax(1))

    def explore(self, obs: Any, progress: float) -> Any:
        config = self.config
        key = self.network.to_act(self._scaling.observation(obs))
        q = dnd.look_up(self._tables, key, count_as_use=True)
        if not np.isfinite(key.sum() + q.sum()):
            raise diverged("a key or a value", self.steps)
        epsilon = 1.0 if self.steps < config.first_update() else config.epsilon(progress)
        greedy = partial(np.argmax, axis=1)
        index = epsilon_greedy(
            greedy, q, epsilon, config.num_envs, self._actions.size, self._random
        )
        self._chosen = index, key, q.max(1)
        return self._actions.to_env(index)

    def remember(self, step: Step) -> None:
        scaling, counted = self._scaling, self._collector.counted
        index, key, value = self._chosen
        if self._recent.add(scaling.to_store(step, counted), index, counted, key=key, value=value):
            self._write(self._recent.take())
        scaling.include(step.obs, counted)

    def _returns(self, segment: Segment) -> Any:
        """Each window bootstraps from max Q as it was when the step after it was taken."""
        config = self.config
        next_value = np.roll(segment.extras["value"], -config.num_envs)
        if (cut := segment.truncated & ~segment.terminated).any():
            keys = self.network.to_act(self._scaling.observation(rows_of(segment.next_obs, cut)))
            next_value[cut] = dnd.look_up(self._tables, keys, count_as_use=False).max(1)
        segment = segment._replace(reward=self._scaling.rewards(segment.reward))
        return self._recent.n_step_returns(segment, next_value, config.n_step, config.gamma)

    def _write(self, segment: Segment) -> None:
        shape = self.config.rollout_steps, self.config.num_envs
        ready = slice(shape[0] * shape[1])
        steps = rows_of(segment._replace(reward=self._returns(segment))[:6], ready)
        obs, action, returns = steps[:3]
        keys, ids = segment.extras["key"][ready], _state_ids(obs)
        for index, table in enumerate(self._tables):
            own = action == index
            if segment.counted is not None:
                own &= segment.counted[ready]
            if own.any():
                table.write(keys[own], returns[own], ids[own])
        self.buffer.extend(
            *map_fields(lambda field: field.reshape(*shape, *field.shape[1:]), steps)
        )

    def replay(self, progress: float) -> Any:
        config = self.config
        batch = self.buffer.sample(config.batch_size)
        order = batch.action.argsort(kind="stable")
        obs = self._scaling.observation(rows_of(batch.obs, order))
        actions, counts = np.unique(batch.action, return_counts=True)
        tables = [self._tables[action] for action in actions]

        def loss_of(obs: Any, returns: torch.Tensor) -> tuple[torch.Tensor, None]:
            q = dnd.read_each(tables, self.network.to_train(obs).split(counts.tolist()))
            return losses.squared(q, returns).mean(), None

        loss, _ = self._gradient(loss_of, obs, batch.reward[order])
        self.optimizer.descend(progress)
        for table in tables:
            table.step(config.memory_learning_rate, config.memory_clip)
        self.updates += 1
        return loss
