"""Tensors that several processes see, in a nameless file that vanishes with the last of them."""

import contextlib
import fcntl
import itertools
import mmap
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

import torch
from torch import Tensor


def _offsets(tensors: Sequence[Tensor]) -> list[int]:
    """Each tensor has cache lines of its own. The last entry is the total."""
    return list(itertools.accumulate((t.nbytes // 64 * 64 + 64 for t in tensors), initial=0))


def create(tensors: Sequence[Tensor]) -> IO[bytes]:
    """Moves the tensors, with their values, into a new file."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    # Real writes, so that a full disk is an error now and not a signal later.
    file.write(bytes(_offsets(tensors)[-1]))
    file.flush()
    values = [tensor.detach().clone() for tensor in tensors]
    attach(tensors, file.fileno())
    for tensor, value in zip(tensors, values, strict=True):
        tensor.detach().copy_(value)
    return file


def attach(tensors: Sequence[Tensor], descriptor: int) -> None:
    """Points tensors like those given to `create` at its file."""
    *starts, total = _offsets(tensors)
    memory = mmap.mmap(descriptor, total)
    for tensor, start in zip(tensors, starts, strict=True):
        if tensor.numel():
            flat = torch.frombuffer(memory, dtype=tensor.dtype, count=tensor.numel(), offset=start)
            tensor.data = flat.as_strided(tensor.shape, torch.empty_like(tensor).stride())


@contextlib.contextmanager
def locked(descriptor: int) -> Iterator[None]:
    """The system frees this lock if its holder dies."""
    fcntl.lockf(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.lockf(descriptor, fcntl.LOCK_UN)
