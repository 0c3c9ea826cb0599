"""How a Gymnasium vector environment starts its next episode."""

from typing import Any

from pyrl import _checks

MODES = ("NextStep", "SameStep", "Disabled")


def mode_name(mode: Any) -> str:
    """One of MODES, from Gymnasium's enum or its string."""
    if mode is None:
        raise ValueError(
            f"autoreset_mode: a vector environment needs one of {', '.join(MODES)}, because a "
            "wrong guess would store wrong transitions"
        )
    return _checks.choice("autoreset_mode", getattr(mode, "value", mode), MODES)


def mode_of(env: Any) -> Any:
    """A vector environment's mode, or None if it does not say.

    The attribute comes first: `metadata` is a dict that instances can share. Wrappers do not
    forward the attribute, so it is looked for at every depth.
    """
    layer = env
    while layer is not None:
        if (mode := getattr(layer, "autoreset_mode", None)) is not None:
            return mode
        layer = getattr(layer, "env", None)
    return env.metadata.get("autoreset_mode")
