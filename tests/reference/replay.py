"""A slow, obvious replay buffer: lists of whole transitions."""

import copy
from dataclasses import dataclass, replace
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

    def episode_from(self, first_id):
        """The ids of a step and of the stored steps that continue it."""
        ids = [first_id]
        while following := self.stored.get(ids[-1] + self.envs):
            last = self.stored[ids[-1]]
            if last.terminated or last.truncated or last.cut:
                break
            if not same(following.obs, last.next_obs):
                break
            ids.append(ids[-1] + self.envs)
        return ids

    def steps_from(self, first_id):
        return [self.stored[one] for one in self.episode_from(first_id)]

    def goals_for(self, one, strategy):
        ids = self.episode_from(one)
        if strategy == "final":
            ids = ids[-1:]
        while strategy == "episode" and ids[0] - self.envs in self.stored:
            if len(self.episode_from(ids[0] - self.envs)) == 1:
                break
            ids.insert(0, ids[0] - self.envs)
        return [self.stored[each].next_obs["achieved_goal"] for each in ids]

    def relabelled(self, one, goal, hindsight):
        """The rest of the episode as it would have been with that goal."""

        def ask(judge, step, desired):
            return judge(stack([step.next_obs["achieved_goal"]]), stack([desired]), [{}])[0]

        steps = []
        for step in self.steps_from(one):
            terminated = step.terminated
            if reached := hindsight.compute_terminated:
                by_old_goal = ask(reached, step, step.obs["desired_goal"])
                terminated = ask(reached, step, goal) or (terminated and not by_old_goal)
            steps.append(
                replace(
                    step,
                    obs=step.obs | {"desired_goal": goal},
                    next_obs=step.next_obs | {"desired_goal": goal},
                    reward=ask(hindsight.compute_reward, step, goal),
                    terminated=bool(terminated),
                )
            )
            if terminated:
                break
        return steps

    def check_weights(self, ids, found, beta, weight_scaling):
        priorities = np.array([self.stored[one].priority for one in ids])
        everything = np.array([step.priority for step in self.stored.values()])
        weights = (len(everything) * priorities / everything.sum()) ** -beta
        largest = (len(everything) * everything.min() / everything.sum()) ** -beta
        weights /= weights.max() if weight_scaling == "batch" else largest
        np.testing.assert_allclose(found.tolist(), weights, rtol=1e-6)

    def check_row(self, batch, index, steps):
        """`steps` go from the row's own to its episode's end."""
        steps = steps[: self.n_step]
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

    def expected_steps(self, one, obs, hindsight):
        """Needs a share of 1, so that every row has a new goal."""
        if hindsight is None:
            return self.steps_from(one)
        goal = obs["desired_goal"]
        assert any(same(goal, each) for each in self.goals_for(one, hindsight.strategy))
        return self.relabelled(one, goal, hindsight)

    def check(self, batch, beta=0.0, weight_scaling="batch", hindsight=None):
        self.check_weights(batch.id.tolist(), batch.weight, beta, weight_scaling)
        for index, one in enumerate(batch.id.tolist()):
            self.check_row(batch, index, self.expected_steps(one, row(batch.obs, index), hindsight))

    def check_sequences(self, found, beta=0.0, weight_scaling="batch", hindsight=None):
        starts, length = found.id[:, 0].tolist(), found.id.shape[1]
        self.check_weights(starts, found.weight[:, 0], beta, weight_scaling)
        for index, start in enumerate(starts):
            steps = self.expected_steps(start, row(found.obs, (index, 0)), hindsight)
            for t in range(length):
                assert found.mask[index, t] == (t < len(steps))
                if t < len(steps):
                    self.check_row(found, (index, t), steps[t:])
                    assert found.id[index, t] == start + t * self.envs
                    assert found.weight[index, t] == found.weight[index, 0]
                else:
                    padding = row(tuple(found._replace(id=found.id + 1)), (index, t))
                    assert not any(leaf.any() for leaf in leaves(padding))

    def check_export(self, found, start=None, stop=None):
        ids = sorted(self.stored, key=lambda one: (one % self.envs, one))[start:stop]
        assert found.id.tolist() == ids
        for index, step in enumerate(self.stored[one] for one in ids):
            for name in ("obs", "action", "next_obs", "extras"):
                assert same(row(getattr(found, name), index), getattr(step, name))
            assert (found.reward[index], found.terminated[index]) == (step.reward, step.terminated)
            assert found.truncated[index] == (step.truncated or (step.cut and not step.terminated))
