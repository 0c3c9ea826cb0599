"""In TorchRL.

The stock rows need a torch under which TorchRL's extension loads, and 2.13.0+cpu is not one. Run
`pytest bench/test_torchrl_host.py --keep` in such an environment; `make bench` leaves these rows as
they are.
"""

import functools

import pytest
import torch
from tensordict import TensorDict
from torchrl import data

from bench.test_host_training import compare_runs
from pyrl.adapters import torchrl as ours

CAPACITY = 1_000_000


@functools.cache
def full_buffer(name, own_storage):
    module = data if name == "stock" else ours
    try:
        sampler = module.PrioritizedSampler(CAPACITY, 0.6, 0.4)
    except RuntimeError:
        return None
    storage = (module if own_storage else data).LazyTensorStorage(CAPACITY)
    buffer = data.TensorDictReplayBuffer(storage=storage, sampler=sampler)
    widths = {"obs": 17, "action": 6, "reward": 1, "next_obs": 17, "done": 1}
    buffer.extend(TensorDict({k: torch.rand(CAPACITY, n) for k, n in widths.items()}, [CAPACITY]))
    return buffer


@pytest.mark.parametrize("name", ["pyrl", "stock"])
@pytest.mark.parametrize(
    "through", ["sampler alone", "buffer, our sampler", "buffer, our sampler and storage"]
)
def test_prioritized_sample_and_update(timed, through, name):
    if (buffer := full_buffer(name, "storage" in through)) is None:
        pytest.skip("TorchRL's extension does not load under this torch")
    errors, sampler, storage = torch.rand(256) + 0.1, buffer.sampler, buffer.storage

    def call():
        if through == "sampler alone":
            sampler.update_priority(sampler.sample(storage, 256)[0], errors)
        else:
            buffer.update_priority(buffer.sample(256)["index"], errors)

    timed(f"TorchRL prioritized sample and update, {through}", name, call)


def torchrl_run(ours, _):
    from examples import torchrl_dqn

    try:
        module = torchrl_dqn if ours else data
        buffer = torchrl_dqn.new_buffer(module.PrioritizedSampler, module.LazyTensorStorage)
    except RuntimeError:
        pytest.skip("TorchRL's extension does not load under this torch")
    return 1500, lambda: torchrl_dqn.train(buffer, 1500)


def test_whole_run(record):
    compare_runs(record, "TorchRL", "DQN", torchrl_run)
