"""A replay shard.

One prioritized 3-step shard of 1M transitions (100,000 for Pong) in a local Ray process, called
from another. Figures are microseconds for a transition. Chunks have 200 steps. Draws have 8,192
rows (512 for Pong), and return that many priorities. Two calls are under way at a time. The floor
is the same object called in this process.
"""

import functools
import itertools
import time

import numpy as np
import pytest
from gymnasium import spaces

import pyrl
from bench.contestants import Pyrl
from bench.workloads import ACTIONS, Workload, pong_steps
from pyrl.distributed import cluster
from pyrl.distributed.shard import Shard

CHUNK = 200


def vector_chunk():
    return Pyrl(Workload(CHUNK)).buffer, Workload().space, ACTIONS, 1_000_000, 8192


def pong_chunk():
    frames, actions = spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(6)
    chunk = pyrl.ReplayBuffer(CHUNK, frames, actions)
    for obs, next_obs, ended in pong_steps(CHUNK, distinct=CHUNK):
        chunk.add(obs, 0, 0.0, next_obs, ended, False)
    return chunk, frames, actions, 100_000, 512


@pytest.fixture(scope="module")
def ray():
    with cluster.connected(None, 1) as connection:
        yield connection


def each_call(start, finish, times):
    began, waiting = time.perf_counter(), start()
    for _ in range(times - 1):
        finish(next(iter([waiting, waiting := start()])))
    finish(waiting)
    return (time.perf_counter() - began) / times * 1e6


@pytest.mark.parametrize(("kind", "make"), [("vectors", vector_chunk), ("Pong", pong_chunk)])
def test_one_shard(record, ray, kind, make):
    chunk, *both_spaces, capacity, rows = make()
    new = functools.partial(pyrl.PrioritizedReplayBuffer, capacity, *both_spaces, n_step=3)
    rng = np.random.default_rng(0)
    updates = itertools.cycle(
        [(rng.integers(capacity, size=rows), rng.random(rows)) for _ in range(9)]
    )
    remote, local = ray.remote(Shard).remote(new), Shard(new)
    ways = {
        "pyrl": (remote.start.remote, remote.add.remote, remote.draw.remote, ray.get),
        "floor: no Ray": (local.start, local.add, local.draw, lambda _: None),
    }
    for name, (start, add, draw, finish) in ways.items():
        finish(start())
        adding = each_call(functools.partial(add, chunk, np.ones(CHUNK)), finish, capacity // CHUNK)
        record(f"Shard of {kind}, taking in", name, adding / CHUNK)
        drawing = each_call(lambda draw=draw: draw(rows, *next(updates)), finish, 100)
        record(f"Shard of {kind}, drawing and updating", name, drawing / rows)
    ray.kill(remote)
