"""What is particular to a GPU. The `storage` fixture runs the other replay tests there too."""

import copy
import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces

import pyrl
from tests.reference.replay import leaves
from tests.replay.helpers import assert_same_batch, box, counting_buffer, prioritized_buffer


def random_steps(shape, steps, envs, device):
    generator = torch.Generator().manual_seed(steps)
    path = torch.rand(steps + 1, envs, *shape, generator=generator).to(device)
    reward, *ends = torch.rand(3, steps, envs, generator=generator).to(device)
    return path[:-1], (reward * 2).long(), reward, path[1:], ends[0] < 0.02, ends[1] < 0.02


@pytest.mark.parametrize("kind", [pyrl.ReplayBuffer, pyrl.PrioritizedReplayBuffer])
@pytest.mark.parametrize(
    ("shape", "capacity", "envs"), [((17,), 70_000, 200), ((4, 31, 32), 300, 3)]
)
def test_the_card_and_the_host_give_the_same_batches(cuda, kind, shape, capacity, envs):
    options = {"num_envs": envs, "autoreset_mode": "Disabled", "n_step": 3, "seed": 0}
    card, pinned, plain = buffers = [
        kind(capacity, box(*shape), spaces.Discrete(2), **options, **place)
        for place in ({"storage_device": cuda}, {"device": cuda}, {})
    ]
    for steps, size in [(5, 7), (400, 9000), (1, 256), (30, 1500)]:
        for buffer in buffers:
            buffer.extend(*random_steps(shape, steps, envs, cuda))
        batches = [buffer.sample(size) for buffer in buffers]
        assert batches[0].obs.device == batches[1].obs.device == cuda
        assert_same_batch(batches[1], batches[2])
        for on_card, on_host in zip(leaves(batches[0]), leaves(batches[2]), strict=True):
            np.testing.assert_allclose(on_card, on_host, rtol=1e-6, strict=True)
        for buffer in buffers if kind is pyrl.PrioritizedReplayBuffer else ():
            buffer.update_priorities(batches[0].id, torch.arange(size, device=cuda).sin() * 5)
    assert len(card) == len(pinned) == len(plain)


def test_no_call_waits_for_the_card(cuda):
    options = {"num_envs": 4, "autoreset_mode": "NextStep", "storage_device": cuda}
    buffer, host = prioritized_buffer(64, **options), counting_buffer(steps=3, device=cuda)
    step = [part[0] for part in random_steps((1,), 1, 4, cuda)]
    from_host, as_double = [part.cpu().numpy() for part in step], [part.double() for part in step]

    def calls():
        for arguments in (step, from_host, as_double):
            buffer.add(*arguments)
        batch = buffer.sample(8)
        buffer.update_priorities(batch.id, batch.reward)
        host.sample(8)

    calls()  # CUDA loads each kernel on its first launch, which can wait
    torch.cuda.synchronize()
    torch.cuda._sleep(2_000_000_000)
    calls()
    assert not torch.cuda.current_stream().query()


@pytest.mark.parametrize("ask", [len, pyrl.ReplayBuffer.check, copy.deepcopy])
def test_a_refusal_is_raised_once_and_later_calls_still_count(cuda, ask):
    buffer = counting_buffer(storage_device=cuda)
    one = torch.ones((), device=cuda)
    buffer.add([0], one * 0.5, one, [1], False, False)
    buffer.add([0], one, one * torch.nan, [1], False, False)
    assert buffer.sample(2).id.tolist() == [-1, -1]
    buffer.add([0], one, one, [1], False, False)
    with pytest.raises(ValueError, match=r"refused an earlier call.*cannot hold"):
        ask(buffer)
    assert len(buffer) == 1


def test_snapshots_move_between_the_card_and_the_host(cuda, tmp_path):
    host = prioritized_buffer(steps=11, n_step=2)
    host.save(tmp_path / "from-host")
    card = pyrl.ReplayBuffer.load(tmp_path / "from-host", storage_device="cuda")
    pickle.loads(pickle.dumps(card)).save(tmp_path / "from-card")
    assert card.storage_device == cuda
    assert (tmp_path / "from-card").read_bytes() == (tmp_path / "from-host").read_bytes()


def test_a_cuda_graph_draws_afresh_on_every_replay(cuda):
    buffer = prioritized_buffer(1000, 1000, storage_device=cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        batch = buffer.sample(32)
        buffer.update_priorities(batch.id, batch.reward)
    draws = set()
    for _ in range(3):
        graph.replay()
        draws.add(tuple(batch.id.tolist()))
    assert len(draws) == 3


def test_a_pinned_batchs_fields_are_independent_for_autograd(cuda):
    batch = counting_buffer(steps=3, device=cuda).sample(4)
    weight = torch.ones(1, device=cuda, requires_grad=True)
    loss = (batch.obs * weight).sum()
    batch.reward.mul_(2)
    loss.backward()
    assert weight.grad == batch.obs.sum()


def test_limits_and_mismatched_devices_are_named(cuda):
    with pytest.raises(ValueError, match="32 fields"):
        counting_buffer(storage_device=cuda, extras={f"x{i}": ((), int) for i in range(31)})
    with pytest.raises(ValueError, match="gives its batches there"):
        counting_buffer(storage_device=cuda, device="cpu")
    with pytest.raises(torch.OutOfMemoryError):
        counting_buffer(1e12, storage_device=cuda)
