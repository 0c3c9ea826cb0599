"""Where a buffer keeps its transitions, and where its batches go."""

from typing import Any

from pyrl import _core
from pyrl._devices import checked_device, delivery_to
from pyrl.replay.settings import Settings


class Placement:
    def __init__(self, device: Any, storage_device: Any) -> None:
        self.device = None if device is None else checked_device(device)
        self.card = None
        """The CUDA device that stores the transitions, or None for the host."""
        storage = (
            None if storage_device is None else checked_device(storage_device, "storage_device")
        )
        if storage is None or storage.type == "cpu":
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
        return Placement, (self.device, self.card)

    def new_core(self, settings: Settings, seed: int = 0) -> "_core._ReplayCalls":
        if self.card is None:
            return _core.Replay(settings.to_core(), seed)
        return _core.CardReplay(settings.to_core(), seed, self.card.index)

    def delivery(self) -> Any:
        """The core's `deliver`. Given a CUDA index, it sends a batch through pinned memory."""
        if self.device is None:
            return None
        return self.device.index if self.device.type == "cuda" else delivery_to(self.device)
