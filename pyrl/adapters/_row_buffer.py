"""The buffer that Stable-Baselines3 and CleanRL both expect: a ring of rows of n_envs steps."""

import io
import math
from itertools import repeat
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from pyrl import _checks, _core
from pyrl._devices import delivery_to
from pyrl._nested import map_fields
from pyrl.adapters._stored_array import StoredArray
from pyrl.replay import schema, snapshot
from pyrl.replay.schema import Field
from pyrl.replay.settings import Priorities, Settings

_TIMED_OUT = "TimeLimit.truncated"


def _observation_schema(space: Any) -> Any:
    found = schema.from_space("observation_space", space)
    if not all(
        isinstance(f, Field) for f in (found.values() if isinstance(found, dict) else [found])
    ):
        raise TypeError(f"observation_space: expected an array space or a flat Dict, got {space}")
    return found


def _action_field(space: Any) -> Field:
    found = schema.from_space("action_space", space)
    if not isinstance(found, Field):
        raise TypeError(f"action_space: expected an array space, got {space}")
    return Field(found.shape, np.dtype(np.float32) if found.dtype == np.float64 else found.dtype)


def _new_core(settings: Settings, seed: int = 0) -> _core.Replay:
    return _core.Replay(settings.to_core(allow_same_array=True), seed)


def draw_below(bounds: Any, count: int) -> Any:
    """`np.random.randint(0, bounds, count)` on the global generator, without its overhead."""
    generator = np.random.get_bit_generator()  # type: ignore[attr-defined]
    with generator.lock:
        return _core.legacy_draws(generator.capsule, bounds, count)


class RowBuffer:
    _priorities: Priorities | None = None

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_steps: int = 1,
        gamma: float | None = None,
    ) -> None:
        self.n_envs = _checks.whole("n_envs", n_envs)
        self.n_steps = _checks.whole("n_steps", n_steps)
        if self.n_steps > 1 and gamma is None:
            raise ValueError("gamma: n_steps above 1 needs the algorithm's gamma as well")
        self.gamma = gamma if gamma is None else _checks.fraction("gamma", gamma)
        self.buffer_size = max(_checks.whole("buffer_size", buffer_size) // self.n_envs, 1)
        self.observation_space, self.action_space = observation_space, action_space
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        device = torch.device("cuda" if device == "auto" else device)
        usable = device.type != "cuda" or torch.cuda.is_available()
        self.device = device if usable else torch.device("cpu")

        observation, action = _observation_schema(observation_space), _action_field(action_space)
        self._settings = Settings(
            capacity=self.buffer_size * self.n_envs,
            observation=observation,
            action=action,
            extras={},
            num_envs=self.n_envs,
            autoreset_mode="Disabled",
            n_step=self.n_steps,
            gamma=1.0 if self.gamma is None else self.gamma,
            priorities=self._priorities,
        )
        self._settings.warn_if_too_large(stacklevel=2)
        # The host seeds NumPy's global generator. Only prioritized draws use the core's own.
        seed = int(np.random.randint(2**62)) if self._priorities else 0  # noqa: NPY002
        self._core = _new_core(self._settings, seed)
        self._rows_added = 0
        self._no_timeouts = np.zeros(self.n_envs, bool)

        self.action_dim = math.prod(action.shape)
        self.obs_shape = self._each_field(observation, lambda _, field: field.shape or (1,))
        parts = observation_space.values() if isinstance(observation, dict) else [observation_space]
        self._has_discrete_obs = any(isinstance(part, spaces.Discrete) for part in parts)

    @staticmethod
    def _each_field(value: Any, function: Any) -> Any:
        """function(key, value) over a dict, or function(None, value)."""
        if isinstance(value, dict):
            return {key: function(key, part) for key, part in value.items()}
        return function(None, value)

    @property
    def pos(self) -> int:
        return self._rows_added % self.buffer_size

    @property
    def full(self) -> bool:
        return self._rows_added >= self.buffer_size

    @property
    def nbytes(self) -> int:
        return self._core.nbytes()

    def size(self) -> int:
        return min(self._rows_added, self.buffer_size)

    def reset(self) -> None:
        self._core.clear()
        self._rows_added = 0

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        timeouts: Any = self._no_timeouts
        # A vector environment's own dict of infos says nothing of time limits.
        reads_infos = self.handle_timeout_termination and not isinstance(infos, dict)
        if reads_infos and any(map(dict.get, infos, repeat(_TIMED_OUT))):
            flags = np.array([info.get(_TIMED_OUT, False) for info in infos], bool)
            timeouts = np.broadcast_to(flags, self.n_envs)
            done = np.ravel(done).astype(bool) & ~timeouts
        try:
            self._core.add(obs, action, reward, next_obs, done, timeouts, None, {})
        except ValueError:
            # The hosts' own buffers also take a step without its axis of one environment, and
            # Discrete values as columns. A refused step has changed nothing.
            stored = self._settings
            obs, next_obs = (self._shaped(value, stored.observation) for value in (obs, next_obs))
            reward, done = (
                self._shaped(value, Field((), np.dtype(float))) for value in (reward, done)
            )
            action = self._shaped(action, stored.action)
            self._core.add(obs, action, reward, next_obs, done, timeouts, None, {})
        self._rows_added += 1

    def _shaped(self, value: Any, field: Any) -> Any:
        if isinstance(field, dict):
            return {key: self._shaped(value[key], field[key]) for key in field if key in value}
        shape = (self.n_envs, *field.shape)
        given = np.shape(value)
        flattened = given == (self.n_envs, math.prod(field.shape))
        if flattened or [n for n in given if n != 1] == [n for n in shape if n != 1]:
            return np.reshape(value, shape)
        return value

    def extend(self, *arguments: Any) -> None:
        for row in zip(*arguments, strict=True):
            self.add(*row)

    # Draws come from NumPy's global generator, in the host's order, so that a seeded run is the
    # same as with the host's own buffer.
    def _draw_rows(self, count: int) -> Any:
        count = _checks.whole("batch_size", count, 1, _core.MAX_BATCH)
        if not self._rows_added:
            raise ValueError("sample: the buffer is empty")
        if self.optimize_memory_usage and self.full and self.buffer_size > 1:
            return (draw_below(self.buffer_size - 1, count) + 1 + self.pos) % self.buffer_size
        return draw_below(self.size(), count)

    def _draw_envs(self, count: int) -> Any:
        """A choice of one takes nothing from the generator, so it can be left out."""
        if self.n_envs == 1:
            return None
        return draw_below(self.n_envs, count)

    def _five_fields(self, gathered: tuple[Any, ...], normalizer: Any = None) -> list[Any]:
        """Observations, actions, next observations, dones and rewards, as the hosts shape them."""
        tensor = delivery_to(self.device)  # which the host may change
        obs, action, reward, next_obs, _, terminated = gathered[:6]
        if self._has_discrete_obs:
            obs, next_obs = map_fields(lambda a: a[:, None] if a.ndim == 1 else a, (obs, next_obs))
        if normalizer is not None:
            obs, next_obs = normalizer.normalize_obs(obs), normalizer.normalize_obs(next_obs)
            if self.n_steps == 1:
                reward = normalizer.normalize_reward(reward).astype(np.float32)
        return [
            map_fields(tensor, obs),
            tensor(action.reshape(-1, self.action_dim)),
            map_fields(tensor, next_obs),
            tensor(terminated.astype(np.float32)[:, None]),
            tensor(reward[:, None]),
        ]

    def _stored(self, name: str, shape: tuple[int, ...], dtype: Any, *access: Any) -> StoredArray:
        return StoredArray(name, (self.buffer_size, self.n_envs, *shape), dtype, self.size, *access)

    def _stored_observations(self, name: str, part: str) -> Any:
        stored = self._settings.observation
        keys = list(stored) if isinstance(stored, dict) else [None]

        def view(key: Any, field: Field) -> StoredArray:
            def read(envs: Any, rows: Any) -> Any:
                return self._core.read_field(part, keys.index(key), envs, rows)

            return self._stored(name, field.shape or (1,), field.dtype, read)

        return self._each_field(stored, view)

    def _stored_outcome(self, name: str) -> StoredArray:
        def outcomes(envs: Any, rows: Any) -> dict[str, Any]:
            reward, terminated, timeout = self._core.read_outcomes(envs, rows)
            return {"rewards": reward, "dones": terminated | timeout, "timeouts": timeout}

        def write(envs: Any, rows: Any, values: Any) -> None:
            reward, done, timeout = (outcomes(envs, rows) | {name: values}).values()
            done, timeout = done != 0, timeout != 0
            if name == "timeouts" and (timeout & ~done).any():
                raise ValueError("timeouts: only a step that is done can have one; set dones first")
            self._core.write_outcomes(envs, rows, reward, done & ~timeout, done & timeout)

        return self._stored(name, (), np.float32, lambda *place: outcomes(*place)[name], write)

    @property
    def observations(self) -> Any:
        return self._stored_observations("observations", "obs")

    @property
    def next_observations(self) -> Any:
        return self._stored_observations("next_observations", "next_obs")

    @property
    def actions(self) -> StoredArray:
        def read(envs: Any, rows: Any) -> Any:
            return self._core.read_field("action", 0, envs, rows)

        dtype = _action_field(self.action_space).dtype
        return self._stored("actions", (self.action_dim,), dtype, read)

    @property
    def rewards(self) -> StoredArray:
        return self._stored_outcome("rewards")

    @property
    def dones(self) -> StoredArray:
        return self._stored_outcome("dones")

    @property
    def timeouts(self) -> StoredArray:
        return self._stored_outcome("timeouts")

    def __getstate__(self) -> dict[str, Any]:
        file = io.BytesIO()
        snapshot.write(file, self._settings, 0.0, self._core)
        kept = {k: v for k, v in vars(self).items() if k not in ("_settings", "_priorities")}
        return kept | {"_core": file.getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        file = io.BytesIO(state["_core"])
        self._settings, _, self._core = snapshot.read(file, _new_core)
