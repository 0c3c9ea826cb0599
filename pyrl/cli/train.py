import argparse
import dataclasses
import time
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console

from pyrl import _checks, presets
from pyrl.agents import ALGORITHMS, agent_class
from pyrl.agents.base import OffPolicyAgent
from pyrl.cli.settings import add_option_flags, read_config_file
from pyrl.training.environments import registered_id
from pyrl.training.off_policy import Report
from pyrl.training.run_folder import RunFolder

DEFAULT_STEPS = 100_000
DEFAULT_EVAL_EPISODES = 20


def _parse(words: list[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser(
        "pyrl train",
        description="Train an agent. 'pyrl train ALGORITHM --help' lists that agent's options.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("algorithm", type=str.lower, choices=ALGORITHMS)
    parser.add_argument("env", help="a Gymnasium id, such as CartPole-v1")
    parser.add_argument("--steps", metavar="N", help=f"[the preset's, or {DEFAULT_STEPS}]")
    parser.add_argument("--eval-episodes", metavar="N", help=f"[{DEFAULT_EVAL_EPISODES}]")
    parser.add_argument("--out", metavar="DIR", type=Path, help="[a new folder under runs/]")
    parser.add_argument("--config", metavar="FILE.toml", type=Path, help="flags override it")
    parser.add_argument("--no-preset", action="store_true", help="ignore the tuned settings")
    if algorithm := next((word for word in words if word.lower() in ALGORITHMS), None):
        add_option_flags(parser, agent_class(algorithm).config_class)
    return vars(parser.parse_args(words))


def main(words: list[str]) -> None:
    flags = _parse(words)
    algorithm, env_id = flags.pop("algorithm"), registered_id(flags.pop("env"))
    out = flags.pop("out", None)
    preset = None if flags.pop("no_preset", False) else presets.find(algorithm, env_id)
    from_file = read_config_file(flags.pop("config")) if "config" in flags else {}
    # A run's own config.toml names both; it can be reused on another environment.
    _checks.choice(
        "the config file's algorithm", from_file.pop("algorithm", algorithm), [algorithm]
    )
    from_file.pop("env", None)

    options = (preset or {}) | from_file | flags
    steps = _checks.whole("steps", options.pop("steps", DEFAULT_STEPS))
    episodes = _checks.whole("eval_episodes", options.pop("eval_episodes", DEFAULT_EVAL_EPISODES))
    agent = agent_class(algorithm)(env_id, **options)
    try:
        run = {"algorithm": algorithm, "env": env_id, "steps": steps, "eval_episodes": episodes}
        settings = run | dataclasses.asdict(agent.config)
        if out is None:
            folder = RunFolder.numbered(Path("runs"), f"{algorithm}-{env_id}", settings)
        else:
            folder = RunFolder(out.expanduser(), settings)
        source = "its preset" if preset else "the defaults"
        print(f"{type(agent).__name__} on {env_id}, from {source}, seed {agent.config.seed}")
        print(f"Run folder: {folder.path}", flush=True)

        seconds = _learn(agent, steps, folder)
        evaluation = agent.evaluate(episodes)
    finally:
        agent.close()
    folder.write_result(
        run
        | {
            "seed": agent.config.seed,
            "steps": agent.steps,
            "seconds": round(seconds, 3),
            "eval_return_mean": evaluation.mean,
            "eval_return_std": evaluation.std,
            "eval_returns": evaluation.returns,
        }
    )
    print(f"Trained for {agent.steps:,} steps in {seconds:.1f} s")
    print(f"Evaluation over {episodes} episodes: {evaluation.mean:.1f} +- {evaluation.std:.1f}")


def _learn(agent: OffPolicyAgent[Any], steps: int, folder: RunFolder) -> float:
    """Trains behind a progress bar, saves the checkpoint and returns the seconds of training."""
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.description}"),
        console=Console(stderr=True),
        refresh_per_second=2,
    )
    task = bar.add_task("", total=steps)
    start = time.perf_counter()

    def on_report(report: Report) -> None:
        folder.log(report, time.perf_counter() - start)
        text = None if report.return_mean is None else f"return {report.return_mean:.1f}"
        bar.update(task, completed=report.steps, description=text)

    try:
        with bar:
            agent.learn(steps, on_report)
    except KeyboardInterrupt:
        agent.save(folder.checkpoint)
        print(f"Interrupted at step {agent.steps:,}; saved {folder.checkpoint}")
        raise
    seconds = time.perf_counter() - start
    agent.save(folder.checkpoint)
    return seconds
