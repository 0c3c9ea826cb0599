"""A quick check of an installed wheel, for cibuildwheel. Run it from outside the checkout."""

import importlib.util

import gymnasium as gym

import pyrl

buffer = pyrl.PrioritizedReplayBuffer.from_env(gym.make("CartPole-v1"), 9, n_step=2, gamma=0.5)
buffer.add([0] * 4, 0, 1, [1] * 4, False, False)
buffer.add([1] * 4, 0, 2, [2] * 4, True, False)
assert buffer.sample_sequences(64, 2).reward.sum(1).max() == 4
assert pyrl.gae([1.0], [0.5], [2.0], [False], [False], gamma=0.5)[0] == 1.5
if importlib.util.find_spec("torch"):
    assert pyrl.PPO.from_preset("CartPole-v1", seed=0).learn(10_000).evaluate(3).mean > 100
print(f"pyrl {pyrl.__version__} works from {pyrl.__file__}")
