"""A slow, obvious replay buffer: lists of whole transitions."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np


def leaves(value):
    if isinstance(value, dict):
        return [leaf for key in sorted(value, key=str) for leaf in leaves(value[key])]
    if isinstance(value, tuple):
        return [leaf for part in value for leaf in leaves(part)]
    return [np.asarray(value.cpu() if hasattr(value, "cpu") else value)]


def same(a, b):
    pairs = zip(leaves(a), leaves(b), strict=True)
    return all(x.shape == y.shape and x.tobytes() == y.tobytes() for x, y in pairs)


def row(value, index):
    if isinstance(value, dict):
        return {key: row(part, index) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(row(part, index) for part in value)
    return value[index]


def stack(values):
    if isinstance(values[0], dict):
        return {key: stack([value[key] for value in values]) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(stack(parts) for parts in zip(*values, strict=True))
    return np.stack(values)


@dataclass
class Transition:
    obs: Any
    action: Any
    reward: float
    next_obs: Any
    terminated: bool
    truncated: bool
    extras: dict
    priority: float
    cut: bool = False


class NaiveReplay:
    def __init__(self, capacity, num_envs, mode, n_step, gamma, alpha=0.6, eps=1e-6):
        self.envs = num_envs or 1
        self.keep = capacity // self.envs
        self.mode, self.n_step, self.gamma, self.alpha, self.eps = mode, n_step, gamma, alpha, eps
        self.stored = {}
        self.issued = [0] * self.envs
        self.final_obs = [None] * self.envs
        self.largest = 1.0

    def add(self, env, obs, action, reward, next_obs, terminated, truncated, extras):
        """One environment's row; under SameStep, `next_obs` is already the final observation."""
        final, self.final_obs[env] = self.final_obs[env], None
        if final is not None and same(final, obs):
            return
        new_id = self.issued[env] * self.envs + env
        self.issued[env] += 1
        self.stored[new_id] = copy.deepcopy(
            Transition(obs, action, reward, next_obs, terminated, truncated, extras, self.largest)
        )
        self.stored.pop(new_id - self.keep * self.envs, None)
        if self.mode == "NextStep" and (terminated or truncated):
            self.final_obs[env] = copy.deepcopy(next_obs)

    def end_episode(self, env):
        self.final_obs[env] = None
        if newest := self.stored.get((self.issued[env] - 1) * self.envs + env):
            newest.cut = True

    def clear(self):
        self.stored, self.largest = {}, 1.0

    def update(self, ids, errors):
        for one, error in zip(ids, errors, strict=True):
            if one in self.stored:
                self.stored[one].priority = (abs(error) + self.eps) ** self.alpha
                self.largest = max(self.largest, self.stored[one].priority)

    def window(self, first_id):
        steps = [self.stored[first_id]]
        while len(steps) < self.n_step:
            last, following = steps[-1], self.stored.get(first_id + len(steps) * self.envs)
            if last.terminated or last.truncated or last.cut or following is None:
                break
            if not same(following.obs, last.next_obs):
                break
            steps.append(following)
        return steps

    def check(self, batch, beta=0.0, weight_scaling="batch"):
        ids = batch.id.tolist()
        priorities = np.array([self.stored[one].priority for one in ids])
        everything = np.array([step.priority for step in self.stored.values()])
        weights = (len(everything) * priorities / everything.sum()) ** -beta
        largest = (len(everything) * everything.min() / everything.sum()) ** -beta
        weights /= weights.max() if weight_scaling == "batch" else largest
        np.testing.assert_allclose(batch.weight.tolist(), weights, rtol=1e-6)

        for index, one in enumerate(ids):
            steps = self.window(one)
            first, last = steps[0], steps[-1]
            assert same(row(batch.obs, index), first.obs)
            assert same(row(batch.action, index), first.action)
            assert same(row(batch.extras, index), first.extras)
            assert same(row(batch.next_obs, index), last.next_obs)
            assert bool(batch.terminated[index]) == last.terminated
            reward = sum(self.gamma**k * step.reward for k, step in enumerate(steps))
            discount = 0 if last.terminated else self.gamma ** len(steps)
            assert abs(float(batch.reward[index]) - reward) < 1e-5
            assert abs(float(batch.discount[index]) - discount) < 1e-6
