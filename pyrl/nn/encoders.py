from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn


class FlatEncoder(nn.Module):
    """Turns a batch of observations into float32 rows of `width`; discrete values are one-hot."""

    hot_from: Tensor

    def __init__(self, space: spaces.Space[Any]) -> None:
        super().__init__()
        self.width = spaces.flatdim(space)
        self.keys: list[Any] = []
        self.parts = nn.ModuleList()
        self.one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        if isinstance(space, spaces.Dict | spaces.Tuple):
            self.keys = list(space.spaces if isinstance(space, spaces.Dict) else range(len(space)))
            self.parts.extend(FlatEncoder(space[key]) for key in self.keys)
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            sizes = sizes.astype(np.int64)
            offsets = np.cumsum(sizes) - sizes - np.ravel(space.start).astype(np.int64)
            self.register_buffer("hot_from", torch.from_numpy(offsets), persistent=False)
        elif space.shape is None or len(space.shape) > 2:
            raise ValueError(
                f"the built-in network takes vector and discrete observations, not {space}; "
                "pass your own module as network="
            )

    def forward(self, obs: Any) -> Tensor:
        if self.keys:
            pairs = zip(self.keys, self.parts, strict=True)
            return torch.cat([part(obs[key]) for key, part in pairs], dim=1)
        rows: Tensor = obs.reshape(len(obs), -1)
        if not self.one_hot:
            return rows.float()
        zeros = rows.new_zeros((len(rows), self.width), dtype=torch.float32)
        return zeros.scatter_(1, rows.long() + self.hot_from, 1.0)
