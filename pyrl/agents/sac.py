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
from pyrl.agents.temporal_difference import MunchausenOptions, Transitions
from pyrl.nn.networks import Network
from pyrl.nn.policies import SquashedGaussian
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
        self._policy = SquashedGaussian(size)
        self._target_entropy = -size if config.target_entropy is None else config.target_entropy
        start = torch.tensor(math.log(config.temperature), dtype=torch.float32, device=self.device)
        self.log_temperature = nn.Parameter(start)
        actor_side = [*self.actor.parameters(), self.log_temperature]
        self.actor_optimizer = Descent(config, [(actor_side, config.learning_rate)])
        self.critic_optimizer = Descent(config, [(self.critic.parameters(), self._critic_rate)])
        self._build_target(builder)
        rows = config.batch_size
        self._critic_gradient = builder.gradient(self.critic.parameters(), rows)
        self._actor_gradient = builder.gradient(actor_side, rows)

    def _build_target(self, builder: Builder) -> None:
        self.target = self.critic.frozen_copy()
        self._move_target = SoftUpdate(self.target, self.critic)

    def _parts(self) -> dict[str, Part]:
        names = ("actor", "critic", "target", "actor_optimizer", "critic_optimizer")
        parts = {name: getattr(self, name) for name in names}
        return parts | {"log_temperature": nn.ParameterList([self.log_temperature])}

    def _explore_with_actor(self, out: Any) -> Any:
        return self._policy.draw(out, self._random)

    def _soft_target(
        self, critic: Network, obs: Any, reward: Any, discount: Tensor, noise: Tensor
    ) -> Tensor:
        """reward + discount * (min Q - temperature * ln pi), at an action of the current policy.

        The entropy joins the reward, and so shifts a categorical critic's atoms.
        """
        action, log_prob = self._policy.sample(self.actor(obs), noise)
        reward = reward - discount * self.log_temperature.exp() * log_prob
        return self._values.target(reward, discount, self._lowest_estimate(critic(obs, action)))

    def _target(self, batch: Transitions, reward: Tensor, noise: Tensor) -> Tensor:
        return self._soft_target(self.target, batch.next_obs, reward, batch.discount, noise)

    def _critic_loss(self, noise: Tensor, *fields: Any) -> tuple[Tensor, Tensor | None]:
        batch, config = Transitions(*fields), self.config
        taken, reward = self._actions.from_env(batch.action), batch.reward
        with torch.no_grad():
            if config.munchausen:
                scaled = self.log_temperature.exp() * self._policy.log_prob(
                    self.actor(batch.obs), taken
                )
                reward = reward + losses.munchausen_bonus(
                    scaled, config.munchausen_alpha, config.munchausen_floor
                )
            target = self._target(batch, reward, noise)
        return self._td_loss(self.critic.to_train(batch.obs, taken), target, batch.weight)

    def _actor_loss(self, noise: Tensor, obs: Any) -> tuple[Tensor, None]:
        action, log_prob = self._policy.sample(self.actor.to_train(obs), noise)
        twins = self._values.mean(self._values.estimate(self.critic.to_judge(obs, action)))
        each = losses.soft_actor(log_prob, twins.min(0).values, self.log_temperature.detach().exp())
        if self.config.tune_temperature:
            each = each + losses.temperature(self.log_temperature, log_prob, self._target_entropy)
        return each.mean(), None

    def _step_critic(self, batch: Transitions, progress: float) -> None:
        self.critic_optimizer.descend(progress, self._if_due(self._move_target), self.config.tau)

    def update(self, batch: Transitions, progress: float) -> tuple[Any, Any]:
        rows = len(batch.reward)
        result = self._critic_gradient(self._critic_loss, self._normal(rows), *batch)
        self._step_critic(batch, progress)
        if self.updates % self.config.actor_every == 0:
            self._actor_gradient(self._actor_loss, self._normal(rows), batch.obs)
            self.actor_optimizer.descend(progress)
        return result
