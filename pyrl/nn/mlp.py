"""A multilayer perceptron whose whole forward pass, and whole backward pass, is one native call."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, from_numpy, nn

from pyrl import _core
from pyrl.nn import threads


class Layout(NamedTuple):
    widths: tuple[int, ...]
    """The input's first, and the output's last."""
    members: tuple[int, ...]
    """() for one network, or (M,) for M that share their input."""
    output: tuple[int, ...]
    """The shape of one row's result."""
    tanh: bool

    def layers(self, weights: Tensor) -> list[Tensor]:
        """Views of shape (*members, inputs + 1, outputs). The last row is the bias."""
        shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(self.widths)]
        parts = weights.split([math.prod(shape) for shape in shapes], dim=-1)
        return [part.unflatten(-1, shape) for part, shape in zip(parts, shapes, strict=True)]


# A tape's recorder sees torch's operations on its own, and has to be told of native ones.
_observer: ContextVar[Any] = ContextVar("observer", default=None)


@contextlib.contextmanager
def observed_by(observer: Any) -> Iterator[None]:
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


class _NativePass(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, done: tuple[Layout, Any, Any], weights: Tensor, *inputs: Tensor
    ) -> Tensor:
        ctx.layout, out, ctx.saved = done
        ctx.widths = [part.shape[1] for part in inputs]
        ctx.save_for_backward(weights)
        return from_numpy(out)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("pyrl's MLP has no second derivative on the CPU")
        arrays = _core.mlp_backward(
            ctx.layout,
            ctx.saved_tensors[0],
            ctx.saved,
            gradient,
            ctx.widths,
            ctx.needs_input_grad[1:],
            threads.count(),
        )
        results = [None if array is None else from_numpy(array) for array in arrays]
        if observer := _observer.get():
            observer.saw_backward(ctx.saved, gradient, results)
        return None, *results


def _with_torch(layout: Layout, weights: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    x = torch.cat(tuple(inputs), dim=1) if len(inputs) > 1 else inputs[0]
    rows = len(x)
    x = x.expand(*layout.members, -1, -1)
    product = torch.baddbmm if layout.members else torch.addmm
    for depth, layer in enumerate(layout.layers(weights)):
        if depth:
            x = x.tanh() if layout.tanh else x.relu()
        matrix, bias = layer.split([layer.shape[-2] - 1, 1], dim=-2)
        x = product(bias, x, matrix)
    return x.reshape(*layout.members, rows, *layout.output)


def _run(layout: Layout, weights: Tensor, inputs: tuple[Tensor, ...]) -> Tensor:
    done = _core.mlp_forward(layout, weights, inputs, threads.count())
    if done is None:
        return _with_torch(layout, weights, inputs)
    learns = torch.is_grad_enabled() and any(each.requires_grad for each in (weights, *inputs))
    out: Tensor = (
        _NativePass.apply((layout, *done), weights, *inputs) if learns else from_numpy(done[0])
    )
    if observer := _observer.get():
        observer.saw_forward(layout, weights, inputs, out, done[1] if learns else None)
    return out


class MLP(nn.Module):
    """Maps inputs of shape (B, width), taken side by side, to (*members, B, *output).

    All weights are the one parameter `weights`. Float32 on the CPU runs natively, and anything
    else runs torch operations on the same weights.
    """

    def __init__(
        self,
        widths: Sequence[int],
        output: Sequence[int],
        *,
        members: int | None = None,
        activation: str = "relu",
    ) -> None:
        super().__init__()
        self.layout = Layout(
            (*widths, math.prod(output)),
            () if members is None else (members,),
            tuple(output),
            {"relu": False, "tanh": True}[activation],
        )
        count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.layout.widths))
        self.weights = nn.Parameter(torch.empty(*self.layout.members, count, dtype=torch.float32))
        for layer, fan_in in self._layers_with_fan_in(self.weights):
            layer.uniform_(-(fan_in**-0.5), fan_in**-0.5)  # as nn.Linear does

    def _layers_with_fan_in(self, weights: Tensor) -> Iterator[tuple[Tensor, int]]:
        return zip(self.layout.layers(weights.detach()), self.layout.widths, strict=False)

    def extra_repr(self) -> str:
        return str(self.layout)

    def make_orthogonal(self, last_gain: float) -> None:
        """Orthogonal matrices and zero biases, the usual start for policy gradients."""
        layers = self.layout.layers(self.weights.detach())
        for layer in layers:
            gain = last_gain if layer is layers[-1] else math.sqrt(2)
            for member in layer.zero_().view(-1, *layer.shape[-2:]):
                nn.init.orthogonal_(member[:-1], gain)

    def weights_in_use(self) -> Tensor:
        return self._parameters["weights"]  # type: ignore[return-value]  # skips __getattr__

    def forward(self, *inputs: Tensor) -> Tensor:
        return _run(self.layout, self.weights_in_use(), inputs)

    def frozen(self, *inputs: Tensor, first_only: bool = False) -> Tensor:
        """With gradients for the inputs only. `first_only` drops the other members and the axis."""
        layout, weights = self.layout, self.weights_in_use().detach()
        if first_only:
            layout, weights = Layout(layout.widths, (), layout.output, layout.tanh), weights[0]
        return _run(layout, weights, inputs)

    def on_arrays(self, *inputs: Any) -> Any:
        """The same from NumPy to NumPy, or None if it cannot run natively."""
        done = _core.mlp_forward(self.layout, self.weights_in_use(), inputs, threads.count())
        return done and done[0]
