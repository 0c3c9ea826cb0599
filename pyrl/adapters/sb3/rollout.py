from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import buffers
from torch import Tensor

from pyrl.returns import gae


class RolloutBuffer(buffers.RolloutBuffer):
    """SB3's rollout storage, for Box and Dict observations, with native advantages."""

    def __new__(
        cls, buffer_size: int = 0, observation_space: Any = None, *_: Any, **__: Any
    ) -> Any:
        is_dict = cls is RolloutBuffer and isinstance(observation_space, spaces.Dict)
        return super().__new__(DictRolloutBuffer if is_dict else cls)

    def compute_returns_and_advantage(self, last_values: Tensor, dones: Any) -> None:
        last = last_values.detach().float().cpu().numpy().reshape(1, -1)
        next_value = np.concatenate([self.values[1:], last])
        # The algorithm has added a time limit's bootstrap to the reward, so every end is final.
        ended = np.concatenate([self.episode_starts[1:] != 0, np.reshape(dones, (1, -1)) != 0])
        self.advantages, self.returns = gae(
            self.rewards, self.values, next_value, ended, ended, self.gamma, self.gae_lambda
        )


class DictRolloutBuffer(RolloutBuffer, buffers.DictRolloutBuffer):
    pass
