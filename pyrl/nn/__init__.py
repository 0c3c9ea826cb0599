"""Networks and their parts."""

from pyrl.nn.dnd import DND

__all__ = ["DND"]
