"""In other libraries.

Each adapter is called through its host's interface, on the replay workload above. CleanRL is not an
installable library, so SB3's buffer, which CleanRL's is a copy of, stands in for it.
"""

import functools
import gc
import itertools

import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common import buffers
from tianshou import data as tianshou

from bench.contestants import Sb3, Tianshou, errors_for
from bench.test_pixels import fill_sb3
from bench.test_replay import adding
from bench.workloads import ACTIONS, EPISODE, Workload, random_steps
from pyrl.adapters import cleanrl, sb3
from pyrl.adapters import tianshou as our_tianshou

OUR_BUFFERS = {"SB3": sb3.ReplayBuffer, "CleanRL": cleanrl.ReplayBuffer}
# CleanRL is not an installable library. Its buffer is a copy of SB3's, which stands in for it.
# A batch size of None times add.
SB3_ROWS = [
    *(("SB3", suffix, Workload(), n) for suffix, n in [("", 256), (", batch 32", 32), ("", None)]),
    ("SB3", ", 3 steps", Workload(n_step=3), 256),
    *(("SB3", ", 64 environments", Workload(envs=64), size) for size in (256, None)),
    *(("SB3", ", 1,024 environments", Workload(envs=1024), size) for size in (256, None)),
    *(("SB3", ", Dict", Workload(dict_obs=True), size) for size in (256, None)),
    *(("CleanRL", "", Workload(), size) for size in (256, None)),
]


@functools.lru_cache(maxsize=1)
def sb3_pair(host, work):
    stock = Sb3(work)
    options = {"n_steps": work.n_step, "gamma": 0.99} if work.n_step > 1 else {}
    ours = OUR_BUFFERS[host](work.capacity, work.space, ACTIONS, "cpu", work.envs, **options)
    steps = random_steps(work.capacity // work.envs, work.envs, work.dict_obs)
    ours._core.extend(*stock.in_order(steps, lambda array: array), None, {})
    ours._rows_added = len(steps.reward)
    return stock, {"pyrl": ours, "stock": stock.buffer}


@pytest.mark.parametrize("name", ["pyrl", "stock"])
@pytest.mark.parametrize(("host", "suffix", "work", "size"), SB3_ROWS, ids=str)
def test_sb3_and_cleanrl(timed, host, suffix, work, size, name):
    contestant, pair = sb3_pair(host, work)
    if size:
        timed(f"{host} sample{suffix}", name, lambda: pair[name].sample(size))
        return
    steps = random_steps(EPISODE, work.envs, work.dict_obs)
    rows = itertools.cycle([contestant.add_arguments(steps, t)[0] for t in range(EPISODE)])
    timed(f"{host} add{suffix}", name, lambda: pair[name].add(*next(rows)))


@pytest.mark.parametrize("name", ["pyrl", "stock"])
@pytest.mark.parametrize("call", ["sample 32", "add"])
def test_sb3_pixels(timed, call, name):
    buffer = fill_sb3(sb3.ReplayBuffer if name == "pyrl" else buffers.ReplayBuffer)
    frames, zero = np.asarray(buffer.observations[:500]), np.zeros(1)
    # As SB3's wrappers give them: channels last in memory, and seen first.
    frames = np.moveaxis(np.moveaxis(frames, 2, -1).copy(), -1, 2)
    pairs = itertools.cycle(list(itertools.pairwise(frames)))
    calls = {
        "sample 32": lambda: buffer.sample(32),
        "add": lambda: buffer.add(*next(pairs), zero, zero, zero, [{}]),
    }
    timed(f"SB3 {call}, Pong", name, calls[call])


@pytest.mark.parametrize("name", ["pyrl", "stock"])
def test_sb3_dqn_memory_on_atari(record, name):
    import ale_py  # noqa: F401
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    steps = 20_000
    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=0), 4)
    kind = sb3.ReplayBuffer if name == "pyrl" else None
    model = DQN(
        "CnnPolicy", env, buffer_size=steps, learning_starts=steps, replay_buffer_class=kind
    )
    model.learn(steps)
    gc.collect()
    before = psutil.Process().memory_info().rss
    model.replay_buffer = None
    freed = before - psutil.Process().memory_info().rss
    record("SB3 DQN on Pong, resident bytes a step", name, freed / steps)


@pytest.mark.parametrize("name", ["pyrl", "stock"])
def test_sb3_advantages(timed, name):
    space = spaces.Discrete(2)
    kind = sb3.RolloutBuffer if name == "pyrl" else buffers.RolloutBuffer
    buffer = kind(2048, space, space, "cpu", 0.95, 0.99, n_envs=8)
    last = torch.zeros(8), np.zeros(8, bool)
    timed("SB3 advantages, 2048 x 8", name, lambda: buffer.compute_returns_and_advantage(*last))


@functools.lru_cache(maxsize=1)
def tianshou_pair(work):
    return {"pyrl": Tianshou(work, our_tianshou).buffer, "stock": Tianshou(work, tianshou).buffer}


@pytest.mark.parametrize("name", ["pyrl", "stock"])
@pytest.mark.parametrize("envs", [1, 64])
@pytest.mark.parametrize("prioritized", [True, False])
def test_tianshou_sample(timed, prioritized, envs, name):
    buffer = tianshou_pair(Workload(envs=envs, prioritized=prioritized))[name]

    def call():
        indices = buffer.sample(256)[1]
        if prioritized:
            buffer.update_weight(indices, errors_for(256))

    work = "prioritized sample and update" if prioritized else "uniform sample"
    timed(f"Tianshou {work}" + ", 64 environments" * (envs > 1), name, call)


@pytest.mark.parametrize("name", ["pyrl", "stock"])
def test_tianshou_hasnull(timed, name):
    work = Workload(capacity=100_000)
    contestant = Tianshou(work, our_tianshou if name == "pyrl" else tianshou)
    (step,), _ = contestant.add_arguments(random_steps(EPISODE, 1, False), 0)
    buffer = contestant.buffer
    timed("Tianshou add and hasnull, 100k rows", name, lambda: (buffer.add(step), buffer.hasnull()))


@pytest.mark.parametrize("name", ["pyrl", "stock"])
@pytest.mark.parametrize("envs", [1, 4, 64, 1024])
def test_tianshou_add(timed, envs, name):
    work = Workload(1_024_000, envs=envs, prioritized=True)
    contestant = Tianshou(work, our_tianshou if name == "pyrl" else tianshou)
    row = "Tianshou prioritized add" + f", {envs:,} environments" * (envs > 1)
    timed(row, name, adding(contestant))
