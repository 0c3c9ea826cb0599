"""Trains every row of the score table through the command line, and prints the table.

Usage: python bench/scores.py [--only REGEX] [--out DIR] [--jobs N] [--plot FILE]

No preset was tuned on these seeds. A finished run is kept, and an interrupted one resumes.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import re
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

from pyrl import cli
from pyrl.cli.plot import plot


class Row(NamedTuple):
    env: str
    command: str
    at_least: float
    seeds: range = range(5)

    def folder(self, out, seed):
        return out / self.env.replace("/", "-") / re.sub(r"\W+", "-", self.command) / str(seed)


SAC_OPTIONS = [
    "--prioritized",
    "--lap",
    "--pal",
    "--n-step 3",
    "--munchausen",
    "--categorical",
    "--no-tune-temperature",
    "--prioritized --n-step 3 --munchausen --categorical",
]
ROWS = [
    *(Row("CartPole-v1", name, 475) for name in ("dqn", "ppo", "a2c")),
    # Seeds 0 to 4 showed that earlier presets of these agents were unreliable, and so are spent.
    Row("CartPole-v1", "rainbow", 475, seeds=range(5, 10)),
    *(Row("CartPole-v1", name, 400, range(5, 10)) for name in ("asyncq", "asyncq --n-step 1")),
    Row("CartPole-v1", "nec", 400),
    *(Row("Acrobot-v1", name, -100) for name in ("dqn", "ppo")),
    *(Row("Pendulum-v1", name, -200) for name in ("sac", "sacv1", "td3", "ddpg", "ppo")),
    *(Row("Pendulum-v1", f"sac {options}", -200) for options in SAC_OPTIONS),
    Row("LunarLander-v3", "ppo", 200),
    Row("MinAtar/Breakout-v0", "dqn", 8, seeds=range(1)),
    Row("HalfCheetah-v5", "sac", 8000, seeds=range(1)),
    Row("Hopper-v5", "ppo", 2000, seeds=range(1)),
    Row("PongNoFrameskip-v4", "nec", -10, seeds=range(1)),
]


def train(row, seed, folder):
    torch.set_num_threads(1)
    algorithm, *flags = row.command.split()
    words = ["train", algorithm, row.env, *flags, "--seed", str(seed), "--out", str(folder)]
    with contextlib.redirect_stdout(io.StringIO()):
        if cli.main(["resume", str(folder)] if folder.exists() else words):
            raise RuntimeError(f"{folder} failed")
    (folder / "checkpoint.pyrl").unlink()


def describe(row, out):
    files = [row.folder(out, seed) / "result.json" for seed in row.seeds]
    results = [json.loads(file.read_text()) for file in files]
    scores = [result["eval_return_mean"] for result in results]
    median = statistics.median(scores)
    cells = [
        row.env,
        f"`{row.command}`",
        f"{results[0]['steps']:,}",
        f"{row.at_least:,}",
        f"{median:,.1f}" + (" (missed)" if median < row.at_least else ""),
        ", ".join(f"{score:,.0f}" for score in scores),
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", default="", help="searched for in 'ENV ALGORITHM FLAGS'")
    parser.add_argument("--out", type=Path, default="runs/scores")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--plot", type=Path)
    flags = parser.parse_args()
    rows = [row for row in ROWS if re.search(flags.only, f"{row.env} {row.command}")]
    runs = [(row, seed, row.folder(flags.out, seed)) for row in rows for seed in row.seeds]
    with ProcessPoolExecutor(flags.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(train, *run) for run in runs if not (run[2] / "result.json").exists()]
        for job in jobs:
            job.result()
    print("| Task | Agent | Steps | Goal | Median | Each seed |\n|---|---|---|---|---|---|")
    print("\n".join(describe(row, flags.out) for row in rows))
    if flags.plot:
        plot([folder for *_, folder in runs], flags.plot)


if __name__ == "__main__":
    main()
