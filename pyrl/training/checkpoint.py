"""An agent on disk: an archive with a header and tensors, followed by its buffer's snapshot."""

from typing import Any, BinaryIO

import safetensors.torch
import torch
from torch import Tensor, nn

from pyrl import _archive
from pyrl.replay import ReplayBuffer

FORMAT = _archive.Format("checkpoint", b"PYRLCKPT", version=1)

Part = nn.Module | torch.optim.Optimizer


def write(
    path: _archive.FilePath,
    header: dict[str, Any],
    tensors: dict[str, Tensor],
    buffer: ReplayBuffer,
) -> None:
    with _archive.replacing(path) as file:
        writer = _archive.Writer(file, FORMAT, header)
        writer.write_section(safetensors.torch.save(tensors))
        buffer._write(file)


def read(file: BinaryIO) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and the tensors. Leaves the file at the buffer's snapshot."""
    reader = _archive.Reader(file, FORMAT)
    return reader.header, safetensors.torch.load(reader.read_section())


def tensors_of(parts: dict[str, Part]) -> dict[str, Tensor]:
    """Copies, named part/key for a module and part/index/key for an optimiser."""
    tensors = {}
    for name, part in parts.items():
        state = part.state_dict()
        if isinstance(part, torch.optim.Optimizer):
            state = {
                f"{index}/{key}": value
                for index, moments in state["state"].items()
                for key, value in moments.items()
            }
        for key, value in state.items():
            # safetensors refuses tied and strided tensors.
            copy = value.to("cpu", memory_format=torch.contiguous_format, copy=True)
            tensors[f"{name}/{key}"] = copy
    return tensors


def restore(parts: dict[str, Part], tensors: dict[str, Tensor]) -> None:
    for name, part in parts.items():
        prefix = f"{name}/"
        own = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
        if isinstance(part, nn.Module):
            part.load_state_dict(own)
            continue
        state: dict[int, dict[str, Tensor]] = {}
        for path, value in own.items():
            index, key = path.split("/")
            state.setdefault(int(index), {})[key] = value
        part.load_state_dict(part.state_dict() | {"state": state})
