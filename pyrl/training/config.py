"""The options that the loops read, which all agents of a family share."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pyrl import _core
from pyrl._checks import flag, fraction, positive, real, whole
from pyrl.training.options import Options, folder, limit, one_of, option, text, widths

step_size = partial(positive, most=1e3)
batch_rows = partial(whole, most=_core.MAX_BATCH)


@dataclass(frozen=True, kw_only=True)
class Config(Options):
    seed: int | None = option(None, partial(whole, least=0), "seeds the whole run; random if unset")
    device: str = option("cpu", text, "where the networks live")
    num_envs: int = option(1, partial(whole, most=1 << 16), "environments stepped together")
    preprocess: bool = option(True, flag, "give Atari ids the standard frame preprocessing")
    hidden: tuple[int, ...] = option((128, 128), widths, "widths of the hidden layers")
    filters: tuple[int, ...] | None = option(
        None, widths, "widths of an image's convolutions; if unset, 32 64 64, or 16 if it is small"
    )
    activation: str = option("relu", one_of("relu", "tanh"), "of the hidden layers")
    learning_rate: float = option(1e-3, step_size, "Adam's first step size")
    learning_rate_floor: float = option(
        0.1, fraction, "the share of a learning rate left at the schedule's end; 1 is constant"
    )
    adam_eps: float = option(1e-8, partial(positive, most=1), "added to Adam's denominator")
    max_grad_norm: float = option(10.0, limit, "gradients are clipped to this norm")
    gamma: float = option(0.99, fraction, "the discount")
    schedule_steps: int | None = option(
        None, whole, "steps that schedules run over; if unset, those of the first learn()"
    )
    reward_sign: bool = option(False, flag, "learn from each reward's sign")
    reward_scale: float = option(1.0, partial(positive, most=1e30), "then multiply rewards by this")
    reward_clip: float = option(math.inf, limit, "then clip rewards to this size")
    normalize_returns: bool = option(False, flag, "divide rewards by the returns' running spread")
    normalize_observations: bool = option(False, flag, "standardise each Box by running statistics")

    def shaped(self, reward: Any) -> Any:
        """Rewards as they are stored."""
        reward = (np.sign(reward) if self.reward_sign else np.asarray(reward)) * self.reward_scale
        return np.minimum(np.maximum(reward, -self.reward_clip), self.reward_clip)

    def progress(self, steps: int) -> float:
        """From 0 to 1 over the schedule, and then 1."""
        assert self.schedule_steps
        return steps / self.schedule_steps if steps < self.schedule_steps else 1.0


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(Config):
    buffer_size: int = option(
        1_000_000, partial(whole, most=_core.MAX_CAPACITY), "transitions kept for replay"
    )
    buffer_directory: str | None = option(None, folder, "keep them on disk, in this folder")
    batch_size: int = option(64, batch_rows, "transitions in an update")
    learning_starts: int = option(1000, partial(whole, least=0), "steps before the first update")
    train_every: int = option(4, whole, "steps, over all environments, between rounds of updates")
    gradient_steps: int = option(1, whole, "updates in a round")
    n_step: int = option(3, whole, "the longest window of rewards in a target")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.buffer_size < self.num_envs:
            raise ValueError(
                f"buffer_size: expected at least num_envs ({self.num_envs}), got {self.buffer_size}"
            )

    def first_update(self) -> int:
        """Updates come after this many steps."""
        return self.learning_starts


@dataclass(frozen=True, kw_only=True)
class TargetOptions(Options):
    target_every: int = option(100, whole, "gradient steps between target updates")
    tau: float = option(1.0, partial(positive, most=1), "how far a target moves; 1 is a copy")


@dataclass(frozen=True, kw_only=True)
class CriticOptions(Options):
    critic_learning_rate: float | None = option(None, step_size, "if unset, learning_rate")


@dataclass(frozen=True, kw_only=True)
class RolloutConfig(Config):
    rollout_steps: int = option(5, whole, "steps of each environment between updates")

    def __post_init__(self) -> None:
        super().__post_init__()
        batch_rows("rollout_steps * num_envs", self.rollout_steps * self.num_envs)


exponent = partial(real, most=10)
