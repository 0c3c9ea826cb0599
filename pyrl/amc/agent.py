from typing import Any

import numpy as np
from torch import Tensor

from pyrl.agents.ddpg import DDPG
from pyrl.agents.temporal_difference import Transitions
from pyrl.amc.environment import PruningEnv
from pyrl.training.collector import Step

_FIRST_NOISE, _NOISE_DECAY, _BASELINE_RATE = 0.5, 0.95, 0.5
_PAPERS_WARM_UP = 100
_CRITICS_HEAD_START = 300


class WidthAgent(DDPG):
    """DDPG with AMC's noise and rewards. The baseline is valid only for episodes of one length."""

    def __init__(self, env: PruningEnv, episodes: int, seed: int) -> None:
        self._env, length = env, len(env.task.groups)
        self._warm_up = max(1, min(_PAPERS_WARM_UP, episodes // 4))
        super().__init__(
            env,
            seed=seed,
            hidden=(300, 300),
            learning_rate=1e-4,
            critic_learning_rate=1e-3,
            tau=0.01,
            batch_size=64,
            gamma=1.0,
            buffer_size=episodes * length,
            learning_starts=self._warm_up * length,
        )
        self._episode: list[Step] = []
        self._baseline: float | None = None

    def explore(self, obs: Any, progress: float) -> Any:
        """A normal truncated to [0, 1], around the actor's choice."""
        spread = _FIRST_NOISE * _NOISE_DECAY ** max(0, len(self._env.history) - self._warm_up)
        best = self._act(obs)
        while not 0 <= (action := self._random.normal(best, spread)).item() <= 1:
            pass
        return action.astype(np.float32)

    def remember(self, step: Step) -> None:
        """Each step gets the episode's final reward, and the fraction that it really kept."""
        self._episode.append(step._replace(action=step.next_obs[:, -1:]))
        if step.terminated[0]:
            scores = [score for _, score in self._env.history]
            # Float32 would lose the differences between scores that are far from zero.
            reward = step.reward - scores[0]
            for each in self._episode:
                super().remember(each._replace(reward=reward))
            self._episode.clear()
            if len(scores) <= self._warm_up:
                self._score_spread = float(np.std(scores)) or 1.0

    def update(self, batch: Transitions, progress: float) -> tuple[Any, Any]:
        """Rewards are in units of the warm-up's spread, so a score's scale has no effect."""
        mean = float(batch.reward.mean())
        self._baseline = (
            mean
            if self._baseline is None
            else self._baseline + _BASELINE_RATE * (mean - self._baseline)
        )
        reward = (batch.reward - self._baseline) / self._score_spread
        step = super().update if self.updates > _CRITICS_HEAD_START else self._update_critic
        return step(batch._replace(reward=reward), progress)

    def replay(self, progress: float) -> Any:
        """The critic fits the warm-up first, or the actor would follow its random start."""
        while self.updates < _CRITICS_HEAD_START:
            super().replay(progress)
        return super().replay(progress)

    def _actor_loss(self, obs: Any) -> tuple[Tensor, None]:
        """An actor that saturates its tanh never comes back, so large outputs are penalised."""
        raw = self.actor.to_train(obs)
        return (raw * raw).mean() - self._worth(obs, raw), None
