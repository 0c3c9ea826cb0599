"""What DDPG, TD3 and SAC share: a critic of bounded actions, and an actor that climbs it."""

import abc
import math
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
from torch import Tensor

from pyrl._checks import whole
from pyrl.agents.builder import Builder
from pyrl.agents.temporal_difference import TDAgent, TDConfig, Transitions
from pyrl.training.actions import Controls
from pyrl.training.config import CriticOptions
from pyrl.training.options import option


@dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(CriticOptions, TDConfig):
    hidden: tuple[int, ...] = (256, 256)
    learning_rate_floor: float = 1.0
    max_grad_norm: float = math.inf
    batch_size: int = 256
    train_every: int = 1
    n_step: int = 1
    target_every: int = 1
    tau: float = 0.005
    loss: str = "squared"
    actor_every: int = option(1, whole, "critic steps for each step of the actor")


ActorCriticConfigT = TypeVar("ActorCriticConfigT", bound=ActorCriticConfig)


class ActorCritic(TDAgent[ActorCriticConfigT]):
    """The networks see actions as flat rows from -1 to 1."""

    replaceable: ClassVar[tuple[str, ...]] = ("actor", "critic", "encoder")
    _critics: ClassVar[int] = 2
    _outputs_per_action: ClassVar[int] = 1

    @abc.abstractmethod
    def _explore_with_actor(self, out: Any) -> Any: ...

    @abc.abstractmethod
    def _critic_loss(self, noise: Tensor, *fields: Any) -> tuple[Tensor, Tensor | None]: ...

    def _error(self, batch: Transitions) -> Tensor | None:
        return self._critic_loss(self._deliver(self._normal(len(batch.reward))), *batch)[1]

    def _build(self, builder: Builder) -> None:
        config, name = self.config, type(self).__name__
        self._actions = Controls(self.action_space, name, self.device)
        if not self._actions.bounded:
            raise ValueError(f"env: {name} needs finite action bounds, got {self.action_space}")
        super()._build(builder)
        size = self._actions.size
        self.actor = builder.network("actor", (self._outputs_per_action * size,))
        self.critic = builder.network(
            "critic", self._values.shape, actions=size, members=self._critics
        )
        if not set(self.actor.parameters()).isdisjoint(self.critic.parameters()):
            raise ValueError(
                "critic: it shares weights with the actor, which would inflate its values"
            )
        self._critic_rate = config.critic_learning_rate or config.learning_rate

    def _best_action(self, obs: Any) -> Any:
        return self._actions.to_env(np.tanh(self.actor.to_act(obs)[:, : self._actions.size]))

    def explore(self, obs: Any, progress: float) -> Any:
        config, actions = self.config, self._actions
        if self._collector.steps < config.learning_starts:
            return actions.to_env(self._random.uniform(-1, 1, (config.num_envs, actions.size)))
        out = self.actor.to_act(self._scaling.observation(obs))
        return actions.to_env(self._explore_with_actor(out))

    def _normal(self, rows: int) -> Any:
        """Every draw of a run comes from the one generator, whatever the device."""
        return self._random.standard_normal((rows, self._actions.size), np.float32)

    def _lowest_estimate(self, out: Tensor) -> Tensor:
        return self._values.lowest(self._values.estimate(out))
