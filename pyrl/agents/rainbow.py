"""Rainbow (Hessel et al. 2018): DQN with six of its options on."""

from dataclasses import dataclass

from pyrl.agents.dqn import DQN, DQNConfig


@dataclass(frozen=True, kw_only=True)
class RainbowConfig(DQNConfig):
    dueling: bool = True
    categorical: bool = True
    noisy: bool = True
    prioritized: bool = True
    priority_alpha: float = 0.5
    epsilon_start: float = 0.0
    epsilon_end: float = 0.0


class Rainbow(DQN):
    """Double, dueling, categorical, noisy, prioritized and n-step. Needs `v_min` and `v_max`."""

    config_class = RainbowConfig
