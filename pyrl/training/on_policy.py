"""The loop that fills a rollout with the current policy's steps, and then learns from it."""

from typing import Any, Protocol

from pyrl.training.collector import Collector
from pyrl.training.config import Config
from pyrl.training.monitor import Monitor
from pyrl.training.rollout import Rollout, Segment
from pyrl.training.scaling import Scaling


class Explorer(Protocol):
    """`progress` runs from 0 to 1 over the schedule, and then holds."""

    def explore(self, obs: Any, progress: float) -> tuple[Any, Any]:
        """Each environment's action, as it is sent and as it is stored."""


class Learner(Explorer, Protocol):
    def update(self, segment: Segment, progress: float) -> list[Any]:
        """Returns the loss of each gradient step."""


def fill(
    explorer: Explorer, collector: Collector, rollout: Rollout, scaling: Scaling, progress: float
) -> bool:
    """One step of all environments. Returns whether the rollout is full."""
    sent, stored = explorer.explore(collector.obs, progress)
    step = collector.step(sent)
    return rollout.add(scaling.to_store(step, collector.counted), stored, collector.counted)


def run(
    learner: Learner,
    collector: Collector,
    rollout: Rollout,
    scaling: Scaling,
    config: Config,
    monitor: Monitor,
    until: int,
) -> None:
    while collector.steps < until and not monitor.stopping:
        progress = config.progress(collector.steps)
        if fill(learner, collector, rollout, scaling, progress):
            segment = rollout.take()
            if losses := learner.update(scaling.batch(segment), progress):
                monitor.note_losses(losses, collector.steps)
            # Only now, so that the policy which learns is the one that acted.
            scaling.include(segment.obs, segment.counted)
