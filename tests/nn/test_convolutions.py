import numpy as np
import pytest
import torch
from gymnasium import spaces

from pyrl.nn import convolutions
from pyrl.nn.encoders import encoder_for

CASES = [
    ((4, 84, 84), np.uint8, None, 5),
    ((50, 41, 3), np.uint8, (5, 70, 9, 1), 3),
    ((10, 10, 4), bool, None, 300),
    ((2, 7, 9), np.float32, (3, 50), 1),
    ((2, 2, 1), np.float64, None, 2),
]


def encoder_and_obs(shape, dtype, filters, count):
    torch.manual_seed(0)
    space = spaces.Box(0, 255 if dtype is np.uint8 else 1, shape, dtype, seed=0)
    return encoder_for(space, filters), torch.from_numpy(
        np.array([space.sample() for _ in range(count)])
    )


def output_and_gradients(encoder, obs):
    out = encoder(obs)
    weights = torch.arange(out.numel()).sin().view_as(out)
    return out, *torch.autograd.grad((out * weights).sum(), list(encoder.parameters()))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_it_agrees_with_torchs_convolutions(simd_level, case, monkeypatch):
    encoder, obs = encoder_and_obs(*case)
    found = output_and_gradients(encoder, obs)
    assert "NativePass" in found[0].grad_fn.name()
    assert np.array_equal(encoder.on_arrays(obs.numpy()), found[0].detach())
    monkeypatch.setattr(convolutions, "convolve", convolutions.with_torch)
    for own, expected in zip(found, output_and_gradients(encoder, obs), strict=True):
        torch.testing.assert_close(
            own, expected, rtol=1e-4, atol=1e-4 * expected.abs().max().item()
        )


def test_the_number_of_threads_changes_no_bit():
    encoder, obs = encoder_and_obs((4, 84, 84), np.uint8, None, 7)
    before, results = torch.get_num_threads(), []
    for threads in (1, 3, before):
        torch.set_num_threads(threads)
        results.append(output_and_gradients(encoder, obs))
    assert all(map(torch.equal, *results[:2]))


def test_pictures_that_need_a_gradient_get_it_and_a_stale_graph_is_refused():
    encoder, obs = encoder_and_obs(*CASES[3])
    assert torch.autograd.grad(encoder(obs.requires_grad_()).sum(), obs)[0].any()
    out = encoder(obs.detach())
    with torch.no_grad():
        encoder.convolutions[0].weight += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        out.sum().backward()
    with pytest.raises(RuntimeError):
        encoder(obs.detach()[:, :1])
