"""Returns and advantages over time-major arrays of shape (T,) or (T, N).

`next_value[t]` is the value of step t's true next observation, and is ignored where
`terminated[t]`. Results are float64 if `next_value` is, and float32 otherwise. If any argument is
a tensor they are tensors on its device, without gradient.
"""

from typing import Any

from pyrl import _checks, _core


def n_step_returns(
    reward: Any,
    next_value: Any,
    terminated: Any,
    truncated: Any,
    n_step: int = 3,
    gamma: float = 0.99,
) -> Any:
    """Each step's discounted rewards over at most `n_step` steps, plus the value that follows.

    A window stops at a termination, a truncation or the last row.
    """
    n_step, gamma = _checks.whole("n_step", n_step), _checks.fraction("gamma", gamma)
    return _core.n_step_returns(reward, next_value, terminated, truncated, n_step, gamma)


def gae(
    reward: Any,
    value: Any,
    next_value: Any,
    terminated: Any,
    truncated: Any,
    gamma: float = 0.99,
    lam: float = 0.95,
) -> tuple[Any, Any]:
    """Generalised advantage estimates (Schulman et al. 2016), and those plus `value`.

    The sum is cut at every episode's end; a truncated step still bootstraps.
    """
    gamma, lam = _checks.fraction("gamma", gamma), _checks.fraction("lam", lam)
    return _core.gae(reward, value, next_value, terminated, truncated, gamma, lam)
