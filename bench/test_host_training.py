"""Whole runs in other libraries.

The buffer is a small part of a host's training step, so these differences are within the machine's
noise. SB3 runs its defaults on CartPole-v1 or Pendulum-v1, and the others run `examples/`. A figure
is for an environment step, from the best of six short runs.
"""

import time

import numpy as np
import pytest
import torch


def sb3_run(ours, algorithm):
    import stable_baselines3 as stock

    from pyrl.adapters import sb3

    env, steps, options = {
        "DQN": ("CartPole-v1", 4000, {"replay_buffer_class": sb3.ReplayBuffer}),
        "SAC": ("Pendulum-v1", 300, {"replay_buffer_class": sb3.ReplayBuffer}),
        "PPO": ("CartPole-v1", 2048, {"rollout_buffer_class": sb3.RolloutBuffer}),
    }[algorithm.split()[0]]
    if algorithm.endswith("subclass"):
        kind, options = getattr(sb3 if ours else stock, algorithm.split()[0]), {}
    else:
        kind = getattr(stock, algorithm)
    model = kind("MlpPolicy", env, seed=0, device="cpu", **(options if ours else {}))
    return steps, lambda: model.learn(steps)


def cleanrl_run(ours, _):
    from stable_baselines3.common.buffers import ReplayBuffer

    from examples import cleanrl_dqn

    buffer = cleanrl_dqn.new_buffer() if ours else cleanrl_dqn.new_buffer(ReplayBuffer)
    return 5000, lambda: cleanrl_dqn.train(buffer, 5000)


def tianshou_run(ours, _):
    from tianshou import data

    from examples import tianshou_dqn

    kind = (tianshou_dqn if ours else data).PrioritizedVectorReplayBuffer
    buffer, algorithm = kind(20_000, 4, alpha=0.6, beta=0.4), tianshou_dqn.new_algorithm()
    return 3000, lambda: tianshou_dqn.train(algorithm, buffer, 3000)


RUNS = {"SB3": sb3_run, "CleanRL": cleanrl_run, "Tianshou": tianshou_run}
ROWS = [("SB3", name) for name in ("DQN", "SAC", "PPO", "DQN subclass", "SAC subclass")]
ROWS += [(host, "DQN") for host in ("CleanRL", "Tianshou")]


def compare_runs(record, host, algorithm, prepare):
    """The best of six runs each, taken in turn: the gains are smaller than a busy host's noise."""
    times = {"stock": [], "pyrl": []}
    for _ in range(6):
        for name, kept in times.items():
            np.random.seed(0)  # noqa: NPY002
            torch.manual_seed(0)
            steps, run = prepare(name == "pyrl", algorithm)
            start = time.perf_counter()
            run()
            kept.append((time.perf_counter() - start) / steps * 1e6)
    for name, kept in times.items():
        record(f"{host} {algorithm}, a step of a whole run", name, min(kept))


@pytest.mark.parametrize(("host", "algorithm"), ROWS)
def test_whole_run(record, host, algorithm):
    compare_runs(record, host, algorithm, RUNS[host])
