from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from torch import nn

import pyrl
from tests.replay.helpers import assert_same_batch

QUICK = {"seed": 0, "hidden": 16, "learning_starts": 50, "batch_size": 16}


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
    action_space = spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.obs = getattr(self, "obs", np.zeros(1, np.float32))
        self.obs[:] = 0
        return self.obs, {}

    def step(self, action):
        self.obs[:] = 1 - self.obs
        return self.obs, 1.0, False, False, {}


def weights(agent):
    return torch.nn.utils.parameters_to_vector(agent.network.parameters())


@pytest.mark.parametrize(
    "options",
    [
        {"double": False, "n_step": 1},
        {"dueling": True, "prioritized": True, "n_step": 1},
        {"tau": 0.3},
    ],
)
def test_it_finds_the_true_action_values(options):
    options |= {"gamma": 0.5, "learning_rate": 1e-2, "target_every": 10, "train_every": 2}
    agent = pyrl.DQN(Chain, epsilon_end=0.1, **QUICK, **options).learn(1500)
    states = {"at": torch.tensor([1, 2, 3]), "unused": torch.zeros(3, 1)}
    expected = torch.tensor([[0, 0.25], [0, 0.5], [0, 1]])
    torch.testing.assert_close(agent.network(states), expected, atol=0.06, rtol=0)
    assert agent.predict(Chain.seen(2)) == 6
    assert agent.predict(states).tolist() == [6, 6, 6]
    assert agent.evaluate(3).returns == (1, 1, 1)


def test_a_time_limit_is_not_a_termination_and_reused_arrays_are_copied():
    env = gym.wrappers.TimeLimit(Forever(), 3)
    agent = pyrl.DQN(env, gamma=0.5, learning_rate=1e-2, target_every=10, **QUICK).learn(1500)
    assert agent.network(torch.tensor([[0.0], [1.0]])).flatten().tolist() == pytest.approx(
        [2, 2], 0.02
    )
    batch = agent.buffer.sample(200)
    steps = -batch.discount.log2()
    assert (batch.next_obs[:, 0] == (batch.obs[:, 0] + steps) % 2).all()


def test_the_defaults_learn_cartpole():
    """Random play scores about 22. The full score, over five seeds, is bench/scores.py's job."""
    assert pyrl.DQN("CartPole-v1", seed=0).learn(20_000).evaluate(5).mean > 100


@pytest.mark.parametrize("mode", AutoresetMode)
def test_steps_and_updates_are_counted_over_all_environments(mode):
    envs = SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 3, copy=False, autoreset_mode=mode)
    reports = []
    agent = pyrl.DQN(envs, train_every=10, gradient_steps=2, n_step=1, **QUICK)
    agent.learn(1100, reports.append)
    assert 1100 <= agent.steps == len(agent.buffer) == reports[-1].steps < 1103
    assert agent.updates == (110 - 5) * 2
    assert reports[0].return_mean == reports[0].length_mean
    assert agent.buffer.sample(2000).reward.min() == 1
    assert len(agent.evaluate(4).returns) == 4


def test_a_seed_fixes_the_run_and_leaves_global_generators_alone():
    before = torch.get_rng_state()
    whole = pyrl.DQN("CartPole-v1", prioritized=True, **QUICK).learn(400)
    halves = pyrl.DQN("cartpole-v1", prioritized=True, schedule_steps=400, **QUICK).learn(200)
    halves.evaluate(1)
    assert torch.equal(weights(halves.learn(200)), weights(whole))
    assert torch.equal(torch.get_rng_state(), before)
    other = pyrl.DQN("CartPole-v1", prioritized=True, **QUICK | {"seed": 1}).learn(400)
    assert not torch.equal(weights(other), weights(whole))


def test_schedules_hold_at_their_end():
    agent = pyrl.DQN("CartPole-v1", prioritized=True, **QUICK).learn(100).learn(200)
    assert agent.config.schedule_steps == 100
    assert agent.optimizer.param_groups[0]["lr"] == pytest.approx(1e-4)
    assert agent.buffer.beta == 1


def test_importance_weights_reach_the_loss():
    agent = pyrl.DQN("CartPole-v1", **QUICK).learn(20)
    batch, before = agent.buffer.sample(8), weights(agent)
    loss, error = agent.update(batch._replace(weight=torch.zeros(8)), 0)
    assert loss == 0
    assert error.abs().min() > 0
    assert torch.equal(weights(agent), before)


def test_a_checkpoint_holds_weights_optimiser_buffer_and_generators(tmp_path):
    agent = pyrl.DQN("CartPole-v1", prioritized=True, dueling=True, **QUICK).learn(300)
    agent.save(tmp_path / "agent")
    loaded = pyrl.load(tmp_path / "agent")
    assert (loaded.config, loaded.steps) == (agent.config, 300)
    assert_same_batch(loaded.buffer.sample(8), agent.buffer.sample(8))
    agent._start_episodes()
    assert torch.equal(weights(loaded.learn(500)), weights(agent.learn(500)))


def test_a_version_1_checkpoint_opens_whole():
    agent = pyrl.load(Path(__file__).parents[1] / "data" / "checkpoint-v1.pyrl")
    assert (agent.steps, agent.updates, len(agent.buffer)) == (100, 13, 20)
    assert agent.network(torch.ones(1, 4))[0].tolist() == pytest.approx(
        [0.470889, 0.117658], abs=1e-5
    )
    assert {int(state["step"]) for state in agent.optimizer.state.values()} == {13}
    assert agent.learn(20).updates == 18


def test_your_own_environment_and_module_are_asked_for_again(tmp_path):
    def network():
        return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))

    agent = pyrl.DQN(gym.make("CartPole-v1"), network=network(), **QUICK).learn(100)
    agent.save(path := tmp_path / "agent")
    with pytest.raises(ValueError, match="your own environment"):
        pyrl.load(path)
    with pytest.raises(ValueError, match="your own modules"):
        pyrl.load(path, "CartPole-v1")
    with pytest.raises(ValueError, match="saved with the observation"):
        pyrl.load(path, "Acrobot-v1", network=network())
    loaded = pyrl.load(path, "CartPole-v1", network=network())
    assert torch.equal(loaded.network[1].running_mean, agent.network[1].running_mean)


@pytest.mark.parametrize("prioritized", [False, True])
def test_a_nan_loss_is_an_error_and_never_replaces_a_checkpoint(tmp_path, prioritized):
    agent = pyrl.DQN("CartPole-v1", prioritized=prioritized, **QUICK).learn(100)
    agent.save(tmp_path / "agent")
    agent.network.mlp.layers[-1].bias.data.fill_(torch.nan)
    with pytest.raises(FloatingPointError, match="the loss became NaN"):
        agent.learn(100)
    with pytest.raises(FloatingPointError, match="not saved"):
        agent.save(tmp_path / "agent")
    assert pyrl.load(tmp_path / "agent").steps == 100


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulum-v1", {}, "needs a Discrete action space"),
        ("CartPol-v1", {}, "cannot make 'CartPol-v1'"),
        (7, {}, "env: expected an id"),
        (Chain(), {"num_envs": 2}, "pass an id or a factory"),
        ("CartPole-v1", {"lerning_rate": 1}, "did you mean learning_rate"),
        ("CartPole-v1", {"learning_rate": 0}, "learning_rate"),
        ("CartPole-v1", {"hidden": (8, 0)}, "hidden"),
        ("CartPole-v1", {"double": "perhaps"}, "double"),
        ("CartPole-v1", {"gamma": None}, "gamma"),
    ],
)
def test_bad_arguments_are_named(env, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pyrl.DQN(env, **options)


def test_predict_refuses_what_is_not_an_observation():
    agent = pyrl.DQN(Chain, **QUICK)
    for obs in (Chain.seen(0), Chain.seen(1.5), Chain.seen([1, 2]), {"at": 1}, [1]):
        with pytest.raises(ValueError, match="obs"):
            agent.predict(obs)


def test_your_environment_is_never_closed_and_its_class_never_changed():
    env = Chain()
    env.close = lambda: pytest.fail("closed")
    agent = pyrl.DQN(env, **QUICK).learn(10)
    agent.evaluate(1)
    agent._collector.envs.close()
    assert "autoreset_mode" not in Chain.metadata


def test_an_endless_evaluation_is_an_error():
    with pytest.raises(ValueError, match="did not end within 50 steps"):
        pyrl.DQN(Forever).evaluate(max_steps=50)
