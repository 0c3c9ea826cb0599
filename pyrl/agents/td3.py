"""Twin delayed deterministic policy gradients (Fujimoto et al. 2018)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrl._checks import real
from pyrl.agents.actor_critic import ActorCritic, ActorCriticConfig
from pyrl.agents.builder import Builder
from pyrl.replay import Batch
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

    def _parts(self) -> dict[str, Part]:
        networks = ("actor", "critic", "target_actor", "target_critic")
        return {name: getattr(self, name) for name in (*networks, "actor_optimizer", "critic_optimizer")}

    def _explore_with_actor(self, out: Any) -> Any:
        return np.tanh(out) + self.config.exploration_noise * self._normal(len(out))

    def _target(self, batch: Batch) -> Tensor:
        config = self.config
        action = self.target_actor.forward(batch.next_obs).tanh()
        if config.target_noise:
            noise = self._deliver(self._normal(len(action)) * config.target_noise)
            action = action.add_(noise.clamp_(-config.target_noise_clip, config.target_noise_clip))
            action = action.clamp_(-1, 1)
        lowest = self._lowest_estimate(self.target_critic.forward(batch.next_obs, action))
        return self._values.target(batch.reward, batch.discount, lowest)

    def update(self, batch: Batch, progress: float) -> tuple[Tensor, Tensor | None]:
        config, values = self.config, self._values
        with torch.no_grad():
            target = self._target(batch)
        out = self.critic.to_train(batch.obs, self._actions.from_env(batch.action))
        loss, error = self._td_loss(out, target, batch.weight)
        self.critic_optimizer.descend(loss, progress, self._if_due(self._move_critic), config.tau)

        move_actor = self._if_due(self._move_actor)
        if self.updates % config.actor_every == 0:
            action = self.actor.to_train(batch.obs).tanh()
            q = values.mean(values.estimate(self.critic.to_judge(batch.obs, action, first_only=True)))
            self.actor_optimizer.descend(-q.mean(), progress, move_actor, config.tau)
        elif move_actor:
            move_actor(config.tau)
        return loss, error
