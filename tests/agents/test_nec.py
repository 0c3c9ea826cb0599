import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import pyrl
from tests.agents.toys import Chain, Forever, small, state


def test_the_defaults_learn_cartpole():
    """Random play scores about 22."""
    assert pyrl.NEC("CartPole-v1", seed=0, train_every=16).learn(8000).evaluate(5).mean > 80


def test_a_state_has_one_entry_however_its_key_drifts_or_often_it_comes():
    agent = small(
        "NEC", Chain, gamma=0.5, learning_rate=0.01, memory_alpha=0.5, epsilon_end=0
    ).learn(600)
    assert [len(table) for table in agent.memory] == [3, 3]
    assert agent.memory[1].values.sort().values.tolist() == pytest.approx([0.25, 0.5, 1], abs=0.03)
    assert agent.evaluate(2).returns == (1, 1)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_time_limit_bootstraps_and_a_reset_is_not_stored(mode):
    envs = SyncVectorEnv([lambda: gym.wrappers.TimeLimit(Forever(), 3)] * 2, autoreset_mode=mode)
    agent = small("NEC", envs, gamma=0.5, n_step=2, buffer_size=40, memory_alpha=1).learn(500)
    assert agent.buffer.sample(100).reward == pytest.approx(2, abs=0.01)


def test_every_stored_return_has_its_whole_window_and_is_never_refreshed():
    class Counting(Forever):
        def step(self, action):
            self.obs = self.obs + 1
            return self.obs, float(self.obs[0]), self.obs[0] == 30, False, {}

    agent = small("NEC", Counting, gamma=1, n_step=40, rollout_steps=7).learn(200)
    batch = agent.buffer.sample(2000)
    assert len(agent.buffer) == (200 - 40) // 7 * 7
    assert np.array_equal(batch.reward, [sum(range(int(obs) + 1, 31)) for obs in batch.obs[:, 0]])


def test_the_loss_is_squared_and_reaches_the_network_the_keys_and_the_values():
    agent = small("NEC", "CartPole-v1", memory_learning_rate=0.1).learn(200)
    batch = agent.buffer.sample(16)
    agent.buffer.sample = lambda size: batch
    with torch.no_grad():
        keys = agent.network(torch.from_numpy(batch.obs))
        q = torch.stack([table(keys) for table in agent.memory], 1)[range(16), batch.action]
    watched = [agent.network.mlp.weights, agent.memory[0].keys, agent.memory[0].values]
    before = [tensor.clone() for tensor in watched]
    torch.testing.assert_close(
        agent.replay(0), (q - torch.from_numpy(batch.reward)).square().mean()
    )
    assert not any(map(torch.equal, watched, before))


def test_evaluation_and_prediction_leave_the_memory_alone():
    agent = small("NEC", "CartPole-v1").learn(200)
    before = state(agent)
    agent.evaluate(2), agent.predict(np.zeros((3, 4)))
    assert torch.equal(state(agent), before)
