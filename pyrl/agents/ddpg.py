"""Deep deterministic policy gradients (Lillicrap et al. 2016): TD3 without its three additions."""

from dataclasses import dataclass

from pyrl.agents.td3 import TD3, TD3Config


@dataclass(frozen=True, kw_only=True)
class DDPGConfig(TD3Config):
    actor_every: int = 1
    target_every: int = 1
    target_noise: float = 0.0


class DDPG(TD3):
    """As `TD3`, with one critic, so `critic=` is one module. Options are `DDPGConfig`'s fields."""

    config_class = DDPGConfig
    _critics = 1
