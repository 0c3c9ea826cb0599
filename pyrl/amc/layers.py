"""The kinds of layer whose channels can be cut, and the cutting."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)

# For each layer's name, the input and output channels that stay. None keeps them all.
Kept = Mapping[str, tuple[Tensor | None, ...]]


def mixes_channels(layer: Any) -> bool:
    return isinstance(layer, nn.Linear) or (isinstance(layer, CONVOLUTIONS) and layer.groups == 1)


def _is_depthwise(layer: Any) -> bool:
    return (
        isinstance(layer, CONVOLUTIONS)
        and 1 < layer.groups == layer.in_channels == layer.out_channels
    )


def has_cost(layer: Any) -> bool:
    return mixes_channels(layer) or _is_depthwise(layer)


def can_be_cut(layer: Any) -> bool:
    """Not if its weight is computed, as by weight normalisation."""
    known = has_cost(layer) or isinstance(layer, (*_BATCH_NORMS, nn.PReLU))
    weight = getattr(layer, "weight", None)
    return (
        known and not parametrize.is_parametrized(layer) and isinstance(weight, nn.Parameter | None)
    )


def _cut(layer: Any, inputs: Tensor | None, outputs: Tensor | None) -> None:
    depthwise = _is_depthwise(layer)
    for name, tensor in [
        *layer.named_parameters(recurse=False),
        *layer.named_buffers(recurse=False),
    ]:
        values = tensor.detach()
        if outputs is not None and values.ndim:
            values = values[outputs.to(values.device)]
        if inputs is not None and values.ndim > 1:
            values = values[:, inputs.to(values.device)]
        if tensor.ndim == 4 and not tensor.is_contiguous():
            values = values.contiguous(memory_format=torch.channels_last)
        is_parameter = isinstance(tensor, nn.Parameter)
        setattr(layer, name, nn.Parameter(values, tensor.requires_grad) if is_parameter else values)
    sizes = dict.fromkeys(
        ("out_features", "out_channels", "num_features", "num_parameters"), outputs
    )
    sizes |= {"in_features": inputs, "in_channels": inputs}
    if depthwise:
        sizes |= {"in_channels": outputs, "groups": outputs}
    for name, kept in sizes.items():
        if kept is not None and hasattr(layer, name):
            setattr(layer, name, len(kept))


def cut_copy(model: nn.Module, kept: Kept) -> nn.Module:
    smaller = copy.deepcopy(model)
    for name, (inputs, outputs) in kept.items():
        _cut(smaller.get_submodule(name), inputs, outputs)
    return smaller
