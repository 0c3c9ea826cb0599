"""Soft updates of target networks: target += tau * (source - target)."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, get_num_threads, nn
from torch.autograd.graph import increment_version

from pyrl import _checks, _core

Network = nn.Module | Iterable[Tensor]
# Where a tensor is found. `.to()` and `load_state_dict(assign=True)` replace a module's tensors,
# so they are looked up on every update.
_Slot = tuple[Any, Any]


def _module_slots(module: nn.Module, table: str) -> dict[str, _Slot]:
    return {
        f"{prefix}.{name}".lstrip("."): (tensors, name)
        for prefix, part in module.named_modules(remove_duplicate=False)
        for tensors in [getattr(part, table)]
        for name, tensor in tensors.items()
        if tensor is not None
    }


def _parameter_slots(network: Network, side: str) -> dict[str, _Slot]:
    if isinstance(network, nn.Module):
        return _module_slots(network, "_parameters")
    tensors = [network] if isinstance(network, Tensor) else list(network)
    if not tensors:
        raise ValueError(f"the {side} has no tensors; is it a generator that was already used?")
    return {f"tensor {index}": (tensors, index) for index in range(len(tensors))}


class SoftUpdate:
    """Pairs two networks' tensors once; calling it with `tau` moves the target.

    Takes two modules or two iterables of tensors. A module's buffers, such as batch-norm
    statistics, are copied. A 16-bit target moves through a float32 master kept here.
    """

    def __init__(self, target: Network, source: Network) -> None:
        if isinstance(target, nn.Module) != isinstance(source, nn.Module):
            raise TypeError("target and source must both be modules or both be tensors")
        self._names: list[str] = []
        self._target_slots: list[_Slot] = []
        self._source_slots: list[_Slot] = []
        self._masters: dict[int, Tensor] = {}
        self._pair(
            "tensors", _parameter_slots(target, "target"), _parameter_slots(source, "source")
        )
        self._first_buffer = len(self._names)
        if isinstance(target, nn.Module) and isinstance(source, nn.Module):
            self._pair(
                "buffers", _module_slots(target, "_buffers"), _module_slots(source, "_buffers")
            )

        self._plan = self._target_slots, self._source_slots, self._first_buffer

    def _pair(self, kind: str, target: dict[str, _Slot], source: dict[str, _Slot]) -> None:
        """Pairs by name where the names agree. A wrapper changes them, and keeps the order."""
        if len(target) != len(source):
            raise ValueError(
                f"the target has {len(target)} {kind} and the source has {len(source)}"
            )
        self._names += target
        self._target_slots += target.values()
        self._source_slots += map(
            source.__getitem__, target if target.keys() == source.keys() else source
        )

    def __call__(self, tau: float) -> None:
        if type(tau) is not float or not 0 <= tau <= 1:  # saves two calls
            tau = _checks.fraction("tau", tau)
        targets, others = _core.blend(self, tau, get_num_threads())
        self._finish(targets, others, tau)

    def _finish(self, targets: list[Tensor], others: list[int], tau: float) -> None:
        """What is left once the kernels have updated all pairs but `others`."""
        # Without this, a graph that saved the old values would give wrong gradients in silence.
        increment_version(targets)
        for index in others:
            tensors, key = self._source_slots[index]
            self._blend_with_torch(index, targets[index].detach(), tensors[key].detach(), tau)
        if tau == 1:
            self._masters.clear()

    def _master(self, index: int) -> Tensor:
        tensors, key = self._target_slots[index]
        target, master = tensors[key], self._masters.get(index)
        if master is None or master.shape != target.shape or master.device != target.device:
            master = self._masters[index] = target.detach().float()
        return master

    @torch.inference_mode()
    def _blend_with_torch(self, index: int, target: Tensor, source: Tensor, tau: float) -> None:
        """For the devices, mixed dtypes and layouts that have no kernel."""
        if tau == 1 or index >= self._first_buffer or not target.is_floating_point():
            target.copy_(source)
        elif target.element_size() > 2:
            target.lerp_(source.to(target), tau)
        else:
            master = self._masters[index]
            master.copy_(torch.where(master.to(target.dtype) == target, master, target))
            target.copy_(master.lerp_(source.to(master), tau))


class _SingleUpdate(SoftUpdate):
    def _master(self, index: int) -> Tensor:
        raise ValueError(
            f"{self._names[index]}: a 16-bit target stalls at small tau; use pyrl.SoftUpdate, "
            "which keeps a float32 master"
        )


def soft_update(target: Network, source: Network, tau: float) -> None:
    """One update, as by `SoftUpdate`. Refuses a 16-bit target below tau=1."""
    _SingleUpdate(target, source)(tau)
