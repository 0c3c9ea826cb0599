import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from tests.replay.helpers import assert_same_batch, box

sb3 = pytest.importorskip("stable_baselines3")
from stable_baselines3.common import buffers  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize  # noqa: E402

from pyrl.adapters import sb3 as ours  # noqa: E402

ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def with_dict_obs(env):
    space = spaces.Dict(state=env.observation_space, sign=spaces.Discrete(2))
    return gym.wrappers.TransformObservation(
        env, lambda obs: {"state": obs, "sign": int(obs[0] > 0)}, space
    )


def make_env(algorithm, n_envs=1, dict_obs=False, normalize=False):
    env = make_vec_env(
        "CartPole-v1" if algorithm in ("DQN", "PPO") else "Pendulum-v1",
        n_envs,
        seed=0,
        env_kwargs={"max_episode_steps": 14},
        wrapper_class=with_dict_obs if dict_obs else None,
    )
    keys = {"norm_obs_keys": ["state"]} if dict_obs else {}
    return VecNormalize(env, clip_reward=0.8, **keys) if normalize else env


def trained(kind, env, steps=150, **options):
    small = {"buffer_size": 60, "learning_starts": 20, "batch_size": 16, "seed": 0, "device": "cpu"}
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    return kind(policy, env, policy_kwargs={"net_arch": [8]}, **small | options).learn(steps)


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters())


@pytest.mark.parametrize("algorithm", ["DQN", "SAC", "TD3"])
@pytest.mark.parametrize(
    "setting",
    [{}, {"n_envs": 3, "normalize": True}, {"n_envs": 3, "normalize": True, "dict_obs": True}],
    ids=["plain", "normalized", "dict"],
)
def test_a_seeded_run_ends_with_the_stock_weights(algorithm, setting):
    kind = getattr(sb3, algorithm)
    stock = trained(kind, make_env(algorithm, **setting))
    fast = trained(kind, make_env(algorithm, **setting), replay_buffer_class=ours.ReplayBuffer)
    assert fast.replay_buffer.full
    assert torch.equal(weights(fast), weights(stock))
    assert_same_batch(*([getattr(m.replay_buffer, name) for name in ARRAYS] for m in (fast, stock)))


def filled(kind, env, steps=40, **options):
    buffer = kind(60, env.observation_space, env.action_space, "cpu", env.num_envs, **options)
    env.seed(0)
    obs, rng = env.reset(), np.random.default_rng(0)
    for t in range(steps):
        action = np.array([t % 2, 0][: env.num_envs])  # one lasts to the time limit, and one falls
        next_obs, reward, done, infos = env.step(action)
        pairs = zip(next_obs, infos, strict=True)
        final = np.stack([info.get("terminal_observation", row) for row, info in pairs])
        buffer.add(obs, final, action, reward * rng.normal(size=len(reward)), done, infos)
        obs = next_obs
    return buffer


def drawn(buffer, env=None):
    np.random.seed(0)  # noqa: NPY002
    return buffer.sample(300, env)


@pytest.mark.parametrize("normalize", [False, True])
def test_n_step_batches_agree_with_stock(normalize):
    normalizer = make_env("DQN", normalize=True) if normalize else None
    if normalizer:
        normalizer.ret_rms.var = 3.0
    stock, fast = (
        drawn(filled(kind, make_env("DQN", 2), n_steps=4, gamma=0.9), normalizer)
        for kind in (buffers.NStepReplayBuffer, ours.ReplayBuffer)
    )
    assert stock.dones.any()
    assert len(stock.discounts.unique()) == 4
    torch.testing.assert_close(fast, stock)


def test_n_steps_demands_gamma():
    with pytest.raises(ValueError, match="gamma"):
        ours.ReplayBuffer(10, box(1), box(1), n_steps=3)


def test_saving_memory_is_accepted_and_timeouts_stay_right():
    plain = filled(ours.ReplayBuffer, make_env("DQN", 2), steps=25)
    saving = filled(ours.ReplayBuffer, make_env("DQN", 2), steps=25, optimize_memory_usage=True)
    assert saving.timeouts.any()
    assert_same_batch(drawn(plain)[:5], drawn(saving)[:5])

    options = {"replay_buffer_class": ours.ReplayBuffer, "optimize_memory_usage": True}
    model = trained(sb3.SAC, make_env("SAC"), steps=10, **options)
    with pytest.warns(UserWarning, match="truncated"):
        model.learn(1)
    assert model.replay_buffer.dones[8:11, 0].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "key",
    [
        3,
        -1,
        np.s_[:, 1],
        np.s_[2:28:3],
        np.s_[[1, 29, 1], [0, 1, 1]],
        np.s_[4, 0, 2],
        np.s_[[3, 2], :, 1:3],
        np.s_[..., 0],
        np.s_[None, 1],
        np.arange(30) % 2 == 0,
        np.arange(60).reshape(30, 2) % 7 == 0,
        np.s_[5:5],
    ],
    ids=range(12),
)
def test_stored_arrays_index_as_stock_arrays_do(key):
    stock, fast = (
        filled(kind, make_env("DQN", 2), steps=20)
        for kind in (buffers.ReplayBuffer, ours.ReplayBuffer)
    )
    np.testing.assert_array_equal(fast.observations[key], stock.observations[key], strict=True)
    assert fast.rewards.mean() == stock.rewards.mean()
    np.testing.assert_array_equal(1 - fast.dones, 1 - stock.dones)


def test_a_write_reaches_the_storage_or_raises():
    buffer = filled(ours.ReplayBuffer, make_env("DQN"), steps=5, n_steps=2, gamma=0.5)
    buffer.rewards[:5] = np.arange(5)[:, None]
    assert buffer._get_samples(np.array([1])).rewards.item() == 1 + 0.5 * 2
    buffer.dones[1] = True
    assert buffer._get_samples(np.array([1])).rewards.item() == 1
    buffer.dones[1] = False
    assert buffer._get_samples(np.array([1])).rewards.item() == 2
    for write in (
        "buffer.observations[0] = 0",
        "buffer.observations[0][0] = 0",
        "buffer.rewards[2][0] = 1",
        "buffer.rewards.fill(0)",
        "buffer.rewards[40] = 1",
        "buffer.rewards[0] = np.nan",
        "buffer.timeouts[0] = 1",
        "buffer.rewards *= 2",
        "buffer.actions = None",
        "buffer.pos = 0",
    ):
        with pytest.raises((ValueError, IndexError, AttributeError)):
            exec(write)
    assert buffer.rewards[:5, 0].tolist() == [0, 1, 2, 3, 4]


def test_copies_reset_extend_and_steps_without_an_environment_axis():
    buffer = ours.ReplayBuffer(1e6, box(2), spaces.Discrete(3), "cpu")
    assert isinstance(buffer, buffers.ReplayBuffer)
    assert buffer.nbytes == 0
    same = np.ones(2)
    buffer.add(same, same, np.array(2), 1.5, False, [{}])
    buffer.extend([[0, 1]] * 2, [[1, 2]] * 2, [[0], [1]], [0, 0], [0, 1], [[{}], [{}]])
    with pytest.raises(ValueError, match="obs: expected shape"):
        buffer.add(np.ones(1), same, 0, 0, False, [{}])
    for clone in (copy.deepcopy(buffer), pickle.loads(pickle.dumps(buffer))):
        assert_same_batch(drawn(clone)[:5], drawn(buffer)[:5])
        clone.add(same, same, 0, 0, False, [{}])
        assert clone.actions[:4, 0, 0].tolist() == [2, 0, 1, 0]
    buffer.reset()
    assert (buffer.size(), buffer.pos, buffer.full) == (0, 0, False)


def test_frames_stacked_by_sb3_are_shared_with_no_option():
    def as_image(env):
        rng = np.random.default_rng(0)
        space = spaces.Box(0, 255, (40, 40, 1), np.uint8)
        return gym.wrappers.TransformObservation(
            env, lambda _: rng.integers(256, size=space.shape, dtype=np.uint8), space
        )

    env = VecFrameStack(make_vec_env("MountainCar-v0", wrapper_class=as_image), 4)
    options = {"buffer_size": 2000, "learning_starts": 10**6, "device": "cpu"}
    model = sb3.DQN("CnnPolicy", env, replay_buffer_class=ours.ReplayBuffer, **options).learn(2000)
    assert model.replay_buffer.nbytes < 2000 * 1600 * 1.15


@pytest.mark.parametrize("dict_obs", [False, True])
def test_ppo_gets_the_stock_advantages_and_can_be_saved(dict_obs, tmp_path):
    policy = "MultiInputPolicy" if dict_obs else "MlpPolicy"
    options = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "seed": 0, "device": "cpu"}
    stock, fast = (
        sb3.PPO(policy, make_env("PPO", 3, dict_obs), rollout_buffer_class=kind, **options).learn(
            96
        )
        for kind in (None, ours.RolloutBuffer)
    )
    for name in ("advantages", "returns"):
        ours_, theirs = getattr(fast.rollout_buffer, name), getattr(stock.rollout_buffer, name)
        np.testing.assert_allclose(ours_, theirs, atol=1e-5, strict=True)
    fast.save(tmp_path / "model")
    loaded = sb3.PPO.load(tmp_path / "model", make_env("PPO", 3, dict_obs), "cpu").learn(96)
    assert isinstance(copy.deepcopy(loaded.rollout_buffer), ours.RolloutBuffer)
