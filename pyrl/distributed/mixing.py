"""Batches made of several shards' rows, with the weights that one buffer would give."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyrl._nested import joined, rows_of
from pyrl.distributed.shard import Drawn, Holdings


class Mixed(NamedTuple):
    fields: tuple[Any, ...]
    """obs, action, reward, next_obs and discount."""
    chance: Any
    """Of each row being drawn, over all shards."""
    shard: Any
    id: Any

    def weights(self, beta: float) -> Any:
        """(N P)^-beta over its largest value, in which N cancels."""
        return ((self.chance.min() / self.chance) ** beta).astype(np.float32)


def shares_of(holdings: Sequence[Holdings]) -> Any:
    totals = np.array([each.total_priority for each in holdings])
    return totals / totals.sum()


def batches(
    drawn: Sequence[Drawn | None], shares: Any, batch_size: int, random: np.random.Generator
) -> Iterator[Mixed]:
    """`shares` are those that the shards' row counts were drawn with.

    They may be out of date by now. The weights are exact all the same, since a row's chance is
    its shard's share as it was used, times its chance within the shard as it was drawn.
    """
    parts = [
        (each.batch[:5], each.chance * share, np.full(len(each.chance), index), each.batch.id)
        for index, (each, share) in enumerate(zip(drawn, shares, strict=True))
        if each is not None
    ]
    if not parts:
        return
    rows = joined(parts)
    order = random.permutation(len(rows[-1]))
    for end in range(batch_size, len(order) + 1, batch_size):
        yield Mixed(*rows_of(rows, order[end - batch_size : end]))
