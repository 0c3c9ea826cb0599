import math
from typing import Any

import numpy as np
from stable_baselines3.common import buffers
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from torch import Tensor

from pyrl import _checks, _core
from pyrl._devices import delivery_to
from pyrl.adapters._row_buffer import RowBuffer
from pyrl.replay import Batch
from pyrl.replay.settings import Priorities


class ReplayBuffer(RowBuffer, buffers.ReplayBuffer):
    """Stands in for SB3's ReplayBuffer, DictReplayBuffer and NStepReplayBuffer.

    SB3 does not tell a custom buffer its `n_steps` or `gamma`: pass both in
    `replay_buffer_kwargs`, or use this package's DQN, SAC or TD3.
    """

    def sample(self, batch_size: int, env: Any = None) -> Any:
        return self._get_samples(self._draw_rows(batch_size), env)

    def _get_samples(self, batch_inds: Any, env: Any = None) -> Any:
        envs = self._draw_envs(len(batch_inds))
        return self._samples(self._core.gather(envs, batch_inds, self._scale_and_clip(env)), env)

    def _scale_and_clip(self, normalizer: Any) -> tuple[float, float] | None:
        """What VecNormalize does to each reward, for the core to do inside an n-step sum."""
        if normalizer is None or self.n_steps == 1 or not normalizer.norm_reward:
            return None
        return 1 / math.sqrt(normalizer.ret_rms.var + normalizer.epsilon), normalizer.clip_reward

    def _samples(self, gathered: tuple[Any, ...], normalizer: Any) -> Any:
        fields = self._five_fields(gathered, normalizer)
        if self.n_steps > 1:
            lengths = gathered[-1].astype(np.float32)
            fields.append(delivery_to(self.device)(self.gamma ** lengths[:, None]))
        kind = DictReplayBufferSamples if isinstance(fields[0], dict) else ReplayBufferSamples
        return kind(*fields)


class PrioritizedReplayBuffer(ReplayBuffer):
    """What this package's algorithms build for `prioritized=True`.

    `sample` stays uniform, since its callers apply no weights.
    """

    def __init__(self, *arguments: Any, alpha: float = 0.6, **options: Any) -> None:
        self._priorities = Priorities(alpha, eps=1e-6, stratified=True, weight_scaling="batch")
        super().__init__(*arguments, **options)

    def sample_by_priority(
        self, batch_size: int, beta: float, env: Any = None
    ) -> tuple[Any, Tensor, Any]:
        """SB3's samples, their importance weights as a column, and their ids."""
        batch_size = _checks.whole("batch_size", batch_size, 1, _core.MAX_BATCH)
        gathered = self._core.sample_windows(batch_size, beta, self._scale_and_clip(env))
        batch = Batch(*gathered[:-1])
        return (
            self._samples(gathered, env),
            delivery_to(self.device)(batch.weight[:, None]),
            batch.id,
        )

    def update_priorities(self, ids: Any, errors: Any) -> None:
        self._core.update_priorities(ids, errors)
