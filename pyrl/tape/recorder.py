"""Watches torch run a function, and adds each of its operations to a draft."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from pyrl.nn.mlp import Layout
from pyrl.tape.cells import Cells, Draft, UnrecordableError, apply
from pyrl.tape.rules import COPIES, FILLS, RULES

_RESULT_TYPES = (torch.float32, torch.int64, torch.bool)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class Recorder(TorchDispatchMode):
    """A tensor that the function did not make is a source, read afresh on every replay."""

    def __init__(self) -> None:
        super().__init__()
        self.draft = Draft()
        self.sources: list[Tensor] = []
        self.refusal: Exception | None = None
        self._outside: dict[int, Tensor] = {}
        # Each storage's cells. A tensor is kept with them, so that the key stays its own.
        self._addresses: dict[int, tuple[Any, Tensor]] = {}
        self._kept_passes: list[Any] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """True would import torch's compiler, which takes over a second."""
        return False

    def _note(self, tensor: Tensor) -> None:
        """The first tensor seen on a storage is its owner, since making a view is an operation."""
        if (key := _storage(tensor)) not in self._addresses:
            self._outside.setdefault(key, tensor)

    def _source(self, tensor: Tensor) -> tuple[int, Tensor]:
        self._note(tensor)
        owner = self._outside[_storage(tensor)]
        if not owner.is_contiguous() or owner.nbytes != owner.untyped_storage().nbytes():
            raise UnrecordableError("it reads part of an outside tensor")
        if not any(owner is source for source in self.sources):
            self.sources.append(owner)
        return next(i for i, source in enumerate(self.sources) if source is owner), owner

    def _view(self, tensor: Tensor) -> Any:
        if _storage(tensor) not in self._addresses:
            number, owner = self._source(tensor)
            loaded = self.draft.allocate((owner.numel(),))
            self.draft.steps.append(("load", loaded.first, owner.numel(), number))
            self._addresses[_storage(tensor)] = loaded.at, owner
        flat = self._addresses[_storage(tensor)][0][tensor.storage_offset() :]
        strides = [stride * flat.itemsize for stride in tensor.stride()]
        return np.lib.stride_tricks.as_strided(flat, tuple(tensor.shape), strides)

    def read(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.read(part) for part in value]
        return Cells(self.draft, self._view(value).copy()) if isinstance(value, Tensor) else value

    def _write(self, tensor: Tensor, value: Cells | float) -> None:
        key = _storage(tensor)
        if key in self._outside or tensor.dtype not in _RESULT_TYPES:
            raise UnrecordableError(
                f"it writes to an outside tensor, or computes in {tensor.dtype}"
            )
        count = tensor.untyped_storage().nbytes() // tensor.element_size()
        self._addresses.setdefault(key, (np.zeros(count, np.int64), tensor))
        self._view(tensor)[...] = self.draft.cells(value).at

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__.removesuffix("_")
        result = func(*args, **kwargs)
        self._guarded(name, self._record, name, func, args, kwargs, result)
        return result

    def _guarded(self, name: str, record: Any, *arguments: Any) -> None:
        """After a refusal the function still runs to its end, in torch."""
        if self.refusal is None:
            try:
                record(*arguments)
            except (UnrecordableError, TypeError) as error:
                self.refusal = UnrecordableError(f"{name}: {error}")

    def _record(self, name: str, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        if name == "lift_fresh":
            return
        if func.is_view or name == "_unsafe_view":
            return self._note(args[0])
        if name in FILLS:
            value: Any = FILLS[name](*args)
        elif name in COPIES and result.dtype != torch.bool:
            value = self.read(args[0])
            if args[0].is_floating_point() and not result.is_floating_point():
                value = apply("truncate", value)
        elif name == "arange":
            value = self.draft.constant(result.numpy().copy())
        elif name in RULES and not (name == "add" and result.dtype == torch.bool):
            value = RULES[name](*self.read(args), **{k: self.read(v) for k, v in kwargs.items()})
        else:
            raise UnrecordableError("there is no rule for it")
        for tensor, cells in (
            zip(result, value, strict=True) if isinstance(result, tuple) else [(result, value)]
        ):
            self._write(tensor, cells)

    def saw_forward(
        self, layout: Layout, weights: Tensor, inputs: Sequence[Tensor], out: Tensor, saved: Any
    ) -> None:
        self._guarded("an MLP", self._forward, layout, weights, inputs, out, saved)

    def saw_backward(self, saved: Any, gradient: Tensor, results: Sequence[Tensor | None]) -> None:
        self._guarded("an MLP", self._backward, saved, gradient, results)

    def _forward(
        self, layout: Layout, weights: Tensor, inputs: Sequence[Tensor], out: Tensor, saved: Any
    ) -> None:
        draft = self.draft
        in_source = _storage(weights) not in self._addresses and not weights.storage_offset()
        at = self._source(weights)[0] if in_source else draft.in_a_row(self.read(weights))
        place = in_source, at, weights.numel()
        parts = [(draft.in_a_row(self.read(part)), part.shape[1]) for part in inputs]
        result = draft.allocate(tuple(out.shape))
        kept = saved is not None
        draft.steps.append(
            ("mlp_forward", result.first, layout, place, parts, len(inputs[0]), kept)
        )
        self._kept_passes += [saved] * kept
        self._write(out, result)

    def _backward(self, saved: Any, gradient: Tensor, results: Sequence[Tensor | None]) -> None:
        number = next(i for i, kept in enumerate(self._kept_passes) if kept is saved)
        start, starts = self.draft.in_a_row(self.read(gradient)), []
        for tensor in results:
            cells = None if tensor is None else self.draft.allocate(tuple(tensor.shape))
            starts.append(cells and cells.first)
            if tensor is not None and cells:
                self._write(tensor, cells)
        self.draft.steps.append(("mlp_backward", number, start, starts[0], starts[1:]))
