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
    widths: tuple
    batch: int
    stretch: int
    envs: int = 1
    rollout: int | None = None


PONG = "PongNoFrameskip-v4"
ROWS = {
    "DQN 64 x 64, batch 64": Row("DQN", "CartPole-v1", (64, 64), 64, 500),
    "DQN 77 x 131 x 45, batch 50": Row("DQN", "CartPole-v1", (77, 131, 45), 50, 500),
    "PPO 64 x 64": Row("PPO", "CartPole-v1", (64, 64), 64, 2048),
    "PPO 64 x 64, 1,024 environments, batch 4,096": Row(
        "PPO", "CartPole-v1", (64, 64), 4096, 16384, 1024, 16
    ),
    "A2C 64 x 64": Row("A2C", "CartPole-v1", (64, 64), 5, 1000),
    "SAC 64 x 64, batch 100": Row("SAC", "Pendulum-v1", (64, 64), 100, 200),
    "TD3 64 x 64, batch 100": Row("TD3", "Pendulum-v1", (64, 64), 100, 300),
    "SAC 256 x 256, batch 256": Row("SAC", "Pendulum-v1", (256, 256), 256, 80),
    "TD3 256 x 256, batch 256": Row("TD3", "Pendulum-v1", (256, 256), 256, 120),
    "TD3 400 x 300, batch 100": Row("TD3", "Pendulum-v1", (400, 300), 100, 120),
    "DQN on Pong, batch 32": Row("DQN", PONG, (512,), 32, 80),
    "PPO on Pong, 4 environments, batch 128": Row("PPO", PONG, (512,), 128, 128, 4, 32),
}
STRETCHES = 3
LEARNING_STARTS = 100


def ours(row):
    import pyrl

    options = {"hidden": row.widths, "seed": 0, "num_envs": row.envs}
    if row.algorithm != "A2C":
        options["batch_size"] = row.batch
    if row.algorithm not in ("A2C", "PPO"):
        options |= {"learning_starts": LEARNING_STARTS, "buffer_size": 10_000}
    if row.algorithm == "DQN":
        options |= {"train_every": 1, "n_step": 1, "double": False, "epsilon_start": 0.05}
    if row.rollout:
        options["rollout_steps"] = row.rollout
    if row.env == PONG:
        options |= {"train_every": 4} if row.algorithm == "DQN" else {"activation": "relu"}
    return getattr(pyrl, row.algorithm)(row.env, **options).learn


def peer(row, library):
    import numpy as np
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import DummyVecEnv

    from pyrl.training.environments import make_from_id, registered_id

    policy, options = "MlpPolicy", {"policy_kwargs": {"net_arch": list(row.widths)}, "seed": 0}
    if row.algorithm != "A2C":
        options["batch_size"] = row.batch
    if row.algorithm not in ("A2C", "PPO"):
        options |= {"learning_starts": LEARNING_STARTS, "buffer_size": 10_000}
    if row.algorithm == "DQN":
        options |= {"train_freq": 1, "target_update_interval": 100, "exploration_initial_eps": 0.05}
    if row.algorithm == "TD3":
        options["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    if row.rollout:
        options["n_steps"] = row.rollout
    if row.env == PONG:
        policy, options["policy_kwargs"] = "CnnPolicy", {}
        options |= {"train_freq": 4} if row.algorithm == "DQN" else {}
    env = DummyVecEnv([lambda: make_from_id(registered_id(row.env), preprocess=True)] * row.envs)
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
        elif library == "SB3" or (row.algorithm != "A2C" and row.env != PONG):
            found[name] = microseconds(peer(row, __import__(module)), row.stretch)
    print(json.dumps({name: round(cost, 1) for name, cost in found.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
