import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import pyrl
from pyrl.optim import Adam


def parameters(lengths, dtype=torch.float32):
    torch.manual_seed(0)
    return [nn.Parameter(torch.randn(length, dtype=dtype)) for length in lengths]


def give_gradients(step, *copies):
    """The same for each copy. Every fifth parameter has none at every third step."""
    for index, same in enumerate(zip(*copies, strict=True)):
        gradient = torch.randn_like(same[0]) * (1 + step % 4)
        for parameter in same:
            parameter.grad = None if index % 5 == 4 and step % 3 == 0 else gradient.clone()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("max_norm", [None, 600.0])
def test_many_steps_match_torch_clipping_and_lerp(every_kernel, dtype, max_norm):
    lengths = [*range(50), 1024, 70_001]
    ours, theirs = parameters(lengths, dtype), parameters(lengths, dtype)
    targets, expected = ([torch.zeros_like(p) for p in ours] for _ in range(2))

    def groups(own):
        return [{"params": own[:20], "lr": 0.02, "weight_decay": 0.1}, {"params": own[20:]}]

    fast = Adam(groups(ours), 0.01, (0.8, 0.99), 1e-3, max_grad_norm=max_norm)
    stock = torch.optim.Adam(groups(theirs), 0.01, (0.8, 0.99), 1e-3)
    update = pyrl.SoftUpdate(targets, ours)
    for step in range(60):
        give_gradients(step, ours, theirs)
        fast.step(target=update, tau=0.1) if step % 2 else fast.step()
        if max_norm:
            nn.utils.clip_grad_norm_(theirs, max_norm)
        stock.step()
        for target, source in zip(expected, theirs, strict=True):
            target.lerp_(source.detach(), 0.1 * (step % 2))
    assert_close(ours, theirs, atol=2e-5, rtol=1e-5)
    assert_close(targets, expected, atol=2e-5, rtol=1e-5)
    assert_close(
        fast.state_dict()["state"],
        stock.state_dict()["state"],
        atol=2e-5,
        rtol=1e-4,
        check_device=False,
    )


@pytest.mark.parametrize("tau", [0.25, 1.0])
def test_the_fused_step_equals_a_step_and_then_an_update(device, tau):
    def run(fused):
        torch.manual_seed(0)
        online = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3)).to(
            memory_format=torch.channels_last
        )
        target = copy.deepcopy(online)
        optimizer, update = Adam(online.parameters(), 0.1), pyrl.SoftUpdate(target, online)
        online(torch.randn(4, 2, 3, 3)).pow(3).sum().backward()
        if fused:
            optimizer.step(target=update, tau=tau)
        else:
            optimizer.step()
            update(tau)
        return target.state_dict()

    assert_close(run(fused=True), run(fused=False))


def test_state_moves_between_the_two_optimisers_and_survives_pickling(device):
    ours, theirs = parameters([3, 5]), parameters([3, 5])
    stock = torch.optim.Adam(theirs, 0.1, fused=True)
    give_gradients(1, ours, theirs)
    stock.step()
    fast = Adam(ours, max_grad_norm=1e9)
    fast.load_state_dict(copy.deepcopy(stock.state_dict()))
    pyrl.soft_update(ours, theirs, 1)
    fast, ours = pickle.loads(pickle.dumps((fast, ours)))
    give_gradients(2, ours, theirs)
    fast.step(), stock.step()
    assert_close(ours, theirs)
    assert fast.max_grad_norm == 1e9
    with pytest.raises(ValueError, match="amsgrad"):
        fast.load_state_dict(torch.optim.Adam(theirs, amsgrad=True).state_dict())


def test_schedulers_closures_and_stale_graphs():
    (weight,) = parameters([1])
    optimizer = Adam([weight], 0.5)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    start, stale = weight.item(), (weight * weight).sum()

    def closure():
        optimizer.zero_grad()
        weight.sum().backward()
        return 7

    for _ in range(2):
        assert optimizer.step(closure) == 7
        schedule.step()
    assert weight.item() == pytest.approx(start - 0.75)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_a_bad_target_stops_the_whole_step():
    (weight,) = parameters([2])
    weight.grad, before = torch.ones(2), weight.detach().clone()
    with pytest.raises(ValueError, match="shape"):
        Adam([weight]).step(target=pyrl.SoftUpdate([torch.zeros(3)], [weight]), tau=0.5)
    with pytest.raises(TypeError, match="tau"):
        Adam([weight]).step(tau=0.5)
    assert torch.equal(weight, before)


@pytest.mark.parametrize(
    "options", [{"lr": -1}, {"betas": (0.9, 1)}, {"eps": "x"}, {"max_grad_norm": 0}], ids=str
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Adam(parameters([1]), **options)
