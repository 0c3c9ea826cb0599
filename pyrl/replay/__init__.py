"""Replay buffers. Nothing here imports torch unless a device is given."""

from pyrl.replay.batch import Batch, Sequences, Steps
from pyrl.replay.buffers import PrioritizedReplayBuffer, ReplayBuffer
from pyrl.replay.hindsight import Hindsight
from pyrl.replay.sum_tree import SumTree

__all__ = [
    "Batch",
    "Hindsight",
    "PrioritizedReplayBuffer",
    "ReplayBuffer",
    "Sequences",
    "Steps",
    "SumTree",
]
