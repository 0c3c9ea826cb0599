from typing import Any, NamedTuple


class Batch(NamedTuple):
    """B transitions in fresh arrays: NumPy's, or tensors if the buffer has a device.

    The TD target is `reward + discount * value(next_obs)`.
    """

    obs: Any
    action: Any
    reward: Any
    """float32 (B,): the discounted sum over the n-step window."""
    next_obs: Any
    """The observation after the window's last step."""
    discount: Any
    """float32 (B,): gamma ** m after m steps, or 0 if the window ends in a termination."""
    terminated: Any
    """bool (B,): whether the window ends in a termination."""
    weight: Any
    """float32 (B,): the importance weight; 1 without priorities."""
    id: Any
    """int64 (B,): for `update_priorities`."""
    extras: dict[str, Any]


class Sequences(NamedTuple):
    """A `Batch` of shape (B, length, ...): consecutive steps of one episode from each drawn start.

    Past the episode's end every field is zero, and `id` is -1.
    """

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    discount: Any
    terminated: Any
    weight: Any
    """The start's importance weight, at each real step."""
    id: Any
    extras: dict[str, Any]
    mask: Any
    """bool (B, length): true at real steps."""


class Steps(NamedTuple):
    """Single transitions as they were added. The first six are the arguments of `extend`."""

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    truncated: Any
    """Also true where `end_episodes` cut an episode."""
    id: Any
    extras: dict[str, Any]
