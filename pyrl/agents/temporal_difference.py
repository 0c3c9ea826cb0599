"""Agents whose critic learns from its own later estimates: the options for replay and its loss."""

import abc
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from pyrl import _core, losses
from pyrl._checks import flag, fraction, real
from pyrl.agents.builder import Builder
from pyrl.agents.off_policy import OffPolicyAgent
from pyrl.agents.values import Categorical, Scalar, ValueOptions
from pyrl.replay import PrioritizedReplayBuffer, ReplayBuffer, schema
from pyrl.targets import SoftUpdate
from pyrl.training.collector import Step
from pyrl.training.config import ReplayConfig, TargetOptions, exponent
from pyrl.training.goals import HindsightOptions, warn_if_rewards_differ
from pyrl.training.monitor import diverged
from pyrl.training.options import Options, option
from pyrl.training.schedules import linear


@dataclass(frozen=True, kw_only=True)
class TDConfig(HindsightOptions, ValueOptions, TargetOptions, ReplayConfig):
    prioritized: bool = option(False, flag, "replay in proportion to the TD error")
    priority_alpha: float = option(0.6, exponent, "the priorities' exponent")
    priority_beta: float = option(0.4, fraction, "the importance weights' exponent; rises to 1")
    lap: bool = option(False, flag, "loss-adjusted priorities, in place of the plain ones")
    pal: bool = option(False, flag, "LAP's expected gradient, from uniform replay")
    lap_alpha: float = option(0.4, exponent, "the exponent of LAP and PAL")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pal and (self.prioritized or self.lap):
            raise ValueError("pal: it needs uniform replay; turn prioritized and lap off")

    def priorities(self) -> dict[str, Any] | None:
        """The options of a prioritized buffer, or None for uniform replay."""
        if self.lap:
            return {"alpha": self.lap_alpha, "beta": 0, "eps": 0}
        return {"alpha": self.priority_alpha} if self.prioritized else None

    def beta(self, progress: float) -> float:
        weighted = self.prioritized and not self.lap
        return linear(self.priority_beta, 1.0, progress) if weighted else 0.0


@dataclass(frozen=True, kw_only=True)
class MunchausenOptions(Options):
    munchausen: bool = option(False, flag, "add the scaled log-policy to each reward")
    munchausen_alpha: float = option(0.9, fraction, "the weight of that bonus")
    munchausen_floor: float = option(
        -1.0, partial(real, least=-1e30, most=0), "the scaled log-policy is clipped at this"
    )


class Transitions(NamedTuple):
    """The part of a batch that a critic learns from."""

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    discount: Any
    weight: Any


TDConfigT = TypeVar("TDConfigT", bound=TDConfig)


class TDAgent(OffPolicyAgent[TDConfigT]):
    @abc.abstractmethod
    def update(self, batch: Transitions, progress: float) -> tuple[Any, Any]:
        """One gradient step. Returns what `_td_loss` gave, as `Gradient` does."""

    @abc.abstractmethod
    def _error(self, batch: Transitions) -> Tensor | None:
        """What `update` would give as the errors, for a batch of tensors, without the step."""

    def _build(self, builder: Builder) -> None:
        config = self.config
        self._has_priorities = config.prioritized or config.lap
        self._hindsight = config.hindsight_for(self._collector.envs)
        self.buffer = self._new_buffer()
        huber = config.loss == "huber" or config.lap or config.pal
        scalar = Scalar(config.huber_threshold if huber else None)
        self._values = Categorical(config, self.device) if config.categorical else scalar

    def _buffer_suits_the_card(self) -> bool:
        """The card preallocates and shares no frames, so a large buffer stays on the host."""
        row = [self._observed, self._observed, schema.from_space("action_space", self.action_space)]
        needed = self.config.buffer_size * schema.least_bytes(row, may_share_frames=False)
        fits = needed <= 2**30 and len(list(schema.fields(row))) <= _core.MAX_CARD_FIELDS
        return (
            self.device.type == "cuda"
            and fits
            and not (self._hindsight or self.config.buffer_directory)
        )

    def _new_buffer(self) -> ReplayBuffer:
        config = self.config
        options = {
            "n_step": config.n_step,
            "gamma": config.gamma,
            "device": None if self.device.type == "cpu" else self.device,
            "storage_device": self.device if self._buffer_suits_the_card() else None,
            "directory": config.buffer_directory,
            "seed": self._new_seed(),
        } | (config.priorities() or {})
        kind = PrioritizedReplayBuffer if self._has_priorities else ReplayBuffer
        return kind.from_env(self._collector.envs, config.buffer_size, **options)

    def remember(self, step: Step) -> None:
        if self._hindsight and self.steps == self.config.num_envs:
            stored = step._replace(reward=self.config.shaped(step.reward))
            warn_if_rewards_differ(self._hindsight, stored)
        super().remember(step)

    def _learn_from(self, batch: Transitions, progress: float) -> tuple[Any, Any]:
        self.updates += 1
        return self.update(self._scaling.batch(batch), progress)

    def replay(self, progress: float) -> Any:
        buffer: Any = self.buffer
        if self._has_priorities:
            buffer.beta = self.config.beta(progress)
        batch = buffer.sample(self.config.batch_size, self._hindsight)
        loss, error = self._learn_from(Transitions._make((*batch[:5], batch.weight)), progress)
        if self._has_priorities:
            try:
                buffer.update_priorities(batch.id, error)
            except ValueError as refusal:
                raise diverged("the loss", self.steps) from refusal
        return loss

    def _td_loss(self, out: Tensor, target: Tensor, weight: Tensor) -> tuple[Tensor, Tensor | None]:
        """The loss, and each sample's error if priorities need it. Twins use the larger."""
        config = self.config
        each = self._values.loss(out, target)
        if not (self._has_priorities or config.pal):
            return each.mean(), None
        error = self._values.error(out, target, each)
        if error.ndim == 2:
            error = error.amax(0)
        if config.lap:
            return each.mean(), error.clamp(min=config.huber_threshold)
        if config.pal:
            weight = losses.pal_weights(error, config.lap_alpha, config.huber_threshold)
        return losses.weighted_mean(each, weight), error

    def _if_due(self, move_target: SoftUpdate) -> SoftUpdate | None:
        return None if self.updates % self.config.target_every else move_target
