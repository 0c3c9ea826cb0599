"""A tape under construction, and arrays of its cells that compute by adding steps to it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyrl import _core

_MOST_CELLS = 1 << 24
_MOST_SCALARS = 256


class UnrecordableError(Exception):
    """The function has to run in torch."""


class Draft:
    """Each cell is written by one step, so a view or a copy is just an array of addresses."""

    def __init__(self) -> None:
        self.steps: list[tuple[Any, ...]] = []
        self._size = _MOST_SCALARS
        self._scalars: list[float] = []
        self._constants: list[tuple[int, Any]] = []
        self._gathered: dict[bytes, int] = {}

    def allocate(self, shape: tuple[int, ...]) -> "Cells":
        """Whole cache lines, which also leaves room for a vector's overrun."""
        start, count = self._size, math.prod(shape)
        self._size += -(-count // 16) * 16
        if not count or self._size > _MOST_CELLS:
            raise UnrecordableError("an array is empty, or too large to gain from a tape")
        return Cells(self, np.arange(start, start + count).reshape(shape))

    def cells(self, value: "Cells | float") -> "Cells":
        if isinstance(value, Cells):
            return value
        if isinstance(value, int) and abs(value) > 1 << 22:
            raise UnrecordableError("float32 cannot hold sums of such an integer")
        if value not in self._scalars:
            self._scalars.append(value)
        if len(self._scalars) > _MOST_SCALARS:
            raise UnrecordableError("it has too many constants")
        return Cells(self, np.array(self._scalars.index(value)))

    def constant(self, values: Any) -> "Cells":
        result = self.allocate(values.shape)
        self._constants.append((result.first, values.ravel()))
        return result

    def in_a_row(self, cells: "Cells") -> int:
        """The address from which the values lie in order, gathering them there if need be."""
        at = cells.at.ravel()
        if at[0] >= _MOST_SCALARS and (np.diff(at) == 1).all():
            return int(at[0])
        key = at.tobytes()
        if key not in self._gathered:
            if at.max() < _MOST_SCALARS:
                self._gathered[key] = self.constant(np.array(self._scalars, float)[at]).first
            else:
                self._gathered[key] = self.allocate(at.shape).first
                self.steps.append(("take", self._gathered[key], at.copy()))
        return self._gathered[key]

    def finish(self) -> _core.Tape:
        tape = _core.Tape(self._size)
        with np.errstate(over="ignore"):
            for start, values in [(0, self._scalars), *self._constants]:
                tape.cells[start : start + len(values)] = values
        for name, *arguments in self.steps:
            getattr(tape, name)(*arguments)
        return tape


def apply(operation: str, *operands: "Cells | float") -> "Cells":
    """One of csrc/kernels/map.h's operations, with broadcasting."""
    draft = next(operand.draft for operand in operands if isinstance(operand, Cells))
    spread = np.broadcast_arrays(*[draft.cells(operand).at for operand in operands])
    starts = [draft.in_a_row(Cells(draft, at)) for at in spread]
    result = draft.allocate(spread[0].shape)
    draft.steps.append(("map", result.first, result.at.size, operation, starts))
    return result


def _operator(operation: str, swapped: bool = False) -> Callable[["Cells", Any], "Cells"]:
    return lambda own, other: apply(operation, *((other, own) if swapped else (own, other)))


class Cells:
    def __init__(self, draft: Draft, at: Any) -> None:
        self.draft, self.at = draft, np.asarray(at)

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_or_equal"), _operator("less_or_equal", swapped=True)

    def __neg__(self) -> "Cells":
        return self * -1

    def __getitem__(self, key: Any) -> "Cells":
        return Cells(self.draft, self.at[key])

    @property
    def first(self) -> int:
        return int(self.at.flat[0])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.at.shape

    def arranged(self, move: Callable[..., Any], *arguments: Any) -> "Cells":
        """By a NumPy function that only moves values."""
        return Cells(self.draft, move(self.at, *arguments))

    def reduced(self, operation: str, axes: Any, keep: bool) -> "Cells":
        """Combines the two halves until one row is left, which also keeps a sum's error low."""
        axes = (
            tuple(np.atleast_1d(axes).tolist()) if axes or axes == 0 else tuple(range(self.at.ndim))
        )
        at = np.moveaxis(self.at, axes, range(len(axes)))
        rows = Cells(self.draft, at.reshape(-1, *at.shape[len(axes) :]))
        spare = []
        while (count := len(rows.at)) > 1:
            if count % 2:
                spare.append(rows[-1])
            rows = apply(operation, rows[: count // 2], rows[count // 2 : count // 2 * 2])
        result = rows[0]
        for row in spare:
            result = apply(operation, result, row)
        return result.arranged(np.expand_dims, axes) if keep else result

    def picked(self, step: str, axis: int, index: "Cells", length: int, width: int) -> "Cells":
        """A "gather" or "scatter_add" along an axis of `length`, which gives `width` there."""
        values, index = (each.arranged(np.moveaxis, axis, -1) for each in (self, index))
        if values.shape[:-1] != index.shape[:-1]:
            raise UnrecordableError("an index is smaller than its tensor")
        starts = self.draft.in_a_row(values), self.draft.in_a_row(index)
        result = self.draft.allocate((*index.shape[:-1], width))
        rows = math.prod(index.shape[:-1])
        self.draft.steps.append((step, result.first, rows, index.shape[-1], length, *starts))
        return result.arranged(np.moveaxis, -1, axis)
