import pickle

import numpy as np
import pytest
import torch
from scipy import stats

stock = pytest.importorskip("tianshou.data")
from examples import tianshou_dqn  # noqa: E402
from pyrl.adapters import tianshou as ours  # noqa: E402

NAMES = ours.__all__


def build(module, name, size=12, **options):
    sizes = (size, 3) if "Vector" in name else (size,)
    priorities = {"alpha": 0.6, "beta": 0.4} if "Prioritized" in name else {}
    return getattr(module, name)(*sizes, **priorities, **options)


def random_step(rng, name, **changes):
    """The arguments of add, for a random subset of the environments."""
    ids = np.flatnonzero(rng.random(3) < [1, 0.6, 0.3]) if "Vector" in name else np.array([0])
    count = len(ids)
    fields = {
        "obs": {"x": rng.random((count, 2)), "word": np.array(["a"] * count, object)},
        "obs_next": {"x": rng.random((count, 2)), "word": np.array(["b"] * count, object)},
        "act": rng.integers(5, size=count),
        "rew": rng.random(count),
        "terminated": rng.random(count) < 0.15,
        "truncated": rng.random(count) < 0.1,
        "info": {"env_id": ids},
        "policy": {"hidden": torch.tensor(rng.random((count, 2)))},
    }
    return stock.Batch(fields | {k: np.full(count, v) for k, v in changes.items()}), ids


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "options", [{}, {"stack_num": 3}, {"stack_num": 2, "ignore_obs_next": True}]
)
def test_it_agrees_with_the_stock_buffer(name, options):
    rng = np.random.default_rng(0)
    theirs, mine = pair = [build(module, name, **options) for module in (stock, ours)]
    assert isinstance(mine, type(theirs))
    for turn in range(30):
        step = random_step(rng, name)
        np.testing.assert_equal(mine.add(*step), theirs.add(*step))
        everything = theirs.sample_indices(0)
        np.testing.assert_array_equal(mine.sample_indices(0), everything)
        for method in ("prev", "next"):
            for index in (everything, int(everything[-1])):
                np.testing.assert_equal(
                    getattr(mine, method)(index), getattr(theirs, method)(index)
                )
        if turn % 4 == 0:
            batch, indices = mine.sample(9)
            assert batch == theirs[indices]
            assert batch.obs.x.shape == theirs[indices].obs.x.shape
        if "Prioritized" in name:
            errors = torch.tensor(rng.normal(size=len(everything)), requires_grad=True)
            for buffer in pair:
                buffer.update_weight(everything, errors)
        if turn == 20:
            for buffer in pair:
                buffer.reset()
    assert mine.sample(0)[0] == theirs.sample(0)[0]


def ring_states(buffer):
    names = ["last_index", "_insertion_idx", "_size", "_ep_return", "_ep_len", "_ep_start_idx"]
    return [[getattr(ring, name) for name in names] for ring in buffer.buffers]


@pytest.mark.parametrize("options", [{}, {"ignore_obs_next": True}, {"save_only_last_obs": True}])
@pytest.mark.parametrize(
    ("reward_type", "reward_shape"), [(float, ()), (np.float32, ()), (int, ()), (float, (2,))]
)
def test_a_vector_add_leaves_all_that_the_stock_one_does(options, reward_type, reward_shape):
    rng = np.random.default_rng(1)
    theirs, mine = pair = [
        build(module, "VectorReplayBuffer", **options) for module in (stock, ours)
    ]
    for turn in range(80):
        ids = [None, [2, 0], np.array([1]), [1, 1], (-1, 0), [2, -1]][rng.integers(6)]
        count = 3 if ids is None else len(ids)
        step = stock.Batch(
            obs=rng.random((count, 2, 2)),
            obs_next=rng.random((count, 2, 2)),
            act=rng.integers(5, size=count),
            rew=(9 * rng.random((count, *reward_shape))).astype(reward_type),
            terminated=(rng.random(count) < 0.2).astype(int if turn % 2 else bool),
            truncated=rng.random(count) < 0.1,
            info={f"key{turn // 20}": rng.random(count)},
            unknown=np.zeros(count),
        )
        for found, expected in zip(mine.add(step, ids), theirs.add(step, ids), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)
        np.testing.assert_equal(ring_states(mine), ring_states(theirs))
        np.testing.assert_array_equal(mine.last_index, theirs.last_index)
        assert len(mine) == len(theirs)
        assert mine._meta == theirs._meta
        if turn == 50:
            for buffer in pair:
                buffer.reset(keep_statistics=True)


@pytest.mark.parametrize("module", [stock, ours])
def test_a_malformed_ring_is_refused(module):
    rng, buffer = np.random.default_rng(0), build(module, "VectorReplayBuffer")
    buffer.add(*random_step(rng, "Vector"))
    buffer.buffers[0]._ep_start_idx = 3
    with pytest.raises(RuntimeError, match="malformed"):
        buffer.add(*random_step(rng, "Vector"))


@pytest.mark.parametrize("name", NAMES)
def test_draws_have_the_right_frequencies(name):
    np.random.seed(0)  # noqa: NPY002
    rng, buffer = np.random.default_rng(0), build(ours, name, 60)
    for _ in range(12):
        buffer.add(*random_step(rng, name))
    everything = buffer.sample_indices(0)
    chances = np.ones(len(everything))
    if "Prioritized" in name:
        assert isinstance(buffer.weight, ours.SumTree)
        buffer.update_weight(everything, -(everything + 1.0))
        chances = (everything + 1.0) ** 0.6
    counts = np.bincount(buffer.sample_indices(50_000), minlength=60)[everything]
    assert stats.chisquare(counts, chances / chances.sum() * 50_000).pvalue > 1e-3


@pytest.mark.parametrize("name", NAMES)
def test_hasnull_follows_every_way_of_writing(name):
    rng, buffer = np.random.default_rng(0), build(ours, name)

    def add(count, **changes):
        for _ in range(count):
            buffer.add(*random_step(rng, name, **changes))

    assert not buffer.hasnull()
    add(3)
    assert not buffer.hasnull()
    add(1, rew=np.nan)
    assert buffer.hasnull()
    add(1)
    assert buffer.hasnull()
    add(60)
    assert not buffer.hasnull()
    buffer.set_array_at_key(np.array([np.nan]), "rew", np.array([1]))
    assert buffer.hasnull()
    buffer.rew[1] = 0
    assert not buffer.hasnull()
    buffer._meta.rew = buffer.rew * np.nan
    assert buffer.hasnull()
    buffer.reset()
    assert not buffer.hasnull()


@pytest.mark.parametrize("hdf5", [False, True])
def test_tianshou_trains_saves_loads_and_continues(tmp_path, hdf5):
    algorithm = tianshou_dqn.new_algorithm()
    buffer = ours.PrioritizedVectorReplayBuffer(1000, 4, alpha=0.6, beta=0.4)
    tianshou_dqn.train(algorithm, buffer, 200)
    assert len(np.unique(buffer.weight[buffer.sample_indices(0)])) > 50
    if hdf5:
        buffer.save_hdf5(str(tmp_path / "buffer"))
        loaded = type(buffer).load_hdf5(str(tmp_path / "buffer"))
    else:
        loaded = pickle.loads(pickle.dumps(buffer))
    assert loaded[:] == buffer[:]
    tianshou_dqn.train(algorithm, loaded, 200)
    assert len(loaded) == 400


def test_a_bad_index_or_error_is_refused():
    buffer = build(ours, "PrioritizedReplayBuffer")
    buffer.add(*random_step(np.random.default_rng(0), ""))
    for call in (buffer.__getitem__, buffer.next):
        with pytest.raises(IndexError):
            call(np.array([12]))
    with pytest.raises(ValueError, match="nan"):
        buffer.update_weight(np.array([0]), np.array([np.nan]))
    assert buffer.weight.reduce() == 1
