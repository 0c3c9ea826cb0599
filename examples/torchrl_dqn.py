"""TorchRL's DQN loss with pyrl's prioritized sampler."""

import torch
from torchrl.data import TensorDictReplayBuffer
from torchrl.envs import GymEnv
from torchrl.modules import MLP, QValueActor
from torchrl.objectives import DQNLoss, SoftUpdate

from pyrl.adapters.torchrl import LazyTensorStorage, PrioritizedSampler  # was: from torchrl.data


def new_buffer(sampler_class=PrioritizedSampler, storage_class=LazyTensorStorage, capacity=20_000):
    sampler = sampler_class(capacity, alpha=0.6, beta=0.4)
    return TensorDictReplayBuffer(storage=storage_class(capacity), sampler=sampler)


def train(buffer, steps):
    env = GymEnv("CartPole-v1")
    env.set_seed(0)
    actor = QValueActor(MLP(4, 2, num_cells=[64, 64]), spec=env.action_spec)
    loss = DQNLoss(actor, action_space=env.action_spec)
    targets = SoftUpdate(loss, tau=0.01)
    optimizer = torch.optim.Adam(loss.parameters(), 1e-3)
    for _ in range(steps // 100):
        buffer.extend(env.rollout(100, break_when_any_done=False))  # random actions
        for _ in range(25):
            batch = buffer.sample(64)
            optimizer.zero_grad()
            loss(batch)["loss"].backward()
            optimizer.step()
            targets.step()
            buffer.update_tensordict_priority(batch)


if __name__ == "__main__":
    buffer = new_buffer()
    train(buffer, 500)
    print("stored", len(buffer), "steps")
