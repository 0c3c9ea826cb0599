"""Distributions over actions, given a network's output. Acting uses NumPy, and learning torch."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
_LOG_STD_RANGE = -20.0, 2.0


class Categorical(nn.Module):
    """The output is the logits."""

    def draw(self, out: Any, random: np.random.Generator) -> Any:
        return (out + random.gumbel(size=out.shape)).argmax(1)

    def best(self, out: Any) -> Any:
        return out.argmax(1)

    def surprisal(self, out: Tensor, action: Tensor) -> Tensor:
        """-ln p(action), of shape (B,)."""
        return -out.log_softmax(1).gather(1, action.unsqueeze(1)).squeeze(1)

    def entropy(self, out: Tensor) -> Tensor:
        log_p = out.log_softmax(1).clamp(min=torch.finfo(out.dtype).min)  # for masked actions
        return -(log_p.exp() * log_p).sum(1).mean()


class Gaussian(nn.Module):
    """The output is the mean. The spread is learned, and the same in every state."""

    def __init__(self, size: int, log_std: float) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((size,), log_std, dtype=torch.float32))

    def draw(self, out: Any, random: np.random.Generator) -> Any:
        std = np.exp(self.log_std.numpy(force=True))
        return out + std * random.standard_normal(out.shape, np.float32)

    def best(self, out: Any) -> Any:
        return out

    def surprisal(self, out: Tensor, action: Tensor) -> Tensor:
        """-ln p(action), of shape (B,)."""
        log_std = self.log_std
        noise = (action - out) / log_std.exp()
        return (0.5 * noise * noise + log_std + _LOG_ROOT_TAU).sum(1)

    def entropy(self, out: Tensor) -> Tensor:
        return (self.log_std + (0.5 + _LOG_ROOT_TAU)).sum()


class SquashedGaussian:
    """tanh of a Gaussian. The output is its means, and then its log standard deviations."""

    def __init__(self, size: int) -> None:
        self.size = size

    def draw(self, out: Any, random: np.random.Generator) -> Any:
        mean, log_std = out[:, : self.size], out[:, self.size :]
        std = np.exp(np.minimum(np.maximum(log_std, _LOG_STD_RANGE[0]), _LOG_STD_RANGE[1]))
        return np.tanh(mean + std * random.standard_normal(mean.shape, np.float32))

    def sample(self, out: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The action that standard normal `noise` picks, and its log-probability."""
        mean, log_std = self._parts(out)
        raw = torch.addcmul(mean, log_std.exp(), noise)
        return raw.tanh(), self._log_prob(raw, noise, log_std)

    def log_prob(self, out: Tensor, action: Tensor) -> Tensor:
        mean, log_std = self._parts(out)
        raw = action.clamp(-1 + 1e-6, 1 - 1e-6).atanh()
        return self._log_prob(raw, (raw - mean) / log_std.exp(), log_std)

    def _parts(self, out: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = out.chunk(2, 1)
        return mean, log_std.clamp(*_LOG_STD_RANGE)

    def _log_prob(self, raw: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
        normal = -0.5 * noise * noise - log_std - _LOG_ROOT_TAU
        # ln(1 - tanh(raw)^2), in a form that never takes ln 0.
        squashing = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
        return (normal - squashing).sum(1)
