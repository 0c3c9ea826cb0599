"""Each agent learns. The full scores, over five seeds, are bench/scores.py's job."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import pyrl
from tests.agents.toys import (
    CONTINUOUS,
    DISCRETE,
    IN_PROCESS,
    ON_POLICY,
    Aim,
    Chain,
    Forever,
    small,
)

EVERYTHING = {"prioritized": True, "n_step": 3, "munchausen": True, "categorical": True}
CASES = [(name, {}) for name in IN_PROCESS] + [
    ("SAC", EVERYTHING),
    ("SACv1", EVERYTHING),
    ("TD3", {"categorical": True, "lap": True}),
    ("DDPG", {"pal": True, "normalize_observations": True, "normalize_returns": True}),
    ("Rainbow", {"munchausen": True}),
]


@pytest.mark.parametrize(("name", "options"), CASES)
def test_it_finds_the_best_action_in_a_lopsided_space(name, options):
    options = options | {"learning_rate": 5e-3} | ({"temperature": 0.05} if "SAC" in name else {})
    for continuous in {name in CONTINUOUS, name not in DISCRETE}:
        agent = small(name, Aim(continuous), **options).learn(5000 if name in ON_POLICY else 1200)
        # Ignoring the observation gives -0.5. Munchausen holds the policy back on purpose.
        assert agent.evaluate(10).mean > (-0.25 if "munchausen" in options else -0.08)


@pytest.mark.parametrize(
    ("name", "env", "steps", "at_least"),
    [
        ("DQN", "CartPole-v1", 20_000, 100),
        ("PPO", "CartPole-v1", 20_000, 150),
        ("A2C", "CartPole-v1", 20_000, 100),
    ],
)
def test_the_defaults_learn(name, env, steps, at_least):
    """Random play scores about 22."""
    assert getattr(pyrl, name)(env, seed=0).learn(steps).evaluate(5).mean > at_least


@pytest.mark.parametrize("name", CONTINUOUS)
def test_the_presets_swing_the_pendulum_up(name):
    """Random play scores about -1,200."""
    agent = getattr(pyrl, name).from_preset("Pendulum-v1", seed=0, schedule_steps=20_000)
    assert agent.learn(7000).evaluate(5).mean > -500


@pytest.mark.parametrize(
    "options",
    [
        {"double": False, "n_step": 1},
        {"dueling": True, "prioritized": True, "n_step": 1},
        {"tau": 0.3, "loss": "squared"},
        {"categorical": True, "v_min": 0, "v_max": 1, "dueling": True, "n_step": 1},
        {"lap": True, "noisy": True, "n_step": 1},
    ],
)
def test_dqn_finds_the_true_action_values(options):
    options |= {"gamma": 0.5, "learning_rate": 1e-2, "target_every": 10, "train_every": 2}
    agent = small("DQN", Chain, epsilon_end=0.1, **options).learn(1500)
    states = {"at": torch.tensor([1, 2, 3]), "unused": torch.zeros(3, 1)}
    assert agent.predict(Chain.seen(2)) == 6
    assert agent.predict(states).tolist() == [6, 6, 6]
    expected = torch.tensor([[0, 0.25], [0, 0.5], [0, 1]])
    torch.testing.assert_close(agent._q(agent.network(states)), expected, atol=0.06, rtol=0)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("name", ["DQN", "TD3", "A2C", "PPO"])
def test_a_time_limit_is_not_a_termination_and_a_reset_is_not_a_step(name, mode):
    """Both observations are worth 2. Stopping at the limit, or a reset's reward, gives less."""

    def make():
        return gym.wrappers.TimeLimit(Forever(spaces.Box(0, 1, (1,)) if name == "TD3" else None), 3)

    env = make() if mode is None else SyncVectorEnv([make] * 2, copy=False, autoreset_mode=mode)
    options = {"gamma": 0.5, "learning_rate": 1e-2, "learning_rate_floor": 0.01}
    if name not in ON_POLICY:
        options |= {"tau": 0.3, "target_every": 2, "n_step": 2, "train_every": 4}
    agent = small(name, env, **options).learn(2500)
    both = torch.tensor([[0.0], [1.0]])
    critic = agent.network if name == "DQN" else agent.critic
    values = critic(both, agent.actor(both).tanh()) if name == "TD3" else critic(both)
    torch.testing.assert_close(values, torch.full_like(values, 2), atol=0.05, rtol=0)


def test_normalising_rewards_leaves_cartpoles_constant_reward_positive():
    agent = small("DQN", "CartPole-v1", normalize_returns=True, n_step=1).learn(500)
    reward = agent._scaling.batch(agent.buffer.sample(100)).reward
    assert 0.05 < reward.min() == reward.max() < 0.5


class Spot(gym.Env):
    """One step: name the half of a picture that is lit."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape, dtype):
        picture = spaces.Box(0, 255 if dtype == np.uint8 else 1, shape, dtype)
        self.observation_space = spaces.Tuple([picture, spaces.MultiDiscrete([2, 3])])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, picture = int(self.np_random.integers(2)), self.observation_space[0].high.copy()
        np.array_split(picture, 2, axis=1)[self.side][:] = 0
        self.seen = picture, np.array([1, 2])
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.side), True, False, {}


@pytest.mark.parametrize("name", ["DQN", "PPO", "NEC"])
@pytest.mark.parametrize(("shape", "dtype"), [((2, 36, 40), np.uint8), ((6, 6, 3), bool)])
def test_it_learns_from_pictures(name, shape, dtype):
    agent = small(name, Spot(shape, dtype), learning_rate=3e-3 if dtype is bool else 1e-3)
    assert agent.learn(500).evaluate(10).mean == 1
