"""What agents call: built-in networks and users' modules behind one interface."""

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from pyrl._nested import fields, map_fields
from pyrl.nn.encoders import Encoder, OwnEncoder
from pyrl.nn.mlp import MLP


def _in_training_mode(module: nn.Module, *inputs: Any) -> Tensor:
    try:
        return module.train().forward(*inputs)  # type: ignore[no-any-return]
    finally:
        module.eval()


class Network(nn.Module):
    """Maps observations, and for a critic actions too, to shape (*members, B, *output).

    It rests in evaluation mode.
    """

    has_modes = True

    def to_train(self, obs: Any, *action: Tensor) -> Tensor:
        """The one pass that may update batch-norm statistics or drop units out."""
        if self.has_modes:
            return _in_training_mode(self, obs, *action)
        return self.forward(obs, *action)  # type: ignore[no-any-return]

    def to_judge(self, obs: Any, action: Tensor, first_only: bool = False) -> Tensor:
        """A critic's pass for the gradient of `action` alone, by all members or the first."""
        raise NotImplementedError

    def to_act(self, obs: Any) -> Any:
        """From NumPy to NumPy, without autograd."""
        # Not inference mode: a tensor that a user's module caches there could never be trained.
        with torch.no_grad():
            on_device = partial(torch.as_tensor, device=next(self.parameters()).device)
            return self.forward(map_fields(on_device, obs)).float().numpy(force=True)

    def frozen_copy(self) -> Self:
        return copy.deepcopy(self).requires_grad_(False)


class BuiltIn(Network):
    """An encoder and an MLP. If dueling, V + A - mean A over axis 1 (Wang et al. 2016)."""

    def __init__(self, encoder: Encoder, mlp: MLP, dueling: bool = False) -> None:
        super().__init__()
        self.encoder, self.mlp, self.dueling = encoder, mlp, dueling
        self.has_modes = isinstance(encoder, OwnEncoder)
        # A submodule's lookup and call would cost as much as a small network's whole pass.
        self._stages = encoder, mlp

    def _combined(self, out: Any) -> Any:
        if not self.dueling:
            return out
        advantage = out[:, 1:]
        return advantage + (out[:, :1] - advantage.mean(1, keepdims=True))

    def forward(self, obs: Any, *action: Tensor) -> Tensor:
        encoder, mlp = self._stages
        return self._combined(mlp.forward(encoder.forward(obs), *action))  # type: ignore[no-any-return]

    def to_train_with(self, other: "BuiltIn", obs: Any) -> tuple[Tensor, Tensor]:
        """`to_train` of two networks that share their encoder, which runs once."""
        encoder, mlp = self._stages
        rows = _in_training_mode(encoder, obs) if self.has_modes else encoder.forward(obs)
        return mlp.forward(rows), other._stages[1].forward(rows)

    def to_judge(self, obs: Any, action: Tensor, first_only: bool = False) -> Tensor:
        encoder, mlp = self._stages
        with torch.no_grad():
            rows = encoder.forward(obs)
        return mlp.frozen(rows, action, first_only=first_only)

    def to_act(self, obs: Any) -> Any:
        encoder, mlp = self._stages
        rows = encoder.on_arrays(obs)
        out = None if rows is None else mlp.on_arrays(rows)
        return super().to_act(obs) if out is None else self._combined(out)


class Own(Network):
    """A user's modules, with their shapes checked. `members` is None for a single network."""

    def __init__(self, name: str, given: Any, output: Sequence[int], members: int | None) -> None:
        super().__init__()
        modules = list(given) if isinstance(given, list | tuple | nn.ModuleList) else [given]
        distinct = {id(module) for module in modules if isinstance(module, nn.Module)}
        if not len(modules) == len(distinct) == (members or 1):
            wanted = "a pair of different modules" if members == 2 else "a torch.nn.Module"
            raise TypeError(f"{name}: expected {wanted}, got {type(given).__name__}")
        self.own = nn.ModuleList(modules)
        if next(self.parameters(), None) is None:
            raise ValueError(f"{name}: the module has no parameters")
        self.name, self.output, self.stacked = name, tuple(output), members is not None

    def _one(self, module: nn.Module, obs: Any, *action: Tensor) -> Tensor:
        out: Tensor = module(obs, *action)
        rows = len(next(fields(obs)))
        shape = (rows, *self.output)
        got = tuple(out.shape) if isinstance(out, Tensor) else type(out).__name__
        if got not in (shape, (rows, math.prod(self.output))):
            raise ValueError(
                f"{self.name}: expected shape {shape} for a batch of {rows}, got {got}"
            )
        return out.reshape(shape).float()

    def forward(self, obs: Any, *action: Tensor) -> Tensor:
        outs = [self._one(module, obs, *action) for module in self.own]
        return torch.stack(outs) if self.stacked else outs[0]

    def to_judge(self, obs: Any, action: Tensor, first_only: bool = False) -> Tensor:
        return self._one(self.own[0], obs, action) if first_only else self.forward(obs, action)
