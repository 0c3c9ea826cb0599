"""A single-file DQN that calls its buffer as CleanRL's scripts do."""

import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from pyrl.adapters.cleanrl import ReplayBuffer  # was: from cleanrl_utils.buffers

envs = gym.make_vec("CartPole-v1", 1, "sync", vector_kwargs={"autoreset_mode": "SameStep"})


def new_buffer(buffer_class=ReplayBuffer):
    spaces = envs.single_observation_space, envs.single_action_space
    return buffer_class(20_000, *spaces, "cpu", handle_timeout_termination=False)


def train(buffer, steps):
    rng = np.random.default_rng(0)
    online = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 2))
    optimizer = torch.optim.Adam(online.parameters(), 1e-3)
    obs, _ = envs.reset(seed=0)
    for step in range(steps):
        greedy = online(torch.from_numpy(obs)).argmax(1).numpy()
        action = rng.integers(2, size=1) if rng.random() < 0.1 else greedy
        next_obs, reward, terminated, truncated, infos = envs.step(action)
        final = np.stack(infos["final_obs"]) if terminated[0] or truncated[0] else next_obs
        buffer.add(obs, final, action, reward, terminated, infos)
        obs = next_obs

        if step % 200 == 0:
            target = copy.deepcopy(online).requires_grad_(False)
        if step % 4 == 0:
            batch = buffer.sample(128)
            later = target(batch.next_observations).amax(1, keepdim=True) * (1 - batch.dones)
            value = online(batch.observations).gather(1, batch.actions)
            optimizer.zero_grad()
            (batch.rewards + 0.99 * later - value).square().mean().backward()
            optimizer.step()
    return online


if __name__ == "__main__":
    buffer = new_buffer()
    train(buffer, 2000)
    print("stored", buffer.size(), "steps")
