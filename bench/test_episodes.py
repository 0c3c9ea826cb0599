"""Sequences, hindsight and export.

The buffers hold 1M transitions. Sequences come from the replay workload above; TorchRL's
`SliceSampler` has its cache of episode ends on, which is its fastest setting, and both give
tensors. Hindsight uses the "future" strategy for four rows in five, on episodes of 50 steps with 25
observation, 3 goal and 4 action values, and one vectorised reward function.
"""

import functools

import numpy as np
import pytest
import stable_baselines3 as stock
import torch
from gymnasium import spaces
from torchrl import data

import pyrl
from bench.contestants import Cpprb, Pyrl, TorchRl, by_env
from bench.workloads import Workload, random_steps
from pyrl.adapters import sb3

CAPACITY = 1_000_000


@functools.lru_cache(maxsize=1)
def sequence_buffers(envs):
    work = Workload(envs=envs, tensors=True)
    ours, steps = Pyrl(work), random_steps(CAPACITY // envs, envs, False)
    everything = TorchRl.batch(ours.in_order(steps, by_env), len(ours.buffer))
    ends = everything["truncated"].view(envs, -1).clone()
    ends[:, -1] = True
    everything["next", "done"] = ends.view(-1, 1)
    storage = data.LazyTensorStorage(CAPACITY)
    data.TensorDictReplayBuffer(storage=storage).extend(everything)
    return ours.buffer, storage


@pytest.mark.parametrize("name", ["pyrl", "TorchRL"])
@pytest.mark.parametrize(
    ("envs", "count", "length"), [(1, 32, 8), (1, 16, 64), (1, 64, 80), (1, 512, 100), (64, 16, 64)]
)
def test_sequences(timed, envs, count, length, name):
    ours, storage = sequence_buffers(envs)
    if name == "pyrl":
        call = functools.partial(ours.sample_sequences, count, length)
    else:
        sampler = data.SliceSampler(slice_len=length, end_key=("next", "done"), cache_values=True)
        theirs = data.TensorDictReplayBuffer(storage=storage, sampler=sampler)
        call = functools.partial(theirs.sample, count * length)
    timed(f"{count} sequences of {length}" + ", 64 environments" * (envs > 1), name, call)


def reach_reward(achieved, desired, _):
    return -(np.linalg.norm(achieved - desired, axis=-1) > 0.05).astype(np.float32)


class Judge:
    def env_method(self, _, *arguments, indices):
        return [reach_reward(*arguments)]


@functools.lru_cache(maxsize=1)
def hindsight_buffers(envs):
    """The SB3 buffers' arrays are filled directly, as adding every step would leave them."""
    sizes, rows = {"achieved_goal": 3, "desired_goal": 3, "observation": 25}, CAPACITY // envs
    space = spaces.Dict({key: spaces.Box(-9, 9, (size,)) for key, size in sizes.items()})
    actions, rng = spaces.Box(-1, 1, (4,)), np.random.default_rng(0)
    path = {key: rng.random((rows + 1, envs, size), np.float32) for key, size in sizes.items()}
    obs, next_obs = ({key: each[part] for key, each in path.items()} for part in np.s_[:-1, 1:])
    ends = np.broadcast_to((np.arange(rows) % 50 == 49)[:, None], (rows, envs))
    action, reward = rng.random((rows, envs, 4), np.float32), -np.ones((rows, envs), np.float32)
    steps = obs, action, reward, next_obs, np.zeros_like(ends), ends

    vector = {"num_envs": envs, "autoreset_mode": "Disabled", "device": "cpu"}
    own = pyrl.ReplayBuffer(CAPACITY, space, actions, **vector)
    own.extend(*steps)
    theirs, adapter = (
        module.HerReplayBuffer(CAPACITY, space, actions, Judge(), "cpu", envs)
        for module in (stock, sb3)
    )
    theirs.observations, theirs.next_observations, theirs.actions = obs, next_obs, action
    theirs.rewards[:], theirs.dones[:], theirs.timeouts[:], theirs.full = reward, ends, ends, True
    adapter._core.extend(*steps, None, {})
    adapter._rows_added = rows
    for buffer in (theirs, adapter):
        buffer.ep_start[:], buffer.ep_length[:] = (np.arange(rows) // 50 * 50)[:, None], 50
    hindsight = pyrl.Hindsight(reach_reward)
    return {
        "own": lambda size: own.sample(size, hindsight),
        "adapter": adapter.sample,
        "SB3": theirs.sample,
    }


@pytest.mark.parametrize("name", ["pyrl", "SB3"])
@pytest.mark.parametrize("through", ["own", "adapter"])
@pytest.mark.parametrize(("envs", "size"), [(1, 256), (1, 2048), (16, 256)])
def test_hindsight(timed, envs, size, through, name):
    sample = hindsight_buffers(envs)[through if name == "pyrl" else name]
    row = f"Hindsight sample {size}" + ", 16 environments" * (envs > 1)
    timed(row + ", through the SB3 adapter" * (through == "adapter"), name, lambda: sample(size))


@pytest.mark.parametrize("name", ["pyrl", "cpprb", "TorchRL"])
def test_export(timed, name):
    buffer = {"pyrl": Pyrl, "cpprb": Cpprb, "TorchRL": TorchRl}[name](Workload()).buffer
    calls = {
        "pyrl": lambda: buffer.export(),
        "cpprb": lambda: buffer.get_all_transitions(),
        "TorchRL": lambda: buffer[torch.arange(CAPACITY)],
    }
    timed("A copy of all transitions", name, calls[name])
