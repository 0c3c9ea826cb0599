"""In a CleanRL script: `from pyrl.adapters.cleanrl import ReplayBuffer`."""

from typing import Any, NamedTuple

from torch import Tensor

from pyrl.adapters._row_buffer import RowBuffer

__all__ = ["ReplayBuffer", "ReplayBufferSamples"]


class ReplayBufferSamples(NamedTuple):
    observations: Tensor
    actions: Tensor
    next_observations: Tensor
    dones: Tensor
    rewards: Tensor


class ReplayBuffer(RowBuffer):
    """Takes the arguments of `cleanrl_utils.buffers.ReplayBuffer`, and makes the same draws."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.n_steps > 1:
            raise ValueError("n_steps: CleanRL's samples have no discount; use pyrl.ReplayBuffer")

    def sample(self, batch_size: int) -> ReplayBufferSamples:
        rows = self._draw_rows(batch_size)
        gathered = self._core.gather(self._draw_envs(len(rows)), rows, None)
        return ReplayBufferSamples(*self._five_fields(gathered))
