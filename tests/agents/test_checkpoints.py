from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

import pyrl
from tests.agents.toys import CONTINUOUS, IN_PROCESS, small, state

DATA = Path(__file__).parents[1] / "data"
STATEFUL = {"normalize_observations": True, "normalize_returns": True, "num_envs": 3}


def env_for(name):
    return "Pendulum-v1" if name in CONTINUOUS else "CartPole-v1"


@pytest.mark.parametrize(
    ("name", "env", "options"),
    [(name, env_for(name), options) for name in IN_PROCESS for options in ({}, STATEFUL)]
    + [
        ("PPO", "MountainCarContinuous-v0", {}),
        ("DQN", "Acrobot-v1", {"prioritized": True, "buffer_size": 100}),
        ("DQN", "FrozenLake-v1", {}),
        ("NEC", "CartPole-v1", {"memory_size": 60}),
        ("NEC", "Acrobot-v1", STATEFUL),
    ],
)
def test_saving_loading_and_continuing_equals_not_stopping(name, env, options, tmp_path, caplog):
    before = torch.get_rng_state()
    whole = small(name, env, **options).learn(420)
    agent = small(name, env.lower(), schedule_steps=420, **options)
    for steps in (0, 21, 210, 189):
        if steps:
            agent.learn(steps).evaluate(1)
        for _ in range(2):
            agent.save(tmp_path / "agent")
            agent = pyrl.load(tmp_path / "agent")
    assert (agent.config, agent.steps, agent.updates) == (whole.config, 420, whole.updates)
    assert torch.equal(state(agent), state(whole))
    assert not torch.equal(state(small(name, env, seed=1, **options).learn(420)), state(whole))
    assert torch.equal(torch.get_rng_state(), before)
    assert not caplog.records


def test_an_episode_that_cannot_be_replayed_starts_anew_and_says_so(tmp_path, caplog):
    drift = iter(range(1000))

    def make():
        env = gym.make("Pendulum-v1")
        return gym.wrappers.TransformObservation(
            env, lambda obs: obs + next(drift), env.observation_space
        )

    small("SAC", make, n_step=3).learn(10).save(tmp_path / "agent")
    batch = pyrl.load(tmp_path / "agent", make).learn(5).buffer.sample(500)
    assert "replaying it gave another observation" in caplog.text
    assert set(batch.discount[batch.id == 9]) == {np.float32(0.99)}

    small("PPO", gym.make_vec("CartPole-v1", 2)).learn(10).save(tmp_path / "agent")
    assert pyrl.load(tmp_path / "agent", gym.make_vec("CartPole-v1", 2)).learn(200).updates
    assert "it could not be saved" in caplog.text


def test_a_version_1_checkpoint_opens_whole():
    agent = pyrl.load(DATA / "checkpoint-v1.pyrl")
    assert (agent.steps, agent.updates, len(agent.buffer)) == (100, 13, 20)
    assert agent.network(torch.ones(1, 4))[0].tolist() == pytest.approx(
        [0.470889, 0.117658], abs=1e-5
    )
    moments = agent.optimizer.moments()
    assert moments["0/step"] == 13
    assert moments["0/exp_avg_sq"].sum() > 0
    assert agent.learn(20).updates == 18


def test_version_1_moments_stay_with_their_weights():
    from pyrl.training.migrations import from_version_1

    layers = {"mlp.layers.0.weight": torch.randn(3, 2), "mlp.layers.0.bias": torch.randn(3)}
    tensors = {
        f"{part}/{key}": value for part in ("network", "target") for key, value in layers.items()
    }
    for index, value in enumerate(layers.values()):
        tensors |= {f"adam/{index}/{key}": value for key in ("exp_avg", "exp_avg_sq", "step")}
    header, tensors = from_version_1({"config": {"hidden": []}, "own_networks": []}, tensors)
    assert torch.equal(tensors["adam/0/exp_avg"], tensors["network/mlp.weights"])
    assert header["config"]["preprocess"] is False


def batch_normed():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))


def test_a_version_1_checkpoint_with_your_own_network_opens_whole():
    network = batch_normed()
    agent = pyrl.load(DATA / "checkpoint-v1-own-network.pyrl", network=network)
    assert network(torch.ones(1, 4))[0].tolist() == pytest.approx([0.411737, -0.626209], abs=1e-5)
    assert {int(value) for key, value in agent.optimizer.moments().items() if "step" in key} == {13}


def test_a_version_2_checkpoint_opens_whole(caplog):
    agent = pyrl.load(DATA / "checkpoint-v2.pyrl")
    assert (agent.steps, agent.updates, agent._rollout.added) == (20, 2, 20)
    assert agent.predict([1, 0, 1]) == pytest.approx([-0.071006], abs=1e-5)
    assert agent.learn(4).updates == 3


def test_your_own_environment_and_module_are_asked_for_again(tmp_path):
    small("DQN", gym.make("CartPole-v1"), network=batch_normed()).learn(100).save(
        path := tmp_path / "agent"
    )
    with pytest.raises(ValueError, match="your own environment"):
        pyrl.load(path)
    with pytest.raises(ValueError, match="your own modules"):
        pyrl.load(path, "CartPole-v1", network=None)
    with pytest.raises(ValueError, match="saved with the observation"):
        pyrl.load(path, "Acrobot-v1", network=batch_normed())


@pytest.mark.parametrize(
    ("name", "part"),
    [(name, "network" if name in ("DQN", "Rainbow") else "critic") for name in IN_PROCESS]
    + [("SAC", "actor"), ("PPO", "actor"), ("NEC", "network")],
)
def test_a_nan_is_an_error_and_never_replaces_a_checkpoint(tmp_path, name, part):
    agent = small(name, env_for(name)).learn(100)
    agent.save(tmp_path / "agent")
    getattr(agent, part).mlp.weights.data.fill_(torch.nan)
    with pytest.raises(FloatingPointError, match=r"became NaN.*lower learning_rate"):
        agent.learn(100)
    with pytest.raises(FloatingPointError, match="not saved"):
        agent.save(tmp_path / "agent")
    assert pyrl.load(tmp_path / "agent").steps == 100
