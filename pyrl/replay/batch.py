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
