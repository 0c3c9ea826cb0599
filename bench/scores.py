"""Trains through the command line on seeds that no preset was tuned on, and prints the median.

Usage: python bench/scores.py dqn CartPole-v1 [more arguments for pyrl train]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SEEDS = range(5)


def train(seed):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pyrl", "train", *sys.argv[1:]]
        command += ["--seed", str(seed), "--out", "run"]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
        subprocess.run(command, cwd=folder, env=one_thread, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(folder, "run", "result.json").read_text())


if __name__ == "__main__":
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(train, SEEDS))
    for result in results:
        print(
            f"seed {result['seed']}: {result['eval_return_mean']:.1f} in {result['seconds']:.0f} s"
        )
    print("median:", statistics.median(result["eval_return_mean"] for result in results))
