"""How a critic represents a return, as one number or as a distribution, and how it is fitted."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrl import losses
from pyrl._checks import flag, positive, whole
from pyrl.training.config import Config
from pyrl.training.options import one_of, option, signed


@dataclass(frozen=True, kw_only=True)
class LossOptions(Config):
    loss: str = option("huber", one_of("huber", "squared"), "of the TD error")
    huber_threshold: float = option(
        1.0, partial(positive, most=1e30), "where the Huber loss turns linear; LAP's least priority"
    )


@dataclass(frozen=True, kw_only=True)
class ValueOptions(LossOptions):
    categorical: bool = option(False, flag, "learn each return's distribution")
    atoms: int = option(51, partial(whole, least=2, most=10_000), "points of that distribution")
    v_min: float | None = option(None, signed, "its lowest return")
    v_max: float | None = option(None, signed, "its highest return")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.categorical:
            self.support()

    def support(self) -> tuple[float, float]:
        """A guess that is too narrow would fail in silence, so only a proven bound is a default."""
        reward = min(self.reward_clip, self.reward_scale if self.reward_sign else math.inf)
        bound = math.inf if self.normalize_returns or self.gamma == 1 else reward / (1 - self.gamma)
        low = -bound if self.v_min is None else self.v_min
        high = bound if self.v_max is None else self.v_max
        if math.isinf(high - low):
            raise ValueError(
                "v_min and v_max: a categorical critic needs the lowest and highest discounted "
                "return, such as 0 and 100 for a reward of 1 a step at gamma 0.99"
            )
        if low >= high:
            raise ValueError(f"v_min: expected less than v_max ({high:g}), got {low:g}")
        return low, high


class Scalar:
    """A network's output is the estimate, and the estimate is its own mean."""

    shape: tuple[int, ...] = ()

    def __init__(self, huber_threshold: float | None) -> None:
        self._threshold = huber_threshold

    def estimate(self, out: Tensor) -> Tensor:
        return out

    def mean(self, estimate: Tensor) -> Tensor:
        return estimate

    def to_act(self, out: Any) -> Any:
        """The mean of an output's estimate, in NumPy."""
        return out

    def of_action(self, out: Tensor, action: Tensor) -> Tensor:
        """Row i's entry action[i] along axis 1."""
        return out.gather(1, action.unsqueeze(1)).squeeze(1)

    def lowest(self, estimates: Tensor) -> Tensor:
        """Over the members, which are axis 0."""
        return estimates.amin(0)

    def target(self, reward: Tensor, discount: Tensor, next_estimate: Tensor) -> Tensor:
        return losses.td_target(reward, discount, next_estimate)

    def loss(self, out: Tensor, target: Tensor) -> Tensor:
        """Of shape (B,), or (members, B)."""
        if out.ndim > target.ndim:
            target = target.expand(len(out), -1)
        if self._threshold is None:
            return losses.squared(out, target)
        return losses.huber(out, target, self._threshold)

    def error(self, out: Tensor, target: Tensor, loss: Tensor) -> Tensor:
        """What a priority is made from."""
        return (out.detach() - target).abs_()


class Categorical(Scalar):
    """A network's output is logits on the last axis, and the estimate their probabilities."""

    def __init__(self, config: ValueOptions, device: torch.device) -> None:
        self.shape = (config.atoms,)
        self._bounds = config.support()
        self._atoms = torch.linspace(
            *self._bounds, config.atoms, dtype=torch.float32, device=device
        )
        self._atom_array = self._atoms.numpy(force=True)

    def estimate(self, out: Tensor) -> Tensor:
        return out.softmax(-1)

    def mean(self, estimate: Tensor) -> Tensor:
        return (estimate * self._atoms).sum(-1)

    def to_act(self, out: Any) -> Any:
        odds = np.exp(out - out.max(-1, keepdims=True))
        return (odds * self._atom_array).sum(-1) / odds.sum(-1)

    def of_action(self, out: Tensor, action: Tensor) -> Tensor:
        return out.gather(1, action.view(-1, 1, 1).expand(-1, 1, *self.shape)).squeeze(1)

    def lowest(self, estimates: Tensor) -> Tensor:
        """The member with the lower mean supplies its whole distribution."""
        return self.of_action(estimates.transpose(0, 1), self.mean(estimates).min(0).indices)

    def target(self, reward: Tensor, discount: Tensor, next_estimate: Tensor) -> Tensor:
        return losses.categorical_target(reward, discount, next_estimate, *self._bounds)

    def loss(self, out: Tensor, target: Tensor) -> Tensor:
        if out.ndim > target.ndim:
            target = target.expand(len(out), -1, -1)
        return losses.cross_entropy(out, target)

    def error(self, out: Tensor, target: Tensor, loss: Tensor) -> Tensor:
        return loss.detach()
