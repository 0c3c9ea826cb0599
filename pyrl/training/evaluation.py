import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyrl.training.collector import Collector
from pyrl.training.environments import Envs


@dataclass(frozen=True)
class Evaluation:
    """Undiscounted returns and lengths of whole episodes."""

    returns: tuple[float, ...]
    lengths: tuple[int, ...]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std(self) -> float:
        return statistics.pstdev(self.returns)

    def __str__(self) -> str:
        return f"Evaluation over {len(self.returns)} episodes: {self.mean:.1f} +- {self.std:.1f}"


def evaluate(
    envs: Envs, policy: Callable[[Any], Any], episodes: int, seed: int, max_steps: int
) -> Evaluation:
    """Each environment has a fixed share of the episodes, or short ones would count too often."""
    owed = [len(range(env, episodes, envs.num_envs)) for env in range(envs.num_envs)]
    counted = []
    collector = Collector(envs)
    collector.reset(seed)
    while any(owed):
        collector.step(policy(collector.obs))
        while collector.finished:
            episode = collector.finished.pop(0)
            if owed[episode.env]:
                owed[episode.env] -= 1
                counted.append(episode)
        if collector.lengths.max() >= max_steps:
            raise ValueError(
                f"max_steps: an episode did not end within {max_steps:,} steps; raise max_steps "
                "or give the environment a time limit"
            )
    return Evaluation(
        tuple(episode.total_reward for episode in counted),
        tuple(episode.length for episode in counted),
    )
