"""Reward transforms, and normalisation by running statistics. Buffers keep raw observations."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from pyrl._nested import rows_of
from pyrl.training.collector import Step
from pyrl.training.config import Config

_LARGEST = 10.0  # of a standardised value


class Moments(nn.Module):
    """A running count, mean and variance, merged batch by batch (Chan et al. 1979)."""

    state: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        start = torch.tensor([1e-4, 0, 1], dtype=torch.float64, device="cpu")
        self.register_buffer("state", start.repeat_interleave(math.prod(shape)).view(3, *shape))

    def include(self, rows: Any) -> None:
        if not len(rows):
            return
        state = self.state.numpy()
        count, mean, variance = state
        apart = rows - mean
        total = count + len(rows)
        shift = apart.sum(0) / total
        state[2] = (count * variance + np.einsum("i...,i...", apart, apart)) / total - shift * shift
        state[0], state[1] = total, mean + shift

    def merge(self, other: Any) -> None:
        """Includes the rows that another state has counted."""
        state = self.state.numpy()
        (count, mean, variance), (more, other_mean, other_variance) = state, other
        total, apart = count + more, other_mean - mean
        within = (count * variance + more * other_variance) / total
        state[2] = within + apart * apart * count * more / (total * total)
        state[0], state[1] = total, mean + apart * more / total

    def standardised(self, values: Any, centre: bool) -> Any:
        """Of an array or a tensor, as float32."""
        _, mean, variance = self.state.numpy()
        mean, scale = mean * centre, 1 / np.sqrt(np.abs(variance) + 1e-8)
        if values.itemsize == 1:  # pictures, for which float32 is enough and much faster
            mean, scale = mean.astype(np.float32), scale.astype(np.float32)
        if isinstance(values, Tensor):
            mean, scale = (torch.as_tensor(each, device=values.device) for each in (mean, scale))
            return ((values - mean) * scale).clamp_(-_LARGEST, _LARGEST).float()
        result = values - mean
        result *= scale
        return result.clip(-_LARGEST, _LARGEST, out=result).astype(np.float32, copy=False)


def _box_paths(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _box_paths(part, (*path, key))
    elif isinstance(space, spaces.Box):
        yield path, space.shape


def _field_at(value: Any, path: tuple[Any, ...]) -> Any:
    return _field_at(value[path[0]], path[1:]) if path else value


def _replaced(value: Any, path: tuple[Any, ...], field: Any) -> Any:
    if not path:
        return field
    key, part = path[0], _replaced(value[path[0]], path[1:], field)
    return (
        (*value[:key], part, *value[key + 1 :]) if isinstance(value, tuple) else value | {key: part}
    )


class Scaling(nn.Module):
    """Stays on the CPU. Its state is empty unless the config normalises something."""

    running_returns: Tensor

    def __init__(self, config: Config, observation_space: spaces.Space[Any]) -> None:
        super().__init__()
        self._config = config
        boxes = _box_paths(observation_space) if config.normalize_observations else ()
        self._boxes = [(path, Moments(shape)) for path, shape in boxes]
        self.boxes = nn.ModuleList(moments for _, moments in self._boxes)
        if config.normalize_returns:
            self.returns = Moments(())
            zeros = torch.zeros(config.num_envs, dtype=torch.float64, device="cpu")
            self.register_buffer("running_returns", zeros)
        changes = config.reward_sign, config.reward_scale != 1, config.reward_clip < math.inf
        self.changes_rewards = any(changes) or config.normalize_returns
        self.changes_observations = bool(self._boxes)

    def to_store(self, step: Step, counted: Any) -> Step:
        """The step with its reward transformed. `counted` is the collector's."""
        if not self.changes_rewards:
            return step
        config = self._config
        reward = config.shaped(step.reward)
        # A reward that is not finite is the buffer's to refuse, and must not reach the statistics.
        if config.normalize_returns and math.isfinite(reward.sum()):
            running = self.running_returns.numpy()
            running[:] = running * config.gamma + reward
            self.returns.include(running if counted is None else running[counted])
            running[np.logical_or(step.terminated, step.truncated)] = 0
        return step._replace(reward=reward)

    def moments(self) -> list[Moments]:
        return [module for module in self.modules() if isinstance(module, Moments)]

    def end_episodes(self) -> None:
        if self._config.normalize_returns:
            self.running_returns.zero_()

    def include(self, obs: Any, counted: Any = None) -> None:
        for path, moments in self._boxes:
            rows = _field_at(obs, path)
            moments.include(rows if counted is None else rows_of(rows, counted))

    def observation(self, obs: Any) -> Any:
        for path, moments in self._boxes:
            obs = _replaced(obs, path, moments.standardised(_field_at(obs, path), centre=True))
        return obs

    def rewards(self, stored: Any) -> Any:
        normalize = self._config.normalize_returns
        return self.returns.standardised(stored, centre=False) if normalize else stored

    def batch(self, batch: Any) -> Any:
        """A batch as the networks learn from it."""
        if self._boxes:
            obs, next_obs = self.observation(batch.obs), self.observation(batch.next_obs)
            batch = batch._replace(obs=obs, next_obs=next_obs)
        if self._config.normalize_returns:
            batch = batch._replace(reward=self.rewards(batch.reward))
        return batch
