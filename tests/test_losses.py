import pytest
import torch

from pyrl import losses


def test_double_q_learning_values_the_choosers_action():
    q = torch.tensor([[1.0, 2.0]], requires_grad=True)
    next_q = torch.tensor([[10.0, 20.0]], requires_grad=True)
    step = torch.tensor([1]), torch.tensor([3.0]), torch.tensor([0.5])
    assert losses.q_learning_error(q, *step, next_q, next_q).item() == 3 + 10 - 2
    error = losses.q_learning_error(q, *step, next_q, -next_q)
    assert error.item() == 3 + 5 - 2
    error.backward()
    assert q.grad.tolist() == [[0, -1]]
    assert next_q.grad is None


def test_huber_and_importance_weights():
    loss = losses.huber(torch.tensor([0.5, -3.0]))
    assert loss.tolist() == [0.125, 2.5]
    assert losses.weighted_mean(loss, torch.tensor([1.0, 0.5])).item() == 0.6875


def test_a_column_is_never_broadcast():
    with pytest.raises(ValueError, match=r"\(2, 1\)"):
        losses.weighted_mean(torch.ones(2, 1), torch.ones(2))
