"""The differentiable neural dictionary of Neural Episodic Control (Pritzel et al. 2017)."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pyrl import _checks
from pyrl.nn.knn import nearest

_TABLES = ("keys", "values", "ids", "has_id", "used_at", "written_at")


class _Gradient(NamedTuple):
    read_at: int
    slots: Tensor
    rows: Tensor  # each key's gradient, then its value's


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
        self._clock = 0
        self._gradients: list[_Gradient] = []

    def __len__(self) -> int:
        return len(self.keys)

    def extra_repr(self) -> str:
        return f"key_dim={self.key_dim}, capacity={self.capacity}, k={self.k}, size={len(self)}"

    def _as_keys(self, name: str, given: Any) -> Tensor:
        keys = self.keys
        if keys.dtype != torch.float32:
            raise TypeError(f"the memory must stay float32, and was cast to {keys.dtype}")
        rows = torch.as_tensor(given, dtype=torch.float32, device=keys.device)
        if rows.ndim != 2 or rows.shape[1] != self.key_dim:
            raise ValueError(f"{name}: expected shape (B, {self.key_dim}), got {tuple(rows.shape)}")
        return rows.contiguous()

    def search(self, queries: Any) -> tuple[Tensor, Tensor]:
        """Exact squared distances and slots, of shape (B, min(k, len(self))), nearest first.

        Changes nothing and has no gradient. A query with a NaN gets NaN distances.
        """
        queries = self._as_keys("queries", queries)
        keys = self.keys
        if not len(keys):
            nothing = queries.new_empty((len(queries), 0))
            return nothing, nothing.long()
        return nearest(keys, queries, min(self.k, len(keys)))

    def forward(self, queries: Any) -> Tensor:
        """Values of shape (B,). In training mode the neighbours count as used, and can learn."""
        if not len(self):
            raise ValueError("the memory is empty; write to it first")
        queries = self._as_keys("queries", queries)
        slots = self.search(queries)[1]
        rows = torch.cat([self.keys[slots], self.values[slots].unsqueeze(-1)], dim=-1)
        if self.training:
            self._clock += 1
            self.used_at.index_fill_(0, slots.flatten(), self._clock)
            if torch.is_grad_enabled():
                keep = functools.partial(self._keep_gradient, self._clock, slots)
                rows.requires_grad_().register_post_accumulate_grad_hook(keep)
        distance = (queries.unsqueeze(1) - rows[..., :-1]).square().sum(-1)
        weight: Tensor = (distance + self.delta).reciprocal()
        return (weight * rows[..., -1]).sum(-1) / weight.sum(-1)

    def _keep_gradient(self, read_at: int, slots: Tensor, rows: Any) -> None:
        self._gradients.append(_Gradient(read_at, slots.flatten(), rows.grad.flatten(0, 1)))
        rows.grad = None

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients that `step` would apply."""
        self._gradients = []

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Gradient descent on the rows read since the last step, unless written since the read."""
        learning_rate = _checks.real("learning_rate", learning_rate)
        gradients, self._gradients = self._gradients, []
        if not gradients:
            return
        current = torch.cat([self.written_at[each.slots] < each.read_at for each in gradients])
        slots, which = torch.cat([each.slots for each in gradients])[current].unique(
            return_inverse=True
        )
        rows = torch.cat([each.rows for each in gradients])[current]
        change = rows.new_zeros(len(slots), self.key_dim + 1).index_add_(0, which, rows)
        keys = self.keys[slots] - learning_rate * change[:, :-1]
        values = self.values[slots] - learning_rate * change[:, -1]
        if not (keys.isfinite().all() & values.isfinite().all()):
            raise FloatingPointError("a gradient is NaN or too large; the memory was not changed")
        self.keys[slots], self.values[slots] = keys, values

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
        new, size = slots < 0, len(self)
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
        self._clock += len(slots)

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
        # Reads made before the load must not count as later than its writes.
        saved_clock = int(self.used_at.max()) if size else 0
        self._clock = max(self._clock, saved_clock) + 1
        self.written_at.fill_(self._clock)
