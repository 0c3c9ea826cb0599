"""Sets of channels that must be cut together, as torch-pruning finds them."""

import collections
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pyrl._extras import import_extra
from pyrl._nested import fields
from pyrl.amc import layers

INPUTS, OUTPUTS = 0, 1


class Cut(NamedTuple):
    """One side of a layer. Its channel `channels[i]` goes unless the width exceeds `ranks[i]`."""

    layer: str
    side: int
    size: int
    channels: Tensor
    ranks: Tensor


@dataclass(frozen=True)
class Group:
    name: str
    """Of its first layer to run."""
    width: int
    cuts: tuple[Cut, ...]

    def least_width(self) -> int:
        """At which every layer keeps a channel."""
        return 1 + max(int(cut.ranks.min()) for cut in self.cuts)


def kept_channels(groups: Sequence[Group], widths: Sequence[int]) -> layers.Kept:
    masks: dict[str, list[Any]] = collections.defaultdict(lambda: [None, None])
    for group, width in zip(groups, widths, strict=True):
        for cut in group.cuts if width < group.width else ():
            sides = masks[cut.layer]
            if sides[cut.side] is None:
                sides[cut.side] = torch.ones(cut.size, dtype=torch.bool, device="cpu")
            sides[cut.side][cut.channels[cut.ranks >= width]] = False
    return {
        name: tuple(mask if mask is None else mask.nonzero().flatten() for mask in sides)
        for name, sides in masks.items()
    }


def _output_shapes(model: nn.Module, example: Tensor) -> list[Any]:
    with torch.no_grad():
        out = model(example)
    return [
        part.shape
        for part in fields(tuple(out) if isinstance(out, list) else out)
        if isinstance(part, Tensor)
    ]


def _coupled(model: nn.Module, example: Tensor) -> Iterator[list[tuple[Any, ...]]]:
    """For each group that can be cut, its (layer, side, channels, the group's own channels)."""
    pruning = import_extra("torch_pruning", "amc")
    # It traces through autograd, and would pass over frozen layers without a word.
    traced = copy.deepcopy(model).requires_grad_(True)
    names = {layer: name for name, layer in traced.named_modules()}
    uses = collections.Counter(p for _, p in traced.named_parameters(remove_duplicate=False))
    graph = pruning.DependencyGraph().build_dependency(traced, (example,), verbose=False)
    passive = {"ELEMENTWISE", "CONCAT", "RESHAPE", "EXPAND", "OUTPUT"}
    for group in graph.get_all_groups(root_module_types=(*layers.CONVOLUTIONS, nn.Linear)):
        sides: dict[tuple[str, int], dict[int, int]] = {}
        for item in group:
            layer = item.dep.target.module
            if item.dep.target.type.name in passive or getattr(layer, "num_parameters", 0) == 1:
                continue
            if not layers.can_be_cut(layer) or any(uses[p] > 1 for p in layer.parameters()):
                break
            reads = layers.mixes_channels(layer) and not graph.is_out_channel_pruning_fn(
                item.dep.handler
            )
            pairs = sides.setdefault((names[layer], INPUTS if reads else OUTPUTS), {})
            pairs |= zip(item.idxs, item.root_idxs, strict=True)
        else:
            yield [
                (*side, *torch.tensor(sorted(pairs.items()), device="cpu").T)
                for side, pairs in sides.items()
            ]


def _ranked(model: nn.Module, found: list[tuple[Any, ...]], order: dict[str, int]) -> Group:
    """By the L1 norm of the weights that read each channel, or failing that make it."""
    width = 1 + max(int(own.max()) for *_, own in found)
    norms, sizes = torch.zeros(2, width, dtype=torch.float64, device="cpu"), []
    for name, side, channels, own in found:
        layer: Any = model.get_submodule(name)
        if layers.has_cost(layer):
            weight = (
                layer.weight.detach().double().abs().transpose(0, 1 - side).flatten(1).sum(1).cpu()
            )
            norms[side].index_add_(0, own, weight[channels])
            sizes.append(len(weight))
        else:
            sizes.append(getattr(layer, "num_features", None) or layer.num_parameters)
    ranks = (
        norms[INPUTS if norms[INPUTS].any() else OUTPUTS]
        .argsort(descending=True, stable=True)
        .argsort()
    )
    cuts = [
        Cut(name, side, size, channels, ranks[own])
        for (name, side, channels, own), size in zip(found, sizes, strict=True)
    ]
    makers = [cut.layer for cut in cuts if cut.side == OUTPUTS and cut.layer in order]
    return Group(min(makers, key=order.__getitem__), width, tuple(cuts))


def find_groups(model: nn.Module, example: Tensor, order: Sequence[str]) -> list[Group]:
    """In the order of `order`'s layers. A group stays whole if cutting it breaks the model."""
    shapes, places = _output_shapes(model, example), {name: i for i, name in enumerate(order)}
    try:
        with torch.enable_grad():
            found = [_ranked(model, each, places) for each in _coupled(model, example)]
    except ModuleNotFoundError:
        raise
    except Exception as error:
        raise ValueError(f"model: torch-pruning cannot trace it: {error!r}") from error

    groups, taken = [], set[tuple[str, int, int]]()
    for group in sorted(found, key=lambda group: places[group.name]):
        channels = {(cut.layer, cut.side, c) for cut in group.cuts for c in cut.channels.tolist()}
        half = max(group.least_width(), group.width // 2, 2)
        if half >= group.width or not channels.isdisjoint(taken):
            continue
        try:
            same = (
                _output_shapes(layers.cut_copy(model, kept_channels([group], [half])), example)
                == shapes
            )
        except Exception:  # such as a size written into `forward`
            continue
        if same:
            groups.append(group)
            taken |= channels
    if not groups:
        raise ValueError(
            "model: tracing found no channels to cut; it needs convolutions or linear layers that "
            "feed others, with gradients between them and no sizes written into forward"
        )
    return groups
