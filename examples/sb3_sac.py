"""Stable-Baselines3 with pyrl's buffer, and then with real prioritized replay."""

from stable_baselines3 import SAC

from pyrl.adapters import sb3 as fast

small = {"policy_kwargs": {"net_arch": [64, 64]}, "seed": 0}

model = SAC("MlpPolicy", "Pendulum-v1", replay_buffer_class=fast.ReplayBuffer, **small)
model.learn(300)
print("stock SAC stored", model.replay_buffer.size(), "steps")

model = fast.SAC("MlpPolicy", "Pendulum-v1", prioritized=True, n_steps=3, **small)
model.learn(300)
print("prioritized SAC stored", model.replay_buffer.size(), "steps")
