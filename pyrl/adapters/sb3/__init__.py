"""For Stable-Baselines3: `SAC(..., replay_buffer_class=pyrl.adapters.sb3.ReplayBuffer)`."""

from pyrl.adapters import require

require("stable_baselines3", "sb3")

from pyrl.adapters.sb3.algorithms import DQN, SAC, TD3, polyak_update  # noqa: E402
from pyrl.adapters.sb3.hindsight import HerReplayBuffer  # noqa: E402
from pyrl.adapters.sb3.replay import ReplayBuffer  # noqa: E402
from pyrl.adapters.sb3.rollout import RolloutBuffer  # noqa: E402

__all__ = ["DQN", "SAC", "TD3", "HerReplayBuffer", "ReplayBuffer", "RolloutBuffer", "polyak_update"]
