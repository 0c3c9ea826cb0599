"""Makes an agent's networks from its config, or from the modules that its user passed."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from pyrl._nested import map_fields
from pyrl.nn.encoders import Encoder, OwnEncoder, encoder_for
from pyrl.nn.mlp import MLP
from pyrl.nn.networks import BuiltIn, Network, Own
from pyrl.nn.noisy import NoisyMLP
from pyrl.tape import Gradient
from pyrl.training.config import Config
from pyrl.training.local_envs import stacked
from pyrl.training.scaling import Scaling


class Builder:
    def __init__(
        self,
        config: Config,
        space: spaces.Space[Any],
        own: dict[str, Any],
        device: torch.device,
        scaling: Scaling,
    ) -> None:
        self._config, self._space, self._own, self._device = config, space, own, device
        self._scaling = scaling
        self._encoders: list[Encoder] = []

    def _encoder(self, shared: bool) -> Encoder:
        if shared and self._encoders:
            return self._encoders[0]
        if "encoder" not in self._own:
            encoder = encoder_for(self._space, self._config.filters)
        elif self._encoders:
            encoder = copy.deepcopy(self._encoders[0])
        elif isinstance(module := self._own["encoder"], nn.Module):
            encoder = OwnEncoder(module.to(self._device), self._example())
        else:
            raise TypeError(f"encoder: expected a torch.nn.Module, got {type(module).__name__}")
        self._encoders.append(encoder)
        return encoder

    def _example(self) -> Any:
        """Sampled from a copy, which leaves the space's own generator alone."""
        space = copy.deepcopy(self._space)
        batch = self._scaling.observation(stacked(space, [space.sample()] * 2))
        return map_fields(lambda field: torch.from_numpy(field).to(self._device), batch)

    def network(
        self,
        name: str,
        output: Sequence[int],
        *,
        actions: int = 0,
        members: int | None = None,
        dueling: bool = False,
        noisy: bool = False,
        shared_encoder: bool = False,
        last_gain: float | None = None,
    ) -> Network:
        """`actions` is the width of a critic's second input. `last_gain` makes it orthogonal."""
        if name in self._own:
            if dueling or noisy:
                raise ValueError(
                    f"{'dueling' if dueling else 'noisy'}: it shapes the built-in network, and "
                    "cannot change your own; turn it off, or pass encoder= in place of network="
                )
            return Own(name, self._own[name], output, members).to(self._device).eval()
        config, encoder = self._config, self._encoder(shared_encoder)
        widths = [encoder.width + actions, *config.hidden]
        if dueling:
            output = (output[0] + 1, *output[1:])
        if noisy:
            mlp: MLP = NoisyMLP(widths, output, config.activation)
        else:
            mlp = MLP(widths, output, members=members, activation=config.activation)
        if last_gain is not None:
            mlp.make_orthogonal(last_gain)
        return BuiltIn(encoder, mlp, dueling).to(self._device).eval()

    def gradient(self, parameters: Iterable[Tensor], rows: int) -> Gradient:
        """A user's module may do anything, and convolutions gain nothing from a tape."""
        taped = not self._own and all(encoder.suits_a_tape() for encoder in self._encoders)
        return Gradient(list(parameters), self._device, rows if taped else None, not self._own)

    def check_all_used(self) -> None:
        if "encoder" in self._own and not self._encoders:
            raise ValueError("encoder: it is part of the built-in networks, and all are replaced")
