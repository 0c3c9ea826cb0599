"""The loop that alternates environment steps with updates from replay."""

from typing import Any, Protocol

from pyrl.training.collector import Collector, Step
from pyrl.training.config import ReplayConfig
from pyrl.training.monitor import Monitor


class Learner(Protocol):
    """`progress` runs from 0 to 1 over the schedule, and then holds."""

    def explore(self, obs: Any, progress: float) -> Any:
        """An action for each environment."""

    def remember(self, step: Step) -> None: ...

    def replay(self, progress: float) -> Any:
        """One gradient step. Returns the loss."""


def updates_due(config: ReplayConfig, before: int, after: int) -> int:
    """Several environments move the count by several steps, so a multiple can be jumped over."""
    period = config.train_every
    rounds = after // period - max(before, config.first_update()) // period
    return max(rounds, 0) * config.gradient_steps


def run(
    learner: Learner, collector: Collector, config: ReplayConfig, monitor: Monitor, until: int
) -> None:
    while (before := collector.steps) < until and not monitor.stopping:
        progress = config.progress(before)
        learner.remember(collector.step(learner.explore(collector.obs, progress)))
        if due := updates_due(config, before, collector.steps):
            monitor.note_losses([learner.replay(progress) for _ in range(due)], collector.steps)
