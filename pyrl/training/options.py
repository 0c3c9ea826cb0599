"""Options as frozen dataclasses whose fields carry their own check and help text."""

import dataclasses
import difflib
import inspect
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pyrl import _checks

T = TypeVar("T")


def option(default: T, check: Callable[[str, Any], Any], help: str) -> T:
    """A field whose value is replaced by `check(name, value)`. A default of None is let through."""
    return dataclasses.field(default=default, metadata={"check": check, "help": help})


def widths(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str):
        value = re.findall(r"[^\s,x×()\[\]]+", value.lower())  # noqa: RUF001
    layers = value if isinstance(value, list | tuple) else [value]
    if len(layers) > 250:
        raise ValueError(f"{name}: expected at most 250 layers, got {len(layers):,}")
    return tuple(_checks.whole(name, width, most=1 << 16) for width in layers)


def text(name: str, value: Any) -> str:
    return str(value)


def folder(name: str, value: Any) -> str:
    """Absolute, so that it means the same in another process or a later run."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise TypeError(f"{name}: expected a folder's path, got {value!r}")
    return str(Path(value).expanduser().absolute())


def limit(name: str, value: Any) -> float:
    """Above zero, with none for no limit."""
    return math.inf if is_none(value) else _checks.positive(name, value)


def signed(name: str, value: Any) -> float:
    return _checks.real(name, value, -1e30, 1e30)


def one_of(*choices: str) -> Callable[[str, Any], str]:
    return lambda name, value: _checks.choice(name, value, choices)


def is_none(value: Any) -> bool:
    """TOML and command lines have no None, so the word stands for it."""
    return value is None or (isinstance(value, str) and value.strip().lower() == "none")


@dataclass(frozen=True, kw_only=True)
class Options:
    def __init_subclass__(cls) -> None:
        """A plain value for an inherited field changes its default, and keeps its check."""
        for name in inspect.get_annotations(cls):
            if not isinstance(default := vars(cls)[name], dataclasses.Field):
                bases = (getattr(base, "__dataclass_fields__", {}) for base in cls.__mro__)
                inherited = next(fields[name] for fields in bases if name in fields)
                setattr(cls, name, option(default, **inherited.metadata))

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            unset = field.default is None and is_none(value)
            checked = None if unset else field.metadata["check"](field.name, value)
            object.__setattr__(self, field.name, checked)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in options:
            if name not in names:
                near = difflib.get_close_matches(name, names, n=1)
                hint = f"did you mean {near[0]}?" if near else f"the options are {', '.join(names)}"
                raise TypeError(f"unknown option {name!r}; {hint}")
        return cls(**options)
