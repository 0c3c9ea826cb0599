"""A tiny case for each CUDA kernel, as (its answer, the right one). All are exact in float32."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pyrl import _core
from pyrl.nn.knn import nearest
from pyrl.optim import Adam
from pyrl.replay.batch import Batch
from pyrl.replay.schema import Field
from pyrl.replay.settings import Priorities, Settings
from pyrl.returns import gae, n_step_returns
from pyrl.targets import soft_update

Answers = tuple[Any, Any]


def _floats(device: torch.device, *values: float) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device)


def _soft_update(device: torch.device) -> Answers:
    target = _floats(device, 0, 8)
    soft_update([target], [_floats(device, 4, 4)], 0.25)
    return target.tolist(), [1, 7]


def _adam(device: torch.device) -> Answers:
    parameter = _floats(device, 1, 1)
    parameter.grad = _floats(device, 3000, -4000)
    # Without torch's wrapper around step, which would run the user's global hooks.
    Adam([parameter], 0.5, (0, 0), eps=1, max_grad_norm=5)._advance(None, 1.0)
    return [round(value, 3) for value in parameter.tolist()], [0.625, 1.4]


def _returns(device: torch.device) -> Answers:
    reward, next_value = _floats(device, 1, 1, 1), _floats(device, 2, 4, 8)
    terminated, truncated = reward < 0, next_value == 4
    returns = n_step_returns(reward, next_value, terminated, truncated, 2, 0.5)
    advantage, _ = gae(reward, reward, next_value, terminated, truncated, 0.5, 1)
    return (returns.tolist(), advantage.tolist()), ([2.5, 3, 5], [2, 2, 4])


def _search(device: torch.device) -> Answers:
    keys = torch.arange(70.0, dtype=torch.float32, device=device).unsqueeze(1)
    ((distance, slot),) = nearest([(keys, None, _floats(device, 63.75).unsqueeze(1), 2)])
    return (distance.tolist(), slot.tolist()), ([[0.0625, 0.5625]], [[64, 63]])


def _replay(device: torch.device) -> Answers:
    scalar = Field((), np.dtype(np.float32))
    priorities = Priorities(alpha=1, eps=0, stratified=True, weight_scaling="batch")
    settings = Settings(9, scalar, scalar, {}, None, None, 2, 0.5, priorities)
    core = _core.CardReplay(settings.to_core(), 0, device.index)
    steps, never = np.arange(11), np.zeros(11)
    core.extend(steps, steps, steps, steps + 1, never, never, None, {})
    core.update_priorities(steps, steps == 8)
    batch = Batch(*core.sample(1, 1.0, None))
    return [batch.id.item(), batch.reward.item(), batch.next_obs.item()], [8, 12.5, 10]


CHECKS: dict[str, Callable[[torch.device], Answers]] = {
    "soft update": _soft_update,
    "Adam": _adam,
    "returns": _returns,
    "search": _search,
    "replay": _replay,
}
