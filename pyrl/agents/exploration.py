"""Epsilon-greedy exploration."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyrl._checks import fraction
from pyrl.training.options import Options, option
from pyrl.training.schedules import linear


@dataclass(frozen=True, kw_only=True)
class EpsilonOptions(Options):
    epsilon_start: float = option(1.0, fraction, "the first chance of a random action")
    epsilon_end: float = option(0.05, fraction, "the last chance of a random action")
    epsilon_fraction: float = option(0.15, fraction, "the share of the schedule that it falls over")

    def epsilon(self, progress: float) -> float:
        return linear(self.epsilon_start, self.epsilon_end, progress, self.epsilon_fraction)


def epsilon_greedy(
    greedy: Callable[[Any], Any],
    obs: Any,
    epsilon: float,
    count: int,
    actions: int,
    random: np.random.Generator,
) -> Any:
    """`count` indices. `greedy` is not called if all are random."""
    draw = random.random(count)
    at_random = draw < epsilon
    explorers = np.count_nonzero(at_random)
    if not explorers:
        return greedy(obs)
    # Below epsilon a draw is still uniform, so it also picks the action.
    action = np.minimum(draw * (actions / epsilon), actions - 1).astype(np.int64)
    return action if explorers == count else np.where(at_random, action, greedy(obs))
