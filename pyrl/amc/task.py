"""A network, its budget and the widths that fit: all that is known before a search starts."""

import bisect
import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pyrl import _checks
from pyrl.amc import cost, layers
from pyrl.amc.groups import INPUTS, find_groups, kept_channels
from pyrl.amc.refit import Refit


class Task:
    def __init__(
        self, model: nn.Module, inputs: Tensor, macs: float, multiple: int, floor: float, seed: int
    ) -> None:
        macs = _checks.positive("macs", macs, most=1)
        multiple, floor = _checks.whole("multiple", multiple), _checks.fraction("floor", floor)
        if not isinstance(model, nn.Module) or next(model.parameters(), None) is None:
            raise TypeError(
                f"model: expected a torch.nn.Module with weights, got {type(model).__name__}"
            )
        if not isinstance(inputs, Tensor) or inputs.ndim < 2 or not len(inputs):
            raise TypeError("calibration_inputs: expected a tensor that is a batch of real inputs")
        self.model = copy.deepcopy(model).eval()
        self.model.zero_grad()
        # Two, so that a batch axis is not mistaken for one to squeeze or broadcast.
        self.example = inputs[[0, -1]].detach().to(next(model.parameters()).device)
        try:
            self.layers = cost.layers_that_run(self.model, self.example)
        except Exception as error:
            raise ValueError(f"model: it cannot run on calibration_inputs: {error}") from error
        self.groups = find_groups(self.model, self.example, list(self.layers))
        self.cost = cost.Cost(self.layers, self.groups, cost.count_macs(self.model, self.example))
        self.budget = math.floor(macs * self.cost.total)
        self.choices = []
        """Each group's allowed widths, rising. Its full width is allowed whatever the multiple."""
        for group in self.groups:
            least = max(group.least_width(), math.ceil(floor * group.width - 1e-9))
            self.choices.append(
                [*range(-(-least // multiple) * multiple, group.width, multiple), group.width]
            )
        if (cheapest := self.cost(self.completed([]))) > self.budget:
            raise ValueError(
                f"macs: the narrowest network costs {cheapest / self.cost.total:.4f} of the "
                f"original, which is over {macs:g}; raise macs, or lower floor or multiple"
            )
        readers = {cut.layer for group in self.groups for cut in group.cuts if cut.side == INPUTS}
        self._refit = Refit(self.model, readers, inputs.detach(), seed)

    def completed(self, widths: Sequence[int]) -> list[int]:
        """With the later groups at their narrowest."""
        return [*widths, *(choices[0] for choices in self.choices[len(widths) :])]

    def nearest(self, group: int, fraction: float) -> int:
        wanted = fraction * self.groups[group].width
        return min(self.choices[group], key=lambda width: abs(width - wanted))

    def next_width(self, widths: Sequence[int], fraction: float) -> int:
        """Rounded first and capped last, so that the budget holds."""
        choices = self.choices[len(widths)]
        fitting = bisect.bisect(
            choices, self.budget, key=lambda w: self.cost(self.completed([*widths, w]))
        )
        return min(self.nearest(len(widths), fraction), choices[fitting - 1])

    def kept(self, widths: Sequence[int]) -> layers.Kept:
        return kept_channels(self.groups, widths)

    @torch.inference_mode(False)
    def pruned(self, widths: Sequence[int]) -> nn.Module:
        """A new, refitted copy in evaluation mode."""
        smaller = layers.cut_copy(self.model, kept := self.kept(widths))
        self._refit(smaller, kept)
        return smaller
