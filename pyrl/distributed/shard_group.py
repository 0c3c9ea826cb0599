"""The learner's side of the shards: it asks for batches ahead, and replaces a shard that died."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pyrl.distributed import mixing
from pyrl.distributed.crew import Crew
from pyrl.distributed.shard import Drawn, Holdings

_MOST_BATCHES, _MOST_BYTES = 32, 32 << 20  # in one request


class ShardGroup:
    """At most one request is under way, and one more is being used up."""

    def __init__(
        self,
        crew: Crew,
        batch_size: int,
        row_bytes: int,
        random: np.random.Generator,
        on_loss: Callable[[int, int], None],
    ) -> None:
        """`on_loss` gets a replaced shard's index, and the transitions that it held."""
        self.crew, self._batch_size, self._random = crew, batch_size, random
        self._on_loss = on_loss
        fit = _MOST_BYTES // (batch_size * max(row_bytes, 1))
        self._rows = batch_size * min(max(fit, 1), _MOST_BATCHES)
        self._holdings = [Holdings()] * len(crew)
        self._asked: tuple[Any, list[tuple[Any, Any]]] | None = None
        self._ready: Iterator[mixing.Mixed] = iter(())
        self._sources = list(crew)
        """Where the ready batches came from. Their ids mean nothing to a replacement."""
        self._errors: list[tuple[Any, Any, Any]] = []

    @property
    def size(self) -> int:
        return sum(each.size for each in self._holdings)

    @staticmethod
    def _snapshot(folder: Path | None, index: int) -> Path | None:
        return folder and folder / f"shard-{index}.pyrl"

    def _ask_all(self, call: Callable[[Any, int], Any]) -> list[tuple[Any, Any]]:
        return [(shard, call(shard, index)) for index, shard in enumerate(self.crew)]

    def _answers(self, asked: list[tuple[Any, Any]]) -> list[Any]:
        """None for a shard that died."""
        answers = []
        for index, (shard, request) in enumerate(asked):
            try:
                answers.append(self.crew.result(request))
            except ChildProcessError:
                self.note(index, shard, None)
                answers.append(None)
        return answers

    def start(self, folder: Path | None) -> None:
        asked = self._ask_all(lambda shard, i: shard.start.remote(self._snapshot(folder, i)))
        self._holdings = [answer or Holdings() for answer in self._answers(asked)]

    def save(self, folder: Path) -> None:
        self._answers(self._ask_all(lambda shard, i: shard.save.remote(self._snapshot(folder, i))))

    def note(self, index: int, shard: Any, holdings: Holdings | None) -> None:
        """Takes what a shard said, or None if it did not answer. Old shards' news is dropped."""
        if shard is not self.crew[index]:
            return
        if holdings is not None:
            self.crew.answered(index)
            # An actor's news can be older than the learner's own, and a shard never shrinks.
            if holdings.size >= self._holdings[index].size:
                self._holdings[index] = holdings
            return
        lost, self._holdings[index] = self._holdings[index].size, Holdings()
        self._on_loss(index, lost)
        self.crew.replace(index)
        # Awaited, since calls from the actors would not queue behind this one.
        try:
            self.crew.result(self.crew[index].start.remote())
        except ChildProcessError:
            self.note(index, self.crew[index], None)

    def note_errors(self, batch: mixing.Mixed, errors: Any) -> None:
        """They travel with the next request."""
        self._errors.append((batch.shard, batch.id, errors))

    def _ask(self) -> None:
        shard_of, ids, errors = (
            map(np.concatenate, zip(*self._errors, strict=True))
            if self._errors
            else np.empty((3, 0), int)
        )
        self._errors = []
        shares = mixing.shares_of(self._holdings)
        counts = self._random.multinomial(self._rows, shares).tolist()

        def draw(shard: Any, index: int) -> Any:
            own = (shard_of == index) & (shard is self._sources[index])
            return shard.draw.remote(counts[index], ids[own], errors[own])

        self._asked = shares, self._ask_all(draw)

    def next_batch(self) -> mixing.Mixed | None:
        """None if the shards are empty."""
        while (batch := next(self._ready, None)) is None:
            if self._asked is None:
                if not self.size:
                    return None
                self._ask()
            assert self._asked
            (shares, asked), self._asked = self._asked, None
            drawn: list[Drawn | None] = []
            for index, answer in enumerate(self._answers(asked)):
                drawn.append(answer and answer[0])
                if answer:
                    self.note(index, asked[index][0], answer[1])
            if self.size:
                self._ask()
            self._sources, self._errors = [shard for shard, _ in asked], []
            self._ready = mixing.batches(drawn, shares, self._batch_size, self._random)
        return batch
