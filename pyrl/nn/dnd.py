"""The differentiable neural dictionary of Neural Episodic Control (Pritzel et al. 2017)."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, from_numpy, nn

from pyrl import _checks, _core
from pyrl.nn.knn import Index, nearest

_TABLES = ("keys", "values", "ids", "has_id", "used_at", "written_at")


class _Gradient(NamedTuple):
    table: str
    read_at: int
    slots: Tensor
    rows: Tensor


def _keep_gradient(
    kept: list[_Gradient], table: str, read_at: int, slots: Tensor, rows: Any
) -> None:
    kept.append(_Gradient(table, read_at, slots, rows.grad.flatten(0, 1)))
    rows.grad = None


class DND(nn.Module):
    """A table of keys and values, read as the inverse-distance mean of the k nearest values.

    Keys and values are buffers, not parameters: `step` moves only the rows that were read.

    Args:
        delta: A neighbour's weight is 1 / (squared distance + delta).
        alpha: A write to a known id moves its value this far toward the new one.
    """

    keys: Tensor
    values: Tensor
    ids: Tensor
    has_id: Tensor
    used_at: Tensor  # the clock at the last write, or read in training mode
    written_at: Tensor

    def __init__(
        self, key_dim: int, capacity: int, k: int = 50, delta: float = 1e-3, alpha: float = 0.1
    ) -> None:
        super().__init__()
        self.key_dim = _checks.whole("key_dim", key_dim, most=1 << 20)
        self.capacity = _checks.whole("capacity", capacity, most=1 << 31)
        self.k = _checks.whole("k", k)
        self.delta = _checks.real("delta", delta, least=1e-30, most=1e30)
        self.alpha = _checks.fraction("alpha", alpha)
        dtypes = (torch.float32, torch.float32, torch.int64, torch.bool, torch.int64, torch.int64)
        for name, dtype in zip(_TABLES, dtypes, strict=True):
            shape = (0, self.key_dim) if name == "keys" else (0,)
            self.register_buffer(name, torch.zeros(shape, dtype=dtype))
        self._clock = self._last_write = 0
        self._index = Index()
        self._gradients: list[_Gradient] = []

    @property
    def _keys(self) -> Tensor:
        """`keys` without `Module.__getattr__`, which is a good part of a small search."""
        return self._buffers["keys"]  # type: ignore[return-value]

    def __len__(self) -> int:
        return self._keys.shape[0]

    @property
    def nbytes(self) -> int:
        """The memory taken so far by the tables and the search's codes."""
        return (
            sum(table.untyped_storage().nbytes() for table in self.buffers()) + self._index.nbytes
        )

    def extra_repr(self) -> str:
        return f"key_dim={self.key_dim}, capacity={self.capacity}, k={self.k}, size={len(self)}"

    def _as_keys(self, name: str, given: Any) -> Tensor:
        keys = self._keys
        if keys.dtype is not torch.float32:
            raise TypeError(f"the memory must stay float32, and was cast to {keys.dtype}")
        rows = given
        if not (
            type(rows) is Tensor and rows.dtype is torch.float32 and rows.is_cpu and keys.is_cpu
        ):
            rows = torch.as_tensor(given, dtype=torch.float32, device=keys.device)
        if rows.shape[1:] != (self.key_dim,):
            raise ValueError(f"{name}: expected shape (B, {self.key_dim}), got {tuple(rows.shape)}")
        return rows.contiguous()

    def search(self, queries: Any) -> tuple[Tensor, Tensor]:
        """Exact squared distances and slots, of shape (B, min(k, len(self))), nearest first.

        Changes nothing and has no gradient. A query with a NaN gets NaN distances.
        """
        if found := _core.search_plainly(self._keys, queries, self.k, torch.get_num_threads()):
            return from_numpy(found[0]), from_numpy(found[1])
        table = self._table_for(queries := self._as_keys("queries", queries))
        if not table[-1]:
            nothing = queries.new_empty((len(queries), 0))
            return nothing, nothing.long()
        ((distance, slots),) = nearest([table])
        if type(slots) is np.ndarray:
            return from_numpy(distance), from_numpy(slots)
        return distance, slots

    def _table_for(self, queries: Any) -> tuple[Tensor, Index | None, Any, int]:
        keys = self._keys
        size = keys.shape[0]
        return (
            keys,
            self._index if size >= _core.LEAST_CODED_KEYS else None,
            queries,
            min(self.k, size),
        )

    def forward(self, queries: Any) -> Tensor:
        """Values of shape (B,). In training mode the neighbours count as used, and can learn."""
        return read_each([self], [queries])

    def _neighbours(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        """Copies of their keys and values, which in training mode keep their gradients here."""
        keys = self.keys.index_select(0, slots.view(-1)).view(*slots.shape, self.key_dim)
        values = self.values.take(slots)
        if self.training:
            self._clock += 1
            self.used_at.index_fill_(0, slots.view(-1), self._clock)
            if torch.is_grad_enabled():
                for table, rows in (("keys", keys), ("values", values)):
                    keep = functools.partial(
                        _keep_gradient, self._gradients, table, self._clock, slots.view(-1)
                    )
                    rows.requires_grad_().register_post_accumulate_grad_hook(keep)
        return keys, values

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients that `step` would apply."""
        self._gradients.clear()

    @torch.no_grad()
    def step(self, learning_rate: float, clip: float | None = None) -> None:
        """Gradient descent on the rows read since the last step, unless written since the read.

        `clip` bounds each number of each read's gradient, which is steep near a key.
        """
        learning_rate = _checks.real("learning_rate", learning_rate)
        clip = clip if clip is None else _checks.positive("clip", clip)
        gradients = self._gradients.copy()
        self._gradients.clear()
        indexed, undo = self._index.is_of(self.keys), []
        for name, read_at, slots, rows in gradients:
            if read_at <= self._last_write:
                current = self.written_at[slots] < read_at
                slots, rows = slots[current], rows[current]
            table = getattr(self, name)
            undo.append((table, slots, table.index_select(0, slots)))
            table.index_add_(
                0, slots, rows if clip is None else rows.clamp(-clip, clip), alpha=-learning_rate
            )
        # Zero times anything but a finite number is NaN.
        if any(table.index_select(0, slots).mul_(0).sum() for table, slots, _ in undo):
            for table, slots, before in reversed(undo):
                table[slots] = before
            raise FloatingPointError("a gradient is NaN or too large; the memory was not changed")
        for table, slots, _ in undo:
            if indexed and table is self.keys:
                self._index.follow(table, slots)

    @torch.no_grad()
    def write(self, keys: Any, values: Any, ids: Any = None) -> None:
        """Adds entries; when the memory is full they replace those unused for longest.

        An id that is stored, or comes earlier in the call, gives its entry the new key and moves
        its value by `alpha`.
        """
        keys = self._as_keys("keys", keys)
        values = self._column("values", values, len(keys)).float()
        for name, given in (("keys", keys), ("values", values)):
            if not given.isfinite().all():
                raise ValueError(f"{name}: expected finite float32 values")
        if ids is None:
            self._put(keys, values, torch.full_like(values, -1, dtype=torch.int64), None)
        elif len(keys):
            ids = self._column("ids", ids, len(keys))
            if ids.is_floating_point() or ids.dtype == torch.bool:
                raise TypeError(f"ids: expected integers, got {ids.dtype}")
            self._put(*self._merged(keys, values, ids.long()))

    def _column(self, name: str, given: Any, count: int) -> Tensor:
        column = torch.as_tensor(given, device=self.keys.device)
        if column.shape not in ((count,), (count, 1)):
            raise ValueError(f"{name}: expected shape ({count},), got {tuple(column.shape)}")
        return column.reshape(count)

    def _merged(
        self, keys: Tensor, values: Tensor, ids: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each distinct id's key, value, slot (-1 if new) and id, as if written in turn."""
        ids, order = ids.sort(stable=True)
        distinct, group, counts = ids.unique_consecutive(return_inverse=True, return_counts=True)
        stored = self.ids
        match = torch.searchsorted(distinct, stored).clamp_(max=len(distinct) - 1)
        known = ((distinct[match] == stored) & self.has_id).nonzero().flatten()
        slots = torch.full_like(distinct, -1).index_copy_(0, match[known], known)

        # m moves of alpha leave (1 - alpha)^m of the start, which for a new id is its first value.
        last, values, rest = counts.cumsum(0) - 1, values[order], 1 - self.alpha
        start = values[last + 1 - counts].index_copy_(0, match[known], self.values[known])
        moves_after = last[group] - torch.arange(len(ids), device=ids.device)
        moved = start.index_add(0, group, self.alpha * rest**moves_after * (values - start[group]))
        in_turn = order[last].argsort()
        return keys[order[last][in_turn]], moved[in_turn], slots[in_turn], distinct[in_turn]

    def _put(self, keys: Tensor, values: Tensor, slots: Tensor, ids: Tensor | None) -> None:
        """Fills in the slots of -1, and writes. Of more rows than fit, the last are kept."""
        kept = slice(-self.capacity, None)
        keys, values, slots = keys[kept], values[kept], slots[kept]
        new, size, indexed = slots < 0, len(self), self._index.is_of(self.keys)
        wanted = int(new.sum())
        appended = min(wanted, self.capacity - size)
        self._lengthen(size + appended)
        now = self._clock + 1 + torch.arange(len(slots), device=slots.device)
        self.used_at[slots[~new]] = now[~new]  # which keeps them from eviction
        free = torch.arange(size, size + appended, device=slots.device)
        if wanted > appended:
            free = torch.cat([free, self.used_at[:size].topk(wanted - appended, largest=False)[1]])
        slots[new] = free

        self.keys[slots], self.values[slots] = keys, values
        self.ids[slots], self.has_id[slots] = (0, False) if ids is None else (ids[kept], True)
        self.used_at[slots] = self.written_at[slots] = now
        self._last_write = self._clock = self._clock + len(slots)
        if indexed:
            self._index.follow(self.keys, slots)

    # Tables made in inference mode could not be written outside it.
    @torch.inference_mode(False)
    def _lengthen(self, rows: int) -> None:
        """Each table is the used part of a larger storage, which grows by a quarter when full."""
        tables = {name: getattr(self, name) for name in _TABLES}
        for name, table in tables.items():
            row = table.shape[1:]
            room = table.untyped_storage().nbytes() // table.element_size() - table.storage_offset()
            if rows * row.numel() > room:
                larger = table.new_zeros((min(self.capacity, max(rows, len(table) * 5 // 4)), *row))
                larger[: len(table)] = table
                table = larger
            tables[name] = table.as_strided((rows, *row), table.stride())
        self._buffers.update(tables)

    @torch.inference_mode(False)
    def _load_from_state_dict(
        self, state: Any, prefix: str, _: Any, __: bool, missing: Any, unexpected: Any, errors: Any
    ) -> None:
        names = [prefix + name for name in _TABLES]
        unexpected += [key for key in state if key.startswith(prefix) and key not in names]
        if absent := [name for name in names if name not in state]:
            missing += absent
            return
        shapes = [tuple(state[name].shape) for name in names]
        size = len(state[names[0]])
        if size > self.capacity or shapes != [(size, self.key_dim)] + [(size,)] * 5:
            errors.append(f"tables of shapes {shapes} do not fit DND({self.extra_repr()})")
            return
        for own, name in zip(_TABLES, names, strict=True):
            table = getattr(self, own)
            setattr(self, own, state[name].detach().to(table, copy=True).contiguous())
        self._gradients = []  # reads from before the load still add to the old list
        self._last_write = self._clock = (
            int(self.used_at.maximum(self.written_at).max()) if size else 0
        )


def _mean_by_distance(distance: Any, values: Any, delta: float) -> Any:
    weight = 1 / (distance + delta)
    return (weight * values).sum(-1) / weight.sum(-1)


def read_each(memories: Sequence[DND], queries: Sequence[Any]) -> Tensor:
    """`torch.cat` of each memory's read of its own queries, with one search call for all."""
    if not all(len(memory) for memory in memories):
        raise ValueError("the memory is empty; write to it first")
    asked = [(m, m._as_keys("queries", own)) for m, own in zip(memories, queries, strict=True)]
    found = nearest([memory._table_for(own) for memory, own in asked])
    results = []
    for (memory, own), (_, slots) in zip(asked, found, strict=True):
        keys, values = memory._neighbours(torch.as_tensor(slots, device=own.device))
        distance = (own.unsqueeze(1) - keys).square().sum(-1)
        results.append(_mean_by_distance(distance, values, memory.delta))
    return torch.cat(results)


def look_up(memories: Sequence[DND], queries: Any, *, count_as_use: bool) -> Any:
    """Every memory's value for each query, as a NumPy (B, memories). An empty one gives 0."""
    result = np.zeros((len(queries), len(memories)), np.float32)
    filled = [(column, memory) for column, memory in enumerate(memories) if len(memory)]
    on_host = not filled or filled[0][1]._keys.is_cpu
    queries = (
        np.ascontiguousarray(queries) if on_host else filled[0][1]._as_keys("queries", queries)
    )
    found = nearest([memory._table_for(queries) for _, memory in filled])
    for (column, memory), (distance, slots) in zip(filled, found, strict=True):
        values, used_at = (t.numpy() if on_host else t for t in (memory.values, memory.used_at))
        mean = _mean_by_distance(distance, values[slots], memory.delta)
        result[:, column] = mean if on_host else mean.cpu()
        if count_as_use:
            memory._clock += 1
            used_at[slots] = memory._clock
    return result
