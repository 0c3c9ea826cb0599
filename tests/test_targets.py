import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import pyrl

HALVES = [torch.bfloat16, torch.float16]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def exactly(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_length_matches_lerp_and_writes_no_further(every_kernel, dtype):
    for length in [*range(300), 300_001]:
        memory, source = torch.randn(length + 2, dtype=dtype), torch.randn(length, dtype=dtype)
        expected = memory.clone()
        expected[1:-1].lerp_(source, 0.3)
        pyrl.soft_update([memory[1:-1]], [source], 0.3)
        assert_close(memory, expected)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("wide_source", [False, True])
def test_a_16_bit_target_is_a_rounded_float32_one(every_kernel, dtype, wide_source):
    every_value = torch.arange(-(2**15), 2**15).short().view(dtype)
    for target in [every_value, *(torch.randn(length).to(dtype) for length in range(70))]:
        source = target.roll(3).to(torch.float32 if wide_source else dtype)
        master, update = target.float(), pyrl.SoftUpdate([target], [source])
        for _ in range(3):
            update(0.3)
            master += 0.3 * (source.float() - master)
            exactly(target, master.to(dtype))


@pytest.mark.parametrize("step", [1, 2], ids=["dense", "strided"])
def test_a_bfloat16_target_does_not_stall(device, step):
    target, source = torch.ones(8).bfloat16()[::step], torch.full((8 // step,), 1.5).bfloat16()
    update = pyrl.SoftUpdate([target], [source])
    for _ in range(5000):
        update(0.005)
    exactly(target, source)
    target.fill_(-8)
    update(0.5)
    exactly(target, torch.full_like(target, -3.25))


@pytest.mark.parametrize("dtype", HALVES)
def test_the_function_refuses_a_16_bit_target_below_a_copy(dtype):
    targets, sources = [torch.zeros(2), torch.zeros(2, dtype=dtype)], [torch.ones(2)] * 2
    with pytest.raises(ValueError, match=r"tensor 1: .* use pyrl\.SoftUpdate"):
        pyrl.soft_update(targets, sources, 0.5)
    assert not targets[0].any()
    pyrl.soft_update(targets, sources, 1)
    assert targets[1].tolist() == [1, 1]


def test_tau_1_copies_exactly_and_tau_0_does_nothing(device):
    target, source = torch.tensor([1e30, torch.nan, torch.inf]), torch.tensor([1e-8, 2, -0.0])
    pyrl.soft_update(source, target, 0)
    pyrl.soft_update(target, source, 1)
    exactly(target, torch.tensor([1e-8, 2, -0.0]))


def test_buffers_are_copied_even_after_the_modules_change_dtype(device):
    source = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    target = copy.deepcopy(source)
    update = pyrl.SoftUpdate(target, source)
    source.double(), target.double()
    source[1].running_mean.fill_(8)
    source[1].num_batches_tracked.fill_(3)
    source[1].weight.data.fill_(2)
    update(0.25)
    assert target[1].running_mean.tolist() == [8, 8]
    assert target[1].num_batches_tracked == 3
    assert target[1].weight.tolist() == [1.25, 1.25]


def test_modules_pair_by_name():
    target = nn.ParameterDict([("a", torch.zeros(1)), ("b", torch.zeros(1))])
    source = nn.ParameterDict([("b", torch.full((1,), 2.0)), ("a", torch.ones(1))])
    pyrl.soft_update(target, source, 1)
    assert (target["a"].item(), target["b"].item()) == (1, 2)


def test_a_tied_weight_moves_once(device):
    target, source = (nn.Sequential(*[nn.Linear(1, 1)] * 2) for _ in range(2))
    target[0].weight.data.fill_(0), source[0].weight.data.fill_(1)
    pyrl.soft_update(target, source, 0.5)
    assert target[0].weight.item() == 0.5
    pyrl.soft_update(target.state_dict().values(), source.state_dict().values(), 0.5)
    assert target[0].weight.item() == 0.75


@pytest.mark.parametrize(
    ("target", "source"),
    [
        (torch.zeros(2, 3, 4, 5).to(memory_format=torch.channels_last),) * 2,
        (torch.zeros(3, 4).T, torch.zeros(4, 3)),
        (torch.zeros(4, 3), torch.zeros(4, 3, dtype=torch.float64)),
        (torch.zeros(()), torch.zeros(())),
    ],
)
def test_any_layout_and_mixed_dtypes(device, target, source):
    target, source = (
        torch.randn_like(target, device=device),
        torch.randn_like(source, device=device),
    )
    expected = target.lerp(source.float(), 0.1)
    pyrl.soft_update([target], [source], 0.1)
    assert_close(target, expected)


def test_many_tensors_at_once(device):
    targets, sources = ([torch.randn(50 * length) for length in range(100)] for _ in range(2))
    expected = [target.lerp(source, 0.1) for target, source in zip(targets, sources, strict=True)]
    pyrl.soft_update(targets, sources, 0.1)
    assert_close(targets, expected)


SHARED = torch.zeros(4)


@pytest.mark.parametrize(
    ("targets", "sources", "message"),
    [
        ([torch.zeros(3, 4)], [torch.ones(1, 4)], r"tensor 1: .* shape \(3, 4\) .* \(1, 4\)"),
        ([torch.zeros(1)], [], "has 2 tensors and the source has 1"),
        ([torch.zeros(1)], [torch.ones(1).long()], "float32 and the source is int64"),
        ([torch.zeros(1)], [1.0], "expected a tensor as the source"),
        ([torch.zeros(1).expand(3)], [torch.ones(3)], "expanded"),
        ([SHARED, SHARED], [torch.ones(4), torch.ones(4)], "share memory"),
        ([SHARED, SHARED[1:]], [torch.ones(4), torch.ones(3)], "share memory"),
        ([SHARED[1:]], [SHARED[:-1]], "source of tensor 1 overlaps the target of tensor 1"),
        ([SHARED[:2], SHARED[2:]], [SHARED[2:], SHARED[:2]], "overlaps the target"),
    ],
)
def test_a_mismatch_is_found_before_any_write(targets, sources, message):
    first = torch.zeros(2)
    with pytest.raises((ValueError, TypeError), match=message):
        pyrl.soft_update([first, *targets], [torch.ones(2), *sources], 0.5)
    assert not first.any()


def test_used_up_generators_and_a_bad_tau_are_refused():
    with pytest.raises(ValueError, match="no tensors"):
        pyrl.soft_update(iter([]), iter([]), 0.5)
    with pytest.raises(ValueError, match="tau"):
        pyrl.soft_update(torch.zeros(1), torch.ones(1), 1.5)


def test_a_stale_graph_is_noticed(device):
    target = nn.Parameter(torch.ones(2))
    loss = (target * target).sum()
    pyrl.soft_update([target], [torch.zeros(2)], 0.5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_thread_pool_works_after_fork(run_python):
    printed = run_python("""
        import os, numpy as np, torch, pyrl
        torch.set_num_threads(2)
        target, source = np.zeros(10**6, np.float32), np.ones(10**6, np.float32)
        update = pyrl.SoftUpdate(torch.from_numpy(target), torch.from_numpy(source))
        update(0.5)
        if os.fork() == 0:
            update(0.5)
            os._exit(int((target != 0.75).any()))
        print(os.wait()[1])
    """)
    assert printed == "0\n"
