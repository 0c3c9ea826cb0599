"""Agents' options, as frozen dataclasses whose fields carry their own check and help text."""

import dataclasses
import difflib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

from pyrl import _core
from pyrl._checks import flag, fraction, positive, real, whole

T = TypeVar("T")


def option(default: T, check: Callable[[str, Any], Any], help: str) -> T:
    """A field whose value is replaced by `check(name, value)`. A default of None is let through."""
    return dataclasses.field(default=default, metadata={"check": check, "help": help})


def _widths(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str):
        value = re.findall(r"[^\s,x×()\[\]]+", value.lower())  # noqa: RUF001
    layers = value if isinstance(value, list | tuple) else [value]
    return tuple(whole(name, width, most=1 << 16) for width in layers)


def _text(name: str, value: Any) -> str:
    return str(value)


@dataclass(frozen=True, kw_only=True)
class Config:
    seed: int | None = option(None, partial(whole, least=0), "seeds the whole run; random if unset")
    device: str = option("cpu", _text, "where the networks live")
    num_envs: int = option(1, partial(whole, most=1 << 16), "environments stepped together")
    hidden: tuple[int, ...] = option((128, 128), _widths, "widths of the hidden layers")
    learning_rate: float = option(1e-3, partial(positive, most=1e3), "Adam's first step size")
    learning_rate_floor: float = option(
        0.1, fraction, "the share of learning_rate left at the schedule's end"
    )
    max_grad_norm: float = option(10.0, positive, "gradients are clipped to this norm")
    gamma: float = option(0.99, fraction, "the discount")
    schedule_steps: int | None = option(
        None, whole, "steps that schedules run over; if unset, those of the first learn()"
    )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, field.metadata["check"](field.name, value))

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in options:
            if name not in names:
                near = difflib.get_close_matches(name, names, n=1)
                hint = f"did you mean {near[0]}?" if near else f"the options are {', '.join(names)}"
                raise TypeError(f"unknown option {name!r}; {hint}")
        return cls(**options)


@dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(Config):
    buffer_size: int = option(
        1_000_000, partial(whole, most=_core.MAX_CAPACITY), "transitions kept for replay"
    )
    batch_size: int = option(64, partial(whole, most=_core.MAX_BATCH), "transitions in an update")
    learning_starts: int = option(1000, partial(whole, least=0), "steps before the first update")
    train_every: int = option(4, whole, "steps, over all environments, between rounds of updates")
    gradient_steps: int = option(1, whole, "updates in a round")
    target_every: int = option(100, whole, "gradient steps between target updates")
    tau: float = option(1.0, partial(positive, most=1), "how far the target moves; 1 is a copy")
    n_step: int = option(3, whole, "the longest window of rewards in a target")
    prioritized: bool = option(False, flag, "replay in proportion to the TD error")
    priority_alpha: float = option(0.6, partial(real, most=10), "the priorities' exponent")
    priority_beta: float = option(0.4, fraction, "the importance weights' exponent; rises to 1")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.buffer_size < self.num_envs:
            raise ValueError(
                f"buffer_size: expected at least num_envs ({self.num_envs}), got {self.buffer_size}"
            )
