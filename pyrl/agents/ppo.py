"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrl import losses
from pyrl._checks import fraction, positive, whole
from pyrl._nested import rows_of
from pyrl.agents.on_policy import Lessons, OnPolicyAgent, OnPolicyConfig, outputs_for
from pyrl.training.config import batch_rows
from pyrl.training.options import option
from pyrl.training.schedules import linear


@dataclass(frozen=True, kw_only=True)
class PPOConfig(OnPolicyConfig):
    learning_rate: float = 3e-4
    rollout_steps: int = 2048
    batch_size: int = option(64, batch_rows, "transitions in an update")
    epochs: int = option(10, whole, "passes over each rollout")
    clip_range: float = option(0.2, partial(positive, most=1e30), "how far a ratio may leave 1")
    clip_range_floor: float = option(1.0, fraction, "the share of it left at the schedule's end")


class PPO(OnPolicyAgent[PPOConfig]):
    """Several passes over each rollout. Options are `PPOConfig`'s, and modules as `A2C`'s."""

    config_class = PPOConfig

    def _rows_in_an_update(self) -> int:
        return min(self.config.batch_size, super()._rows_in_an_update())

    def _policy_loss(self, surprisal: Tensor, advantage: Tensor, *more: Tensor) -> Tensor:
        old_surprisal, clip = more
        return losses.clipped_surrogate(surprisal, old_surprisal, advantage, clip)

    def _learn_from(self, lessons: Lessons, progress: float) -> list[Any]:
        config, deliver, rows = self.config, self._deliver, len(lessons.advantage)
        clip = np.array(
            config.clip_range * linear(1, config.clip_range_floor, progress), np.float32
        )
        # The policy has not changed since it acted, so its probabilities can wait until now.
        with torch.no_grad():
            acted = deliver(outputs_for(self.actor, lessons.obs, rows))
            old_surprisal = self.policy.surprisal(acted, deliver(lessons.action)).numpy(force=True)
        recorded = []
        for _ in range(config.epochs):
            shuffled = rows_of((*lessons, old_surprisal), self._random.permutation(rows))
            for first in range(0, rows, config.batch_size):
                minibatch = rows_of(shuffled, slice(first, first + config.batch_size))
                recorded.append(self._descend(progress, *minibatch, clip))
        return recorded
