import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyrl


@pytest.mark.parametrize("capacity", [1, 2, 3, 8, 9, 64, 65, 513, 5000])
def test_find_matches_a_running_sum_at_every_length(simd_level, capacity):
    rng = np.random.default_rng(capacity)
    leaves = rng.integers(4, size=capacity).astype(float)
    leaves[rng.integers(capacity)] = 1
    tree = pyrl.SumTree(capacity)
    tree[:] = leaves
    for count in [*range(20), 127, 128, 129, 300]:
        mass = rng.integers(2 * leaves.sum(), size=count) / 2
        expected = np.searchsorted(np.cumsum(leaves), mass, side="right")
        np.testing.assert_array_equal(tree.find(mass), expected)


@given(st.lists(st.tuples(st.integers(0, 99), st.just(0.0) | st.floats(0, 1e280)), min_size=1))
def test_any_updates_leave_an_exact_tree_that_never_returns_a_zero_leaf(updates):
    tree, leaves = pyrl.SumTree(100, track_minimum=True), np.zeros(100)
    tree[[index for index, _ in updates]] = [value for _, value in updates]
    for index, value in updates:
        leaves[index] = value
    np.testing.assert_array_equal(tree[:], leaves)
    assert tree.total == pytest.approx(math.fsum(leaves), rel=1e-14)
    assert tree.minimum == min(leaves[leaves > 0], default=math.inf)
    if leaves.any():
        edges = np.minimum([0, *np.cumsum(leaves), tree.total], tree.total)
        assert leaves[tree.find(edges)].all()


def test_the_total_does_not_drift_over_a_million_rewrites():
    tree, fresh = pyrl.SumTree(64), pyrl.SumTree(64)
    indices = np.arange(32)
    for values in np.random.default_rng(0).uniform(0.1, 5, size=(31_250, 32)):
        tree[indices] = values
    fresh[indices] = values
    assert tree.total == fresh.total == pytest.approx(math.fsum(values), rel=1e-15)
    assert tree.find(tree.total) == 31


def test_scalars_and_pickling():
    tree = pyrl.SumTree(1e1)
    tree[[2, 7]] = 1.5
    tree[7] = 4
    tree = pickle.loads(pickle.dumps(tree))
    assert (len(tree), tree[2], tree.total, tree.find(1.5)) == (10, 1.5, 5.5, 7)


@pytest.mark.parametrize(
    ("indices", "values", "message"),
    [
        ([0, 4], [1, 1], "indices: expected 0 to 3, got 4"),
        ([0, -1], [1, 1], "got -1"),
        ([0, 1], [1, -1], "values"),
        ([0, 1], [1, np.nan], "values"),
        ([0, 1], [1, np.inf], "values"),
        ([0, 1], [1, 1, 1], "values: expected shape"),
    ],
)
def test_a_bad_update_changes_nothing(indices, values, message):
    tree = pyrl.SumTree(4)
    with pytest.raises((ValueError, IndexError), match=message):
        tree[indices] = values
    assert tree.total == 0


def test_find_refuses_what_has_no_leaf():
    tree = pyrl.SumTree(4)
    with pytest.raises(ValueError, match="every leaf is zero"):
        tree.find(0)
    tree[0] = 1
    for mass in (-0.1, 1.1, np.nan):
        with pytest.raises(ValueError, match="mass"):
            tree.find(mass)
