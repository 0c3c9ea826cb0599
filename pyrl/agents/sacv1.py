"""The first soft actor-critic (Haarnoja et al. 2018a), whose target is a state-value network."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyrl.agents.builder import Builder
from pyrl.agents.sac import SAC, SACConfig
from pyrl.replay import Batch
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

    def _parts(self) -> dict[str, Part]:
        return super()._parts() | {"value": self.value, "value_optimizer": self.value_optimizer}

    def _target(self, batch: Batch, reward: Tensor, temperature: Tensor) -> Tensor:
        next_value = self._values.estimate(self.target.forward(batch.next_obs))
        return self._values.target(reward, batch.discount, next_value)

    def _fit_critic(self, loss: Tensor, batch: Batch, temperature: Tensor, progress: float) -> None:
        """Then V fits min Q - temperature * ln pi, at an action of the current policy."""
        self.critic_optimizer.descend(loss, progress)
        with torch.no_grad():
            action, log_prob = self._sample(self.actor.forward(batch.obs))
            lowest = self._lowest_estimate(self.critic.forward(batch.obs, action))
            target = self._values.target(-temperature * log_prob, torch.ones_like(log_prob), lowest)
        value_loss, _ = self._td_loss(self.value.to_train(batch.obs), target, batch.weight)
        self.value_optimizer.descend(
            value_loss, progress, self._if_due(self._move_target), self.config.tau
        )
