"""Returns.

Tianshou's figures are for its compiled kernels alone, on inputs prepared beforehand.
"""

import functools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from tianshou.algorithm.algorithm_base import _gae, _nstep_return

import pyrl
from bench.contestants import by_env


def rollout(shape):
    rng = np.random.default_rng(0)
    return (*rng.normal(size=(3, *shape)).astype(np.float32), *(rng.random((2, *shape)) < 0.005))


def gae_call(name, shape):
    reward, value, next_value, terminated, truncated = arrays = rollout(shape)
    if name == "pyrl":
        return functools.partial(pyrl.gae, *arrays)
    if name == "Tianshou":
        # Its compiled kernel alone, on inputs that are already flat and masked.
        flat = map(by_env, (value, next_value * ~terminated, reward, terminated | truncated))
        return functools.partial(_gae, *flat, 0.99, 0.95)
    space = spaces.Discrete(2)
    buffer = RolloutBuffer(shape[0], space, space, "cpu", 0.95, 0.99, n_envs=shape[1])
    buffer.rewards[:], buffer.values[:], buffer.episode_starts[:] = reward, value, terminated
    last_value = torch.from_numpy(next_value[-1])
    return functools.partial(buffer.compute_returns_and_advantage, last_value, terminated[-1])


@pytest.mark.parametrize("name", ["pyrl", "Tianshou", "SB3"])
@pytest.mark.parametrize("shape", [(2048, 8), (2048, 1), (5, 16), (128, 1024)], ids=str)
def test_gae(timed, shape, name):
    timed(f"GAE, {shape[0]} x {shape[1]}", name, gae_call(name, shape))


@pytest.mark.parametrize("name", ["pyrl", "Tianshou"])
@pytest.mark.parametrize("n_step", [3, 100])
def test_n_step_returns(timed, n_step, name):
    reward, _, next_value, terminated, truncated = rollout((2048, 8))
    call = functools.partial(pyrl.n_step_returns, reward, next_value, terminated, truncated, n_step)
    if name == "Tianshou":
        # Its compiled kernel alone, given every window's indices.
        ended = terminated | truncated
        ended[-1] = True
        ended, windows = by_env(ended), [np.arange(reward.size)]
        for _ in range(n_step - 1):
            windows.append(windows[-1] + ~ended[windows[-1]])
        targets = by_env(next_value)[windows[-1], None]
        arguments = by_env(reward), ended, targets, np.stack(windows), 0.99, n_step
        call = functools.partial(_nstep_return, *arguments)
    timed(f"{n_step}-step returns, 2048 x 8", name, call)
