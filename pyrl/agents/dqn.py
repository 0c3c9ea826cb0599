"""Deep Q-learning (Mnih et al. 2015), with double, dueling, prioritized and n-step options."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from pyrl import losses
from pyrl._checks import flag, fraction
from pyrl.agents.base import OffPolicyAgent
from pyrl.nn.q_network import QNetwork
from pyrl.optim import Adam
from pyrl.replay import Batch
from pyrl.targets import SoftUpdate
from pyrl.training.checkpoint import Part
from pyrl.training.config import OffPolicyConfig, option
from pyrl.training.environments import EnvSource
from pyrl.training.schedules import linear


@dataclass(frozen=True, kw_only=True)
class DQNConfig(OffPolicyConfig):
    double: bool = option(True, flag, "the online network picks the target's action")
    dueling: bool = option(False, flag, "separate outputs for the value and the advantages")
    epsilon_start: float = option(1.0, fraction, "the first chance of a random action")
    epsilon_end: float = option(0.05, fraction, "the last chance of a random action")
    epsilon_fraction: float = option(0.15, fraction, "the share of the schedule that it falls over")


class DQN(OffPolicyAgent[DQNConfig]):
    """Learns action values for a Discrete action space. Options are `DQNConfig`'s fields.

    Args:
        env: An id, an Env, a VectorEnv, or a function that makes an Env.
        network: Replaces the built-in network. It maps a batch of observations, in the space's
            own structure and dtypes, to values of shape (B, actions), and is trained in place.
    """

    algorithm = "dqn"
    config_class = DQNConfig

    def __init__(self, env: EnvSource, *, network: nn.Module | None = None, **options: Any) -> None:
        super().__init__(env, **options)
        config = self.config
        if not isinstance(self.action_space, spaces.Discrete):
            raise ValueError(f"env: DQN needs a Discrete action space, got {self.action_space}")
        self._actions, self._first_action = int(self.action_space.n), int(self.action_space.start)
        if network is None:
            with self._seeded_torch():
                network = QNetwork(
                    self.observation_space, self._actions, config.hidden, config.dueling
                )
        elif config.dueling:
            raise ValueError("dueling: it shapes the built-in network, and cannot change your own")
        else:
            self._own_networks.append("network")
        self.network = network.to(self.device).eval()
        self.target_network = copy.deepcopy(self.network).requires_grad_(False)
        self._move_target = SoftUpdate(self.target_network, self.network)
        self.optimizer = Adam(
            self.network.parameters(), config.learning_rate, max_grad_norm=config.max_grad_norm
        )

    def _parts(self) -> dict[str, Part]:
        return {"network": self.network, "target": self.target_network, "adam": self.optimizer}

    def _values(self, obs: Any) -> Tensor:
        q: Tensor = self.network(obs)
        if q.ndim != 2 or q.shape[1] != self._actions:
            raise ValueError(f"network: expected shape (B, {self._actions}), got {tuple(q.shape)}")
        return q

    def _best_action(self, obs: Any) -> Any:
        return self._values(obs).argmax(1).cpu().numpy() + self._first_action

    def explore(self, obs: Any, progress: float) -> Any:
        config = self.config
        epsilon = linear(
            config.epsilon_start, config.epsilon_end, progress, config.epsilon_fraction
        )
        at_random = self._random.random(config.num_envs) < epsilon
        if not at_random.any():
            return self._act(obs)
        action = self._random.integers(self._actions, size=config.num_envs) + self._first_action
        return action if at_random.all() else np.where(at_random, action, self._act(obs))

    def update(self, batch: Batch, progress: float) -> tuple[Tensor, Tensor]:
        config = self.config
        with torch.no_grad():
            next_q = self.target_network(batch.next_obs)
            chooser = self.network(batch.next_obs) if config.double else next_q
        # Only this pass may update batch-norm statistics or drop units out.
        self.network.train()
        q = self._values(batch.obs)
        self.network.eval()
        action = batch.action.long() - self._first_action
        error = losses.q_learning_error(q, action, batch.reward, batch.discount, next_q, chooser)
        loss = losses.weighted_mean(losses.huber(error), batch.weight)

        self.optimizer.zero_grad()
        loss.backward()
        scale = linear(1.0, config.learning_rate_floor, progress)
        self.optimizer.param_groups[0]["lr"] = config.learning_rate * scale
        self.updates += 1
        if self.updates % config.target_every:
            self.optimizer.step()
        else:
            self.optimizer.step(target=self._move_target, tau=config.tau)
        return loss.detach(), error.detach()
