import gymnasium as gym
import numpy as np
import pytest
import torch

import pyrl
from tests.agents.toys import BitFlipping, small, state


def test_dqn_solves_fifteen_bits_with_hindsight_and_not_without():
    def solved(**options):
        agent = pyrl.DQN(BitFlipping, seed=0, num_envs=8, n_step=1, **options).learn(40_000)
        return np.mean(np.array(agent.evaluate(100).returns) > -15)

    assert solved(hindsight="future") > 0.9
    assert solved() < 0.1


class Sliding(BitFlipping):
    def __init__(self):
        super().__init__(3)
        self.action_space = gym.spaces.Box(-1, 1, (3,))

    def step(self, action):
        return super().step(action.argmax())


@pytest.mark.parametrize("name", ["Rainbow", "SAC", "TD3"])
def test_it_combines_with_priorities_disk_and_checkpoints(name, tmp_path):
    env = (lambda: BitFlipping(3)) if name == "Rainbow" else Sliding
    options = {"hindsight": True, "prioritized": True, "num_envs": 2, "n_step": 2}
    agent = small(name, env, buffer_directory=tmp_path / "disk", **options).learn(100)
    agent.save(tmp_path / "agent")
    loaded = pyrl.load(tmp_path / "agent", env)
    assert loaded.buffer.directory == agent.buffer.directory == tmp_path / "disk"
    assert torch.equal(state(loaded.learn(40)), state(agent.learn(40)))
    (tmp_path / "disk").rmdir()
    assert pyrl.load(tmp_path / "agent", env).buffer.directory is None


def test_new_rewards_are_transformed_as_stored_ones_are(caplog):
    agent = small("DQN", BitFlipping, hindsight="final", reward_scale=3, n_step=1).learn(45)
    assert set(agent.buffer.sample(200, agent._hindsight).reward.tolist()) == {-3, 0}
    assert not caplog.text


def test_an_unsuitable_environment_is_reported(caplog):
    with pytest.raises(ValueError, match="compute_reward"):
        pyrl.DQN("CartPole-v1", hindsight="future")
    doubled = gym.wrappers.TransformReward(BitFlipping(), lambda reward: 2 * reward)
    small("DQN", doubled, hindsight="future").learn(3)
    assert caplog.text.count("rewards disagree") == 1
