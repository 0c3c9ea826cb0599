from collections.abc import Sequence
from typing import Any

from gymnasium import spaces
from torch import Tensor, nn

from pyrl.nn.encoders import FlatEncoder
from pyrl.nn.mlp import MLP


class QNetwork(nn.Module):
    """Action values of shape (B, actions); if dueling, V + A - mean A (Wang et al. 2016)."""

    def __init__(
        self, space: spaces.Space[Any], actions: int, hidden: Sequence[int], dueling: bool
    ) -> None:
        super().__init__()
        self.dueling = dueling
        self.encoder = FlatEncoder(space)
        self.mlp = MLP([self.encoder.width, *hidden, actions + dueling])

    def forward(self, obs: Any) -> Tensor:
        out: Tensor = self.mlp(self.encoder(obs))
        if not self.dueling:
            return out
        value, advantage = out[:, :1], out[:, 1:]
        return value + advantage - advantage.mean(1, keepdim=True)
