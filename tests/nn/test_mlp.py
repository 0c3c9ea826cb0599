import copy
import itertools

import numpy as np
import pytest
import torch
from torch import nn

from pyrl import _core
from pyrl.nn.mlp import MLP
from pyrl.nn.noisy import NoisyMLP
from pyrl.optim import Adam


def as_linear_layers(mlp, member=()):
    """The same network from torch's own parts, in float64."""
    parts = []
    for layer in mlp.layout.layers(mlp.weights.detach()):
        linear = nn.Linear(layer.shape[-2] - 1, layer.shape[-1], dtype=torch.float64)
        linear.weight.data.copy_(layer[member][:-1].T), linear.bias.data.copy_(layer[member][-1])
        parts += [linear, nn.Tanh() if mlp.layout.tanh else nn.ReLU()]
    return nn.Sequential(*parts[:-1])


def flat(tensors):
    return torch.cat([tensor.t().flatten() for tensor in tensors])


@pytest.mark.parametrize(
    ("inputs", "hidden", "output", "rows"),
    [
        ((4,), (64, 64), (2,), 64),
        ((1,), (), (), 1),
        ((17, 6), (33, 7, 50), (3, 5), 13),
        ((300, 1), (280,), (9,), 283),
    ],
)
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_values_and_gradients_are_torchs(every_kernel, inputs, hidden, output, rows, activation):
    torch.manual_seed(0)
    mlp = MLP([sum(inputs), *hidden], output, members=3, activation=activation)
    xs = [(2 * torch.randn(width, rows)).T.requires_grad_() for width in inputs]
    references = [as_linear_layers(mlp, member) for member in range(3)]
    expected = torch.stack([each(torch.cat(xs, 1).double()) for each in references])
    out = mlp(*xs)
    assert out.shape == (3, rows, *output)
    torch.testing.assert_close(out.view_as(expected), expected.float(), atol=1e-5, rtol=1e-5)

    above = torch.randn_like(out)
    found = torch.autograd.grad(out, [mlp.weights, *xs], above)
    theirs = [p for each in references for p in each.parameters()]
    wanted = torch.autograd.grad(expected, [*xs, *theirs], above.view_as(expected).double())
    torch.testing.assert_close(
        found[0].flatten(), flat(wanted[len(xs) :]).float(), atol=1e-4, rtol=1e-4
    )
    torch.testing.assert_close(found[1:], wanted[: len(xs)], atol=1e-5, rtol=1e-4)


def test_many_optimiser_steps_follow_torchs():
    torch.manual_seed(0)
    mlp = MLP([5, 24, 24], (2,), activation="tanh")
    reference = as_linear_layers(mlp)
    ours, theirs = (
        Adam(mlp.parameters(), max_grad_norm=0.2),
        torch.optim.Adam(reference.parameters()),
    )
    for _ in range(300):
        x = torch.randn(16, 5)
        for network, optimizer, given in ((mlp, ours, x), (reference, theirs, x.double())):
            optimizer.zero_grad()
            (network(given) - given[:, :2].sin()).square().mean().backward()
        nn.utils.clip_grad_norm_(reference.parameters(), 0.2)
        ours.step(), theirs.step()
    torch.testing.assert_close(mlp.weights, flat(reference.parameters()).float(), atol=1e-4, rtol=0)


def test_the_thread_count_changes_no_bit():
    mlp, x = MLP([40, 200, 200], (3,), members=2), torch.randn(250, 40)
    results = []
    for threads in (1, 2, 3):
        out, saved = _core.mlp_forward(mlp.layout, mlp.weights, (x,), threads)
        gradients = _core.mlp_backward(
            mlp.layout, mlp.weights, saved, out, [40], (True, True), threads
        )
        results.append(b"".join(array.tobytes() for array in (out, *gradients)))
    assert len(set(results)) == 1


def test_a_frozen_pass_reaches_only_its_inputs():
    mlp, x = MLP([3, 8], (), members=2), torch.randn(5, 3, requires_grad=True)
    mlp.frozen(x, first_only=True).sum().backward()
    assert mlp.weights.grad is None
    torch.testing.assert_close(x.grad, torch.autograd.grad(mlp(x)[0].sum(), x)[0])


def test_other_dtypes_and_empty_batches_use_the_same_weights():
    mlp, x = MLP([3, 8], (2, 2), members=2), torch.randn(5, 3)
    torch.testing.assert_close(copy.deepcopy(mlp).double()(x.double()).float(), mlp(x))
    assert mlp(x[:0]).shape == (2, 0, 2, 2)
    assert np.array_equal(mlp.on_arrays(x.numpy()), mlp(x).detach())
    with pytest.raises(RuntimeError):
        mlp(torch.randn(5, 4))


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_nan_stays_in_its_row(simd_level, activation):
    x = torch.tensor([[torch.nan, 0], [1e30, 1], [0, 0]])
    assert MLP([2, 20], (), activation=activation)(x).isnan().tolist() == [True, False, False]


def test_weights_that_changed_since_the_forward_pass_are_an_error():
    mlp = MLP([3, 8], ())
    loss = mlp(torch.ones(1, 3)).sum()
    mlp.weights.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_noise_is_factorised_and_can_be_turned_off():
    mlp, x = NoisyMLP([3, 6], (2,), "relu"), torch.randn(4, 3)
    quiet = mlp(x)
    mlp.draw_noise(np.random.default_rng(0))
    assert [torch.linalg.matrix_rank(each) for each in mlp.layout.layers(mlp.noise)] == [1, 1]
    noisy = mlp(x)
    noisy.sum().backward()
    torch.testing.assert_close(mlp.spread.grad, mlp.weights.grad * mlp.noise)
    mlp.is_noisy = False
    assert torch.equal(mlp(x), quiet)
    assert not torch.equal(noisy, quiet)


def test_sizes_that_do_not_fit_are_refused():
    weights, x = torch.zeros(8), (torch.zeros(1, 3),)
    layouts = [
        ((3, 2), (2,), (2,), False),
        ((3,), (), (), False),
        ((3, 2), (), (3,), False),
        ((3, 2**40), (), (2**40,), False),
    ]
    for layout in layouts:
        with pytest.raises(ValueError, match="MLP"):
            _core.mlp_forward(layout, weights, x, 1)
    layout = (3, 2), (), (2,), False
    out, saved = _core.mlp_forward(layout, weights, x, 1)
    for kept, widths in itertools.product([saved, saved[1:]], [[4], [4, -1], [3, 0]]):
        with pytest.raises(ValueError, match="MLP"):
            _core.mlp_backward(layout, weights, kept, out, widths, [True] * (1 + len(widths)), 1)
