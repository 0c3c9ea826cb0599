"""One part of the replay. Nothing here knows of Ray."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyrl.replay import Batch, Hindsight, PrioritizedReplayBuffer, ReplayBuffer


class Holdings(NamedTuple):
    size: int = 0
    total_priority: float = 0.0


class Drawn(NamedTuple):
    batch: Batch
    chance: Any
    """Each row's priority over the shard's total."""


class Shard:
    """Keeps every environment's steps in one ring, a run of one chunk after another.

    It is built by its first call, so that a failure is that call's error and not a death.
    """

    def __init__(
        self,
        make_buffer: Callable[[], PrioritizedReplayBuffer],
        make_hindsight: Callable[[], Hindsight | None] | None = None,
    ) -> None:
        self._make_buffer, self._make_hindsight = make_buffer, make_hindsight

    def start(self, snapshot: Path | None = None) -> Holdings:
        self._hindsight = self._make_hindsight() if self._make_hindsight else None
        self._buffer: Any = self._make_buffer()
        if snapshot and snapshot.exists():
            saved = ReplayBuffer.load(snapshot, directory=self._buffer.directory)
            if saved._settings != self._buffer._settings:
                raise ValueError(f"{snapshot} was saved with other shards, spaces or options")
            self._buffer = saved
        self._next_id = int(self._buffer.export(-1).id[0]) + 1 if len(self._buffer) else 0
        return self.holdings()

    def holdings(self) -> Holdings:
        return Holdings(len(self._buffer), self._buffer._core.priorities([])[0])

    def add(self, chunk: ReplayBuffer, errors: Any) -> Holdings:
        """`errors` are in the order of `chunk.export`."""
        steps = chunk.export()
        env = steps.id % (chunk.num_envs or 1)
        last_of_its_env = np.diff(env, append=-1) != 0
        self._buffer.extend(*steps[:5], steps.truncated | last_of_its_env)
        first, self._next_id = self._next_id, self._next_id + len(env)
        self._buffer.update_priorities(np.arange(first, self._next_id), errors)
        return self.holdings()

    def draw(self, count: int, ids: Any, errors: Any) -> tuple[Drawn | None, Holdings]:
        """Takes the errors of earlier draws first."""
        self._buffer.update_priorities(ids, errors)
        if not count:
            return None, self.holdings()
        batch = self._buffer.sample(count, self._hindsight)
        total, priorities = self._buffer._core.priorities(batch.id)
        return Drawn(batch, priorities / total), self.holdings()

    def save(self, snapshot: Path) -> None:
        self._buffer.save(snapshot)
