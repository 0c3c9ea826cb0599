import copy
import gc
import signal
import weakref

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from torch import nn

import pyrl
from pyrl import presets
from pyrl.agents import ALGORITHMS, agent_class
from tests.agents.toys import Chain, Forever, small, state


@pytest.mark.parametrize("mode", AutoresetMode)
def test_steps_and_updates_are_counted_over_all_environments(mode):
    envs = SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 3, copy=False, autoreset_mode=mode)
    reports = []
    agent = small("DQN", envs, train_every=10, gradient_steps=2, n_step=1)
    agent.learn(1100, reports.append)
    assert 1100 <= agent.steps == len(agent.buffer) == reports[-1].steps < 1103
    assert agent.updates == (110 - 5) * 2
    assert reports[0].return_mean == reports[0].length_mean
    assert agent.buffer.sample(2000).reward.min() == 1
    assert len(agent.evaluate(4).returns) == 4


def test_schedules_hold_at_their_end():
    agent = small(
        "SAC", "Pendulum-v1", prioritized=True, learning_rate_floor=0.1, critic_learning_rate=0.01
    )
    agent.learn(100).learn(200)
    assert agent.config.schedule_steps == 100
    rates = [each.param_groups[0]["lr"] for each in (agent.actor_optimizer, agent.critic_optimizer)]
    assert rates == pytest.approx([3e-5, 1e-3])
    assert agent.buffer.beta == 1


def test_periodic_evaluation_and_stopping_from_a_callback():
    agent, reports = small("A2C", "CartPole-v1"), []

    def callback(report):
        reports.append((report.steps, report.eval_return_mean is not None))
        if report.steps >= 1400:
            agent.stop()

    agent.learn(1e6, callback, eval_every=700, eval_episodes=1)
    assert reports == [(700, True), (1000, False), (1400, True)]
    assert torch.equal(state(agent), state(small("A2C", "CartPole-v1").learn(1400)))


def test_ctrl_c_waits_for_the_end_of_the_step():
    class Interrupting(gym.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == 70:
                signal.raise_signal(signal.SIGINT)
            return self.env.step(action)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    agent = small("SAC", Interrupting(gym.make("Pendulum-v1")))
    with pytest.raises(KeyboardInterrupt):
        agent.learn(100)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert torch.equal(state(agent.learn(30)), state(small("SAC", "Pendulum-v1").learn(100)))


@pytest.mark.parametrize(
    ("options", "stored"),
    [({"reward_scale": 3, "reward_clip": 2}, 2), ({"reward_sign": True, "reward_scale": 0.5}, 0.5)],
)
def test_rewards_are_transformed_for_learning_and_reported_raw(options, stored):
    env, reports = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda r: 7 * r), []
    agent = small("DQN", env, n_step=1, **options).learn(100, reports.append)
    assert set(agent.buffer.sample(50).reward) == {stored}
    assert reports[0].return_mean == pytest.approx(7 * reports[0].length_mean)


def test_running_statistics_are_those_of_all_observations():
    agent = small("DQN", "CartPole-v1", normalize_observations=True, num_envs=3).learn(300)
    batch = agent.buffer.sample(20_000)
    seen = batch.obs[np.unique(batch.id, return_index=True)[1]]
    _, mean, variance = agent._scaling.boxes[0].state
    np.testing.assert_allclose([mean, variance], [seen.mean(0), seen.var(0)], atol=1e-5)
    before = state(agent)
    agent.evaluate(1), agent.predict(seen)
    assert torch.equal(state(agent), before)


def test_clipped_rewards_give_a_categorical_support():
    assert pyrl.Rainbow("CartPole-v1", reward_clip=1, gamma=0.5).config.support() == (-2, 2)


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))

    def forward(self, obs, action):
        return self.layers(torch.cat([obs, action], 1))


def own_modules(name):
    torso = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8))
    return {
        "DDPG": {"actor": nn.Linear(3, 1), "critic": Critic()},
        "TD3": {"encoder": torso},
        "SAC": {"critic": (Critic(), Critic())},
        "SACv1": {"actor": nn.Linear(3, 2), "value": nn.Linear(3, 1)},
        "A2C": {"encoder": torso},
        "PPO": {key: nn.Sequential(torso, nn.Linear(8, 1)) for key in ("actor", "critic")},
    }[name]


@pytest.mark.parametrize("name", ["DDPG", "TD3", "SAC", "SACv1", "A2C", "PPO"])
def test_your_own_modules_are_trained_in_place_and_loaded_again(name, tmp_path):
    given = own_modules(name)
    modules = nn.ModuleList(
        m for each in given.values() for m in (each if isinstance(each, tuple) else [each])
    )
    before = copy.deepcopy(modules.state_dict())
    agent = small(name, "Pendulum-v1", **given).learn(100)
    for key, value in modules.state_dict().items():
        assert not torch.equal(value, before[key]) or key.endswith("bias")
    agent.save(tmp_path / "agent")
    loaded = pyrl.load(tmp_path / "agent", **own_modules(name))
    assert torch.equal(state(loaded.learn(60)), state(agent.learn(60)))


@pytest.mark.parametrize(
    ("name", "env", "options", "message"),
    [
        ("DQN", "Pendulum-v1", {}, "DQN needs a Discrete action space"),
        ("AsyncQ", "Pendulum-v1", {}, "AsyncQ needs a Discrete action space"),
        ("TD3", "CartPole-v1", {}, "TD3 needs a Box action space"),
        ("PPO", Forever(gym.spaces.MultiBinary(2)), {}, "needs a Discrete or Box action space"),
        ("DQN", "CartPol-v1", {}, "cannot make 'CartPol-v1'"),
        ("DQN", 7, {}, "env: expected an id"),
        ("DQN", Chain(), {"num_envs": 2}, "pass an id or a factory"),
        ("DQN", "CartPole-v1", {"lerning_rate": 1}, "did you mean learning_rate"),
        ("PPO", "CartPole-v1", {"buffer_size": 1}, "unknown option 'buffer_size'"),
        ("DQN", "CartPole-v1", {"learning_rate": 0}, "learning_rate"),
        ("SAC", "Pendulum-v1", {"batch_size": 0}, "batch_size"),
        ("DQN", "CartPole-v1", {"hidden": (8, 0)}, "hidden"),
        ("DQN", "CartPole-v1", {"double": "perhaps"}, "double"),
        ("DQN", "CartPole-v1", {"gamma": None}, "gamma"),
        ("Rainbow", "CartPole-v1", {}, "v_min and v_max"),
        ("Rainbow", "CartPole-v1", {"v_min": 1, "v_max": 1}, "v_min: expected less"),
        ("DQN", "CartPole-v1", {"pal": True, "prioritized": True}, "pal: it needs uniform"),
        ("DQN", "CartPole-v1", {"noisy": True, "network": nn.Linear(4, 2)}, "noisy: it shapes"),
        ("DQN", "CartPole-v1", {"encoder": nn.Flatten(), "network": nn.Linear(4, 2)}, "encoder"),
        ("SAC", "Pendulum-v1", {"critic": Critic()}, "critic: expected a pair"),
        ("DQN", "CartPole-v1", {"network": nn.Linear(4, 3)}, r"network: expected shape \(\d+, 2\)"),
    ],
)
def test_bad_arguments_are_named(name, env, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(pyrl, name)(env, **options).learn(100)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_preset_is_a_valid_config(algorithm):
    tables = presets.tables(algorithm)
    assert tables
    for table in tables.values():
        assert table.pop("steps") > 0
        agent_class(algorithm).config_class.from_options(table)


def test_predict_refuses_what_is_not_an_observation():
    agent = small("DQN", Chain)
    for obs in (Chain.seen(0), Chain.seen(1.5), Chain.seen([1, 2]), {"at": 1}, [1]):
        with pytest.raises(ValueError, match="obs"):
            agent.predict(obs)


def test_your_environment_is_never_closed_and_its_class_never_changed():
    env = Chain()
    env.close = lambda: pytest.fail("closed")
    agent = small("DQN", env).learn(10)
    agent.evaluate(1)
    agent._collector.envs.close()
    assert "autoreset_mode" not in Chain.metadata


def test_an_endless_evaluation_is_an_error():
    with pytest.raises(ValueError, match="did not end within 50 steps"):
        pyrl.DQN(Forever).evaluate(max_steps=50)


def test_an_agents_buffer_is_freed_with_it():
    gc.disable()
    try:
        buffer = weakref.ref(small("SAC", "Pendulum-v1").learn(60).buffer)
        assert buffer() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(("name", "env"), [("Rainbow", "CartPole-v1"), ("SAC", "Pendulum-v1")])
def test_a_deep_copy_goes_on_alike_and_apart(name, env):
    agent = small(name, env, normalize_observations=True).learn(70)
    twin = copy.deepcopy(agent)
    assert torch.equal(state(agent.learn(40)), state(twin.learn(40)))
