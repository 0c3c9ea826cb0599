"""Multiply-accumulates for one input, as a function of the groups' widths."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from pyrl.amc import layers
from pyrl.amc.groups import Group


@dataclass
class Layer:
    """One that has a cost, as it ran on the example."""

    module: Any
    input_size: tuple[int, ...]
    positions: int = 0
    """At which it is applied, over all its calls and the example's whole batch."""


def count_macs(model: nn.Module, example: Tensor) -> int:
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(example)
    return int(counter.get_total_flops()) // 2


def layers_that_run(model: nn.Module, example: Tensor) -> dict[str, Layer]:
    """In their order."""
    names = {module: name for name, module in model.named_modules()}
    found: dict[str, Layer] = {}

    def note(module: Any, inputs: tuple[Tensor, ...], out: Tensor) -> None:
        size = () if isinstance(module, nn.Linear) else tuple(inputs[0].shape[2:])
        layer = found.setdefault(names[module], Layer(module, size))
        layer.positions += out.numel() // module.weight.shape[0]

    hooks = [each.register_forward_hook(note) for each in names if layers.has_cost(each)]
    try:
        with torch.no_grad():
            model(example)
    finally:
        for hook in hooks:
            hook.remove()
    return found


class Cost:
    """What torch counts outside these layers is taken as fixed, which can only overstate it."""

    def __init__(self, ran: dict[str, Layer], groups: Sequence[Group], total: int) -> None:
        rows = {name: row for row, name in enumerate(ran)}
        shapes = [layer.module.weight.shape for layer in ran.values()]
        self._sides = np.array([(shape[1], shape[0]) for shape in shapes])
        self._units = np.array(
            [
                layer.positions * shape[2:].numel()
                for layer, shape in zip(ran.values(), shapes, strict=True)
            ]
        )
        # For each group: [width, layer, side] -> the channels that the side has lost.
        self._lost = [np.zeros((group.width + 1, len(rows), 2), np.int32) for group in groups]
        for lost, group in zip(self._lost, groups, strict=True):
            for cut in group.cuts:
                if cut.layer in rows:
                    at_rank = np.bincount(cut.ranks.numpy(), minlength=group.width + 1)
                    lost[:, rows[cut.layer], cut.side] += at_rank[::-1].cumsum()[::-1]
        self.total = total
        self._fixed = total - int(self._units @ self._sides.prod(1))

    def __call__(self, widths: Sequence[int]) -> int:
        sides = self._sides - sum(
            lost[width] for lost, width in zip(self._lost, widths, strict=True)
        )
        return self._fixed + int(self._units @ sides.prod(1))
