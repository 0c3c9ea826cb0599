"""Where a buffer keeps its transitions, and where its batches go."""

import os
import tempfile
from pathlib import Path
from typing import Any

from pyrl import _core
from pyrl._devices import checked_device, delivery_to
from pyrl.replay.settings import Settings


def _usable_folder(directory: Any) -> Path:
    if not isinstance(directory, str | os.PathLike) or not os.fspath(directory):
        raise TypeError(f"directory: expected a folder's path, got {directory!r}")
    folder = Path(directory).expanduser().resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise type(error)(f"directory: cannot write in {folder}: {error.strerror}") from error
    return folder


class Placement:
    def __init__(self, device: Any, storage_device: Any, directory: Any = None) -> None:
        self.device = None if device is None else checked_device(device)
        self.card = None
        """The CUDA device that stores the transitions, or None for the host."""
        storage = (
            None if storage_device is None else checked_device(storage_device, "storage_device")
        )
        on_host = storage is None or storage.type == "cpu"
        if directory is not None and not on_host:
            raise ValueError(f"directory: a buffer cannot be both on disk and on {storage}")
        self.directory = None if directory is None else _usable_folder(directory)
        if storage is None or on_host:
            return
        if storage.type != "cuda":
            raise ValueError(f"storage_device: expected the CPU or a CUDA device, got {storage}")
        if self.device not in (None, storage):
            raise ValueError(
                f"device: a buffer on {storage} gives its batches there, not on {device}"
            )
        from pyrl import _gpu

        self.device = storage
        self.card = None if _gpu.problem(storage.index) else storage

    def __reduce__(self) -> tuple[Any, ...]:
        return Placement, (self.device, self.card, self.directory)

    def new_core(self, settings: Settings, seed: int = 0) -> "_core._ReplayCalls":
        if self.card is None:
            return _core.Replay(settings.to_core(directory=self.directory), seed)
        return _core.CardReplay(settings.to_core(), seed, self.card.index)

    def delivery(self) -> Any:
        """The core's `deliver`. Given a CUDA index, it sends a batch through pinned memory."""
        if self.device is None:
            return None
        return self.device.index if self.device.type == "cuda" else delivery_to(self.device)
