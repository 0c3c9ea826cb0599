"""Losses as stateless functions that return one value for each sample."""

import torch
from torch import Tensor


def _check_rows(**tensors: Tensor) -> None:
    """Refuses what would broadcast, such as (B,) against (B, 1)."""
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
        raise ValueError(f"expected one shape (B,) for all, got {shapes}")


def q_learning_error(
    q: Tensor,
    action: Tensor,
    reward: Tensor,
    discount: Tensor,
    next_q: Tensor,
    next_q_to_choose: Tensor,
) -> Tensor:
    """reward + discount * next_q[argmax next_q_to_choose] - q[action], with gradient to q only.

    The three action values have shape (B, actions). Choosing with `next_q` itself is Q-learning
    (Mnih et al. 2015), and with the online network double Q-learning (van Hasselt et al. 2016).
    """
    _check_rows(action=action, reward=reward, discount=discount)
    shapes = [tuple(values.shape) for values in (q, next_q, next_q_to_choose)]
    if set(shapes) != {(len(action), q.shape[-1])}:
        raise ValueError(f"expected action values of shape ({len(action)}, actions), got {shapes}")
    with torch.no_grad():
        best = next_q_to_choose.argmax(1, keepdim=True)
        target = reward + discount * next_q.gather(1, best).squeeze(1)
    return target - q.gather(1, action.unsqueeze(1)).squeeze(1)


def huber(error: Tensor, threshold: float = 1.0) -> Tensor:
    """error**2 / 2 up to the threshold, and linear beyond it."""
    return torch.nn.functional.huber_loss(
        error, torch.zeros_like(error), reduction="none", delta=threshold
    )


def weighted_mean(loss: Tensor, weight: Tensor) -> Tensor:
    _check_rows(loss=loss, weight=weight)
    return (loss * weight).mean()
