"""Tianshou's DQN with pyrl's prioritized buffer."""

import gymnasium as gym
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils.net.common import Net

from pyrl.adapters.tianshou import PrioritizedVectorReplayBuffer  # was: from tianshou.data


def new_algorithm():
    network = Net(state_shape=4, action_shape=2, hidden_sizes=[64, 64])
    policy = DiscreteQLearningPolicy(
        model=network, action_space=gym.spaces.Discrete(2), eps_training=0.1
    )
    optim = AdamOptimizerFactory(lr=1e-3)
    return DQN(policy=policy, optim=optim, n_step_return_horizon=3, target_update_freq=100)


def train(algorithm, buffer, steps):
    envs = DummyVectorEnv([lambda: gym.make("CartPole-v1")] * 4)
    envs.seed(0)
    collector = Collector(algorithm, envs, buffer, exploration_noise=True)
    collector.reset(reset_buffer=False)
    settings = OffPolicyTrainerParams(
        training_collector=collector,
        max_epochs=1,
        epoch_num_steps=steps,
        collection_step_num_env_steps=20,
        update_step_num_gradient_steps_per_sample=0.25,
        show_progress=False,
        verbose=False,
    )
    algorithm.create_trainer(settings).run(reset_collectors=False)


if __name__ == "__main__":
    buffer = PrioritizedVectorReplayBuffer(20_000, 4, alpha=0.6, beta=0.4)
    train(new_algorithm(), buffer, 1000)
    print("stored", len(buffer), "steps")
