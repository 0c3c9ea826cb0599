import numpy as np
from gymnasium import spaces

import pyrl
from tests.reference.replay import leaves


def box(*shape, dtype=np.float32):
    return spaces.Box(0, 127, shape, dtype)


def counting_buffer(capacity=8, steps=0, *, kind=pyrl.ReplayBuffer, **options):
    """A buffer whose step t goes from observation [t] to [t + 1] and pays 1."""
    buffer = kind(capacity, box(1), spaces.Discrete(2), **({"seed": 0} | options))
    count(buffer, 0, steps)
    return buffer


def prioritized_buffer(capacity=8, steps=0, **options):
    return counting_buffer(capacity, steps, kind=pyrl.PrioritizedReplayBuffer, **options)


def count(buffer, start, stop):
    for t in range(start, stop):
        buffer.add([t], 0, 1.0, [t + 1], False, False)


def by_id(buffer, field):
    """{id: value} for every transition of a small buffer."""
    batch = buffer.sample(4096)
    return dict(zip(batch.id.tolist(), getattr(batch, field).tolist(), strict=True))


def assert_same_batch(a, b):
    for x, y in zip(leaves(tuple(a)), leaves(tuple(b)), strict=True):
        np.testing.assert_array_equal(x, y, strict=True)
