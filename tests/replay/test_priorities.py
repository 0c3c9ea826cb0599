import copy

import numpy as np
import pytest
import torch
from scipy import stats

import pyrl
from tests.replay.helpers import (
    assert_same_batch,
    by_id,
    count,
    counting_buffer,
    prioritized_buffer,
)


def assert_frequencies(buffer, ids, priorities):
    drawn = np.concatenate([buffer.sample(257).id for _ in range(400)])
    counts = np.array([(drawn == one).sum() for one in ids])
    assert counts.sum() == len(drawn)
    expected = np.array(priorities) / np.sum(priorities) * len(drawn)
    assert stats.chisquare(counts, expected).pvalue > 1e-3


@pytest.mark.parametrize("stratified", [True, False])
def test_draws_follow_the_priorities(storage, simd_level, stratified):
    buffer = prioritized_buffer(100, 130, stratified=stratified)
    ids, errors = np.arange(30, 130), np.random.default_rng(0).normal(size=100) * 4
    buffer.update_priorities(ids, errors)
    assert_frequencies(buffer, ids, (np.abs(errors) + 1e-6) ** 0.6)


@pytest.mark.parametrize("kind", [pyrl.ReplayBuffer, pyrl.PrioritizedReplayBuffer])
def test_draws_are_even_over_environments_of_unequal_length(storage, kind):
    buffer = counting_buffer(1000, kind=kind, num_envs=2, autoreset_mode="NextStep")
    for t in range(40):
        buffer.add([[t], [t]], [0, 0], [0, 0], [[t + 1], [t + 1]], [t % 2 == 0, False], [0, 0])
    assert_frequencies(buffer, [*range(0, 40, 2), *range(1, 80, 2)], [1] * 60)


@pytest.mark.parametrize("capacity", [2, 3, 9])
@pytest.mark.parametrize("stratified", [True, False])
def test_two_equal_priorities_are_each_drawn_half_the_time(storage, capacity, stratified):
    assert_frequencies(prioritized_buffer(capacity, 2, stratified=stratified), [0, 1], [1, 1])


def test_stratified_draws_take_one_from_each_share(storage):
    assert prioritized_buffer(64, 64).sample(64).id.tolist() == list(range(64))


def test_a_million_rewrites_never_draw_an_empty_slot():
    buffer = prioritized_buffer(64, 32, alpha=1, eps=0, beta=1)
    ids = np.arange(32)
    for errors in np.random.default_rng(0).uniform(0.1, 5, size=(31_250, 32)):
        buffer.update_priorities(ids, errors)
    assert_frequencies(buffer, ids, errors)


@pytest.mark.parametrize("alpha", [0, 0.01, 0.6, 1, 2.5])
def test_weights_are_exact_for_every_batch_length(storage, simd_level, alpha):
    for size in range(1, 20):
        buffer = prioritized_buffer(20, size, alpha=alpha, beta=0.7, weight_scaling="buffer")
        errors = np.random.default_rng(size).lognormal(sigma=3, size=size)
        buffer.update_priorities(np.arange(size), errors)
        batch = buffer.sample(size)
        expected = ((errors[batch.id] + 1e-6) / (errors.min() + 1e-6)) ** (-alpha * 0.7)
        np.testing.assert_allclose(batch.weight, expected, rtol=2e-7)


def test_a_new_transition_gets_the_largest_priority_so_far(storage):
    buffer = prioritized_buffer(8, 2, alpha=1, eps=0, beta=1)
    buffer.update_priorities([0], [-8])
    buffer.update_priorities([0, 0], [4, 2])
    count(buffer, 2, 3)
    assert by_id(buffer, "weight") == {0: 0.5, 1: 1, 2: 0.125}


@pytest.mark.parametrize("cleared", [False, True])
def test_updates_for_transitions_that_are_gone_are_dropped(storage, cleared):
    buffer = prioritized_buffer(8, 8)
    old = buffer.sample(8).id
    if cleared:
        buffer.clear()
    count(buffer, 8, 16)
    buffer.update_priorities(old, np.arange(8) * 100)
    count(buffer, 16, 17)
    assert by_id(buffer, "weight") == dict.fromkeys(range(9, 17), 1)


@pytest.mark.parametrize(
    ("ids", "errors", "message"),
    [
        ([0, 1], [5, np.nan], "errors: expected finite"),
        ([0, 1], [5, -np.inf], "errors: expected finite"),
        ([0, 1], [5, 1e300], "errors: a priority would pass the limit"),
        ([0, 1], [5], r"errors: expected shape \(2,\), got \(1,\)"),
        ([0, 1], [[1, 2], [3, 4]], r"errors: expected shape \(2,\), got \(2, 2\)"),
        ([0, 4], [5, 5], "ids: this buffer never issued"),
        ([0, -1], [5, 5], "ids: this buffer never issued"),
        ([0, 1.5], [5, 5], "ids: expected values that int64 can hold"),
        ([True, False], [5, 5], "ids: expected integers"),
    ],
)
def test_a_bad_update_changes_nothing(storage, ids, errors, message):
    buffer = prioritized_buffer(8, 4, alpha=1)
    untouched = copy.deepcopy(buffer)
    with pytest.raises((ValueError, TypeError), match=message):
        buffer.update_priorities(ids, errors)
    for each in (buffer, untouched):
        count(each, 4, 5)
    assert_same_batch(buffer.sample(64), untouched.sample(64))


def test_errors_may_be_a_column_that_needs_grad(storage):
    buffer = prioritized_buffer(8, 2, alpha=1, eps=0, beta=1)
    buffer.update_priorities(torch.arange(2), torch.tensor([[1.0], [-4.0]], requires_grad=True))
    assert by_id(buffer, "weight") == {0: 1, 1: 0.25}


def test_a_zero_priority_is_never_drawn(storage):
    buffer = prioritized_buffer(8, 3, eps=0)
    buffer.update_priorities([0, 2], [0, 0])
    assert by_id(buffer, "weight") == {1: 1}
    buffer.update_priorities(1, 0.0)
    with pytest.raises(ValueError, match="every priority is zero"):
        buffer.sample(1)
