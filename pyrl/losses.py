"""Losses and their targets, as stateless functions that return one value for each sample."""

import torch
from torch import Tensor
from torch.nn import functional


def _check_same(**tensors: Tensor) -> None:
    """Refuses what would broadcast, such as (B,) against (B, 1)."""
    first, *others = tensors.values()
    for other in others:
        if other.shape != first.shape:
            shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
            raise ValueError(f"expected one shape for all, got {shapes}")


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    _check_same(reward=reward, discount=discount, next_value=next_value)
    return torch.addcmul(reward, discount, next_value)


def squared(value: Tensor, target: Tensor) -> Tensor:
    _check_same(value=value, target=target)
    return functional.mse_loss(value, target, reduction="none")


def huber(value: Tensor, target: Tensor, threshold: float = 1.0) -> Tensor:
    """(value - target)**2 / 2 up to the threshold, and linear beyond it."""
    _check_same(value=value, target=target)
    return functional.huber_loss(value, target, reduction="none", delta=threshold)


def weighted_mean(loss: Tensor, weight: Tensor) -> Tensor:
    """`weight` has shape (B,), and `loss` (B,) or (members, B)."""
    if weight.shape != loss.shape[-1:]:
        raise ValueError(f"weights of shape {tuple(weight.shape)} do not fit {tuple(loss.shape)}")
    return (loss * weight).mean()


def pal_weights(error: Tensor, alpha: float, threshold: float) -> Tensor:
    """max(|error|, threshold)**alpha over its mean, without gradient (Fujimoto et al. 2020).

    On uniform draws, the Huber loss with these weights has PAL's gradient, which is LAP's
    expected one.
    """
    priority = error.detach().abs().clamp(min=threshold).pow(alpha)
    return priority / priority.mean()


def categorical_target(
    reward: Tensor, discount: Tensor, next_probs: Tensor, v_min: float, v_max: float
) -> Tensor:
    """Moves each atom z to reward + discount * z, and splits its mass between its neighbours.

    `next_probs` has shape (B, atoms), over evenly spaced atoms (Bellemare et al. 2017).
    """
    _check_same(reward=reward, discount=discount, next_probs=next_probs[:, 0])
    last = next_probs.shape[1] - 1
    start = (reward + (discount - 1) * v_min) * (last / (v_max - v_min))
    atoms = torch.arange(last + 1, dtype=next_probs.dtype, device=next_probs.device)
    place = torch.addcmul(start[:, None], discount[:, None], atoms).clamp_(0, last)
    # A NaN must reach the loss, and not become an index.
    below = place.nan_to_num().clamp_(max=last - 1).long()
    upper_share = next_probs * (place - below)
    target = torch.zeros_like(next_probs).scatter_add_(1, below, next_probs - upper_share)
    return target.scatter_add_(1, below + 1, upper_share)


def cross_entropy(logits: Tensor, target_probs: Tensor) -> Tensor:
    """Over the last axis."""
    _check_same(logits=logits, target_probs=target_probs)
    return -(target_probs * logits.log_softmax(-1)).sum(-1)


def munchausen_bonus(scaled_log_prob: Tensor, alpha: float, floor: float) -> Tensor:
    """alpha * clip(temperature * ln pi(a|s), floor, 0), added to the reward (Vieillard 2020)."""
    return alpha * scaled_log_prob.clamp(floor, 0)


def soft_actor(log_prob: Tensor, q: Tensor, temperature: Tensor) -> Tensor:
    """temperature * ln pi(a|s) - Q(s, a), through the sampled action (Haarnoja et al. 2018)."""
    _check_same(log_prob=log_prob, q=q)
    return temperature * log_prob - q


def temperature(log_temperature: Tensor, log_prob: Tensor, target_entropy: float) -> Tensor:
    """-ln temperature * (ln pi(a|s) + target entropy), with gradient to the temperature only."""
    return log_temperature * (-target_entropy - log_prob.detach())


def policy_gradient(surprisal: Tensor, advantage: Tensor) -> Tensor:
    """-ln pi(a|s) * advantage (Mnih et al. 2016)."""
    _check_same(surprisal=surprisal, advantage=advantage)
    return surprisal * advantage


def clipped_surrogate(
    surprisal: Tensor, old_surprisal: Tensor, advantage: Tensor, clip: Tensor | float
) -> Tensor:
    """-min(ratio * A, clip(ratio, 1 - clip, 1 + clip) * A) (Schulman et al. 2017)."""
    _check_same(surprisal=surprisal, old_surprisal=old_surprisal, advantage=advantage)
    ratio = (old_surprisal - surprisal).exp()
    # The clipped term is the smaller one only where it is A + clip * |A|.
    return -(ratio * advantage).clamp(max=advantage + clip * advantage.abs())
