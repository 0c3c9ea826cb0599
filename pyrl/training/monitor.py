"""What a loop tells the one who runs it."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

from pyrl.training.collector import Episode

REPORT_EVERY = 1000


@dataclass(frozen=True)
class Report:
    """What happened since the last report. A mean of nothing is None."""

    steps: int
    episodes: int
    return_mean: float | None
    length_mean: float | None
    loss_mean: float | None
    eval_return_mean: float | None = None


def diverged(what: str, steps: int) -> FloatingPointError:
    return FloatingPointError(
        f"{what} became NaN or infinite by step {steps:,}; lower learning_rate, or check the "
        "environment's observations"
    )


class Monitor:
    def __init__(self) -> None:
        self.stopping = False
        """A loop returns after the step in which this is set."""
        self.loss_sum, self.loss_count = 0.0, 0

    def note_losses(self, losses: list[Any], steps: int) -> None:
        """Floats or tensors, for a whole round, since reading one waits for the GPU."""
        total = float(sum(losses))
        if not math.isfinite(total):
            raise diverged("the loss", steps)
        self.loss_sum += total
        self.loss_count += len(losses)

    def report(self, steps: int, episodes: list[Episode]) -> Report:
        """Starts the next period, and empties `episodes`."""
        report = Report(
            steps,
            len(episodes),
            statistics.fmean(episode.total_reward for episode in episodes) if episodes else None,
            statistics.fmean(episode.length for episode in episodes) if episodes else None,
            self.loss_sum / self.loss_count if self.loss_count else None,
        )
        self.loss_sum, self.loss_count = 0.0, 0
        episodes.clear()
        return report
