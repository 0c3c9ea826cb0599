"""Replay buffers. Nothing here imports torch unless a device is given."""

from pyrl.replay.batch import Batch
from pyrl.replay.buffers import PrioritizedReplayBuffer, ReplayBuffer
from pyrl.replay.sum_tree import SumTree

__all__ = ["Batch", "PrioritizedReplayBuffer", "ReplayBuffer", "SumTree"]
