"""Whether the CUDA kernels are used on a device. The core asks on its first use of each."""

import importlib
import threading
import warnings

import torch
from torch import Tensor

from pyrl import _core
from pyrl._gpu_checks import CHECKS

_lock = threading.RLock()
_problems: dict[int, str | None] = {}


def problem(index: int) -> str | None:
    """Why the kernels are not used on cuda:index, or None if they are. Warns the first time."""
    with _lock:
        if index not in _problems:
            _problems[index] = _try_kernels(index)
            if _problems[index]:
                warnings.warn(
                    f"pyrl uses torch operations and host storage on cuda:{index}: "
                    f"{_problems[index]}",
                    stacklevel=1,
                )
        return _problems[index]


def _try_kernels(index: int) -> str | None:
    passed = None
    try:
        try:
            kernels = importlib.import_module("pyrl._cuda").kernels
        except ModuleNotFoundError:
            return "this pyrl was built without nvcc"
        except ImportError as error:
            return f"its CUDA module does not load: {error}"
        _core.set_cuda_kernels(index, kernels, False)
        for name, check in CHECKS.items():
            try:
                # The caller's modes must not reach the checks.
                with torch.inference_mode(False), torch.device("cpu"):
                    answer, expected = check(torch.device("cuda", index))
            except (RuntimeError, ValueError) as error:
                return f"the {name} kernel failed: {error}"
            if answer != expected:
                return f"the {name} kernel gave {answer} for {expected}"
        passed = kernels
        return None
    finally:
        _core.set_cuda_kernels(index, passed, True)


def cast(
    tensor: Tensor, dtype_name: str, index: int, misfit: Tensor | None, check: bool
) -> tuple[Tensor, Tensor | None]:
    """A contiguous copy on the device, and `misfit` joined with whether a value was lost.

    The rules are those for host arrays, but the answer stays on the card.
    """
    given = tensor.detach().to(torch.device("cuda", index))
    result = given.to(getattr(torch, dtype_name)).contiguous()
    if not check or given.dtype in (result.dtype, torch.bool):
        return result, misfit
    if not result.is_floating_point():
        lost = (result.double() != given.double()).any()
    elif given.element_size() > result.element_size() or result.element_size() == 2:
        lost = (result.isinf() & ~given.isinf()).any()
    else:
        return result, misfit
    return result, lost if misfit is None else lost | misfit
