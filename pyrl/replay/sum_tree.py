from typing import Any

import numpy as np

from pyrl import _checks, _core


class SumTree:
    """Non-negative float64 leaves, all zero at first, to be drawn in proportion to their values.

    Indices, values and masses may be scalars, lists, arrays or tensors. Thread-safe.
    """

    def __init__(self, capacity: int, *, track_minimum: bool = False) -> None:
        self._capacity = _checks.whole("capacity", capacity, most=_core.MAX_CAPACITY)
        self._track_minimum = _checks.flag("track_minimum", track_minimum)
        self._core = _core.SumTree(self._capacity, self._track_minimum)

    def __len__(self) -> int:
        return self._capacity

    def _indices(self, key: Any) -> Any:
        return np.arange(*key.indices(self._capacity)) if isinstance(key, slice) else key

    def __getitem__(self, key: Any) -> Any:
        return self._core.get(self._indices(key))[()]

    def __setitem__(self, key: Any, values: Any) -> None:
        """Of duplicate indices the last wins."""
        self._core.set(self._indices(key), values)

    @property
    def total(self) -> float:
        return self._core.total()

    @property
    def minimum(self) -> float:
        """The smallest leaf above zero, or infinity. Needs `track_minimum`."""
        return self._core.minimum()

    def find(self, mass: Any) -> Any:
        """For each mass in [0, total], the first leaf at which the running sum exceeds it.

        A zero leaf is never returned: the total itself gives the last positive leaf.
        """
        return self._core.find(mass)[()]

    def __getstate__(self) -> tuple[Any, bool]:
        return self[:], self._track_minimum

    def __setstate__(self, state: tuple[Any, bool]) -> None:
        leaves, track_minimum = state
        SumTree.__init__(self, len(leaves), track_minimum=track_minimum)
        self[:] = leaves
