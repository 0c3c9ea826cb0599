"""Modules that turn a batch of observations into float32 rows of `width`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from pyrl.nn import convolutions


class Encoder(nn.Module):
    width: int

    def on_arrays(self, obs: Any) -> Any:
        """The same from NumPy to NumPy, or None if it needs torch."""
        return None

    def suits_a_tape(self) -> bool:
        """It has no weights, and no one-hot offset too large for the tape's float32."""
        return not list(self.parameters()) and all(o.abs().max() <= 1 << 22 for o in self.buffers())


def _is_image(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box | spaces.MultiBinary) and len(space.shape) == 3


def encoder_for(space: spaces.Space[Any], filters: Sequence[int] | None) -> Encoder:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _Joined(space, filters)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return _OneHot(space)
    if _is_image(space):
        return _Image(space, filters)
    if space.shape is None or len(space.shape) > 3:
        raise ValueError(
            f"env: the built-in encoder takes vectors, discrete values and images, not {space}; "
            "pass your own module as encoder="
        )
    return _Flat(space)


class _Flat(Encoder):
    def __init__(self, space: spaces.Space[Any]) -> None:
        super().__init__()
        self.width = spaces.flatdim(space)

    def forward(self, obs: Tensor) -> Tensor:
        if obs.ndim == 2 and obs.dtype is torch.float32:
            return obs
        return obs.reshape(len(obs), self.width).float()

    def on_arrays(self, obs: Any) -> Any:
        return obs.reshape(len(obs), self.width).astype(np.float32, copy=False)


class _OneHot(Encoder):
    hot_from: Tensor

    def __init__(self, space: Any) -> None:
        super().__init__()
        self.width = spaces.flatdim(space)
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        sizes = sizes.astype(np.int64)
        self._offsets = np.cumsum(sizes) - sizes - np.ravel(space.start).astype(np.int64)
        self.register_buffer("hot_from", torch.from_numpy(self._offsets), persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        zeros = obs.new_zeros((len(obs), self.width), dtype=torch.float32)
        hot = obs.reshape(len(obs), len(self.hot_from)).long() + self.hot_from
        return zeros.scatter_(1, hot, 1.0)

    def on_arrays(self, obs: Any) -> Any:
        rows = np.zeros((len(obs), self.width), np.float32)
        hot = obs.reshape(len(obs), len(self._offsets)).astype(np.int64) + self._offsets
        if hot.size and not 0 <= hot.min() <= hot.max() < self.width:
            return None  # torch refuses it
        rows[np.arange(len(obs))[:, None], hot] = 1
        return rows


class _Joined(Encoder):
    def __init__(self, space: Any, filters: Sequence[int] | None) -> None:
        super().__init__()
        self.keys = list(space.spaces if isinstance(space, spaces.Dict) else range(len(space)))
        parts = [encoder_for(space[key], filters) for key in self.keys]
        self.parts = nn.ModuleList(parts)
        self.width = sum(part.width for part in parts)

    def forward(self, obs: Any) -> Tensor:
        pairs = zip(self.keys, self.parts, strict=True)
        return torch.cat([part(obs[key]) for key, part in pairs], dim=1)

    def on_arrays(self, obs: Any) -> Any:
        pairs: Any = zip(self.keys, self.parts, strict=True)
        rows = [part.on_arrays(obs[key]) for key, part in pairs]
        return None if any(each is None for each in rows) else np.concatenate(rows, axis=1)


class _Image(Encoder):
    """DQN's three convolutions (Mnih et al. 2015), or MinAtar's one for a smaller picture.

    `filters` changes their number and widths. The channels are the shorter of the outer axes.
    """

    def __init__(self, space: Any, filters: Sequence[int] | None) -> None:
        super().__init__()
        self.channels_come_last = space.shape[2] < space.shape[0]
        channels, *size = np.roll(space.shape, int(self.channels_come_last)).tolist()
        self.divisor = 255 if space.dtype == np.uint8 and space.high.max() == 255 else 1
        large = min(size) >= 36
        strided = [(8, 4), (4, 2)] if large else []
        self.convolutions = nn.ModuleList()
        for width in filters or ((32, 64, 64) if large else (16,)):
            kernel, stride = strided.pop(0) if strided else (min(3, *size), 1)
            self.convolutions.append(nn.Conv2d(channels, width, kernel, stride))
            channels, size = width, [(length - kernel) // stride + 1 for length in size]
        self.width = channels * size[0] * size[1]
        self.to(torch.float32, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, obs: Tensor) -> Tensor:
        pictures = obs if self.channels_come_last else obs.permute(0, 2, 3, 1)
        if obs.dtype is torch.uint8:  # and so not normalised already
            return convolutions.convolve(self.convolutions, pictures, self.divisor)
        return convolutions.convolve(self.convolutions, pictures.float(), 1)

    def on_arrays(self, obs: Any) -> Any:
        pictures = obs if self.channels_come_last else obs.transpose(0, 2, 3, 1)
        if obs.dtype == np.uint8:
            return convolutions.on_arrays(self.convolutions, pictures, self.divisor)
        return convolutions.on_arrays(self.convolutions, pictures.astype(np.float32, copy=False), 1)


class OwnEncoder(Encoder):
    """A user's module, whose width is found by running it on `example`."""

    def __init__(self, module: nn.Module, example: Any) -> None:
        super().__init__()
        self.module = module.eval()
        with torch.no_grad():
            self.width = self(example).shape[1]

    def forward(self, obs: Any) -> Tensor:
        rows: Tensor = self.module(obs)
        if not isinstance(rows, Tensor) or rows.ndim < 2:
            got = tuple(rows.shape) if isinstance(rows, Tensor) else type(rows).__name__
            raise ValueError(f"encoder: expected a tensor of shape (B, width), got {got}")
        return rows.flatten(1).float()
