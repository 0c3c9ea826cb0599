"""Between a space's own actions and the networks': indices from 0, or rows from -1 to 1."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor


class Choices:
    def __init__(self, space: spaces.Space[Any], algorithm: str) -> None:
        if not isinstance(space, spaces.Discrete):
            raise ValueError(f"env: {algorithm} needs a Discrete action space, got {space}")
        self.size, self._first, self._dtype = int(space.n), int(space.start), space.dtype
        self.network_space = spaces.Discrete(self.size)
        self._same = self._first == 0 and self._dtype == np.int64

    def to_env(self, index: Any) -> Any:
        return index if self._same else (index + self._first).astype(self._dtype)

    def from_env(self, action: Tensor) -> Tensor:
        return action if self._same else action.long() - self._first


class Controls:
    """A Box of floats. An axis without both bounds is not rescaled."""

    def __init__(self, space: spaces.Space[Any], algorithm: str, device: torch.device) -> None:
        if not isinstance(space, spaces.Box) or space.dtype.kind != "f" or not space.low.size:
            raise ValueError(f"env: {algorithm} needs a Box action space of floats, got {space}")
        self.size, self._space = space.low.size, space
        self.network_space = spaces.Box(-np.inf, np.inf, (self.size,))
        self._low, self._high = space.low.ravel(), space.high.ravel()
        bounded = np.maximum(abs(self._low), abs(self._high)).astype(float) < 1e30
        self.bounded = bool(bounded.all())
        low = np.where(bounded, self._low, -1).astype(float)
        high = np.where(bounded, self._high, 1).astype(float)
        self._middle, self._reach = (low + high) / 2, (high - low) / 2
        inverse = np.divide(1, self._reach, out=np.zeros(self.size), where=self._reach > 0)
        self._undo = [
            torch.tensor(each, dtype=torch.float32, device=device)
            for each in (self._middle, inverse)
        ]
        self._same = not self._middle.any() and bool((self._reach == 1).all())

    def to_env(self, rows: Any) -> Any:
        """Clipped to the bounds. Raises FloatingPointError for NaN, which no environment sees."""
        if math.isnan(rows.sum()):
            raise FloatingPointError(
                "the policy's action became NaN; lower learning_rate, or check the environment's "
                "observations"
            )
        scaled = rows if self._same else rows * self._reach + self._middle
        clipped = np.minimum(np.maximum(scaled, self._low), self._high)
        return clipped.astype(self._space.dtype, copy=False).reshape(len(rows), *self._space.shape)

    def from_env(self, action: Tensor) -> Tensor:
        if action.ndim != 2 or action.dtype is not torch.float32:
            action = action.reshape(len(action), self.size).float()
        return action if self._same else (action - self._undo[0]) * self._undo[1]
