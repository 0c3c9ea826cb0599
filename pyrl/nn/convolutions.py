"""A stack of convolutions and ReLUs whose whole forward, and whole backward, is one native call."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, from_numpy, nn

from pyrl import _core
from pyrl.nn import threads

Layers = list[tuple[Tensor, Tensor, int]]


class _NativePass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, done: tuple[Any, ...], pictures: Tensor, *weights: Tensor) -> Tensor:
        ctx.divisor, ctx.strides, array, ctx.saved = done
        ctx.save_for_backward(pictures, out := from_numpy(array), *weights)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("pyrl's convolutions have no second derivative on the CPU")
        pictures, out, *weights = ctx.saved_tensors
        layers = list(zip(weights[::2], weights[1::2], ctx.strides, strict=True))
        arrays = _core.convolve_backward(
            pictures, ctx.divisor, layers, ctx.saved, out, gradient, threads.count()
        )
        as_torch_holds = (a.transpose(0, 3, 1, 2) if a.ndim == 4 else a for a in arrays)
        return None, None, *map(from_numpy, as_torch_holds)


def _layers(convolutions: Iterable[Any]) -> Layers:
    return [(each.weight, each.bias, each.stride[0]) for each in convolutions]


def with_torch(convolutions: nn.ModuleList, pictures: Tensor, divisor: int) -> Tensor:
    x = pictures.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.channels_last)
    x = x if divisor == 1 else x / divisor
    for convolution in convolutions:
        x = convolution(x).relu_()
    return x.permute(0, 2, 3, 1).flatten(1)


def convolve(convolutions: nn.ModuleList, pictures: Tensor, divisor: int) -> Tensor:
    """From (B, height, width, channels) in any layout to rows, in that order of axes.

    Bytes and float32 on the CPU run natively, unless the pictures themselves need a gradient.
    """
    layers = _layers(convolutions)
    native = not pictures.requires_grad
    if not (done := native and _core.convolve(pictures, divisor, layers, threads.count())):
        return with_torch(convolutions, pictures, divisor)
    weights = [tensor for layer in layers for tensor in layer[:2]]
    if not (torch.is_grad_enabled() and any(each.requires_grad for each in weights)):
        return from_numpy(done[0])
    strides = [layer[2] for layer in layers]
    return _NativePass.apply((divisor, strides, *done), pictures, *weights)  # type: ignore[no-any-return]


def on_arrays(convolutions: nn.ModuleList, pictures: Any, divisor: int) -> Any:
    """The same from NumPy to NumPy, or None if it cannot run natively."""
    done = _core.convolve(pictures, divisor, _layers(convolutions), threads.count())
    return done and done[0]
