"""What A2C and PPO share: a policy and a state value, learned from the policy's own rollouts."""

import abc
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
from gymnasium import spaces
from torch import Tensor

from pyrl import losses
from pyrl._checks import flag, fraction, real
from pyrl._nested import rows_of
from pyrl.agents.base import Agent
from pyrl.agents.builder import Builder
from pyrl.nn import policies
from pyrl.nn.networks import BuiltIn, Network
from pyrl.replay import ReplayBuffer
from pyrl.training import on_policy
from pyrl.training.actions import Choices, Controls
from pyrl.training.checkpoint import Part
from pyrl.training.config import CriticOptions, RolloutConfig
from pyrl.training.descent import Descent
from pyrl.training.options import option
from pyrl.training.rollout import Rollout, Segment

_ROWS_PER_PASS = 1024


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(CriticOptions, RolloutConfig):
    hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    learning_rate_floor: float = 1.0
    adam_eps: float = 1e-5
    max_grad_norm: float = 0.5
    gae_lambda: float = option(0.95, fraction, "GAE's lambda; 1 is the plain return")
    entropy_weight: float = option(0.0, real, "the weight of the entropy bonus")
    value_weight: float = option(0.5, real, "the weight of the value loss")
    normalize_advantages: bool = option(True, flag, "standardise them over each rollout")
    log_std: float = option(
        0.0, partial(real, least=-20, most=5), "the first log spread, on actions from -1 to 1"
    )


class Lessons(NamedTuple):
    """A rollout's transitions in NumPy arrays, with targets that stay fixed for all its updates."""

    obs: Any
    action: Any
    advantage: Any
    value_target: Any


OnPolicyConfigT = TypeVar("OnPolicyConfigT", bound=OnPolicyConfig)


def outputs_for(network: Network, obs: Any, rows: int) -> Any:
    """In parts, which bounds the memory that a long rollout of images takes."""
    if rows <= _ROWS_PER_PASS:
        return network.to_act(obs)
    parts = [slice(first, first + _ROWS_PER_PASS) for first in range(0, rows, _ROWS_PER_PASS)]
    return np.concatenate([network.to_act(rows_of(obs, part)) for part in parts])


class OnPolicyAgent(Agent[OnPolicyConfigT]):
    replaceable = ("actor", "critic", "encoder")

    @abc.abstractmethod
    def _learn_from(self, lessons: Lessons, progress: float) -> list[Any]: ...

    @abc.abstractmethod
    def _policy_loss(self, surprisal: Tensor, advantage: Tensor, *more: Tensor) -> Tensor:
        """For each sample. `more` is what `_descend` was given after the lessons."""

    def _rows_in_an_update(self) -> int:
        return self.config.rollout_steps * self.config.num_envs

    def _build(self, builder: Builder) -> None:
        config, space, name = self.config, self.action_space, type(self).__name__
        self._actions: Choices | Controls
        self.policy: policies.Categorical | policies.Gaussian
        if isinstance(space, spaces.Discrete):
            self._actions, self.policy = Choices(space, name), policies.Categorical()
        elif isinstance(space, spaces.Box):
            self._actions = Controls(space, name, self.device)
            self.policy = policies.Gaussian(self._actions.size, config.log_std).to(self.device)
        else:
            raise ValueError(f"env: {name} needs a Discrete or Box action space, got {space}")
        self.actor = builder.network("actor", (self._actions.size,), last_gain=0.01)
        self.critic = builder.network("critic", (), shared_encoder=True, last_gain=1.0)
        groups = [
            ([*self.actor.parameters(), *self.policy.parameters()], config.learning_rate),
            (list(self.critic.parameters()), config.critic_learning_rate or config.learning_rate),
        ]
        self.optimizer = Descent(config, groups)
        self._gradient = builder.gradient(self.optimizer.parameters, self._rows_in_an_update())
        self._rollout = Rollout(self._collector, self._actions.network_space, config.rollout_steps)

    def _parts(self) -> dict[str, Part]:
        return {name: getattr(self, name) for name in ("actor", "critic", "policy", "optimizer")}

    def _cut_episodes(self) -> None:
        self._rollout.end_episodes()

    def _experience(self) -> tuple[dict[str, Any], list[ReplayBuffer]]:
        return {"rollout_added": self._rollout.added}, [self._rollout.buffer]

    def _read_experience(self, header: dict[str, Any], snapshot: BinaryIO) -> None:
        self._rollout.read(snapshot, header["rollout_added"])

    def _run(self, until: int) -> None:
        on_policy.run(
            self, self._collector, self._rollout, self._scaling, self.config, self._monitor, until
        )

    def _best_action(self, obs: Any) -> Any:
        return self._actions.to_env(self.policy.best(self.actor.to_act(obs)))

    def explore(self, obs: Any, progress: float) -> tuple[Any, Any]:
        """The draw is stored unclipped, since that is what has a probability."""
        drawn = self.policy.draw(self.actor.to_act(self._scaling.observation(obs)), self._random)
        return self._actions.to_env(drawn), drawn

    def update(self, segment: Segment, progress: float) -> list[Any]:
        config, rows = self.config, len(segment.reward)
        value = outputs_for(self.critic, segment.obs, rows)
        next_value = outputs_for(self.critic, segment.next_obs, rows)
        targets = self._rollout.gae(segment, value, next_value, config.gamma, config.gae_lambda)
        lessons = Lessons(segment.obs, segment.action, *targets)
        if segment.counted is not None:
            lessons = Lessons(*rows_of(lessons, segment.counted))
        advantage = lessons.advantage
        if config.normalize_advantages and len(advantage) > 1:
            standardised = (advantage - advantage.mean()) / (advantage.std() + np.float32(1e-8))
            lessons = lessons._replace(advantage=standardised)
        return self._learn_from(lessons, progress) if len(advantage) else []

    def _outputs(self, obs: Any) -> tuple[Tensor, Tensor]:
        """The actor's and the critic's, running a shared encoder once."""
        actor, critic = self.actor, self.critic
        if isinstance(actor, BuiltIn) and isinstance(critic, BuiltIn):
            return actor.to_train_with(critic, obs)
        return actor.to_train(obs), critic.to_train(obs)

    def _loss(
        self, obs: Any, action: Tensor, advantage: Tensor, value_target: Tensor, *more: Tensor
    ) -> tuple[Tensor, None]:
        config = self.config
        out, value = self._outputs(obs)
        policy_loss = self._policy_loss(self.policy.surprisal(out, action), advantage, *more)
        loss = (policy_loss + config.value_weight * losses.squared(value, value_target)).mean()
        if config.entropy_weight:
            loss = loss - config.entropy_weight * self.policy.entropy(out)
        return loss, None

    def _descend(self, progress: float, *lessons_and_more: Any) -> Any:
        loss, _ = self._gradient(self._loss, *lessons_and_more)
        self.optimizer.descend(progress)
        self.updates += 1
        return loss
