"""Least squares that lets a layer's remaining inputs stand in for those that were cut."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_RIDGE = 1e-3  # of the mean squared input; it pulls toward the old weights
_MOST_ROWS, _MOST_VALUES, _BATCH = 20_000, 1 << 26, 64


def _patches(layer: Any, x: Tensor, count: int, random: torch.Generator) -> Tensor:
    """What the weights meet at up to `count` random positions, as rows of (channel, *kernel)."""
    if isinstance(layer, nn.Linear):
        windows = x.reshape(-1, x.shape[-1])
        places = windows.shape[:1]
    else:
        mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
        windows = functional.pad(x, layer._reversed_padding_repeated_twice, mode)
        for axis, (size, stride, gap) in enumerate(
            zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
        ):
            windows = windows.unfold(2 + axis, (size - 1) * gap + 1, stride)[..., ::gap]
        windows = windows.movedim(1, x.ndim - 1)
        places = windows.shape[: x.ndim - 1]
    chosen = torch.randperm(places.numel(), generator=random, device="cpu")[:count]
    return windows[torch.unravel_index(chosen.to(x.device), places)].flatten(1).float()


class _Inputs:
    """One layer's, as their Gram matrix, or as rows if those are fewer than its columns."""

    def __init__(self, layer: Any, rows: Tensor) -> None:
        self._weight, self._has_bias = layer.weight.detach(), layer.bias is not None
        rows = rows.double()
        self._mean = rows.mean(0) * self._has_bias
        rows -= self._mean
        self._ridge = _RIDGE * float(rows.square().sum(0).mean()) + 1e-30
        if not math.isfinite(self._ridge):
            raise ValueError("calibration_inputs: they give NaN or infinite activations")
        self._is_gram = len(rows) >= rows.shape[1]
        self._matrix = rows.T @ rows if self._is_gram else rows

    @torch.no_grad()
    def refit(self, layer: Any, inputs: Tensor, outputs: Tensor | None) -> None:
        old, matrix = self._weight, self._matrix
        stays = torch.zeros(old.shape[1:], dtype=torch.bool, device=old.device)
        stays[inputs.to(old.device)] = True
        stays = stays.flatten()
        lost = (
            (old if outputs is None else old[outputs.to(old.device)])
            .flatten(1)[:, ~stays]
            .double()
            .T
        )
        if self._is_gram:
            rows = matrix[stays]
            change = self._solve(rows[:, stays], rows[:, ~stays] @ lost)
        else:
            kept = matrix[:, stays]
            change = kept.T @ self._solve(kept @ kept.T, matrix[:, ~stays] @ lost)
        layer.weight += change.T.reshape(layer.weight.shape)
        if self._has_bias:
            layer.bias += self._mean[~stays] @ lost - self._mean[stays] @ change

    def _solve(self, gram: Tensor, right: Tensor) -> Tensor:
        gram.diagonal().add_(self._ridge)
        return torch.cholesky_solve(right, torch.linalg.cholesky(gram))


class Refit:
    """Reads the original's activations once, so that a refit needs no further pass."""

    def __init__(self, model: nn.Module, names: Iterable[str], inputs: Tensor, seed: int) -> None:
        seen: dict[Any, list[Tensor]] = {model.get_submodule(name): [] for name in names}
        batches, random = inputs.split(_BATCH), torch.Generator().manual_seed(seed)

        def note(layer: Any, given: tuple[Tensor, ...]) -> None:
            rows = min(_MOST_ROWS, _MOST_VALUES // layer.weight[0].numel())
            seen[layer].append(_patches(layer, given[0], -(-rows // len(batches)), random))

        hooks = [layer.register_forward_pre_hook(note) for layer in seen]
        with torch.no_grad():
            for batch in batches:
                model(batch.to(next(model.parameters()).device))
        for hook in hooks:
            hook.remove()
        modules = dict(model.named_modules())
        self._inputs = {
            name: _Inputs(layer, torch.cat(seen.pop(layer)))
            for name, layer in modules.items()
            if layer in seen
        }

    def __call__(self, smaller: nn.Module, kept: Any) -> None:
        for name, (inputs, outputs) in kept.items():
            if inputs is not None:
                self._inputs[name].refit(smaller.get_submodule(name), inputs, outputs)
