from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyrl.nn.mlp import MLP


class NoisyMLP(MLP):
    """Weights with learned, factorised Gaussian noise (Fortunato et al. 2018).

    It uses the mean weights until `draw_noise`, and again once `is_noisy` is cleared.
    """

    noise: Tensor

    def __init__(self, widths: Sequence[int], output: Sequence[int], activation: str) -> None:
        super().__init__(widths, output, activation=activation)
        self.spread = nn.Parameter(torch.empty_like(self.weights))
        for layer, fan_in in self._layers_with_fan_in(self.spread):
            layer.fill_(0.5 * fan_in**-0.5)
        self.register_buffer("noise", torch.zeros_like(self.weights), persistent=False)
        self.is_noisy = False
        self._shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(self.layout.widths)]

    def draw_noise(self, random: np.random.Generator) -> None:
        normal: Any = random.standard_normal(sum(map(sum, self._shapes)), np.float32)
        factors, noise = np.copysign(np.sqrt(np.abs(normal)), normal), self.noise
        if noise.is_cpu:
            noise = noise.numpy()  # type: ignore[assignment]
        else:
            factors = torch.from_numpy(factors).to(noise)
        for rows, columns in self._shapes:
            factors[rows - 1] = 1  # so that a bias has its output's factor alone
            outer = factors[:rows, None] * factors[rows : rows + columns]
            noise[: rows * columns] = outer.ravel()
            factors, noise = factors[rows + columns :], noise[rows * columns :]
        self.is_noisy = True

    def on_arrays(self, *inputs: Any) -> Any:
        with torch.no_grad():
            return super().on_arrays(*inputs)

    def weights_in_use(self) -> Tensor:
        return self.weights.addcmul(self.spread, self.noise) if self.is_noisy else self.weights
