"""Seeded random operations on a buffer and on the naive model must agree."""

import copy
import pickle

import numpy as np
import pytest
from gymnasium import spaces

import pyrl
from tests.reference.replay import NaiveReplay, leaves, stack
from tests.replay.helpers import assert_same_batch, box

SPACES = [
    box(3),
    spaces.Discrete(3),
    box(3, 2, dtype=np.uint8),
    box(70),
    box(5, 61),
    spaces.Dict(
        frames=box(4, 2, 3, dtype=np.uint8),
        rest=spaces.Tuple([spaces.MultiBinary(2), spaces.Dict(x=box(dtype=np.float64))]),
        cell=spaces.MultiDiscrete([2, 2]),
        nothing=box(0),
    ),
]
GOAL = spaces.Dict(cell=spaces.Discrete(2), picture=box(2, 1, dtype=np.uint8))
GOAL_SPACES = [
    spaces.Dict(achieved_goal=box(2), desired_goal=box(2), observation=box(3, 30)),
    spaces.Dict([("z", SPACES[-1]), ("desired_goal", GOAL), ("achieved_goal", GOAL)]),
]
ACTIONS = spaces.Tuple([spaces.Discrete(5), box(2)])


def draw(rng, space, after=None):
    """Few distinct values, so that observations also repeat by chance. Often a shift of `after`."""
    if isinstance(space, spaces.Dict):
        return {key: draw(rng, part, after and after[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(draw(rng, part, after and after[i]) for i, part in enumerate(space))
    value = np.array(rng.integers(2, size=space.shape), space.dtype)
    if after is not None and space.shape and rng.random() < 0.8:
        value[:-1] = after[1:]
    return value


def distance(achieved, desired, _):
    pairs = zip(leaves(achieved), leaves(desired), strict=True)
    return sum((a != b).reshape(len(a), -1).sum(1) for a, b in pairs)


def reached(*arguments):
    return distance(*arguments) == 0


class Scenario:
    def __init__(self, seed, choices=SPACES, **buffer_options):
        self.rng = rng = np.random.default_rng(seed)
        self.space = choices[seed % len(choices)]
        self.mode = [None, "NextStep", "SameStep", "Disabled"][seed // len(choices) % 4]
        self.envs = int(rng.integers(1, 4)) if self.mode else None
        self.count = self.envs or 1
        capacity = int(rng.choice([1, 2, 3, 9, 70, 150])) * self.count + int(
            rng.integers(self.count)
        )
        self.end_chance = rng.choice([0.02, 0.3, 1.0])
        self.prioritized = rng.random() < 0.6
        n_step, gamma = int(rng.choice([1, 2, 3, 20])), float(rng.choice([0, 0.5, 0.99, 1]))
        self.beta, self.scaling = 0.0, str(rng.choice(["batch", "buffer"]))
        kind, options = pyrl.ReplayBuffer, {}
        if self.prioritized:
            kind, self.beta = pyrl.PrioritizedReplayBuffer, 0.4
            options = {"weight_scaling": self.scaling, "stratified": rng.random() < 0.5}
        self.buffer = kind(
            capacity,
            self.space,
            ACTIONS,
            num_envs=self.envs,
            autoreset_mode=self.mode,
            n_step=n_step,
            gamma=gamma,
            extras={"note": ((2,), np.int16)},
            seed=seed,
            **options,
            **buffer_options,
        )
        self.model = NaiveReplay(capacity, self.envs, self.mode, n_step, gamma)
        self.obs = [draw(rng, self.space) for _ in range(self.count)]
        self.seen_ids = []

    def next_step(self):
        rng, rows, finals = self.rng, [], []
        for env, obs in enumerate(self.obs):
            if rng.random() < 0.1:
                obs = draw(rng, self.space)
            next_obs = draw(rng, self.space, obs)
            ended = rng.random() < self.end_chance
            terminated = bool(ended and rng.random() < 0.5)
            truncated = bool(ended and (not terminated or rng.random() < 0.2))
            action, reward = draw(rng, ACTIONS), float(np.float32(rng.normal()))
            note = rng.integers(99, size=2).astype(np.int16)
            self.model.add(
                env, obs, action, reward, next_obs, terminated, truncated, {"note": note}
            )
            fresh = draw(rng, self.space)
            finals.append(next_obs if ended else None)
            self.obs[env] = fresh if ended and self.mode != "NextStep" else next_obs
            shown = fresh if ended and self.mode == "SameStep" else next_obs
            rows.append((obs, action, reward, shown, terminated, truncated, note))
        return stack(rows) if self.envs else rows[0], {"final_obs": finals}

    def add(self):
        (*step, note), info = self.next_step()
        self.buffer.add(*step, info=info, note=note)

    def extend(self):
        steps, infos = zip(
            *(self.next_step() for _ in range(self.rng.integers(1, 40))), strict=True
        )
        *step, note = stack(steps)
        self.buffer.extend(*step, info=list(infos), note=note)

    def sample(self):
        if self.model.stored:
            hindsight = self.hindsight()
            batch = self.buffer.sample(int(self.rng.integers(1, 30)), hindsight)
            self.model.check(batch, self.beta, self.scaling, hindsight)
            self.seen_ids += batch.id.tolist()

    def hindsight(self):
        if self.space not in GOAL_SPACES or self.rng.random() < 0.2:
            return None
        strategy = self.rng.choice(["future", "final", "episode"])
        ending = reached if self.rng.random() < 0.5 else None
        return pyrl.Hindsight(distance, strategy=strategy, share=1, compute_terminated=ending)

    def sequences(self):
        if self.model.stored and not self.buffer.storage_device:
            hindsight = self.hindsight()
            found = self.buffer.sample_sequences(*self.rng.integers(1, [5, 9]), hindsight)
            self.model.check_sequences(found, self.beta, self.scaling, hindsight)
            self.seen_ids += found.id[found.mask].tolist()

    def export(self):
        ends = [None if end > 20 else end for end in self.rng.integers(-20, 30, 2).tolist()]
        self.model.check_export(self.buffer.export(*ends), *ends)

    def update(self):
        if self.prioritized and self.seen_ids:
            ids = self.rng.choice(self.seen_ids[-80:], size=self.rng.integers(1, 20))
            errors = self.rng.normal(size=len(ids)) * 3
            self.buffer.update_priorities(ids, errors)
            self.model.update(ids.tolist(), errors.tolist())
            self.buffer.beta = self.beta = float(self.rng.random())

    def end_episodes(self):
        mask = self.rng.random(self.count) < 0.5
        self.buffer.end_episodes(mask if self.envs else mask[0])
        for env in np.flatnonzero(mask):
            self.model.end_episode(env)

    def clear(self):
        self.buffer.clear()
        self.model.clear()

    def reload(self):
        original = self.buffer
        self.buffer = [self.through_file, copy.deepcopy, lambda b: pickle.loads(pickle.dumps(b))][
            self.rng.integers(3)
        ](original)
        assert type(self.buffer) is type(original)
        if len(original):
            assert_same_batch(self.buffer.sample(16), original.sample(16))

    def through_file(self, buffer):
        buffer.save(self.path)
        return pyrl.ReplayBuffer.load(self.path, directory=buffer.directory)

    def run(self, path):
        self.path = path
        chances = {"add": 40, "extend": 8, "sample": 15, "update": 15, "end_episodes": 5}
        chances |= {"clear": 1, "reload": 6, "sequences": 8, "export": 2}
        for name in self.rng.choice(list(chances), 120, p=np.array(list(chances.values())) / 100):
            getattr(self, name)()
            assert len(self.buffer) == len(self.model.stored)


@pytest.mark.parametrize("seed", range(168))
def test_random_operations_agree_with_the_model(storage, seed, tmp_path):
    Scenario(seed).run(tmp_path / "buffer")


@pytest.mark.parametrize("seed", range(32))
def test_with_hindsight(seed, tmp_path):
    Scenario(seed, GOAL_SPACES).run(tmp_path / "buffer")


@pytest.mark.parametrize("seed", range(200, 232))
def test_on_disk(seed, tmp_path):
    Scenario(seed, SPACES + GOAL_SPACES, directory=tmp_path / "disk").run(tmp_path / "buffer")
