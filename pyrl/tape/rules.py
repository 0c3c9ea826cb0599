"""Torch's operators in the tape's terms, by name. Each takes the operator's own arguments.

Views need no rule. A function that uses any other operator, or argument, runs in torch.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pyrl.tape.cells import Cells, UnrecordableError, apply

_FLOAT_MAX = float(np.finfo(np.float32).max)

_where, _equal = partial(apply, "select"), partial(apply, "equal")
_exp, _log = partial(apply, "exp"), partial(apply, "log")


def _times(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def _abs(x: Cells) -> Cells:
    return apply("maximum", x, -x)


def _clamp(x: Cells, low: Any = None, high: Any = None) -> Cells:
    x = x if low is None else apply("maximum", x, low)
    return x if high is None else apply("minimum", x, high)


def _sum(x: Cells, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Cells:
    return x.reduced("add", dim, keepdim)


def _mean(x: Cells, dim: Any = None, keepdim: bool = False) -> Cells:
    total = _sum(x, dim, keepdim)
    return total / float(x.at.size // total.at.size)


def _extreme(operation: str, x: Cells, dim: int, keepdim: bool = False) -> tuple[Cells, Cells]:
    """The value and its first index."""
    best, last = x.reduced(operation, dim, True), x.shape[dim] - 1
    places = x.draft.constant(np.indices(x.shape)[dim])
    index = _where(_equal(x, best), places, last).reduced("minimum", dim, keepdim)
    return best if keepdim else best.arranged(np.squeeze, dim), index


def _gather(x: Cells, dim: int, index: Cells) -> Cells:
    return x.picked("gather", dim, index, x.shape[dim], index.shape[dim])


def _scattered(shape: tuple[int, ...], dim: int, index: Cells, source: Any) -> Cells:
    values = index.draft.cells(source).arranged(np.broadcast_to, index.shape)
    return values.picked("scatter_add", dim, index, shape[dim], shape[dim])


def _scatter(x: Cells, dim: int, index: Cells, source: Any) -> Cells:
    """For indices that do not repeat, as torch needs too."""
    written = _scattered(x.shape, dim, index, 1.0)
    return _where(written, _scattered(x.shape, dim, index, source), x)


def _softmax(x: Cells, dim: int, half_to_float: bool) -> Cells:
    powers = _exp(x - x.reduced("maximum", dim, True))
    return powers / _sum(powers, dim, True)


def _log_softmax(x: Cells, dim: int, half_to_float: bool) -> Cells:
    shifted = x - x.reduced("maximum", dim, True)
    return shifted - _log(_sum(_exp(shifted), dim, True))


def _softplus(x: Cells, beta: float = 1, threshold: float = 20) -> Cells:
    scaled = _times(x, beta)
    return _where(scaled > threshold, x, _log(1 + _exp(scaled)) / beta)


def _softplus_backward(gradient: Cells, x: Cells, beta: float, threshold: float) -> Cells:
    power = _exp(scaled := _times(x, beta))
    return _where(scaled > threshold, gradient, gradient * power / (power + 1))


def _huber(x: Cells, target: Cells, reduction: int, delta: float = 1.0) -> Cells:
    size = _abs(_difference(x, target, reduction))
    return _where(size < delta, 0.5 * size * size, delta * (size - 0.5 * delta))


def _difference(x: Cells, target: Cells, reduction: int) -> Cells:
    if reduction:
        raise UnrecordableError("a loss has a reduction of its own")
    return x - target


def _squared(x: Cells) -> Cells:
    return x * x


def _nan_to_num(x: Cells) -> Cells:
    return _where(_equal(x, x), _clamp(x, -_FLOAT_MAX, _FLOAT_MAX), 0)


def _joined(join: Callable[..., Any], parts: list[Cells], dim: int = 0) -> Cells:
    return Cells(parts[0].draft, join([part.at for part in parts], dim))


def _among_zeros(part: Cells, shape: list[int], dim: int, where: Any) -> Cells:
    at = np.full(shape, part.draft.cells(0).first)
    at[(slice(None),) * (dim % len(shape)) + (where,)] = part.at
    return Cells(part.draft, at)


RULES: dict[str, Callable[..., Any]] = {
    "add": lambda x, y, alpha=1: x + _times(y, alpha),
    "sub": lambda x, y, alpha=1: x - _times(y, alpha),
    "rsub": lambda x, y, alpha=1: y - _times(x, alpha),
    "addcmul": lambda x, y, z, value=1: x + _times(y, value) * z,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": _abs,
    "exp": _exp,
    "pow": partial(apply, "power"),
    "tanh": partial(apply, "tanh"),
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "atanh": lambda x: 0.5 * _log((1 + x) / (1 - x)),
    "special_entr": lambda x: _where(_equal(x, 0), 0, -x * _log(x)),
    "softplus": _softplus,
    "softplus_backward": _softplus_backward,
    "clamp": _clamp,
    "nan_to_num": _nan_to_num,
    "ge": operator.ge,
    "le": operator.le,
    "gt": operator.gt,
    "lt": operator.lt,
    "eq": _equal,
    "logical_and": lambda x, y: 1 - _equal(x * y, 0),
    "where": _where,
    "masked_fill": lambda x, mask, value: _where(mask, value, x),
    "sum": _sum,
    "mean": _mean,
    "amin": lambda x, dim=None, keepdim=False: x.reduced("minimum", dim, keepdim),
    "amax": lambda x, dim=None, keepdim=False: x.reduced("maximum", dim, keepdim),
    "min": partial(_extreme, "minimum"),
    "max": partial(_extreme, "maximum"),
    "_softmax": _softmax,
    "_softmax_backward_data": lambda g, y, dim, dtype: y * (g - _sum(g * y, dim, True)),
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": lambda g, y, dim, dtype: g - _exp(y) * _sum(g, dim, True),
    "gather": _gather,
    "scatter": _scatter,
    "scatter_add": lambda x, dim, index, source: x + _scattered(x.shape, dim, index, source),
    "mse_loss": lambda *arguments: _squared(_difference(*arguments)),
    "mse_loss_backward": lambda gradient, *arguments: 2 * _difference(*arguments) * gradient,
    "huber_loss": _huber,
    "huber_loss_backward": lambda gradient, x, target, reduction, delta: (
        _clamp(_difference(x, target, reduction), -delta, delta) * gradient
    ),
    "cat": partial(_joined, np.concatenate),
    "slice_backward": lambda part, shape, dim, *range: _among_zeros(
        part, shape, dim, slice(*range)
    ),
}

# These give a tensor that holds one value, whatever their other arguments.
FILLS: dict[str, Callable[..., float]] = {
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros"), lambda *_: 0.0),
    "ones_like": lambda *_: 1.0,
    "scalar_tensor": float,
}
COPIES = ("clone", "_to_copy")
