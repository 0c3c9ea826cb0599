"""Frames.

Pong's 4 x 84 x 84 frames from random play, in buffers of 50,000 that have wrapped. Memory is the
growth in resident size.
"""

import functools
import gc

import cpprb
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from stable_baselines3.common import buffers as sb3

import pyrl
from bench.workloads import pong_steps

CAPACITY, STEPS = 50_000, 60_000
FRAMES, ACTIONS = spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(6)


def fill_pyrl():
    buffer = pyrl.ReplayBuffer(CAPACITY, FRAMES, ACTIONS)
    for obs, next_obs, ended in pong_steps(STEPS):
        buffer.add(obs, 0, 0.0, next_obs, ended, False)
    return buffer


def fill_sb3(kind=sb3.ReplayBuffer, **options):
    buffer = kind(CAPACITY, FRAMES, ACTIONS, "cpu", **options)
    for obs, next_obs, ended in pong_steps(STEPS):
        buffer.add(obs, next_obs, np.zeros(1), np.zeros(1), np.array([ended]), [{}])
    return buffer


def fill_cpprb(compressed):
    """Its compression wants the frames on the last axis."""
    frames = {"shape": (84, 84, 4), "dtype": np.uint8}
    fields = {"obs": frames, "act": {}, "rew": {}, "done": {}}
    if compressed:
        buffer = cpprb.ReplayBuffer(CAPACITY, fields, next_of="obs", stack_compress="obs")
    else:
        buffer = cpprb.ReplayBuffer(CAPACITY, fields | {"next_obs": frames})
    for obs, next_obs, ended in pong_steps(STEPS):
        before, after = np.moveaxis(obs, 0, 2), np.moveaxis(next_obs, 0, 2)
        buffer.add(obs=before, next_obs=after, act=0, rew=0, done=ended)
        if ended:
            buffer.on_episode_end()
    return buffer


FILLERS = {
    "pyrl": fill_pyrl,
    "SB3": fill_sb3,
    "SB3 memory-optimised": functools.partial(
        fill_sb3, optimize_memory_usage=True, handle_timeout_termination=False
    ),
    "cpprb": functools.partial(fill_cpprb, compressed=False),
    "cpprb compressed": functools.partial(fill_cpprb, compressed=True),
}


@pytest.mark.parametrize("name", FILLERS)
def test_pong(timed, record, name):
    next(pong_steps(1))
    gc.collect()
    before = psutil.Process().memory_info().rss
    buffer = FILLERS[name]()
    grown = psutil.Process().memory_info().rss - before
    record("Pong, resident bytes a step", name, grown / CAPACITY)
    timed("Pong, sample 32", name, lambda: buffer.sample(32))
