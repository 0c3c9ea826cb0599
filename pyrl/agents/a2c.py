"""Synchronous advantage actor-critic (Mnih et al. 2016)."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyrl import losses
from pyrl.agents.on_policy import Lessons, OnPolicyAgent, OnPolicyConfig


@dataclass(frozen=True, kw_only=True)
class A2CConfig(OnPolicyConfig):
    learning_rate: float = 7e-4
    gae_lambda: float = 1.0
    normalize_advantages: bool = False


class A2C(OnPolicyAgent[A2CConfig]):
    """One gradient step on each rollout. Options are `A2CConfig`'s fields.

    `actor=` maps observations to logits, or to a Box's mean on a scale from -1 to 1, and
    `critic=` to (B, 1). The two may share layers.
    """

    config_class = A2CConfig

    def _policy_loss(self, surprisal: Tensor, advantage: Tensor, *more: Tensor) -> Tensor:
        return losses.policy_gradient(surprisal, advantage)

    def _learn_from(self, lessons: Lessons, progress: float) -> list[Any]:
        return [self._descend(progress, *lessons)]
