"""Checks of single options. Each returns the clean value, or raises an error that names it.

Text is read as the value it spells, because command lines and YAML deliver "1e6" as text.
"""

import contextlib
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

LARGEST = 2**62


def _number(name: str, value: Any, expected: str) -> int | float:
    if not isinstance(value, bool | np.bool_):
        for read in (int if isinstance(value, str) else operator.index, float):
            with contextlib.suppress(TypeError, ValueError):
                return read(value)
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name}: expected {expected}, got {value!r}")


def whole(name: str, value: Any, least: int = 1, most: int = LARGEST) -> int:
    if type(value) is int and least <= value <= most:
        return value
    expected = f"a whole number from {least} to {'2**62' if most == LARGEST else f'{most:,}'}"
    number = _number(name, value, expected)
    if not least <= number <= most or number != int(number):
        raise ValueError(f"{name}: expected {expected}, got {value!r}")
    return int(number)


def real(name: str, value: Any, least: float = 0.0, most: float = 1e300) -> float:
    if type(value) is float and least <= value <= most:
        return value
    expected = f"a number from {least:g} to {most:g}"
    number = _number(name, value, expected)
    if not least <= number <= most:
        raise ValueError(f"{name}: expected {expected}, got {value!r}")
    return float(number)


def fraction(name: str, value: Any) -> float:
    return real(name, value, 0.0, 1.0)


def positive(name: str, value: Any, most: float = math.inf) -> float:
    number = _number(name, value, "a number above 0")
    if not 0 < number <= most:
        limit = "" if most == math.inf else f" and at most {most:g}"
        raise ValueError(f"{name}: expected a number above 0{limit}, got {value!r}")
    return float(number)


def flag(name: str, value: Any) -> bool:
    spelled = str(value).strip().lower()
    if spelled not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"{name}: expected true or false, got {value!r}")
    return spelled in ("true", "yes", "on", "1")


def choice(name: str, value: Any, choices: Iterable[str]) -> str:
    """The choice that `value` spells, whatever its letter case, dashes and underscores."""

    def plain(word: Any) -> str:
        return str(word).strip().lower().replace("_", "").replace("-", "")

    known = {plain(candidate): candidate for candidate in choices}
    if plain(value) not in known:
        raise ValueError(f"{name}: expected one of {', '.join(known.values())}; got {value!r}")
    return known[plain(value)]
