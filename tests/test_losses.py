import pytest
import torch

from pyrl import losses


def test_huber_and_importance_weights():
    loss = losses.huber(torch.tensor([0.5, -2.0]), torch.tensor([0.0, 1.0]))
    assert loss.tolist() == [0.125, 2.5]
    assert losses.weighted_mean(loss, torch.tensor([1.0, 0.5])).item() == 0.6875


@pytest.mark.parametrize(
    "loss", [losses.weighted_mean, losses.squared, losses.huber, losses.policy_gradient]
)
def test_a_column_is_never_broadcast(loss):
    with pytest.raises(ValueError, match=r"\(2, 1\)"):
        loss(torch.ones(2, 1), torch.ones(2))


def test_the_categorical_target_is_discounted_and_conserves_mass():
    """Atoms at -2 to 2. The rows land on the grid, between atoms, past the end, and terminate."""
    reward, discount = torch.tensor([[1, 0.25, 9, -0.5], [1, 0.5, 1, 0]])
    probs = torch.tensor([0.5, 0, 0, 0, 0.5]).expand(4, 5)
    assert losses.categorical_target(reward, discount, probs, -2, 2).tolist() == [
        [0, 0.5, 0, 0, 0.5],
        [0, 0.375, 0.125, 0.375, 0.125],
        [0, 0, 0, 0, 1],
        [0, 0.5, 0.5, 0, 0],
    ]
    assert losses.categorical_target(reward / 0 * 0, discount, probs, -2, 2).isnan().any(1).all()


def test_pal_has_its_papers_gradient_which_is_laps_expected_one():
    error, alpha, kappa = torch.linspace(-3, 3, 20, requires_grad=True), 0.4, 0.7
    huber = losses.huber(error, torch.zeros(20), kappa)
    ours = losses.weighted_mean(huber, losses.pal_weights(error, alpha, kappa))
    size = error.abs()
    priority = size.detach().clamp(min=kappa) ** alpha
    paper = torch.where(
        size < kappa, kappa**alpha * error**2 / 2, kappa * size ** (1 + alpha) / (1 + alpha)
    )
    lap = (priority / priority.sum() * huber).sum()
    gradients = [
        torch.autograd.grad(loss, error, retain_graph=True)[0]
        for loss in (ours, paper.mean() / priority.mean(), lap)
    ]
    torch.testing.assert_close(gradients[0], gradients[1])
    torch.testing.assert_close(gradients[0], gradients[2])


def test_the_clipped_surrogate_is_its_papers():
    torch.manual_seed(0)
    new, old, advantage = torch.randn(100, requires_grad=True), torch.randn(100), torch.randn(100)
    ratio = (old - new).exp()
    paper = -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    ours = losses.clipped_surrogate(new, old, advantage, 0.2)
    torch.testing.assert_close(ours, paper)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), new) for each in (ours, paper)))


def test_the_temperature_rises_when_the_entropy_is_too_low():
    log_temperature, log_prob = (
        torch.zeros((), requires_grad=True),
        torch.full((1,), 5.0, requires_grad=True),
    )
    losses.temperature(log_temperature, log_prob, -2).sum().backward()
    assert (log_temperature.grad, log_prob.grad) == (-3, None)
