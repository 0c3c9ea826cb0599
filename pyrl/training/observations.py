"""Checking the observations that a user passes to `predict`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor


def as_batch(space: spaces.Space[Any], obs: Any) -> tuple[Any, bool]:
    """Fresh arrays with one leading axis, and whether `obs` was a single observation."""
    leading_shapes = set()

    def convert(part: Any, value: Any, name: str) -> Any:
        if isinstance(part, spaces.Dict):
            if not isinstance(value, Mapping) or value.keys() != part.keys():
                raise ValueError(f"{name}: expected a dict with the keys {list(part)}")
            return {key: convert(part[key], value[key], f"{name}[{key!r}]") for key in part}
        if isinstance(part, spaces.Tuple):
            if not isinstance(value, tuple | list) or len(value) != len(part):
                raise ValueError(f"{name}: expected a tuple of {len(part)} items")
            return tuple(convert(part[i], value[i], f"{name}[{i}]") for i in range(len(part)))
        array = _checked_array(part, value, name)
        leading_shapes.add(array.shape[: array.ndim - len(part.shape)])
        return array.reshape(-1, *part.shape)

    batch = convert(space, obs, "obs")
    if len(leading_shapes) > 1:
        raise ValueError(f"obs: its fields have different batch shapes, {sorted(leading_shapes)}")
    return batch, leading_shapes == {()}


def _checked_array(space: Any, value: Any, name: str) -> Any:
    try:
        given = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
        array = given.astype(space.dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}: cannot be read as {space.dtype}: {error}") from error
    if space.shape not in (array.shape, array.shape[1:]):
        raise ValueError(f"{name}: expected shape {space.shape} or a batch, got {array.shape}")
    wrong = np.isnan(array) if array.dtype.kind == "f" else array != given
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        wrong |= (array < space.start) | (array - space.start >= sizes)
    if wrong.any():
        raise ValueError(f"{name}: expected values of {space}, got {given[wrong][0]}")
    return array
