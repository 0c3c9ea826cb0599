"""The shapes and dtypes of what a buffer stores."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pyrl import _checks

_ARGUMENTS_OF_ADD = (
    "obs",
    "action",
    "reward",
    "next_obs",
    "terminated",
    "truncated",
    "info",
    "self",
)


class Field(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


# A list stands for a Tuple space.
Schema: TypeAlias = "Field | dict[Any, Schema] | list[Schema]"


def _field(name: str, shape: Any, dtype: Any) -> Field:
    lengths = shape if isinstance(shape, tuple | list) else (shape,)
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    try:
        resolved = np.dtype(dtype).newbyteorder("=")
    except TypeError:
        resolved = np.dtype(object)
    if dtype is None or resolved.kind not in "biuf" or resolved.itemsize > 8:
        raise TypeError(f"{name}: expected a bool, integer or floating dtype, got {dtype!r}")
    return Field(tuple(_checks.whole(f"{name}'s shape", n, least=0) for n in lengths), resolved)


def from_space(name: str, space: Any) -> Schema:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        if odd := [key for key in space.spaces if not isinstance(key, str | int)]:
            raise TypeError(f"{name}: expected str or int keys, got {odd[0]!r}")
        return {key: from_space(f"{name}[{key!r}]", part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return [from_space(f"{name}[{index}]", part) for index, part in enumerate(space.spaces)]
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return _field(name, space.shape, space.dtype)
    raise TypeError(
        f"{name}: expected Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or "
        f"Tuple of them; got {space!r}"
    )


def from_extras(extras: Any) -> Schema:
    if not isinstance(extras, Mapping):
        raise TypeError(f"extras: expected {{name: (shape, dtype)}}, got {extras!r}")
    schema: dict[Any, Schema] = {}
    for name, description in extras.items():
        if not isinstance(name, str) or name in _ARGUMENTS_OF_ADD:
            raise ValueError(f"extras: {name!r} cannot be a keyword of add")
        if not isinstance(description, tuple | list) or len(description) != 2:
            raise TypeError(f"extras[{name!r}]: expected (shape, dtype), got {description!r}")
        schema[name] = _field(f"extras[{name!r}]", *description)
    return schema


def fields(schema: Schema) -> Iterator[Field]:
    if isinstance(schema, Field):
        yield schema
    else:
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from fields(part)


def least_bytes(schema: Schema, *, may_share_frames: bool) -> int:
    """What a step takes at best. A short leading axis of a larger array may be a frame stack."""
    total = 0
    for shape, dtype in fields(schema):
        stacked = may_share_frames and len(shape) > 1 and shape[0] <= 16
        total += math.prod(shape[stacked:]) * dtype.itemsize
    return total


def to_json(schema: Schema) -> dict[str, Any]:
    if isinstance(schema, Field):
        return {"shape": schema.shape, "dtype": schema.dtype.name}
    if isinstance(schema, dict):
        return {"dict": [[key, to_json(part)] for key, part in schema.items()]}
    return {"tuple": [to_json(part) for part in schema]}


def from_json(saved: dict[str, Any]) -> Schema:
    if "dict" in saved:
        return {key: from_json(part) for key, part in saved["dict"]}
    if "tuple" in saved:
        return [from_json(part) for part in saved["tuple"]]
    return _field("a field", saved["shape"], saved["dtype"])
