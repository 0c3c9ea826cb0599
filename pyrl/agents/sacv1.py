"""The first soft actor-critic (Haarnoja et al. 2018a), whose target is a state-value network."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyrl.agents.builder import Builder
from pyrl.agents.sac import SAC, SACConfig
from pyrl.agents.temporal_difference import Transitions
from pyrl.targets import SoftUpdate
from pyrl.training.checkpoint import Part
from pyrl.training.descent import Descent


@dataclass(frozen=True, kw_only=True)
class SACv1Config(SACConfig):
    temperature: float = 0.2
    tune_temperature: bool = False


class SACv1(SAC):
    """As `SAC`. `value=` maps observations to (B, 1), or (B, atoms) if categorical."""

    config_class = SACv1Config
    replaceable = (*SAC.replaceable, "value")

    def _build_target(self, builder: Builder) -> None:
        self.value = builder.network("value", self._values.shape)
        self.target = self.value.frozen_copy()
        self._move_target = SoftUpdate(self.target, self.value)
        self.value_optimizer = Descent(self.config, [(self.value.parameters(), self._critic_rate)])
        self._value_gradient = builder.gradient(self.value.parameters(), self.config.batch_size)

    def _parts(self) -> dict[str, Part]:
        return super()._parts() | {"value": self.value, "value_optimizer": self.value_optimizer}

    def _target(self, batch: Transitions, reward: Tensor, noise: Tensor) -> Tensor:
        next_value = self._values.estimate(self.target(batch.next_obs))
        return self._values.target(reward, batch.discount, next_value)

    def _value_loss(self, noise: Tensor, obs: Any, weight: Tensor) -> tuple[Tensor, Tensor | None]:
        with torch.no_grad():
            target = self._soft_target(self.critic, obs, 0.0, torch.ones_like(weight), noise)
        return self._td_loss(self.value.to_train(obs), target, weight)

    def _step_critic(self, batch: Transitions, progress: float) -> None:
        self.critic_optimizer.descend(progress)
        self._value_gradient(
            self._value_loss, self._normal(len(batch.reward)), batch.obs, batch.weight
        )
        self.value_optimizer.descend(progress, self._if_due(self._move_target), self.config.tau)
