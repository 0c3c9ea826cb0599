"""A tape against torch itself, on other values than it was recorded with."""

import logging

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from pyrl import _core
from pyrl._nested import fields
from pyrl.nn.mlp import MLP
from pyrl.tape import Gradient

CPU = torch.device("cpu")

# Of a (7, 5) tensor with gradient, another without, and (7, 1) indices below 5.
FUNCTIONS = {
    "arithmetic": lambda x, y, i: (x + y * 2 - 1) / (3 + y.abs()) * -x - (2 - x).add(y, alpha=3),
    "addcmul": lambda x, y, i: torch.addcmul(x, x, y[:1], value=-0.5).sub(x, alpha=2),
    "curves": lambda x, y, i: x.exp() + (5 * x).tanh() + F.softplus(30 * x) + F.softplus(x, -2),
    "no gradient": lambda x, y, i: x * (y.abs() ** 0.4 + y.clamp(-0.9, 0.9).atanh()),
    "entropy": lambda x, y, i: x * torch.special.entr(y.clamp(min=0)),
    "clamps": lambda x, y, i: x.clamp(-0.5, 0.3) + x.clamp(min=0) + x.clamp(max=y),
    "softmax": lambda x, y, i: (x * 40).softmax(1) * y + x.log_softmax(0) * y,
    "sums": lambda x, y, i: x.sum(0) * x.mean(1, keepdim=True) + x.sum((0, 1)) * x.mean(),
    "extremes": lambda x, y, i: (
        x.max(1).values * y.amin(1) + x.min(0, True).values.sum() * y.amax()
    ),
    "ties": lambda x, y, i: x.clamp(min=0).amin(1) + x.amax(0).sum(),
    "masks": lambda x, y, i: torch.where((y > 0).logical_and(y < 1), x, y).masked_fill(i == 2, 3),
    "argmax": lambda x, y, i: x.gather(1, y.clamp(max=0).max(1, True).indices),
    "gather": lambda x, y, i: x.gather(1, i) * x.t().gather(0, i.t()).t(),
    "scatter": lambda x, y, i: (
        x * torch.zeros_like(y).scatter_(1, i, 1.0).scatter_add_(1, y.abs().clamp(max=4).long(), y)
    ),
    "losses": lambda x, y, i: (
        F.mse_loss(x, y, reduction="none") * F.huber_loss(x, y, reduction="none", delta=0.7)
    ),
    "moves": lambda x, y, i: (
        torch.cat([x[:, 1:].t().reshape(7, 4), y, x.chunk(2, 1)[1]], 1) * torch.arange(11.0)
    ),
    "in place": lambda x, y, i: x * y.clone().mul_(2).clamp_(0, 1).nan_to_num(),
}


def compare(function, parameters, make_inputs, taped=True):
    """The tape is recorded on the first inputs, and checked on three."""
    rows = len(next(fields(tuple(make_inputs()))))
    with_tape, without = Gradient(parameters, CPU, rows), Gradient(parameters, CPU, None)
    for _ in range(3):
        inputs, results = make_inputs(), []
        for gradient in (with_tape, without):
            loss, other = gradient(function, *inputs)
            gradients = [None if p.grad is None else p.grad.clone() for p in parameters]
            results.append([float(loss), torch.as_tensor(other).clone(), gradients])
        torch.testing.assert_close(*results, rtol=2e-4, atol=2e-5)
        for parameter in parameters:
            parameter.data = parameter.data + torch.randn_like(parameter) / 9
    assert (with_tape._replay is not None) == taped


def random_inputs():
    return torch.randn(7, 5).numpy(), torch.randint(5, (7, 1)).numpy()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_rule_gives_torchs_values_and_gradients(simd_level, name, caplog):
    caplog.set_level(logging.INFO)
    torch.manual_seed(0)
    x, unused = torch.randn(7, 5, requires_grad=True), torch.ones(2, requires_grad=True)

    def loss(y, i):
        out = FUNCTIONS[name](x, y, i)
        return (out * out.detach().tanh()).sum(), out

    compare(loss, [x, unused], random_inputs)


def test_networks_in_a_chain_with_nested_inputs():
    actor, critic = MLP([3, 9], (2,), activation="tanh"), MLP([5, 20, 7], (), members=2)

    def loss(obs):
        rows = torch.cat([obs["a"].float(), obs["b"][0].float()], 1)
        action = actor(rows).tanh()
        return critic(rows, action).min(0).values.mean() + critic.frozen(
            rows, action, first_only=True
        ).sum(), action

    random = np.random.default_rng(0)
    compare(
        loss,
        [actor.weights, critic.weights],
        lambda: [{"a": random.random((1, 2)), "b": (random.random((1, 1)) < 0.5,)}],
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y, i: x.sin(),
        lambda x, y, i: x * ((y > 0) + (y > 1)),
        lambda x, y, i: x * y.sum().item(),
        lambda x, y, i: x * y.double(),
        lambda x, y, i: x * (i + 2**30 - 2**30),
        lambda x, y, i: x * y.div(0.3, rounding_mode="floor"),
        lambda x, y, i: x * torch.from_numpy(np.ones(5, np.float32)) * F.mse_loss(x, y),
    ],
)
def test_what_a_tape_cannot_do_exactly_runs_in_torch(function):
    x = torch.randn(7, 5, requires_grad=True)
    compare(lambda y, i: (function(x, y, i).sum(), y), [x], random_inputs, taped=False)


def test_a_nan_reaches_the_loss(simd_level):
    x, y = torch.ones(7, 5, requires_grad=True), np.ones((7, 5), np.float32)
    y[3, 2] = np.nan
    for function in (torch.exp, torch.tanh, lambda v: v.clamp(0, 1), lambda v: v.min(0).values):
        loss = Gradient([x], CPU, 7)(lambda y, function=function: (function(x * y).sum(), None), y)[
            0
        ]
        assert np.isnan(loss)


def test_a_step_outside_the_tape_is_refused():
    tape = _core.Tape(32)
    steps = [
        lambda: tape.load(30, 3, 0),
        lambda: tape.take(0, np.array([32])),
        lambda: tape.take(0, np.array([-1])),
        lambda: tape.map(0, 2**62, "add", [0, 0]),
        lambda: tape.map(0, 1, "add", []),
        lambda: tape.gather(0, 2**40, 2**40, 1, 0, 0),
        lambda: tape.mlp_backward(0, 0, None, []),
        lambda: tape.mlp_forward(0, ((3, 9), (), (9,), False), (False, 0, 36), [(0, 3)], 1, True),
    ]
    for step in steps:
        with pytest.raises(IndexError):
            step()
    tape.load(0, 2, 0), tape.gather(16, 1, 2, 1, 8, 0)
    with pytest.raises(ValueError, match="shrunk"):
        tape.run([np.ones(1)], 1)
    tape.run([np.array([0, 1e9])], 1)
    assert np.isnan(tape.cells[16:18]).tolist() == [False, True]
