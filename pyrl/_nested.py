"""Arrays in nested dicts and tuples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np


def map_fields(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, np.ndarray):  # saves the slow test for a Mapping
        return function(value)
    if isinstance(value, tuple):
        return tuple(map_fields(function, part) for part in value)
    if type(value) is dict or isinstance(value, Mapping):
        return {key: map_fields(function, part) for key, part in value.items()}
    return function(value)


def fields(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | Mapping):
        for part in value if isinstance(value, tuple) else value.values():
            yield from fields(part)
    else:
        yield value


def rows_of(value: Any, which: Any) -> Any:
    return map_fields(lambda field: field[which], value)


def joined(values: Sequence[Any]) -> Any:
    """Values of one structure, one after another along the first axis."""
    if len(values) == 1:
        return values[0]
    columns = zip(*map(fields, values), strict=True)
    return map_fields(lambda _: np.concatenate(next(columns)), values[0])
