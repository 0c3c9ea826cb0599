"""Twin delayed deterministic policy gradients (Fujimoto et al. 2018)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrl._checks import real
from pyrl.agents.actor_critic import ActorCritic, ActorCriticConfig
from pyrl.agents.builder import Builder
from pyrl.agents.temporal_difference import Transitions
from pyrl.targets import SoftUpdate
from pyrl.training.checkpoint import Part
from pyrl.training.descent import Descent
from pyrl.training.options import option


@dataclass(frozen=True, kw_only=True)
class TD3Config(ActorCriticConfig):
    actor_every: int = 2
    target_every: int = 2
    exploration_noise: float = option(0.1, real, "its standard deviation, on actions from -1 to 1")
    target_noise: float = option(0.2, real, "the same, for the action in a target")
    target_noise_clip: float = option(0.5, real, "the largest noise in a target")


class TD3(ActorCritic[TD3Config]):
    """A deterministic actor for a bounded Box. Options are `TD3Config`'s fields.

    `actor=` maps observations to (B, action size), before tanh. `critic=` is a pair of modules
    that map observations and actions to (B, 1), or (B, atoms) if categorical.
    """

    config_class = TD3Config

    def _build(self, builder: Builder) -> None:
        super()._build(builder)
        config = self.config
        self.target_actor, self.target_critic = self.actor.frozen_copy(), self.critic.frozen_copy()
        self._move_actor = SoftUpdate(self.target_actor, self.actor)
        self._move_critic = SoftUpdate(self.target_critic, self.critic)
        self.actor_optimizer = Descent(config, [(self.actor.parameters(), config.learning_rate)])
        self.critic_optimizer = Descent(config, [(self.critic.parameters(), self._critic_rate)])
        rows = config.batch_size
        self._critic_gradient = builder.gradient(self.critic.parameters(), rows)
        self._actor_gradient = builder.gradient(self.actor.parameters(), rows)

    def _parts(self) -> dict[str, Part]:
        networks = ("actor", "critic", "target_actor", "target_critic")
        return {
            name: getattr(self, name) for name in (*networks, "actor_optimizer", "critic_optimizer")
        }

    def _explore_with_actor(self, out: Any) -> Any:
        return np.tanh(out) + self.config.exploration_noise * self._normal(len(out))

    def _critic_loss(self, noise: Tensor, *fields: Any) -> tuple[Tensor, Tensor | None]:
        batch, config = Transitions(*fields), self.config
        with torch.no_grad():
            smoothing = (config.target_noise * noise).clamp(
                -config.target_noise_clip, config.target_noise_clip
            )
            action = (self.target_actor(batch.next_obs).tanh() + smoothing).clamp(-1, 1)
            lowest = self._lowest_estimate(self.target_critic(batch.next_obs, action))
            target = self._values.target(batch.reward, batch.discount, lowest)
        out = self.critic.to_train(batch.obs, self._actions.from_env(batch.action))
        return self._td_loss(out, target, batch.weight)

    def _worth(self, obs: Any, raw_action: Tensor) -> Tensor:
        out = self.critic.to_judge(obs, raw_action.tanh(), first_only=True)
        return self._values.mean(self._values.estimate(out)).mean()

    def _actor_loss(self, obs: Any) -> tuple[Tensor, None]:
        return -self._worth(obs, self.actor.to_train(obs)), None

    def _update_critic(self, batch: Transitions, progress: float) -> tuple[Any, Any]:
        result = self._critic_gradient(self._critic_loss, self._normal(len(batch.reward)), *batch)
        self.critic_optimizer.descend(progress, self._if_due(self._move_critic), self.config.tau)
        return result

    def update(self, batch: Transitions, progress: float) -> tuple[Any, Any]:
        config, result = self.config, self._update_critic(batch, progress)
        move_actor = self._if_due(self._move_actor)
        if self.updates % config.actor_every == 0:
            self._actor_gradient(self._actor_loss, batch.obs)
            self.actor_optimizer.descend(progress, move_actor, config.tau)
        elif move_actor:
            move_actor(config.tau)
        return result
