"""Starting up.

Milliseconds for a whole process, the best of five. The whole runs train on CartPole-v1 for 5,000
steps with equal widths, batches and updates, evaluate 10 episodes and save, and are the best of
two.
"""

import subprocess
import sys

import pytest

USE = """
import gymnasium, numpy
space = gymnasium.spaces.Box(0, 1, (4,))
"""
SB3_RUN = """
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
model = DQN("MlpPolicy", "CartPole-v1", batch_size=64, learning_starts=1000, seed=0).learn(5000)
evaluate_policy(model, model.get_env(), 10)
model.save("model")
model.save_replay_buffer("buffer")
"""
TRAIN = "train dqn CartPole-v1 --no-preset --hidden 64 64 --steps 5000 --eval-episodes 10 --seed 0"
ROWS = {
    "Import": {
        "pyrl": ["-c", "import pyrl"],
        "cpprb": ["-c", "import cpprb"],
        "SB3": ["-c", "import stable_baselines3"],
        "floor: NumPy": ["-c", "import numpy"],
    },
    "Import and build a buffer": {
        "pyrl": ["-c", USE + "import pyrl; pyrl.ReplayBuffer(1e6, space, space)"],
        "SB3": [
            "-c",
            USE
            + "from stable_baselines3.common.buffers import *; ReplayBuffer(10**6, space, space)",
        ],
        "floor: Gymnasium": ["-c", USE],
    },
    "Import and build an agent": {
        "pyrl": ["-c", "import pyrl; pyrl.SAC('Pendulum-v1')"],
        "SB3": ["-c", "import stable_baselines3 as sb3; sb3.SAC('MlpPolicy', 'Pendulum-v1')"],
        "floor: torch": ["-c", "import torch"],
    },
    "`pyrl --help`": {"pyrl": ["-m", "pyrl", "--help"], "floor: Python": ["-c", "import argparse"]},
    "`pyrl train dqn`, a short run": {
        "pyrl": ["-m", "pyrl", *TRAIN.split()],
        "SB3": ["-c", SB3_RUN],
    },
}


@pytest.mark.parametrize("row", ROWS)
def test_a_process(record, seconds, tmp_path, row):
    def run(arguments):
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True, capture_output=True)

    for name, arguments in ROWS[row].items():
        repeats = 2 if "train" in row else 5
        record(row, name, min(seconds(run, arguments) for _ in range(repeats)) * 1e3)
