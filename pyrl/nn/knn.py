"""Exact nearest neighbours."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyrl import _core


class Index:
    """Compact codes of one table's keys. They are made again if the keys change unannounced."""

    def __init__(self) -> None:
        self._codes = _core.KeyCodes()
        self._describes: tuple[Tensor, int, int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, ()

    @property
    def nbytes(self) -> int:
        return self._codes.nbytes()

    def is_of(self, keys: Tensor) -> bool:
        known = self._describes
        return (
            known is not None and known[0] is keys and known[1:] == (keys._version, keys.data_ptr())
        )

    def codes_of(self, keys: Tensor) -> _core.KeyCodes | None:
        if keys.is_inference():  # it has no version, so a change could go unnoticed
            return None
        if not self.is_of(keys):
            self._codes, self._describes = _core.KeyCodes(), (keys, keys._version, keys.data_ptr())
        return self._codes

    def follow(self, keys: Tensor, slots: Tensor) -> None:
        """Call it only if `is_of` held before those rows, and no others, were changed or added."""
        self._describes = None
        if keys.is_cpu and not keys.is_inference():
            self._codes.update(keys, slots)
            self._describes = keys, keys._version, keys.data_ptr()


def nearest(tables: Sequence[tuple[Tensor, Index | None, Any, int]]) -> list[tuple[Any, Any]]:
    """For each (keys, index, queries, k), the squared distances and rows, nearest first.

    Keys and queries are contiguous float32 on one device, and 1 <= k <= len(keys). The results are
    NumPy arrays on the CPU, where the queries can be too, and tensors elsewhere.
    """
    found = _core.nearest(
        [
            (keys, index.codes_of(keys) if index else None, queries, k)
            for keys, index, queries, k in tables
        ],
        torch.get_num_threads(),
    )
    if None not in found:
        return found  # type: ignore[return-value]
    return [
        result or _nearest_with_torch(keys, queries.detach(), k)
        for result, (keys, _, queries, k) in zip(found, tables, strict=True)
    ]


def _nearest_with_torch(keys: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Without cdist's matrix product, which loses a near key far from the origin."""
    parts = [
        torch.cdist(some, keys, compute_mode="donot_use_mm_for_euclid_dist").topk(k, largest=False)
        for some in queries.split(max(1, 2**24 // len(keys)))
    ]
    return torch.cat([p.values for p in parts]).square_(), torch.cat([p.indices for p in parts])
