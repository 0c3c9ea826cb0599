"""Tianshou's four buffers with a native tree, gather and index arithmetic.

Tianshou's algorithms read and replace the stored arrays, so the storage stays Tianshou's.
"""

import itertools
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyrl import _core
from pyrl.adapters import require
from pyrl.replay import SumTree

require("tianshou", "tianshou")

from tianshou import data  # noqa: E402
from tianshou.data import Batch  # noqa: E402

__all__ = [
    "PrioritizedReplayBuffer",
    "PrioritizedVectorReplayBuffer",
    "ReplayBuffer",
    "VectorReplayBuffer",
]


def _take(value: Any, indices: Any) -> Any:
    if isinstance(value, Batch):
        taken = Batch.__new__(Batch)
        vars(taken).update({key: _take(part, indices) for key, part in vars(value).items()})
        return taken
    rows = _core.take(value, indices)
    return Batch(only=value)[indices].only if rows is None else rows


def _leaves(batch: Batch) -> Iterator[Any]:
    for value in batch.values():
        yield from _leaves(value) if isinstance(value, Batch) else [value]


def _is_indices(index: Any) -> bool:
    return type(index) is np.ndarray and index.dtype.kind in "iu" and index.ndim > 0


class _UncheckedRows:
    """The rows written since the buffer was last found free of nulls. A copy forgets them."""

    def __init__(self) -> None:
        self.forget()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def forget(self) -> None:
        self._rows: list[Any] = []
        self._count = 0
        self._arrays: list[weakref.ref[Any]] | None = None

    def note(self, rows: Any, capacity: int) -> None:
        if self._arrays is not None:
            self._rows.append(rows.copy())
            self._count += len(rows)
            if self._count > capacity:
                self.forget()

    def rows(self, storage: Batch) -> Any:
        """None if any row may be affected, as when an array was added or replaced."""
        arrays = [id(leaf) for leaf in _leaves(storage)]
        if self._arrays is None or arrays != [id(array()) for array in self._arrays]:
            return None
        return np.concatenate([np.empty(0, np.int64), *self._rows])

    def all_checked(self, storage: Batch) -> None:
        self.forget()
        self._arrays = [weakref.ref(leaf) for leaf in _leaves(storage)]


class ReplayBuffer(data.ReplayBuffer):
    @property
    def _unchecked(self) -> _UncheckedRows:
        if "_unchecked_rows" not in vars(self):
            self._unchecked_rows = _UncheckedRows()
        return self._unchecked_rows

    def _neighbours(self, index: Any, forward: bool) -> Any:
        size = len(self)
        return _core.ring_neighbours(
            index, forward, (0, size), (size,), self.last_index, self.done
        )[()]

    def prev(self, index: Any) -> Any:
        return self._neighbours(index, forward=False)

    def next(self, index: Any) -> Any:
        return self._neighbours(index, forward=True)

    def _stacked(self, indices: Any, stack_num: int) -> Any:
        """The indices of each step's stack, oldest first along a new last axis."""
        columns = [indices]
        for _ in range(stack_num - 1):
            columns.insert(0, self.prev(columns[0]))
        return indices if stack_num == 1 else np.stack(columns, axis=-1)

    def __getitem__(self, index: Any) -> Any:
        stored = vars(self._meta)
        if not _is_indices(index) or not stored:
            return super().__getitem__(index)
        stacks = self._stacked(index, self.stack_num)
        batch = Batch.__new__(Batch)
        fields = vars(batch)
        for key, value in stored.items():
            fields[key] = _take(
                value, stacks if key in ("obs", "obs_next", "info", "policy") else index
            )
        if not self._save_obs_next:
            fields["obs_next"] = _take(
                stored["obs"], self._stacked(self.next(index), self.stack_num)
            )
        for key in ("obs_next", "info", "policy"):
            if key not in fields:
                fields[key] = Batch()
        return batch

    def add(self, batch: Any, buffer_ids: Any = None) -> Any:
        return self._noted(super().add(batch, buffer_ids))

    def _noted(self, added: tuple[Any, ...]) -> tuple[Any, ...]:
        self._unchecked.note(added[0], self.maxsize)
        return added

    def update(self, buffer: Any) -> Any:
        self._unchecked.forget()
        return super().update(buffer)

    def reset(self, keep_statistics: bool = False) -> None:
        self._unchecked.forget()
        super().reset(keep_statistics)

    def set_array_at_key(
        self, seq: Any, key: str, index: Any = None, default_value: Any = None
    ) -> None:
        if _is_indices(index):
            self._unchecked.note(index.ravel(), self.maxsize)
        else:
            self._unchecked.forget()
        super().set_array_at_key(seq, key, index, default_value)

    def hasnull(self) -> bool:
        """Looks only at the rows that this buffer's methods wrote since it last found none."""
        rows = self._unchecked.rows(self._meta)
        if rows is None:
            rows = self.sample_indices(0)
        for leaf in _leaves(self._meta) if len(rows) else ():
            values = _take(leaf, rows)
            numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
            if np.isnan(values).any() if numeric else Batch(only=values).hasnull():
                return True
        self._unchecked.all_checked(self._meta)
        return False


def _advance(ring: dict[str, Any], reward: Any) -> None:
    """Counts one step in the attributes of one environment's buffer."""
    written = ring["last_index"][0] = ring["_insertion_idx"]
    ring["_insertion_idx"] = (written + 1) % ring["maxsize"]
    ring["_size"] += ring["_size"] < ring["maxsize"]
    ring["_ep_return"] += reward
    ring["_ep_len"] += 1


class _Manager(data.ReplayBufferManager, ReplayBuffer):
    prev, next = ReplayBuffer.prev, ReplayBuffer.next

    def _compile(self) -> None:
        """There is nothing for Numba to compile."""

    def _neighbours(self, index: Any, forward: bool) -> Any:
        rings = self._extend_offset, self._lengths, self.last_index
        return _core.ring_neighbours(index, forward, *rings, self.done)[()]

    def add(self, batch: Any, buffer_ids: Any = None) -> Any:
        ids = np.arange(self.buffer_num) if buffer_ids is None else np.asarray(buffer_ids)
        return self._noted(self._add_plainly(batch, ids) or super().add(batch, buffer_ids))

    def _add_plainly(self, batch: Any, ids: Any) -> tuple[Any, ...] | None:
        """Tianshou's add without its calls for each ring. None leaves a rare case to it."""
        step = Batch.__new__(Batch)
        fields = vars(step)
        fields.update({key: value for key, value in batch.items() if key in self._reserved_keys})
        fields["done"] = np.logical_or(batch.terminated, batch.truncated)
        if not self._save_obs_next:
            fields.pop("obs_next", None)
        plain = (
            not self._save_only_last_obs
            and fields.keys() >= self._required_keys_for_add
            and _is_indices(ids)
            and type(step.rew) is np.ndarray
            and step.rew.shape == step.done.shape == ids.shape
            and ids.ndim == 1
        )
        if not plain:
            return None
        rings, offsets = [ring.__dict__ for ring in self.buffers[ids]], self._offset[ids]
        repeated = len(set(offsets.tolist())) < len(ids)
        if repeated or any(ring["_ep_start_idx"] > ring["_size"] for ring in rings):
            return None  # Tianshou refuses a ring whose episode starts beyond its rows
        rows = offsets + [ring["_insertion_idx"] for ring in rings]
        starts = offsets + [ring["_ep_start_idx"] for ring in rings]
        try:
            self._meta[rows] = step
        except ValueError:  # a key that has no array yet
            return None
        for ring, reward in zip(rings, step.rew, strict=True):
            _advance(ring, reward)
        self.last_index[ids], self._lengths[ids] = rows, [ring["_size"] for ring in rings]
        returns = np.array([ring["_ep_return"] for ring in rings])
        lengths, running = np.array([ring["_ep_len"] for ring in rings]), ~step.done
        returns[running] = lengths[running] = 0
        for ring in itertools.compress(rings, step.done.tolist()):
            ring.update(_ep_return=0.0, _ep_len=0, _ep_start_idx=ring["_insertion_idx"])
        return rows, returns, lengths, starts

    def reset(self, keep_statistics: bool = False) -> None:
        self._unchecked.forget()
        super().reset(keep_statistics)

    def sample_indices(self, batch_size: int | None) -> Any:
        if not batch_size or batch_size < 0 or (self._sample_avail and self.stack_num > 1):
            return super().sample_indices(batch_size)
        # One draw over all the rings, in place of a Python loop over them.
        ends = self._lengths.cumsum()
        ranks = self._random_state.randint(ends[-1], size=batch_size)
        return ranks + (self._offset + self._lengths - ends)[ends.searchsorted(ranks, "right")]


class VectorReplayBuffer(data.VectorReplayBuffer, _Manager):
    pass


class _Tree(SumTree):
    """Under the method names of Tianshou's SegmentTree."""

    def reduce(self, start: int = 0, end: int | None = None) -> float:
        return self.total if start == 0 and end is None else float(self[start:end].sum())

    def min_positive(self) -> float:
        return self.minimum

    def get_prefix_sum_idx(self, value: Any) -> Any:
        return self.find(value)


class _WithNativeTree:
    def __setattr__(self, key: str, value: Any) -> None:
        """Tianshou sets a new, empty tree when it is built and when it is reset."""
        if isinstance(value, data.SegmentTree) and value.reduce() == 0:
            value = _Tree(len(value), track_minimum=True)
        super().__setattr__(key, value)


class PrioritizedReplayBuffer(_WithNativeTree, data.PrioritizedReplayBuffer, ReplayBuffer):
    pass


class PrioritizedVectorReplayBuffer(_WithNativeTree, data.PrioritizedVectorReplayBuffer, _Manager):
    pass
