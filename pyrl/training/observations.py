"""Checking the observations that a user passes to `predict`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from pyrl.replay.schema import Field, Schema


def as_batch(schema: Schema, obs: Any) -> tuple[Any, bool]:
    """Fresh arrays with one leading axis, and whether `obs` was a single observation."""
    leading_shapes = set()

    def convert(part: Schema, value: Any, name: str) -> Any:
        if isinstance(part, dict):
            if not isinstance(value, Mapping) or value.keys() != part.keys():
                raise ValueError(f"{name}: expected a dict with the keys {list(part)}")
            return {key: convert(part[key], value[key], f"{name}[{key!r}]") for key in part}
        if not isinstance(part, Field):
            if not isinstance(value, tuple | list) or len(value) != len(part):
                raise ValueError(f"{name}: expected a tuple of {len(part)} items")
            return tuple(convert(part[i], value[i], f"{name}[{i}]") for i in range(len(part)))

        try:
            given = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
            array = given.astype(part.dtype)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name}: cannot be read as {part.dtype}: {error}") from error
        extra_axes = array.ndim - len(part.shape)
        if extra_axes not in (0, 1) or array.shape[extra_axes:] != part.shape:
            raise ValueError(
                f"{name}: expected shape {part.shape}, or a batch of that, got {array.shape}"
            )
        if np.isnan(array).any() if part.dtype.kind == "f" else (array != given).any():
            raise ValueError(f"{name}: expected {part.dtype} values, got {given}")
        leading_shapes.add(array.shape[:extra_axes])
        return array if extra_axes else array[None]

    batch = convert(schema, obs, "obs")
    if len(leading_shapes) > 1:
        raise ValueError(f"obs: its fields have different batch shapes, {sorted(leading_shapes)}")
    return batch, leading_shapes == {()}
