"""Deep Q-learning (Mnih et al. 2015), with each of Rainbow's parts and Munchausen as options."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyrl import losses
from pyrl._checks import flag, positive
from pyrl.agents.builder import Builder
from pyrl.agents.exploration import EpsilonOptions, epsilon_greedy
from pyrl.agents.temporal_difference import MunchausenOptions, TDAgent, TDConfig, Transitions
from pyrl.nn.noisy import NoisyMLP
from pyrl.targets import SoftUpdate
from pyrl.training.actions import Choices
from pyrl.training.checkpoint import Part
from pyrl.training.descent import Descent
from pyrl.training.options import option


@dataclass(frozen=True, kw_only=True)
class QOptions(EpsilonOptions):
    double: bool = option(True, flag, "the online network picks the target's action")
    dueling: bool = option(False, flag, "separate outputs for the value and the advantages")


@dataclass(frozen=True, kw_only=True)
class DQNConfig(MunchausenOptions, QOptions, TDConfig):
    noisy: bool = option(False, flag, "explore with learned noise in the weights")
    munchausen_temperature: float = option(0.03, partial(positive, most=1e30), "of the softmax")


class DQN(TDAgent[DQNConfig]):
    """Learns action values for a Discrete action space. Options are `DQNConfig`'s fields.

    `network=` maps a batch of observations, in the space's own structure and dtypes, to shape
    (B, actions), or (B, actions, atoms) if categorical.
    """

    config_class = DQNConfig
    replaceable = ("network", "encoder")

    def _build(self, builder: Builder) -> None:
        config = self.config
        self._actions = Choices(self.action_space, type(self).__name__)
        super()._build(builder)
        output = (self._actions.size, *self._values.shape)
        self.network = builder.network(
            "network", output, dueling=config.dueling, noisy=config.noisy
        )
        self.target_network = self.network.frozen_copy()
        self._move_target = SoftUpdate(self.target_network, self.network)
        self.optimizer = Descent(config, [(self.network.parameters(), config.learning_rate)])
        self._gradient = builder.gradient(self.optimizer.parameters, config.batch_size)
        both = (*self.network.modules(), *self.target_network.modules())
        self._noisy = [module for module in both if isinstance(module, NoisyMLP)]

    def _parts(self) -> dict[str, Part]:
        return {"network": self.network, "target": self.target_network, "adam": self.optimizer}

    def _q(self, out: Tensor) -> Tensor:
        return self._values.mean(self._values.estimate(out))

    def _greedy(self, obs: Any) -> Any:
        return self._values.to_act(self.network.to_act(obs)).argmax(1)

    def _best_action(self, obs: Any) -> Any:
        for mlp in self._noisy:
            mlp.is_noisy = False
        return self._actions.to_env(self._greedy(obs))

    def explore(self, obs: Any, progress: float) -> Any:
        config, random = self.config, self._random
        for mlp in self._noisy[:1]:
            mlp.draw_noise(random)
        obs, epsilon = self._scaling.observation(obs), config.epsilon(progress)
        return self._actions.to_env(
            epsilon_greedy(self._greedy, obs, epsilon, config.num_envs, self._actions.size, random)
        )

    def _target(self, batch: Transitions, action: Tensor) -> Tensor:
        config, values = self.config, self._values
        next_estimates = values.estimate(self.target_network.forward(batch.next_obs))
        if config.munchausen:
            return self._munchausen_target(batch, action, next_estimates)
        if config.double:
            next_q = self._q(self.network.forward(batch.next_obs))
        else:
            next_q = values.mean(next_estimates)
        best = values.of_action(next_estimates, next_q.max(1).indices)
        return values.target(batch.reward, batch.discount, best)

    def _munchausen_target(
        self, batch: Transitions, action: Tensor, next_estimates: Tensor
    ) -> Tensor:
        """The policy's mixture, plus its entropy, has the mean tau * logsumexp(Q / tau)."""
        config, values, tau = self.config, self._values, self.config.munchausen_temperature
        log_policy = (self._q(self.target_network.forward(batch.obs)) / tau).log_softmax(1)
        taken = log_policy.gather(1, action.unsqueeze(1)).squeeze(1)
        bonus = losses.munchausen_bonus(
            tau * taken, config.munchausen_alpha, config.munchausen_floor
        )
        next_policy = (values.mean(next_estimates) / tau).softmax(1)
        entropy = torch.special.entr(next_policy).sum(1)
        mixture = (
            next_estimates * next_policy.view(*next_policy.shape, *[1] * len(values.shape))
        ).sum(1)
        reward = batch.reward + bonus + batch.discount * tau * entropy
        return values.target(reward, batch.discount, mixture)

    def _loss(self, *fields: Any) -> tuple[Tensor, Tensor | None]:
        batch = Transitions(*fields)
        action = self._actions.from_env(batch.action)
        with torch.no_grad():
            target = self._target(batch, action)
        out = self._values.of_action(self.network.to_train(batch.obs), action)
        return self._td_loss(out, target, batch.weight)

    def _error(self, batch: Transitions) -> Tensor | None:
        return self._loss(*batch)[1]

    def update(self, batch: Transitions, progress: float) -> tuple[Any, Any]:
        for mlp in self._noisy:
            mlp.draw_noise(self._random)
        result = self._gradient(self._loss, *batch)
        self.optimizer.descend(progress, self._if_due(self._move_target), self.config.tau)
        return result
