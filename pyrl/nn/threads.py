"""How many threads the native passes use."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import torch

_taken_from_torch = ContextVar("taken_from_torch", default=0)


def count() -> int:
    return _taken_from_torch.get() or torch.get_num_threads()


@contextlib.contextmanager
def taken_from_torch() -> Iterator[None]:
    """Holds torch to one thread, and leaves the native passes all that it had.

    Even a tiny operation such as `max` wakes torch's threads, which then spin for milliseconds on
    the cores that the next native pass needs.
    """
    before = torch.get_num_threads()
    token = _taken_from_torch.set(count())
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        _taken_from_torch.reset(token)
