"""CUDA kernels.

Each kernel against the best plain-torch version, by the time that a run of calls takes from the
host's first call to the card's last result.
"""

import statistics
import time

import pytest
import torch
from gymnasium import spaces
from torch import nn

import pyrl
from bench.workloads import target_and_source

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

NETWORKS = {
    "twin 256 x 256": [23, 256, 256, 1],
    "twin 1024 x 1024": [23, 1024, 1024, 1],
    "twin 4096 x 4096": [23, 4096, 4096, 1],
}


def microseconds(call):
    def run(repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats

    run(3)
    repeats = max(2, int(0.02 / run(3)))
    return statistics.median(run(repeats) for _ in range(7)) * 1e6


@pytest.fixture
def compare(record):
    def run(row, **calls):
        for name, call in calls.items():
            record(row, name.replace("_", " ").strip(), microseconds(call))

    torch.manual_seed(0)
    return run


def copy_of(megabytes_moved):
    """A plain copy that reads and writes that much in all: the memory's floor."""
    source = torch.rand(int(megabytes_moved * 1e6 / 8), device="cuda")
    target = torch.empty_like(source)
    return lambda: target.copy_(source)


@pytest.mark.parametrize("networks", NETWORKS)
def test_soft_update(compare, networks):
    target, source = target_and_source(2, NETWORKS[networks], "cuda")
    update = pyrl.SoftUpdate(target, source)
    tensors = [[p.detach() for p in module.parameters()] for module in (target, source)]
    values = sum(p.numel() for p in tensors[0])
    compare(
        f"SoftUpdate, {networks}",
        pyrl=lambda: update(0.005),
        foreach_lerp=lambda: torch._foreach_lerp_(*tensors, 0.005),
    )
    if values > 1e7:
        compare(
            f"SoftUpdate, {networks}, against the floor",
            pyrl=lambda: update(0.005),
            copy=copy_of(values * 12e-6),
        )


@pytest.mark.parametrize("networks", NETWORKS)
def test_adam(compare, networks):
    target, source = target_and_source(2, NETWORKS[networks], "cuda")
    parameters = list(source.parameters())
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    ours, clipping = pyrl.optim.Adam(parameters), pyrl.optim.Adam(parameters, max_grad_norm=10)
    theirs, update = torch.optim.Adam(parameters, fused=True), pyrl.SoftUpdate(target, source)
    tensors = [[p.detach() for p in module.parameters()] for module in (target, source)]

    def all_in_torch():
        nn.utils.clip_grad_norm_(parameters, 10)
        theirs.step()
        torch._foreach_lerp_(*tensors, 0.005)

    compare(f"Adam, {networks}", pyrl=ours.step, fused_Adam=theirs.step)
    compare(
        f"Clip, Adam and soft update, {networks}",
        pyrl=lambda: clipping.step(target=update, tau=0.005),
        torch=all_in_torch,
    )
    if (values := sum(p.numel() for p in parameters)) > 1e7:
        compare(
            f"Adam, {networks}, against the floor", pyrl=ours.step, copy=copy_of(values * 28e-6)
        )


@pytest.mark.parametrize("shape", [(2048, 8), (32, 4096), (256, 1024)], ids=str)
def test_returns(compare, shape):
    reward, value, next_value = torch.randn(3, *shape, device="cuda")
    terminated, truncated = torch.rand(2, *shape, device="cuda") < 0.005

    def doubling_scan():
        """log2(T) rounds, which is far faster than the usual loop over T."""
        total = reward + 0.99 * next_value * ~terminated - value
        factor, reach = 0.99 * 0.95 * ~(terminated | truncated), 1
        while reach < len(total):
            total[:-reach] += factor[:-reach] * total[reach:]
            factor[:-reach] = factor[:-reach] * factor[reach:]
            reach *= 2
        return total, total + value

    def three_steps():
        one_step, ended = reward + 0.99 * next_value * ~terminated, (terminated | truncated)[:-1]
        total = one_step.clone()
        for _ in range(2):
            total[:-1] = torch.where(
                ended, one_step[:-1], torch.add(reward[:-1], total[1:], alpha=0.99)
            )
        return total

    calls = {
        "GAE": (lambda: pyrl.gae(reward, value, next_value, terminated, truncated), doubling_scan),
        "3-step returns": (
            lambda: pyrl.n_step_returns(reward, next_value, terminated, truncated),
            three_steps,
        ),
    }
    for name, (ours, theirs) in calls.items():
        torch.testing.assert_close(ours(), theirs(), atol=1e-3, rtol=1e-3)
        compare(f"{name}, {shape[0]} x {shape[1]}", pyrl=ours, torch=theirs)


CAPACITY, ENVS = 1_000_000, 1000


def full_buffer(kind, **options):
    vector = {"num_envs": ENVS, "autoreset_mode": "Disabled"}
    buffer = kind(CAPACITY, spaces.Box(0, 1, (17,)), spaces.Box(0, 1, (6,)), **vector, **options)
    path, reward = torch.rand(1001, ENVS, 17, device="cuda"), torch.rand(1000, ENVS, device="cuda")
    steps = path[:-1], path[1:, :, :6].contiguous(), reward, path[1:], reward < 0.001, reward < 0
    buffer.extend(*steps)
    return buffer, [part.flatten(0, 1).clone() for part in steps], [part[0] for part in steps]


@pytest.mark.parametrize("size", [256, 4096])
def test_replay(compare, size):
    uniform, arrays, step = full_buffer(pyrl.ReplayBuffer, storage_device="cuda")
    prioritized = full_buffer(pyrl.PrioritizedReplayBuffer, storage_device="cuda")[0]
    errors, priorities = torch.rand(size, device="cuda"), torch.ones(CAPACITY, device="cuda")

    def gather(rows):
        return [array.index_select(0, rows) for array in arrays[:5]]

    def by_cumsum():
        sums = priorities.cumsum(0)
        rows = torch.searchsorted(sums, torch.rand(size, device="cuda") * sums[-1]).clamp_(
            max=CAPACITY - 1
        )
        weights = priorities[rows] ** -0.4
        priorities[rows] = (errors.abs() + 1e-6) ** 0.6
        return gather(rows), weights / weights.max()

    def add_in_torch():
        for array, part in zip(arrays, step, strict=True):
            array[:ENVS] = part

    compare(
        f"Uniform sample {size}",
        pyrl=lambda: uniform.sample(size),
        torch=lambda: gather(torch.randint(CAPACITY, (size,), device="cuda")),
    )
    compare(
        f"Prioritized sample and update {size}",
        pyrl=lambda: prioritized.update_priorities(prioritized.sample(size).id, errors),
        cumsum_and_searchsorted=by_cumsum,
    )
    pinned, plain = (full_buffer(pyrl.ReplayBuffer, device=device)[0] for device in ("cuda", "cpu"))
    compare(
        f"Host buffer, sample {size} to the card",
        pyrl=lambda: pinned.sample(size),
        a_copy_for_each_field=lambda: [field.cuda() for field in plain.sample(size)[:8]],
    )
    if size == 256:
        compare(f"Add, {ENVS} environments", pyrl=lambda: uniform.add(*step), torch=add_in_torch)


@pytest.mark.parametrize("queries", [1, 32])
@pytest.mark.parametrize(("count", "width"), [(10_000, 64), (100_000, 64), (500_000, 128)])
def test_search(compare, count, width, queries):
    keys, asked = (
        torch.randn(count, width, device="cuda"),
        torch.randn(queries, width, device="cuda"),
    )
    memory = pyrl.nn.DND(width, count).cuda()
    memory.write(keys, keys[:, 0])
    compare(
        f"50 nearest of {count:,} x {width}, {queries} at once",
        pyrl=lambda: memory.search(asked),
        cdist_and_topk=lambda: torch.cdist(asked, keys).topk(50, largest=False),
    )
