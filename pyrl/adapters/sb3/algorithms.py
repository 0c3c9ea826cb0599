"""SB3's off-policy algorithms with prioritized replay and the fused target update.

SB3's `train` has no hook for weights, errors or the target update, so each is written again here.
They draw random numbers in SB3's order, and without priorities agree with it to rounding.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import stable_baselines3 as sb3
import torch
from stable_baselines3.common import buffers
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from torch import Tensor, nn

from pyrl import _checks
from pyrl.adapters.sb3.replay import PrioritizedReplayBuffer, ReplayBuffer
from pyrl.losses import huber
from pyrl.targets import SoftUpdate, soft_update
from pyrl.training.schedules import linear

_REPLACED = (None, buffers.ReplayBuffer, buffers.DictReplayBuffer, buffers.NStepReplayBuffer)


def polyak_update(params: Iterable[Tensor], target_params: Iterable[Tensor], tau: float) -> None:
    """`pyrl.soft_update` with SB3's order of arguments. Two empty lists are fine."""
    sources, targets = list(params), list(target_params)
    if sources or targets:
        soft_update(targets, sources, tau)


def _huber(error: Tensor) -> Tensor:
    return huber(error, torch.zeros_like(error))


class _Drawn(NamedTuple):
    samples: Any
    weights: Tensor | None
    ids: Any


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _lowest(values: tuple[Tensor, ...]) -> Tensor:
    return torch.cat(values, dim=1).min(dim=1, keepdim=True).values


class _Algorithm(OffPolicyAlgorithm):
    """Adds `prioritized`, `priority_alpha` and `priority_beta`, which rises to 1 over `learn`."""

    _target_pairs: tuple[tuple[str, str], ...]

    def __init__(
        self,
        *arguments: Any,
        prioritized: bool = False,
        priority_alpha: float = 0.6,
        priority_beta: float = 0.4,
        **options: Any,
    ) -> None:
        self.prioritized = _checks.flag("prioritized", prioritized)
        self.priority_alpha = _checks.real("priority_alpha", priority_alpha, most=10)
        self.priority_beta = _checks.fraction("priority_beta", priority_beta)
        super().__init__(*arguments, **options)

    def _setup_model(self) -> None:
        n_steps: int = self.n_steps  # type: ignore[has-type]
        if self.replay_buffer_class in (*_REPLACED, ReplayBuffer):
            self._build_buffer(n_steps)
            # SB3 would warn that n_steps is ignored, or refuse it for Dict observations.
            self.n_steps = 1
        super()._setup_model()
        self.n_steps = n_steps
        self._check_buffer()
        targets, sources = (
            nn.ModuleList(getattr(self, name) for name in names)
            for names in zip(*self._target_pairs, strict=True)
        )
        self._move_targets = SoftUpdate(targets, sources)

    def _build_buffer(self, n_steps: int) -> None:
        self.set_random_seed(self.seed)
        # The algorithm's own n_steps and gamma win over those that a stock model was saved with.
        options = self.replay_buffer_kwargs | {"gamma": self.gamma}
        if n_steps > 1:
            options["n_steps"] = n_steps
        if self.prioritized:
            options["alpha"] = self.priority_alpha
        self.replay_buffer = (PrioritizedReplayBuffer if self.prioritized else ReplayBuffer)(
            self.buffer_size,
            self.observation_space,
            self.action_space,
            self.device,
            self.n_envs,
            self.optimize_memory_usage,
            **options,
        )

    def _check_buffer(self) -> None:
        if self.prioritized and not isinstance(self.replay_buffer, PrioritizedReplayBuffer):
            raise ValueError(
                f"prioritized: a {type(self.replay_buffer).__name__} has no priorities"
            )

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_move_targets"]

    def _draw(self, batch_size: int) -> _Drawn:
        normalizer = self._vec_normalize_env
        if not self.prioritized:
            return _Drawn(self.replay_buffer.sample(batch_size, env=normalizer), None, None)
        self._check_buffer()
        beta = linear(self.priority_beta, 1.0, 1 - self._current_progress_remaining)
        self.logger.record("train/priority_beta", beta)
        return _Drawn(*self.replay_buffer.sample_by_priority(batch_size, beta, normalizer))

    def _td_loss(
        self, drawn: _Drawn, values: Iterable[Tensor], next_value: Tensor, shape: Any
    ) -> Tensor:
        """The sum over critics of each one's mean `shape(error)`. Feeds the errors back."""
        samples = drawn.samples
        discount = self.gamma if samples.discounts is None else samples.discounts
        target = samples.rewards + (1 - samples.dones) * discount * next_value
        errors = torch.cat(tuple(values), dim=1) - target
        losses: Tensor = shape(errors)
        if drawn.weights is not None:
            self.replay_buffer.update_priorities(drawn.ids, errors.detach().abs().amax(dim=1))
            losses = losses * drawn.weights
        return losses.sum() / len(losses)

    def _record(self, history: dict[str, list[Tensor]]) -> None:
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, values in history.items():
            self.logger.record(f"train/{name}", torch.stack(values).mean().item())


class DQN(_Algorithm, sb3.DQN):
    _target_pairs = (("q_net_target", "q_net"),)

    def _on_step(self) -> None:
        self._n_calls += 1
        calls_between_targets = max(self.target_update_interval // self.n_envs, 1)
        if self._n_calls % calls_between_targets == 0:
            self._move_targets(self.tau)
        self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        optimizer, history = self.policy.optimizer, defaultdict(list)
        self._update_learning_rate(optimizer)
        for _ in range(gradient_steps):
            drawn = self._draw(batch_size)
            samples = drawn.samples
            with torch.no_grad():
                next_value = self.q_net_target(samples.next_observations).amax(1, keepdim=True)
            value = self.q_net(samples.observations).gather(1, samples.actions.long())
            loss = self._td_loss(drawn, [value], next_value, _huber)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
            optimizer.step()
            history["loss"].append(loss.detach())
            self._n_updates += 1
        self._record(history)


class SAC(_Algorithm, sb3.SAC):
    _target_pairs = (("critic_target", "critic"),)

    def _temperature(self, log_prob: Tensor, history: dict[str, list[Tensor]]) -> Tensor:
        """The entropy coefficient for this step; a learned one then takes its own step."""
        if self.ent_coef_optimizer is None:
            return self.ent_coef_tensor  # type: ignore[no-any-return]
        temperature: Tensor = self.log_ent_coef.detach().exp()
        loss = -(self.log_ent_coef * (log_prob.detach() + self.target_entropy)).mean()
        _descend(self.ent_coef_optimizer, loss)
        history["ent_coef_loss"].append(loss.detach())
        return temperature

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        self.policy.set_training_mode(True)
        optimizers = self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer
        self._update_learning_rate([each for each in optimizers if each is not None])
        history: dict[str, list[Tensor]] = defaultdict(list)
        for step in range(gradient_steps):
            drawn = self._draw(batch_size)
            obs, next_obs = drawn.samples.observations, drawn.samples.next_observations
            if self.use_sde:
                self.actor.reset_noise()
            action, log_prob = self.actor.action_log_prob(obs)
            temperature = self._temperature(log_prob, history)

            with torch.no_grad():
                next_action, next_log_prob = self.actor.action_log_prob(next_obs)
                next_value = _lowest(self.critic_target(next_obs, next_action))
                next_value -= temperature * next_log_prob.view(-1, 1)
            values = self.critic(obs, drawn.samples.actions)
            critic_loss = self._td_loss(drawn, values, next_value, torch.square) / 2
            _descend(self.critic.optimizer, critic_loss)

            value = _lowest(self.critic(obs, action))
            actor_loss = (temperature * log_prob.view(-1, 1) - value).mean()
            _descend(self.actor.optimizer, actor_loss)

            if step % self.target_update_interval == 0:
                self._move_targets(self.tau)
            history["ent_coef"].append(temperature)
            history["critic_loss"].append(critic_loss.detach())
            history["actor_loss"].append(actor_loss.detach())
            self._n_updates += 1
        self._record(history)


class TD3(_Algorithm, sb3.TD3):
    _target_pairs = (("critic_target", "critic"), ("actor_target", "actor"))

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate([self.actor.optimizer, self.critic.optimizer])
        history = defaultdict(list)
        for _ in range(gradient_steps):
            drawn = self._draw(batch_size)
            obs, action, next_obs = drawn.samples[:3]
            with torch.no_grad():
                smoothing = torch.empty_like(action).normal_(0, self.target_policy_noise)
                smoothing.clamp_(-self.target_noise_clip, self.target_noise_clip)
                next_action = smoothing.add_(self.actor_target(next_obs)).clamp_(-1, 1)
                next_value = _lowest(self.critic_target(next_obs, next_action))
            critic_loss = self._td_loss(drawn, self.critic(obs, action), next_value, torch.square)
            _descend(self.critic.optimizer, critic_loss)
            history["critic_loss"].append(critic_loss.detach())

            self._n_updates += 1
            if self._n_updates % self.policy_delay == 0:
                actor_loss = -self.critic.q1_forward(obs, self.actor(obs)).mean()
                _descend(self.actor.optimizer, actor_loss)
                history["actor_loss"].append(actor_loss.detach())
                self._move_targets(self.tau)
        self._record(history)
