"""Whole training.

An environment step with its share of the updates, on CartPole-v1 or Pendulum-v1 unless the row says
otherwise, in float32. Each library has the same widths, batch and number of updates, and its better
of one and two threads. A figure is the best of three stretches, after warm-up and compilation. The
off-policy agents update at every step, and every fourth on Pong. PPO and A2C have SB3's defaults.
AsyncQ's rows leave out the workers' start.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import pyrl
from bench.training_runs import ROWS


@pytest.mark.parametrize("library", ["pyrl", "SB3", "SBX"])
def test_an_environment_step(record, library, tmp_path):
    """In processes of their own, because JAX fixes its threads when it starts."""
    best = {}
    for threads in {1, os.cpu_count()}:
        command = [sys.executable, Path(__file__).with_name("training_runs.py"), library]
        printed = subprocess.check_output(
            [*command, str(threads), *ROWS], env=os.environ | {"TMPDIR": str(tmp_path)}
        )
        for row, cost in json.loads(printed.splitlines()[-1]).items():
            best[row] = min(cost, best.get(row, cost))
    for row, cost in best.items():
        record(row, library, cost)


@pytest.mark.parametrize("num_envs", [1, 8])
def test_two_asynchronous_workers_against_one(record, num_envs):
    """The workers' start is left out."""
    steps = 10_000 * min(num_envs, 4)
    for name, workers in (("pyrl", 2), ("one worker", 1)):
        agent = pyrl.AsyncQ("CartPole-v1", workers=workers, num_envs=num_envs, seed=0).learn(2000)
        times = []
        for _ in range(3):
            start = time.perf_counter()
            agent.learn(steps)
            times.append((time.perf_counter() - start) / steps * 1e6)
        agent.close()
        record(f"AsyncQ with two workers of {num_envs} environments", name, min(times))
