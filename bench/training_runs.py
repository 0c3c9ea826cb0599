"""Times whole training in one library. Prints {row: microseconds an environment step} as JSON.

Usage: python bench/training_runs.py LIBRARY THREADS ROW...

Each library gets the same environment, widths, batch and number of updates. Compilation and the
steps before the first update are left out. A row's figure is the best of its timed stretches.
"""

import json
import os
import sys
import time
from typing import NamedTuple


class Row(NamedTuple):
    algorithm: str
    env: str
    width: int
    batch: int
    stretch: int


ROWS = {
    "DQN 64": Row("DQN", "CartPole-v1", 64, 64, 500),
    "PPO 64": Row("PPO", "CartPole-v1", 64, 64, 2048),
    "A2C 64": Row("A2C", "CartPole-v1", 64, 5, 1000),
    "SAC 64": Row("SAC", "Pendulum-v1", 64, 100, 200),
    "TD3 64": Row("TD3", "Pendulum-v1", 64, 100, 300),
    "SAC 256": Row("SAC", "Pendulum-v1", 256, 256, 80),
    "TD3 256": Row("TD3", "Pendulum-v1", 256, 256, 120),
    "DQN Pong": Row("DQN", "PongNoFrameskip-v4", 512, 32, 80),
}
STRETCHES = 3
LEARNING_STARTS = 100


def ours(row):
    import pyrl

    options = {"hidden": (row.width,) * 2, "seed": 0}
    if row.algorithm != "A2C":
        options["batch_size"] = row.batch
    if row.algorithm not in ("A2C", "PPO"):
        options |= {"learning_starts": LEARNING_STARTS, "buffer_size": 10_000}
    if row.algorithm == "DQN":
        options |= {"train_every": 1, "n_step": 1, "double": False, "epsilon_start": 0.05}
    if "Pong" in row.env:
        options |= {"hidden": (row.width,), "train_every": 4}
    return getattr(pyrl, row.algorithm)(row.env, **options).learn


def peer(row, library):
    import numpy as np
    from stable_baselines3.common.noise import NormalActionNoise

    from pyrl.training.environments import make_from_id, registered_id

    policy, options = "MlpPolicy", {"policy_kwargs": {"net_arch": [row.width] * 2}, "seed": 0}
    if row.algorithm != "A2C":
        options["batch_size"] = row.batch
    if row.algorithm not in ("A2C", "PPO"):
        options |= {"learning_starts": LEARNING_STARTS, "buffer_size": 10_000}
    if row.algorithm == "DQN":
        options |= {"train_freq": 1, "target_update_interval": 100, "exploration_initial_eps": 0.05}
    if row.algorithm == "TD3":
        options["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    if "Pong" in row.env:
        policy, options = "CnnPolicy", options | {"policy_kwargs": {}, "train_freq": 4}
    env = make_from_id(registered_id(row.env), preprocess=True)
    model = getattr(library, row.algorithm)(policy, env, **options)
    return lambda steps: model.learn(steps, reset_num_timesteps=False)


def microseconds(learn, stretch):
    learn(max(stretch, LEARNING_STARTS + 20))
    times = []
    for _ in range(STRETCHES):
        start = time.perf_counter()
        learn(stretch)
        times.append((time.perf_counter() - start) / stretch * 1e6)
    return min(times)


def main(library, threads, *rows):
    # JAX has no thread setting; it counts the cores that it may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(threads)])
    import torch

    torch.set_num_threads(int(threads))
    module = {"SB3": "stable_baselines3", "SBX": "sbx"}.get(library)
    found = {}
    for name in rows:
        row = ROWS[name]
        if module is None:
            found[name] = microseconds(ours(row), row.stretch)
        elif library == "SB3" or (row.algorithm != "A2C" and "Pong" not in row.env):
            found[name] = microseconds(peer(row, __import__(module)), row.stretch)
    print(json.dumps({name: round(cost, 1) for name, cost in found.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
