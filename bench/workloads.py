"""The data that every contestant is given."""

import copy
import functools
from dataclasses import dataclass
from itertools import pairwise

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from torch import nn

EPISODE = 1000
ACTIONS = spaces.Box(-1, 1, (6,))


@dataclass(frozen=True)
class Workload:
    capacity: int = 1_000_000
    envs: int = 1
    dict_obs: bool = False
    nested: bool = False
    prioritized: bool = False
    n_step: int = 1
    tensors: bool = False

    @property
    def space(self):
        if not self.dict_obs:
            return spaces.Box(-np.inf, np.inf, (17,))
        sizes = {"goal": 3, "joints": 10, "touch": 4}
        return spaces.Dict({key: spaces.Box(-np.inf, np.inf, (n,)) for key, n in sizes.items()})


@dataclass
class Steps:
    """Arrays of shape (T, envs, ...). Observations are dicts; a plain one has the key "obs"."""

    obs: dict
    action: np.ndarray
    reward: np.ndarray
    next_obs: dict
    terminated: np.ndarray
    truncated: np.ndarray


@functools.lru_cache(maxsize=2)
def random_steps(count, envs, dict_obs):
    """Episodes of 1,000 steps, each starting from a fresh observation."""
    rng = np.random.default_rng(0)
    space = Workload(dict_obs=dict_obs).space
    obs, next_obs = {}, {}
    for key, part in space.items() if dict_obs else [("obs", space)]:
        path = rng.random((count + 1, envs, *part.shape), np.float32)
        obs[key], next_obs[key] = path[:-1].copy(), path[1:]
        obs[key][::EPISODE] += 1
    truncated = np.zeros((count, envs), bool)
    truncated[EPISODE - 1 :: EPISODE] = True
    action = rng.random((count, envs, 6), np.float32)
    reward = rng.random((count, envs), np.float32)
    return Steps(obs, action, reward, next_obs, np.zeros_like(truncated), truncated)


@functools.cache
def pong_episodes(steps):
    """Random play with the standard preprocessing. Each episode's frames start with its reset
    frame four times, so frames[t : t + 4] is the observation before step t."""
    import ale_py

    gym.register_envs(ale_py)
    env = gym.wrappers.AtariPreprocessing(gym.make("ALE/Pong-v5", frameskip=1))
    env.action_space.seed(0)
    episodes = []
    while steps > 0:
        frames, ended = [env.reset(seed=len(episodes))[0]] * 4, False
        while not ended:
            frame, _, terminated, truncated, _ = env.step(env.action_space.sample())
            frames.append(frame)
            ended = terminated or truncated
        episodes.append(np.stack(frames))
        steps -= len(frames) - 4
    return episodes


def pong_steps(count, distinct=20_000):
    """(obs, next_obs, terminated) for `count` steps, repeating about `distinct` recorded ones."""
    while True:
        for frames in pong_episodes(distinct):
            for t in range(len(frames) - 4):
                if (count := count - 1) < 0:
                    return
                yield frames[t : t + 4], frames[t + 1 : t + 5], t + 5 == len(frames)


def target_and_source(count, widths, device="cpu"):
    """Two copies of `count` networks with those layer widths."""
    layers = [nn.Linear(*pair, device=device) for _ in range(count) for pair in pairwise(widths)]
    return copy.deepcopy(nn.Sequential(*layers)), nn.Sequential(*layers)
