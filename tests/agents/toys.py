"""Small environments whose true values are known."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

import pyrl
from pyrl.training import checkpoint


class Chain(gym.Env):
    """Action 6 moves right, and action 5 ends the episode. The third move pays 1 and ends it."""

    observation_space = spaces.Dict(at=spaces.Discrete(4, start=1), unused=spaces.Box(0, 1, (1,)))
    action_space = spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        self.at = 1
        return self.seen(self.at), {}

    @staticmethod
    def seen(at):
        return {"at": at, "unused": np.zeros(1, np.float32)}

    def step(self, action):
        self.at += int(action == 6)
        return self.seen(self.at), float(self.at == 4), action == 5 or self.at == 4, False, {}


class Forever(gym.Env):
    """Pays 1 a step, and writes every observation into one array."""

    observation_space = spaces.Box(0, 9, (1,))

    def __init__(self, action_space=None):
        self.action_space = action_space or spaces.Discrete(1)
        self.obs = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.obs[:] = 0
        return self.obs, {}

    def step(self, action):
        self.obs[:] = 1 - self.obs
        return self.obs, 1.0, False, False, {}


class Aim(gym.Env):
    """One step: see a side, and answer with that side's point of a lopsided box, or its number."""

    observation_space = spaces.Box(-1, 1, (1,))
    POINTS = np.array([[[2.5], [-8]], [[3.5], [-2]]])

    def __init__(self, continuous):
        box = spaces.Box(np.array([[2.0], [-10]]), np.array([[4.0], [0]]), dtype=np.float64)
        self.action_space = box if continuous else spaces.Discrete(2, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return np.array([2 * self.side - 1], np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if isinstance(self.action_space, spaces.Discrete):
            miss = abs(action + 1 - self.side)
        else:
            miss = (((action - self.POINTS[self.side]) / [[1], [5]]) ** 2).sum()
        return np.zeros(1, np.float32), -float(miss), True, False, {}


class BitFlipping(gym.Env):
    """Andrychowicz et al.'s task: flip one bit a step, and pay 1 until all match a random goal."""

    def __init__(self, bits=15):
        self.bits, self.action_space = bits, spaces.Discrete(bits)
        row = spaces.MultiBinary(bits)
        self.observation_space = spaces.Dict(achieved_goal=row, desired_goal=row)

    def seen(self):
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.left = self.bits
        return self.seen(), {}

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0

    def step(self, action):
        self.state[action] ^= 1
        self.left -= 1
        solved = bool((self.state == self.goal).all())
        return self.seen(), solved - 1.0, solved, self.left == 0, {}


DISCRETE, CONTINUOUS = ["DQN", "Rainbow"], ["DDPG", "TD3", "SAC", "SACv1"]
ON_POLICY = ["A2C", "PPO"]
IN_PROCESS = DISCRETE + CONTINUOUS + ON_POLICY


def small(name, env, **options):
    base = {"seed": 0, "hidden": 16}
    if name in DISCRETE + CONTINUOUS:
        base |= {"learning_starts": 50, "batch_size": 16, "v_min": -3, "v_max": 3, "atoms": 13}
    if name == "NEC":
        base |= {"learning_starts": 50, "batch_size": 16, "n_step": 6, "rollout_steps": 8}
        base |= {"key_size": 8, "neighbours": 5}
    if name == "PPO":
        base |= {"rollout_steps": 48, "batch_size": 32, "epochs": 2}
    return getattr(pyrl, name)(env, **base | options)


def state(agent):
    """Every weight, moment and statistic."""
    tensors = checkpoint.tensors_of(agent._parts() | {"scaling": agent._scaling})
    return torch.cat([tensor.flatten().double() for tensor in tensors.values()])
