import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import pyrl
from tests.agents.toys import BitFlipping
from tests.replay.helpers import assert_same_batch, box, counting_buffer

SPACE = spaces.Dict(achieved_goal=box(1), desired_goal=box(1))


def hit(achieved, desired, _):
    return (achieved == desired)[:, 0]


def walk(goal=99, ends=False, kind=pyrl.ReplayBuffer, **options):
    """One episode that goes from 0 to 5."""
    buffer = kind(10, SPACE, spaces.Discrete(1), seed=0, **options)
    for t in range(5):
        obs, next_obs = ({"achieved_goal": [at], "desired_goal": [goal]} for at in (t, t + 1))
        buffer.add(obs, 0, -7, next_obs, ends and t == 4, False)
    return buffer


@pytest.mark.parametrize("kind", [pyrl.ReplayBuffer, pyrl.PrioritizedReplayBuffer])
@pytest.mark.parametrize(
    ("strategy", "goals"), [("future", [2, 3, 4, 5]), ("Final", [5]), ("episode", [1, 2, 3, 4, 5])]
)
def test_goals_are_uniform_and_every_step_has_its_share(kind, strategy, goals):
    batch = walk(kind=kind).sample(20_000, pyrl.Hindsight(hit, strategy=strategy, share=0.75))
    goal = batch.obs["desired_goal"][:, 0]
    assert (goal != 99).sum() == 15_000
    assert (batch.reward[goal == 99] == -7).all()
    assert [(goal[batch.id == i] != 99).mean() for i in range(5)] == pytest.approx([0.75] * 5, 0.04)
    values, counts = np.unique(goal[(batch.id == 1) & (goal != 99)], return_counts=True)
    assert values.tolist() == goals
    assert len(goals) == 1 or stats.chisquare(counts).pvalue > 1e-3


def row_of(buffer, hindsight, step, goal):
    batch = buffer.sample(500, hindsight)
    i = np.flatnonzero((batch.id == step) & (batch.obs["desired_goal"][:, 0] == goal))[0]
    return batch.reward[i], batch.discount[i], batch.next_obs["achieved_goal"][i, 0]


@pytest.mark.parametrize(
    "reached", [hit, lambda achieved, desired, _: bool((achieved == desired).all())]
)
def test_the_new_goal_decides_where_a_window_terminates(reached):
    hindsight = pyrl.Hindsight(hit, strategy="episode", compute_terminated=reached)
    window = {"n_step": 3, "gamma": 0.5}
    assert row_of(walk(**window), hindsight, step=0, goal=2) == (0.5, 0, 2)
    assert row_of(walk(goal=5, ends=True, **window), hindsight, step=3, goal=1) == (0, 0.25, 5)
    assert row_of(walk(goal=99, ends=True, **window), hindsight, step=3, goal=1) == (0, 0, 5)
    assert row_of(walk(**window), pyrl.Hindsight(hit), step=0, goal=2) == (0.5, 0.125, 3)


@pytest.mark.parametrize(
    ("reward", "error", "message"),
    [
        (lambda *_: 0.0, ValueError, r"compute_reward: expected shape \(8,\), got \(\)"),
        (lambda a, *_: a * np.nan, ValueError, "compute_reward: expected finite"),
        (lambda *_: None, TypeError, "compute_reward: expected real numbers"),
        (lambda a, b, info: info[0]["speed"], KeyError, "speed"),
    ],
)
def test_a_bad_reward_function_is_named_and_changes_nothing(reward, error, message):
    buffer = walk()
    with pytest.raises(error, match=message):
        buffer.sample(8, pyrl.Hindsight(reward, share=1))
    assert_same_batch(buffer.sample(8), walk().sample(8))


def test_a_reward_function_cannot_change_the_buffer():
    buffer = walk()
    with pytest.raises(RuntimeError, match="middle of another call"):
        buffer.sample(8, pyrl.Hindsight(lambda *_: buffer.clear()))
    assert len(copy.deepcopy(buffer)) == 5


def test_spaces_and_options_are_checked():
    with pytest.raises(ValueError, match="achieved_goal and desired_goal"):
        counting_buffer(steps=1).sample(1, pyrl.Hindsight(hit))
    uneven = spaces.Dict(achieved_goal=box(2), desired_goal=box(2, dtype=np.int32))
    with pytest.raises(ValueError, match="differ in form"):
        pyrl.ReplayBuffer(1, uneven, box(1)).sample(1, pyrl.Hindsight(hit))
    with pytest.raises(TypeError, match=r"pyrl\.Hindsight"):
        walk().sample(1, "future")
    for options in ({"strategy": "past"}, {"share": 4}):
        with pytest.raises(ValueError, match=next(iter(options))):
            pyrl.Hindsight(hit, **options)


def test_the_functions_are_found_under_wrappers_and_in_vector_environments():
    def make():
        return gym.wrappers.TimeLimit(BitFlipping(), 9)

    for env in (
        make(),
        gym.wrappers.vector.RecordEpisodeStatistics(gym.vector.SyncVectorEnv([make])),
    ):
        assert (
            pyrl.Hindsight.from_env(env).compute_terminated.__func__
            is BitFlipping.compute_terminated
        )
    with pytest.raises(ValueError, match="compute_reward"):
        pyrl.Hindsight.from_env(gym.make("CartPole-v1"))
