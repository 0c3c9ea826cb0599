"""Ape-X on Ray: actors and replay shards in other processes, and one learner in this one."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyrl.distributed.apex import ApeX

__all__ = ["ApeX"]


def __getattr__(name: str) -> Any:
    """On first use, because a shard's process imports this package and needs no torch."""
    if name != "ApeX":
        raise AttributeError(f"module 'pyrl.distributed' has no attribute {name!r}")
    return importlib.import_module("pyrl.distributed.apex").ApeX
