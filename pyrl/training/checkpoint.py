"""An agent on disk: an archive with a header and tensors, followed by its buffers' snapshots."""

from typing import Any, BinaryIO

import safetensors.torch
import torch
from torch import Tensor, nn

from pyrl import _archive
from pyrl.replay import ReplayBuffer
from pyrl.training import migrations
from pyrl.training.descent import Descent

FORMAT = _archive.Format("checkpoint", b"PYRLCKPT", version=2)

Part = nn.Module | Descent


def write(
    path: _archive.FilePath,
    header: dict[str, Any],
    tensors: dict[str, Tensor],
    buffers: list[ReplayBuffer],
) -> None:
    with _archive.replacing(path) as file:
        writer = _archive.Writer(file, FORMAT, header)
        writer.write_section(safetensors.torch.save(tensors))
        for buffer in buffers:
            buffer._write(file)


def read(file: BinaryIO) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and the tensors, in the newest format. Leaves the file at the snapshot."""
    reader = _archive.Reader(file, FORMAT)
    contents = reader.header, safetensors.torch.load(reader.read_section())
    return migrations.from_version_1(*contents) if reader.version == 1 else contents


def tensors_of(parts: dict[str, Part]) -> dict[str, Tensor]:
    """Copies, named part/key. safetensors refuses tied and strided tensors."""
    return {
        f"{name}/{key}": value.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, part in parts.items()
        for key, value in (
            part.moments() if isinstance(part, Descent) else part.state_dict()
        ).items()
    }


def restore(parts: dict[str, Part], tensors: dict[str, Tensor]) -> None:
    for name, part in parts.items():
        prefix = f"{name}/"
        own = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
        if isinstance(part, nn.Module):
            part.load_state_dict(own)
        else:
            moments = part.moments()
            for key, value in own.items():
                moments[key].copy_(value)
