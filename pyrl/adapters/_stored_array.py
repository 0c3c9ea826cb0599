from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

Indices = NDArray[np.int64]


class StoredArray(NDArrayOperatorsMixin):
    """One field of a buffer, seen as an array (rows, envs, ...) that is read when it is indexed.

    Rows that were never written read as zeros. What comes out is a read-only copy, so that
    writing to it fails instead of vanishing.
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: Any,
        filled_rows: Callable[[], int],
        read: Callable[[Indices, Indices], NDArray[Any]],
        write: Callable[[Indices, Indices, NDArray[Any]], None] | None = None,
    ) -> None:
        """`read` and `write` take environments, then rows."""
        self.shape, self.dtype, self.ndim = shape, np.dtype(dtype), len(shape)
        self._name, self._filled_rows, self._read, self._write = name, filled_rows, read, write

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self._name}: shape {self.shape}, {self.dtype}>"

    def _grid(self, axis: int) -> Indices:
        """Each element's index along one axis, without the memory."""
        lengths = [length if k == axis else 1 for k, length in enumerate(self.shape)]
        return np.broadcast_to(np.arange(self.shape[axis]).reshape(lengths), self.shape)

    def _read_places(self, envs: Any, rows: Any) -> NDArray[Any]:
        filled = rows < self._filled_rows()
        stored = self._read(envs[filled], rows[filled]).astype(self.dtype, copy=False)
        if filled.all():
            return stored.reshape(rows.shape + self.shape[2:])
        values = np.zeros(rows.shape + self.shape[2:], self.dtype)
        values[filled] = stored.reshape(-1, *self.shape[2:])
        return values

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        axes_used = sum(np.ndim(p) if np.asarray(p).dtype == bool else p is not None for p in parts)
        if axes_used <= 2 and not any(part is Ellipsis for part in parts):
            first = (slice(None),) * 2 + (0,) * (self.ndim - 2)
            envs, rows = (np.asarray(self._grid(axis)[first][key]) for axis in (1, 0))
            values = self._read_places(envs, rows)
        else:
            # The key reaches inside a step: read each step that it touches once, then pick.
            rows, envs, *inner = (self._grid(axis)[key] for axis in range(self.ndim))
            places, which = np.unique(rows * self.shape[1] + envs, return_inverse=True)
            steps = self._read_places(places % self.shape[1], places // self.shape[1])
            values = np.asarray(steps[(which.reshape(np.shape(rows)), *inner)])
        values.flags.writeable = False
        return values[()]

    def __setitem__(self, key: Any, values: Any) -> None:
        if self._write is None:
            raise ValueError(f"{self._name} is read-only in pyrl's buffer; add the steps again")
        envs, rows = self._grid(1)[key], self._grid(0)[key]
        self._write(np.ravel(envs), np.ravel(rows), np.broadcast_to(values, rows.shape).ravel())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self[:], dtype, copy=True) if copy else np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, StoredArray) for out in options.get("out", ())):
            raise ValueError(f"{self._name} cannot change in place; assign to an index of it")
        arrays = (value[:] if isinstance(value, StoredArray) else value for value in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        """An array's other methods, such as mean and copy, work on a read of the whole field."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if name in ("size", "nbytes", "itemsize"):
            return getattr(np.broadcast_to(np.zeros((), self.dtype), self.shape), name)
        return getattr(self[:], name)
