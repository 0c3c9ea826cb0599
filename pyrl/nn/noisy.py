from collections.abc import Sequence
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
        widths = self.layout.widths
        self._factor_sizes = [size for i in range(1, len(widths)) for size in (widths[i - 1] + 1, widths[i])]
        self._bias_factors = np.cumsum(self._factor_sizes)[::2] - 1

    def draw_noise(self, random: np.random.Generator) -> None:
        normal: Any = random.standard_normal(sum(self._factor_sizes), np.float32)
        drawn = np.copysign(np.sqrt(np.abs(normal)), normal)
        drawn[self._bias_factors] = 1  # so that a bias has its output's factor alone
        factors = torch.from_numpy(drawn).to(self.spread).split_with_sizes(self._factor_sizes)
        pairs = zip(factors[::2], factors[1::2], strict=True)
        torch.cat([torch.outer(*pair).view(-1) for pair in pairs], out=self.noise)
        self.is_noisy = True

    def weights_in_use(self) -> Tensor:
        return self.weights.addcmul(self.spread, self.noise) if self.is_noisy else self.weights
