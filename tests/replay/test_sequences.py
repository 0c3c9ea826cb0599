import numpy as np
import pytest
import torch

from tests.replay.helpers import count, counting_buffer, prioritized_buffer


def test_a_sequence_stops_at_its_episodes_end_and_at_the_newest_step():
    buffer = counting_buffer(5, steps=3)
    buffer.add([3], 1, 1.0, [4], True, False)
    count(buffer, 10, 13)
    found = buffer.sample_sequences(200, length=3)
    assert found.obs.shape == (200, 3, 1)
    assert found.mask.dtype == bool
    rows = {tuple(row) for row in np.where(found.mask, found.obs[..., 0], -1).tolist()}
    assert rows == {(2, 3, -1), (3, -1, -1), (10, 11, 12), (11, 12, -1), (12, -1, -1)}


def test_starts_are_drawn_as_single_steps_are():
    one, other = prioritized_buffer(50, 50), prioritized_buffer(50, 50)
    for buffer in (one, other):
        buffer.update_priorities(np.arange(50), np.arange(50.0))
    found, batch = one.sample_sequences(64, 4), other.sample(64)
    assert found.id[:, 0].tolist() == batch.id.tolist()
    assert found.weight[:, 0].tolist() == batch.weight.tolist()


def test_with_a_device_the_fields_are_tensors():
    found = counting_buffer(steps=8, device="cpu").sample_sequences(2, length="1e1")
    assert (found.mask.dtype, found.reward.shape) == (torch.bool, (2, 10))


@pytest.mark.parametrize(
    ("batch_size", "length", "named"),
    [(1, 0, "length"), (1, None, "length"), (0, 1, "batch_size"), (2**13, 2**13, "batch_size")],
)
def test_bad_sizes_are_named(batch_size, length, named):
    with pytest.raises((ValueError, TypeError), match=named):
        counting_buffer(steps=8).sample_sequences(batch_size, length)


def test_an_empty_buffer_says_so():
    with pytest.raises(ValueError, match="empty"):
        counting_buffer().sample_sequences(1, 1)
