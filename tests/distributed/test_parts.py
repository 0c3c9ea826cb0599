"""Actors, shards and mixing, in this process."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import pyrl
from pyrl.distributed import mixing
from pyrl.distributed.actor import Actor, weights_of
from pyrl.distributed.shard import Shard
from pyrl.training.scaling import Moments
from tests.agents.toys import BitFlipping, small
from tests.replay.helpers import box, by_id, count, counting_buffer

NO_ERRORS = [], []


def new_shard(snapshot=None, space=None, **options):
    options = {"alpha": 1, "eps": 0, "seed": 0} | options
    shard = Shard(
        partial(pyrl.PrioritizedReplayBuffer, 500, space or box(1), spaces.Discrete(2), **options)
    )
    shard.start(snapshot)
    return shard


def shard_of(first, priorities):
    shard, chunk = new_shard(), counting_buffer(100)
    count(chunk, first, first + len(priorities))
    shard.add(chunk, priorities)
    return shard


PRIORITIES = [[1.0, 2], [30, 5, 10, 2], [0.5]]


def mixed(shards, shares, rows):
    random = np.random.default_rng(0)
    counts = random.multinomial(rows, shares).tolist()
    drawn = [shard.draw(n, *NO_ERRORS)[0] for shard, n in zip(shards, counts, strict=True)]
    return list(mixing.batches(drawn, shares, rows // 4, random))


def test_unequal_shards_give_the_draws_and_weights_of_one_buffer():
    shards = [shard_of(first, own) for first, own in zip((0, 2, 6), PRIORITIES, strict=True)]
    whole = shard_of(0, np.concatenate(PRIORITIES))._buffer
    batches = mixed(shards, mixing.shares_of([shard.holdings() for shard in shards]), 200_000)
    weight_of = by_id(whole, "weight")
    assert len(batches) == 4
    for batch in batches:
        step = batch.fields[0][:, 0].astype(int)
        np.testing.assert_allclose(batch.weights(0.4), [weight_of[t] for t in step], rtol=1e-6)
        chances = np.concatenate(PRIORITIES) / 50.5
        np.testing.assert_allclose(np.bincount(step) / len(step), chances, rtol=0.1)
        assert (step == np.array([0, 2, 6])[batch.shard] + batch.id).all()


def test_weights_undo_the_bias_even_when_the_shares_are_out_of_date():
    shards = [shard_of(first, own) for first, own in zip((0, 2, 6), PRIORITIES, strict=True)]
    batch = mixed(shards, np.array([0.6, 0.1, 0.3]), 800_000)[0]
    weighted = np.bincount(batch.fields[0][:, 0].astype(int), batch.weights(1))
    np.testing.assert_allclose(weighted / weighted.sum(), 1 / 7, rtol=0.08)


def test_windows_never_join_two_environments_or_chunks_and_priorities_survive_a_save(tmp_path):
    shard = new_shard(n_step=9, gamma=1)
    chunk = counting_buffer(9, num_envs=2, autoreset_mode="Disabled")
    for _ in range(2):
        chunk.add([[0], [0]], [0, 0], [1, 100], [[0], [0]], [0, 0], [0, 0])
    shard.add(pickle.loads(pickle.dumps(chunk)), [1, 1, 1, 1])
    shard.save(tmp_path / "shard")
    shard = new_shard(tmp_path / "shard", n_step=9, gamma=1)
    assert shard.add(chunk, [1, 2, 3, 4]) == (8, 14)
    assert by_id(shard._buffer, "reward") == dict(enumerate([2, 1, 200, 100] * 2))
    with pytest.raises(ValueError, match="other shards, spaces or options"):
        new_shard(tmp_path / "shard")


def actor_for(agent, chunk_steps):
    actor = Actor(agent._recipe(schedule_steps=100), chunk_steps)
    actor.take_weights(0, lambda: weights_of(agent))
    return actor


@pytest.fixture(autouse=True)
def _threads_as_they_were():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def test_an_actors_priorities_are_the_learners_errors():
    options = {"prioritized": True, "double": False, "n_step": 2, "gamma": 0.5, "num_envs": 3}
    agent = small("DQN", "CartPole-v1", **options).learn(300)
    chunk, errors = actor_for(agent, 30).play(0)
    batch = chunk.sample(500)
    q = agent.network.to_act(batch.obs)[np.arange(500), batch.action]
    target = batch.reward + batch.discount * agent.target_network.to_act(batch.next_obs).max(1)
    error_of = dict(zip(chunk.export().id.tolist(), errors, strict=True))
    np.testing.assert_allclose([error_of[i] for i in batch.id], abs(q - target), atol=1e-5)


@pytest.mark.parametrize("name", ["DDPG", "SAC", "SACv1"])
def test_a_chunk_brings_its_own_statistics(name):
    agent = small(name, "Pendulum-v1", lap=True, normalize_observations=True)
    actor, total, seen = actor_for(agent, 20), Moments((3,)), []
    for _ in range(3):
        chunk, errors = actor.play(100)
        assert errors.shape == (20,)
        total.merge(actor._tally.moments()[0].state.numpy())
        seen.append(chunk.export().obs)
    expected = [np.concatenate(seen).mean(0), np.concatenate(seen).var(0)]
    np.testing.assert_allclose(total.state[1:], expected, atol=1e-4, rtol=1e-4)


def test_with_hindsight_a_chunk_ends_with_its_episode():
    chunk, _ = actor_for(small("DQN", BitFlipping, hindsight=True), 20).play(0)
    assert len(chunk) == 30
