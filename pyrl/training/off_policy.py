"""The loop that alternates environment steps with updates from replay."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from pyrl.replay import Batch, PrioritizedReplayBuffer, ReplayBuffer
from pyrl.training.collector import Collector
from pyrl.training.config import OffPolicyConfig
from pyrl.training.schedules import linear

REPORT_EVERY = 1000


class Learner(Protocol):
    """`progress` runs from 0 to 1 over the schedule, and then holds."""

    def explore(self, obs: Any, progress: float) -> Any:
        """An action for each environment."""

    def update(self, batch: Batch, progress: float) -> tuple[Tensor, Tensor]:
        """One gradient step. Returns the loss and each sample's error, both without gradient."""


@dataclass(frozen=True)
class Report:
    """What happened since the last report. A mean of nothing is None."""

    steps: int
    episodes: int
    return_mean: float | None
    length_mean: float | None
    loss_mean: float | None


def _report(collector: Collector, losses: list[Tensor]) -> Report:
    episodes, collector.finished = collector.finished, []
    loss = float(sum(losses)) / len(losses) if losses else None
    losses.clear()
    if loss is not None and not math.isfinite(loss):
        raise _diverged(collector)
    return Report(
        collector.steps,
        len(episodes),
        statistics.fmean(episode.total_reward for episode in episodes) if episodes else None,
        statistics.fmean(episode.length for episode in episodes) if episodes else None,
        loss,
    )


def _diverged(collector: Collector) -> FloatingPointError:
    return FloatingPointError(
        f"the loss became NaN or infinite by step {collector.steps:,}; lower learning_rate, or "
        "check the environment's observations"
    )


def run(
    learner: Learner,
    collector: Collector,
    buffer: ReplayBuffer,
    config: OffPolicyConfig,
    steps: int,
    callback: Callable[[Report], object] | None,
) -> None:
    """Takes at least `steps` more steps. A loss that is not finite raises FloatingPointError."""
    assert config.schedule_steps
    goal = collector.steps + steps
    losses: list[Tensor] = []
    while (before := collector.steps) < goal:
        progress = min(before / config.schedule_steps, 1.0)
        buffer.add(*collector.step(learner.explore(collector.obs, progress)))

        rounds = _multiples(
            max(before, config.learning_starts), collector.steps, config.train_every
        )
        for _ in range(rounds * config.gradient_steps):
            if isinstance(buffer, PrioritizedReplayBuffer):
                buffer.beta = linear(config.priority_beta, 1.0, progress)
            batch = buffer.sample(config.batch_size)
            loss, error = learner.update(batch, progress)
            losses.append(loss)
            if isinstance(buffer, PrioritizedReplayBuffer):
                try:
                    buffer.update_priorities(batch.id, error)
                except ValueError as refusal:
                    raise _diverged(collector) from refusal

        if collector.steps >= goal or _multiples(before, collector.steps, REPORT_EVERY):
            report = _report(collector, losses)
            buffer.check()
            if callback:
                callback(report)


def _multiples(after: int, up_to: int, period: int) -> int:
    """Several environments move the count by several steps, so a multiple can be jumped over."""
    return max(up_to // period - after // period, 0)
