from collections.abc import Callable, Mapping
from typing import Any


def map_fields(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies `function` to each array of nested dicts and tuples."""
    if isinstance(value, Mapping):
        return {key: map_fields(function, part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map_fields(function, part) for part in value)
    return function(value)
