"""Soft actor-critic with a tuned temperature (Haarnoja et al. 2018b)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pyrl import losses
from pyrl._checks import flag, positive
from pyrl.agents.actor_critic import ActorCritic, ActorCriticConfig
from pyrl.agents.builder import Builder
from pyrl.agents.temporal_difference import MunchausenOptions
from pyrl.nn.policies import SquashedGaussian
from pyrl.replay import Batch
from pyrl.targets import SoftUpdate
from pyrl.training.checkpoint import Part
from pyrl.training.descent import Descent
from pyrl.training.options import option, signed


@dataclass(frozen=True, kw_only=True)
class SACConfig(MunchausenOptions, ActorCriticConfig):
    learning_rate: float = 3e-4
    temperature: float = option(1.0, partial(positive, most=1e30), "the entropy's first weight")
    tune_temperature: bool = option(True, flag, "move that weight to hold the target entropy")
    target_entropy: float | None = option(None, signed, "if unset, minus the action's size")


class SAC(ActorCritic[SACConfig]):
    """A stochastic actor for a bounded Box. Options are `SACConfig`'s fields.

    `actor=` maps observations to (B, 2 * action size): the means, then the log standard
    deviations. `critic=` is a pair of modules, as for `TD3`.
    """

    config_class = SACConfig
    _outputs_per_action = 2

    def _build(self, builder: Builder) -> None:
        super()._build(builder)
        config, size = self.config, self._actions.size
        self._policy = SquashedGaussian(size, self.device)
        self._target_entropy = -size if config.target_entropy is None else config.target_entropy
        start = torch.tensor(math.log(config.temperature), device=self.device)
        self.log_temperature = nn.Parameter(start)
        actor_side = [*self.actor.parameters(), self.log_temperature]
        self.actor_optimizer = Descent(config, [(actor_side, config.learning_rate)])
        self.critic_optimizer = Descent(config, [(self.critic.parameters(), self._critic_rate)])
        self._build_target(builder)

    def _build_target(self, builder: Builder) -> None:
        self.target = self.critic.frozen_copy()
        self._move_target = SoftUpdate(self.target, self.critic)

    def _parts(self) -> dict[str, Part]:
        names = ("actor", "critic", "target", "actor_optimizer", "critic_optimizer")
        parts = {name: getattr(self, name) for name in names}
        return parts | {"log_temperature": nn.ParameterList([self.log_temperature])}

    def _explore_with_actor(self, out: Any) -> Any:
        return self._policy.draw(out, self._random)

    def _sample(self, out: Tensor) -> tuple[Tensor, Tensor]:
        return self._policy.sample(out, self._deliver(self._normal(out.shape[0])))

    def _reward(self, batch: Batch, action: Tensor, temperature: Tensor) -> Tensor:
        config = self.config
        if not config.munchausen:
            return batch.reward  # type: ignore[no-any-return]
        log_prob = self._policy.log_prob(self.actor.forward(batch.obs), action)
        return batch.reward + losses.munchausen_bonus(  # type: ignore[no-any-return]
            temperature * log_prob, config.munchausen_alpha, config.munchausen_floor
        )

    def _target(self, batch: Batch, reward: Tensor, temperature: Tensor) -> Tensor:
        """The entropy joins the reward, and so shifts a categorical critic's atoms."""
        action, log_prob = self._sample(self.actor.forward(batch.next_obs))
        lowest = self._lowest_estimate(self.target.forward(batch.next_obs, action))
        reward = reward.addcmul(batch.discount, temperature * log_prob, value=-1)
        return self._values.target(reward, batch.discount, lowest)

    def _fit_critic(self, loss: Tensor, batch: Batch, temperature: Tensor, progress: float) -> None:
        self.critic_optimizer.descend(loss, progress, self._if_due(self._move_target), self.config.tau)

    def update(self, batch: Batch, progress: float) -> tuple[Tensor, Tensor | None]:
        config, values = self.config, self._values
        with torch.no_grad():
            temperature = self.log_temperature.exp()
            taken = self._actions.from_env(batch.action)
            target = self._target(batch, self._reward(batch, taken, temperature), temperature)
        loss, error = self._td_loss(self.critic.to_train(batch.obs, taken), target, batch.weight)
        self._fit_critic(loss, batch, temperature, progress)

        if self.updates % config.actor_every == 0:
            action, log_prob = self._sample(self.actor.to_train(batch.obs))
            twins = values.mean(values.estimate(self.critic.to_judge(batch.obs, action)))
            each = losses.soft_actor(log_prob, twins.min(0).values, temperature)
            if config.tune_temperature:
                each = each + losses.temperature(self.log_temperature, log_prob, self._target_entropy)
            self.actor_optimizer.descend(each.mean(), progress)
        return loss, error
