from collections import deque
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3 import her

from pyrl import _checks, _core
from pyrl.adapters._row_buffer import draw_below
from pyrl.adapters.sb3.replay import ReplayBuffer
from pyrl.replay.hindsight import STRATEGIES, check_goals


class _Drawable:
    """Numbers the true cells of a (rows, envs) table in row order, without listing them.

    `edges` holds every row that may differ from the one before it.
    """

    def __init__(self, lengths: Any, edges: set[int]) -> None:
        rows, envs = np.array(sorted(edges)), lengths.shape[1]
        valid = lengths[rows] > 0
        self._widths = valid.sum(1)
        self._envs = np.argsort(~valid, axis=1, kind="stable").ravel()
        sizes = self._widths * np.diff(rows, append=len(lengths))
        self._ends = sizes.cumsum()
        # Moves a number to what it would be if all rows before its band were like the band's.
        self._shifts = rows * self._widths - (self._ends - sizes)
        self._stride, self.count = envs, int(self._ends[-1])

    def at(self, numbers: Any) -> tuple[Any, Any]:
        band = self._ends.searchsorted(numbers, "right")
        numbers += self._shifts[band]
        if self._stride == 1:
            return numbers, np.zeros(len(numbers), np.int64)
        rows, rank = np.divmod(numbers, self._widths[band])
        return rows, self._envs[band * self._stride + rank]


class HerReplayBuffer(ReplayBuffer, her.HerReplayBuffer):
    """Stands in for SB3's, and from one seed gives the same batches.

    So it keeps SB3's rules, which are not `pyrl.Hindsight`'s: only whole episodes are drawn, an
    episode ends only at a `done`, and a new goal leaves `done` as it was.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        env: Any,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_sampled_goal: int = 4,
        goal_selection_strategy: Any = "future",
        copy_info_dict: bool = False,
    ) -> None:
        memory = optimize_memory_usage, handle_timeout_termination
        super().__init__(buffer_size, observation_space, action_space, device, n_envs, *memory)
        self._achieved_field = list(check_goals(self._settings.observation)).index("achieved_goal")
        named = getattr(goal_selection_strategy, "name", goal_selection_strategy)
        strategy = _checks.choice("goal_selection_strategy", named, STRATEGIES)
        self.goal_selection_strategy = her.GoalSelectionStrategy[strategy.upper()]
        self.n_sampled_goal = _checks.whole("n_sampled_goal", n_sampled_goal, least=0)
        self.her_ratio = 1 - 1 / (self.n_sampled_goal + 1)
        self.env, self.copy_info_dict = env, _checks.flag("copy_info_dict", copy_info_dict)
        self.reset()

    def reset(self) -> None:
        super().reset()
        shape = self.buffer_size, self.n_envs
        self.infos: Any = np.full(shape, {}) if self.copy_info_dict else None
        self._episodes = np.zeros((*shape, 2), np.int64)  # side by side, for one cache miss
        self._current_ep_start = np.zeros(self.n_envs, np.int64)
        self._whole_starts: list[deque[int]] = [deque() for _ in range(self.n_envs)]
        self._drawable: _Drawable | None = None

    @property
    def ep_start(self) -> Any:
        return self._episodes[..., 0]

    @property
    def ep_length(self) -> Any:
        return self._episodes[..., 1]

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        row = self.pos
        super().add(obs, next_obs, action, reward, done, infos)
        for env in self.ep_length[row].nonzero()[0].tolist():
            self._set_length(env, row, int(self.ep_length[row, env]), 0)
            self._whole_starts[env].popleft()
        self.ep_start[row] = self._current_ep_start
        if self.copy_info_dict:
            self.infos[row] = infos
        for env in np.asarray(done).ravel().nonzero()[0].tolist():
            self._compute_episode_length(env)

    def _set_length(self, env: int, start: int, rows: int, length: int) -> None:
        self.ep_length[start : start + rows, env] = length
        self.ep_length[: max(start + rows - self.buffer_size, 0), env] = length
        self._drawable = None

    def _compute_episode_length(self, env_idx: int) -> None:
        start = int(self._current_ep_start[env_idx])
        if length := (self.pos - start) % self.buffer_size:
            self._set_length(env_idx, start, length, length)
            self._whole_starts[env_idx].append(start)
        self._current_ep_start[env_idx] = self.pos

    def _whole_episodes(self) -> _Drawable:
        if self._drawable is None:
            oldest = (starts[0] for starts in self._whole_starts if starts)
            edges = {0, *oldest, *self._current_ep_start.tolist()}
            self._drawable = _Drawable(self.ep_length, edges)
        if not self._drawable.count:
            raise RuntimeError(
                "Unable to sample before the end of the first episode: set learning_starts above "
                "the longest episode, times the number of environments"
            )
        return self._drawable

    def _sample_goals(self, batch_indices: Any, env_indices: Any) -> Any:
        cells = batch_indices * self.n_envs + env_indices
        start, length = self._episodes.reshape(-1, 2).take(cells, 0).T
        strategy = self.goal_selection_strategy.name
        if strategy == "FINAL":
            offset = length - 1
        else:
            least = (batch_indices - start) % self.buffer_size if strategy == "FUTURE" else 0
            offset = least + draw_below(length - least, len(length))
        rows = (start + offset) % self.buffer_size
        return self._core.read_field("next_obs", self._achieved_field, env_indices, rows)

    def sample(self, batch_size: int, env: Any = None) -> Any:
        count = _checks.whole("batch_size", batch_size, 1, _core.MAX_BATCH)
        real = count - int(self.her_ratio * count)
        # SB3 relabels its first draws, and puts them last.
        drawable = self._whole_episodes()
        numbers = draw_below(drawable.count, count)
        rows, envs = drawable.at(np.concatenate((numbers[-real:], numbers[:-real])))
        gathered = self._core.gather(envs, rows, None)
        if real < count:
            if self.env is None:
                raise RuntimeError("HerReplayBuffer needs set_env(env) after it is unpickled")
            obs, _, reward, next_obs = gathered[:4]
            rows, envs = rows[real:], envs[real:]
            goals = self._sample_goals(rows, envs)
            obs["desired_goal"][real:] = next_obs["desired_goal"][real:] = goals
            achieved = next_obs["achieved_goal"][real:]
            if goals.ndim == 1:  # SB3 holds a Discrete value as a column
                achieved, goals = achieved[:, None], goals[:, None]
            infos = (
                deepcopy(self.infos[rows, envs])
                if self.copy_info_dict
                else [{} for _ in range(len(rows))]
            )
            (computed,) = self.env.env_method("compute_reward", achieved, goals, infos, indices=[0])
            reward[real:] = np.asarray(computed).reshape(len(rows))
        return self._samples(gathered, env)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"env": None}
