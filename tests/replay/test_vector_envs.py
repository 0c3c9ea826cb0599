import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import pyrl
from tests.replay.helpers import box, by_id, counting_buffer


class Counter(gym.Env):
    """Counts from a fresh multiple of 10, paying 1 a step, and ends after `length` steps."""

    observation_space = gym.spaces.Box(0, 1e6, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length):
        self.length, self.at = length, 0

    def reset(self, *, seed=None, options=None):
        self.at = self.at // 10 * 10 + 10
        return np.float32([self.at]), {}

    def step(self, action):
        self.at += 1
        return np.float32([self.at]), 1.0, self.at % 10 == self.length, False, {}


def counters(mode, **options):
    return SyncVectorEnv([lambda: Counter(1), lambda: Counter(3)], autoreset_mode=mode, **options)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_only_real_transitions_are_stored(storage, mode):
    envs = counters(mode)
    buffer = pyrl.ReplayBuffer.from_env(envs, 100, seed=0)
    obs, _ = envs.reset()
    for _ in range(12):
        next_obs, reward, terminated, truncated, info = envs.step([0, 0])
        buffer.add(obs, [0, 0], reward, next_obs, terminated, truncated, info=info)
        obs = next_obs
        if mode == AutoresetMode.DISABLED:
            obs, _ = envs.reset(options={"reset_mask": terminated})
    assert len(buffer) == (6 + 9 if mode == AutoresetMode.NEXT_STEP else 24)
    batch = buffer.sample(1000)
    np.testing.assert_array_equal(batch.next_obs, batch.obs + 1)
    assert set(batch.reward) == {1}


def test_the_mode_comes_from_the_environment_not_from_shared_metadata():
    wrapped = gym.vector.VectorWrapper(counters(AutoresetMode.SAME_STEP))
    wrapped.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    assert pyrl.ReplayBuffer.from_env(wrapped, 10)._settings.autoreset_mode == "SameStep"
    native = gym.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point")
    assert pyrl.ReplayBuffer.from_env(native, 10)._settings.autoreset_mode == "NextStep"


def test_an_environment_that_reuses_its_array_is_refused():
    envs = counters(AutoresetMode.NEXT_STEP, copy=False)
    buffer = pyrl.ReplayBuffer.from_env(envs, 100)
    obs, _ = envs.reset()
    next_obs, reward, terminated, truncated, _ = envs.step([0, 0])
    with pytest.raises(ValueError, match="copy obs before stepping"):
        buffer.add(obs, [0, 0], reward, next_obs, terminated, truncated)
    assert len(buffer) == 0


@pytest.mark.parametrize(
    ("between", "first_obs", "stored"),
    [("nothing", 1, []), ("nothing", 50, [50]), ("end_episodes", 1, [1]), ("clear", 1, [])],
)
def test_the_row_after_an_end_is_dropped_unless_the_caller_reset(
    storage, between, first_obs, stored
):
    buffer = counting_buffer(num_envs=1, autoreset_mode="next_step")
    buffer.add([[0]], [0], [1], [[1]], [True], [False])
    getattr(buffer, between, lambda: None)()
    buffer.add([[first_obs]], [0], [0], [[60]], [False], [False])
    buffer.add([[60]], [0], [0], [[61]], [False], [False])
    kept = [obs for one, (obs,) in sorted(by_id(buffer, "obs").items()) if one > 0]
    assert kept == [*stored, 60]


@pytest.mark.parametrize(
    ("info", "message"),
    [
        (None, "needs info=info"),
        ({}, r"info\['final_obs'\]\[1\] is missing"),
        ({"final_obs": [None, None]}, "is missing"),
        ({"final_obs": [None, [1, 2]]}, r"info\['final_obs'\]: expected shape \(1,\)"),
    ],
)
def test_same_step_needs_the_final_observation(storage, info, message):
    buffer = counting_buffer(num_envs=2, autoreset_mode=AutoresetMode.SAME_STEP)
    with pytest.raises(ValueError, match=message):
        buffer.add([[0], [0]], [0, 0], [1, 1], [[1], [9]], [False, True], [False, False], info)
    assert len(buffer) == 0


def test_a_vector_of_one_cannot_pass_for_a_plain_environment():
    buffer = pyrl.ReplayBuffer(8, gym.spaces.Discrete(4), box(1))
    with pytest.raises(ValueError, match=r"obs: expected shape \(\), got \(1,\)"):
        buffer.add(np.array([0]), [0.5], [1.0], np.array([1]), [False], [False])
