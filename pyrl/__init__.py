"""Fast, exact replay buffers and deep reinforcement-learning agents on PyTorch."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from pyrl import _core
from pyrl.agents import ALGORITHMS as _ALGORITHMS

if TYPE_CHECKING:
    from pyrl.agents import load
    from pyrl.agents.a2c import A2C
    from pyrl.agents.asyncq import AsyncQ
    from pyrl.agents.ddpg import DDPG
    from pyrl.agents.dqn import DQN
    from pyrl.agents.nec import NEC
    from pyrl.agents.ppo import PPO
    from pyrl.agents.rainbow import Rainbow
    from pyrl.agents.sac import SAC
    from pyrl.agents.sacv1 import SACv1
    from pyrl.agents.td3 import TD3
    from pyrl.replay import (
        Batch,
        Hindsight,
        PrioritizedReplayBuffer,
        ReplayBuffer,
        Sequences,
        Steps,
        SumTree,
    )
    from pyrl.returns import gae, n_step_returns
    from pyrl.targets import SoftUpdate, soft_update

__version__ = "0.3.0"
__all__ = [
    "A2C",
    "DDPG",
    "DQN",
    "NEC",
    "PPO",
    "SAC",
    "TD3",
    "AsyncQ",
    "Batch",
    "Hindsight",
    "PrioritizedReplayBuffer",
    "Rainbow",
    "ReplayBuffer",
    "SACv1",
    "Sequences",
    "SoftUpdate",
    "Steps",
    "SumTree",
    "gae",
    "load",
    "n_step_returns",
    "soft_update",
]

# NumPy takes a tenth of a second to import, and torch over a second.
_ON_FIRST_USE = {
    **{name: f"pyrl.agents.{module}" for module, name in _ALGORITHMS.items()},
    **dict.fromkeys(("Batch", "Hindsight", "Sequences", "Steps", "SumTree"), "pyrl.replay"),
    **dict.fromkeys(("PrioritizedReplayBuffer", "ReplayBuffer"), "pyrl.replay"),
    **dict.fromkeys(("gae", "n_step_returns"), "pyrl.returns"),
    "load": "pyrl.agents",
    "SoftUpdate": "pyrl.targets",
    "soft_update": "pyrl.targets",
}

if _level := os.environ.get("PYRL_SIMD", "").strip().lower():
    _core.set_simd_level(_level)


def __getattr__(name: str) -> Any:
    if name in ("adapters", "amc", "distributed", "losses", "nn", "optim", "replay", "returns"):
        return importlib.import_module(f"pyrl.{name}")
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'pyrl' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_ON_FIRST_USE[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
