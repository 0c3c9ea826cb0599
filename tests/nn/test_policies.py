import numpy as np
import pytest
import torch
from torch import distributions

from pyrl.nn import policies


def test_the_gaussian_sums_over_dimensions_and_draws_with_its_spread():
    policy, out, action = policies.Gaussian(3, -0.5), torch.randn(5, 3), torch.randn(5, 3)
    normal = distributions.Normal(out, np.exp(-0.5))
    torch.testing.assert_close(policy.surprisal(out, action), -normal.log_prob(action).sum(1))
    torch.testing.assert_close(policy.entropy(out), normal.entropy().sum(1).mean())
    drawn = policy.draw(np.ones((5000, 3), np.float32), np.random.default_rng(0))
    assert (drawn.mean(), drawn.std()) == pytest.approx((1, np.exp(-0.5)), abs=0.02)


def test_the_categorical_draws_by_its_probabilities_and_allows_masks():
    policy, out = policies.Categorical(), torch.tensor([[0.2, 0, 0.8]]).log()
    reference = distributions.Categorical(logits=out)
    torch.testing.assert_close(policy.surprisal(out, torch.tensor([2])), -reference.logits[:, 2])
    torch.testing.assert_close(policy.entropy(out), reference.entropy()[0])
    drawn = policy.draw(out.numpy().repeat(5000, 0), np.random.default_rng(0))
    assert np.bincount(drawn) / 5000 == pytest.approx([0.2, 0, 0.8], abs=0.02)


def test_the_squashed_gaussian_includes_the_tanh_correction():
    torch.manual_seed(0)
    policy, out = policies.SquashedGaussian(2), torch.randn(50, 4, dtype=torch.float64) / 2
    noise = np.random.default_rng(0).standard_normal((50, 2), np.float32)
    action, log_prob = policy.sample(out, torch.from_numpy(noise).double())
    reference = distributions.TransformedDistribution(
        distributions.Normal(out[:, :2], out[:, 2:].exp()), distributions.TanhTransform()
    )
    torch.testing.assert_close(log_prob, reference.log_prob(action).sum(1))
    torch.testing.assert_close(policy.log_prob(out, action), log_prob)
    np.testing.assert_allclose(policy.draw(out.numpy(), np.random.default_rng(0)), action)
    assert policy.sample(torch.full((1, 4), 50.0), torch.ones(1, 2))[1].isfinite()
