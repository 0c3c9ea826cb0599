"""AMC's search, and the two baselines that share its budget rule and refit."""

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor, nn

from pyrl import _checks
from pyrl.amc.agent import WidthAgent
from pyrl.amc.cost import count_macs
from pyrl.amc.environment import Evaluate, PruningEnv
from pyrl.amc.result import Result


def _best(env: PruningEnv) -> Result:
    task, (widths, score) = env.task, max(env.history, key=lambda episode: episode[1])
    model, names = task.pruned(widths), [group.name for group in task.groups]
    return Result(
        model,
        count_macs(model, task.example) / task.cost.total,
        score,
        dict(zip(names, widths, strict=True)),
        {group.name: group.width for group in task.groups},
        tuple(score for _, score in env.history),
        {
            name: [None if side is None else len(side) for side in sides]
            for name, sides in task.kept(widths).items()
        },
    )


def _play(env: PruningEnv, episode: Callable[[], object], episodes: int, progress: bool) -> Result:
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), disable=not progress) as bar:
        row, best = bar.add_task("", total=episodes), -np.inf
        for _ in range(episodes):
            episode()
            best = max(best, env.history[-1][1])
            bar.update(row, advance=1, description=f"best {best:.4g}")
    return _best(env)


def search(
    model: nn.Module,
    calibration_inputs: Tensor,
    evaluate: Evaluate,
    macs: float = 0.5,
    episodes: int = 400,
    seed: int = 0,
    *,
    multiple: int = 1,
    floor: float = 0.2,
    progress: bool = True,
) -> Result:
    """The best network found that costs at most `macs` of the original. `model` is not changed.

    Args:
        calibration_inputs: A batch of real inputs, for tracing and for the least-squares refit.
        evaluate: Scores a pruned copy; higher is better.
        multiple: A width that is cut becomes a multiple of this.
        floor: The least fraction of a group's channels that stays.
    """
    episodes = _checks.whole("episodes", episodes, most=10**6)
    env = PruningEnv(
        model, calibration_inputs, evaluate, macs, multiple=multiple, floor=floor, seed=seed
    )
    agent = WidthAgent(env, episodes, seed)
    return _play(env, lambda: agent.learn(len(env.task.groups)), episodes, progress)


def random_search(
    model: nn.Module,
    calibration_inputs: Tensor,
    evaluate: Evaluate,
    macs: float = 0.5,
    episodes: int = 400,
    seed: int = 0,
    *,
    progress: bool = True,
    **options: Any,
) -> Result:
    """As `search`, with each fraction drawn evenly between the narrowest width's and 1."""
    episodes = _checks.whole("episodes", episodes, most=10**6)
    env = PruningEnv(model, calibration_inputs, evaluate, macs, seed=seed, **options)
    random = np.random.default_rng(_checks.whole("seed", seed, least=0))

    def episode() -> None:
        env.reset()
        for choices in env.task.choices:
            env.step(random.uniform(choices[0] / choices[-1], 1))

    return _play(env, episode, episodes, progress)


def uniform(
    model: nn.Module,
    calibration_inputs: Tensor,
    evaluate: Evaluate,
    macs: float = 0.5,
    **options: Any,
) -> Result:
    """Keeps the same fraction of every group: the largest that fits."""
    env = PruningEnv(model, calibration_inputs, evaluate, macs, **options)
    task, fractions = env.task, np.linspace(0, 1, 10_001)

    def widths(fraction: float) -> tuple[int, ...]:
        return tuple(task.nearest(group, fraction) for group in range(len(task.groups)))

    fitting = bisect.bisect(fractions, task.budget, key=lambda each: task.cost(widths(each)))
    env.score(widths(fractions[fitting - 1]))
    return _best(env)
