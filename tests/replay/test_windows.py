import numpy as np
import pytest
from gymnasium import spaces

import pyrl
from tests.replay.helpers import box, by_id, count, counting_buffer


def test_the_newest_step_of_a_full_ring_does_not_run_into_the_oldest(storage):
    buffer = counting_buffer(5, 8, n_step=3, gamma=0.5)
    assert by_id(buffer, "discount") == {3: 0.125, 4: 0.125, 5: 0.125, 6: 0.25, 7: 0.5}
    assert by_id(buffer, "reward") == {3: 1.75, 4: 1.75, 5: 1.75, 6: 1.5, 7: 1}
    assert by_id(buffer, "obs") == {t: [t] for t in range(3, 8)}


@pytest.mark.parametrize(("terminated", "discount"), [(False, 0.5), (True, 0)])
def test_a_window_stops_at_the_end_of_an_episode(storage, terminated, discount):
    buffer = counting_buffer(n_step=2, gamma=0.5)
    buffer.add([4], 0, 1, [5], terminated, not terminated)
    buffer.add([100], 0, 100, [101], False, False)
    assert by_id(buffer, "reward")[0] == 1
    assert by_id(buffer, "next_obs")[0] == [5]
    assert by_id(buffer, "discount")[0] == discount
    assert by_id(buffer, "terminated")[0] == terminated


def test_environments_are_never_mixed(storage):
    buffer = counting_buffer(40, num_envs=2, autoreset_mode="Disabled", n_step=2, gamma=1)
    for t in range(10):
        buffer.add([[t], [t]], [0, 0], [1, 100], [[t + 1], [t + 1]], [False] * 2, [False] * 2)
    full_windows = {reward for one, reward in by_id(buffer, "reward").items() if one < 18}
    assert full_windows == {2, 200}


def test_a_manual_reset_cuts_the_window_and_loses_nothing(storage):
    buffer = counting_buffer(steps=2, n_step=3, gamma=1)
    count(buffer, 50, 52)
    buffer.end_episodes()
    count(buffer, 52, 53)
    assert by_id(buffer, "reward") == {0: 2, 1: 1, 2: 2, 3: 1, 4: 1}


def test_the_core_gathers_at_places_with_each_reward_scaled_and_clipped():
    buffer = counting_buffer(num_envs=2, autoreset_mode="Disabled", n_step=2, gamma=0.5)
    for t in range(3):
        buffer.add([[t], [t]], [0, 1], [1, -10 * t], [[t + 1], [t + 1]], [False] * 2, [False] * 2)
    *fields, length = buffer._core.gather([0, 1, 1], [0, 0, 2], (2.0, 5.0))
    batch = pyrl.Batch(*fields)
    assert batch.reward.tolist() == [3, -2.5, -5]
    assert batch.action.tolist() == [0, 1, 1]
    assert length.tolist() == [2, 2, 1]
    for env, position in [(2, 0), (0, 3), (-1, 0), (0, -1)]:
        with pytest.raises(IndexError, match="has no step"):
            buffer._core.gather([env], [position], None)


@pytest.mark.parametrize("padding", ["zeros", "repeat"])
def test_stacked_frames_are_stored_once_and_come_back_exactly(padding):
    rng = np.random.default_rng(0)
    buffer = pyrl.ReplayBuffer(2000, box(4, 32, 32, dtype=np.uint8), spaces.Discrete(2), seed=0)
    given = []
    for t in range(5000):
        frame = rng.integers(256, size=(1, 32, 32), dtype=np.uint8)
        if t % 500 == 0:
            obs = np.concatenate([frame * (padding == "repeat")] * 3 + [frame])
        next_obs = np.concatenate([obs[1:], frame[:, ::-1]])
        buffer.add(obs, 0, 0, next_obs, t % 500 == 499, False)
        given.append((obs, next_obs))
        obs = next_obs
    assert buffer.nbytes < 2000 * 1024 * 1.25
    batch = buffer.sample(3000)
    np.testing.assert_array_equal(batch.obs, [given[one][0] for one in batch.id])
    np.testing.assert_array_equal(batch.next_obs, [given[one][1] for one in batch.id])


@pytest.mark.parametrize("shape", [(5,), (4, 5)])
def test_shuffled_data_comes_back_exactly_in_bounded_memory(shape):
    rng = np.random.default_rng(0)
    buffer = pyrl.ReplayBuffer(1000, box(*shape), spaces.Discrete(2), n_step=3, seed=0)
    obs, next_obs = rng.normal(size=(2, 3000, *shape)).astype(np.float32)
    obs[::7] = np.nan
    zeros = np.zeros(3000)
    sizes = []
    for _ in range(5):
        buffer.extend(obs, zeros, zeros, next_obs, zeros, zeros)
        sizes.append(buffer.nbytes)
    batch = buffer.sample(2000)
    np.testing.assert_array_equal(batch.obs, obs[batch.id % 3000])
    np.testing.assert_array_equal(batch.next_obs, next_obs[batch.id % 3000])
    assert sizes[1] == sizes[-1] < 1000 * (2.2 * obs[0].nbytes + 32)
