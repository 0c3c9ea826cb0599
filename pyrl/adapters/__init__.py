"""pyrl's buffers behind other libraries' interfaces. An adapter only translates."""

import importlib.util
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    """Lets `pyrl.adapters.sb3` work after a bare `import pyrl`."""
    if name not in ("cleanrl", "sb3", "tianshou", "torchrl"):
        raise AttributeError(f"module 'pyrl.adapters' has no attribute {name!r}")
    return importlib.import_module(f"pyrl.adapters.{name}")


def require(package: str, extra: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(
            f"pyrl.adapters.{extra} needs {package.replace('_', '-')}: "
            f"pip install {package.replace('_', '-')}, or install pyrl with its [{extra}] extra",
            name=package,
        )
