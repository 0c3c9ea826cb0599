"""Takes an agent to the end of its run, for `pyrl train` and `pyrl resume`."""

import contextlib
import dataclasses
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rich import progress
from rich.console import Console

from pyrl._checks import flag, whole
from pyrl._extras import import_extra
from pyrl.agents.base import Agent
from pyrl.distributed.apex import ApeX
from pyrl.distributed.options import ApeXOptions
from pyrl.training.monitor import Report
from pyrl.training.options import option
from pyrl.training.run_folder import RESULT, SHARDS, RunFolder

_CHECKPOINT_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class RunOptions(ApeXOptions):
    steps: int = option(100_000, whole, "the run's length; a preset has its own")
    eval_episodes: int = option(20, whole, "episodes in an evaluation")
    eval_every: int | None = option(None, whole, "steps between evaluations; always at the end")
    checkpoint_every: int | None = option(
        None, whole, "steps between checkpoints; if unset, a minute, or longer if saving is slow"
    )
    tensorboard: bool = option(False, flag, "also write the metrics for TensorBoard")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tensorboard:
            import_extra("tensorboard", "tensorboard")
        if self.actors:
            import_extra("ray", "ray")
        elif self.ray_address or self.shards > 1:
            raise ValueError("actors: shards and ray_address take effect only with actors")

    @classmethod
    def taken_from(cls, settings: dict[str, Any]) -> "RunOptions":
        names = [field.name for field in dataclasses.fields(cls)]
        return cls(**{name: settings.pop(name) for name in names if name in settings})


class _Checkpoints:
    def __init__(
        self, agent: Agent[Any], folder: RunFolder, every: int | None, apex: ApeX | None
    ) -> None:
        self._agent, self._folder, self._every, self._apex = agent, folder, every, apex
        self._steps, self._due_at = agent.steps, time.monotonic() + _CHECKPOINT_SECONDS

    def save_if_due(self) -> None:
        every, steps = self._every, self._agent.steps
        if steps // every > self._steps // every if every else time.monotonic() > self._due_at:
            self.save()

    def save(self) -> None:
        start = time.monotonic()
        self._agent.save(self._folder.checkpoint)
        if self._apex is not None:
            self._apex.save_replay(self._folder.path / SHARDS)
        end = time.monotonic()
        self._steps = self._agent.steps
        self._due_at = end + max(_CHECKPOINT_SECONDS, 20 * (end - start))


@contextlib.contextmanager
def _terminating_like_ctrl_c() -> Iterator[None]:
    """Schedulers send SIGTERM before they kill a job."""

    def interrupt(*_: object) -> None:
        signal.getsignal(signal.SIGINT)(signal.SIGINT, None)  # type: ignore[misc, operator]

    # A shell starts a background job with SIGINT ignored.
    before = (
        signal.signal(signal.SIGINT, signal.default_int_handler),
        signal.signal(signal.SIGTERM, interrupt),
    )
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before[0])
        signal.signal(signal.SIGTERM, before[1])


def _learn(agent: Agent[Any], run: RunOptions, folder: RunFolder, apex: ApeX | None) -> float:
    """Trains behind a progress bar, saves the checkpoint and returns the seconds of training."""
    seconds = folder.go_back_to(agent.steps)
    if agent.steps >= run.steps:
        return seconds
    (folder.path / RESULT).unlink(missing_ok=True)  # an extended run is unfinished again
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.description}"),
        console=Console(stderr=True),
        refresh_per_second=2,
    )
    task = bar.add_task("", total=run.steps, completed=agent.steps)
    checkpoints = _Checkpoints(agent, folder, run.checkpoint_every, apex)
    board, start = None, time.perf_counter() - seconds

    def on_report(report: Report) -> None:
        folder.log(report, time.perf_counter() - start)
        for name, value in dataclasses.asdict(report).items():
            if board and value is not None and name != "steps":
                board.add_scalar(name, value, report.steps)
        text = None if report.return_mean is None else f"return {report.return_mean:.1f}"
        bar.update(task, completed=report.steps, description=text)
        checkpoints.save_if_due()

    with contextlib.ExitStack() as stack:
        stack.enter_context(_terminating_like_ctrl_c())
        if run.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            board = stack.enter_context(
                SummaryWriter(folder.path / "tensorboard", purge_step=agent.steps + 1)
            )
        try:
            with bar:
                agent.learn(
                    run.steps - agent.steps,
                    on_report,
                    eval_every=run.eval_every,
                    eval_episodes=run.eval_episodes,
                )
        except KeyboardInterrupt:
            checkpoints.save()
            print(f"Interrupted at step {agent.steps:,}; saved {folder.checkpoint} for pyrl resume")
            raise
    seconds = time.perf_counter() - start
    checkpoints.save()
    return seconds


def finish(agent: Agent[Any], run: RunOptions, folder: RunFolder) -> None:
    apex = None
    if run.actors:
        options = {
            field.name: getattr(run, field.name) for field in dataclasses.fields(ApeXOptions)
        }
        apex = ApeX(agent, replay=folder.path / SHARDS, **options)  # type: ignore[arg-type]
    names = {"algorithm": agent._algorithm(), "env": agent._source}
    folder.write_config(names | dataclasses.asdict(run) | dataclasses.asdict(agent.config))
    print(f"Run folder: {folder.path}", flush=True)
    with contextlib.nullcontext() if apex is None else apex:
        seconds = _learn(agent, run, folder, apex)
    evaluation = agent.evaluate(run.eval_episodes)
    folder.write_result(
        names
        | {
            "steps": agent.steps,
            "eval_episodes": run.eval_episodes,
            "seed": agent.config.seed,
            "seconds": round(seconds, 3),
            "eval_return_mean": evaluation.mean,
            "eval_return_std": evaluation.std,
            "eval_returns": evaluation.returns,
        }
        | ({} if apex is None else dataclasses.asdict(apex.losses))
    )
    print(f"Trained for {agent.steps:,} steps in {seconds:.1f} s")
    print(evaluation)
