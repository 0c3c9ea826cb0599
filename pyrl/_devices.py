"""Turning NumPy results into tensors. torch is imported only when a device is asked for."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


def checked_device(device: Any, name: str = "device") -> "torch.device":
    import torch

    try:
        resolved = torch.device(device.strip().lower() if isinstance(device, str) else device)
        return torch.empty(0, device=resolved).device
    # Torch reports a missing backend with any of these.
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{name}: cannot use {device!r}: {cause}") from None


def delivery_to(device: "torch.device") -> Callable[[Any], "torch.Tensor"]:
    """A function that takes over a fresh NumPy array as a tensor on `device`."""
    import torch

    if device.type == "cpu":
        return torch.from_numpy
    return lambda array: torch.from_numpy(array).to(device)
