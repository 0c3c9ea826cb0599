import itertools
import warnings

import numpy as np
import pytest
import torch
from gymnasium import spaces

import pyrl
from tests.reference.replay import leaves
from tests.replay.helpers import assert_same_batch, box, count, counting_buffer, prioritized_buffer

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)
DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float16", "float32", "float64"]


def stored_as(dtype, values):
    buffer = counting_buffer(1, extras={"x": (np.shape(values), dtype)})
    buffer.add([0], 0, 0, [1], False, False, x=values)
    return buffer.sample(1).extras["x"][0]


@pytest.mark.parametrize(
    "form",
    [
        VALUES.tolist(),
        VALUES.astype(np.float64),
        VALUES.astype(">f4"),
        np.asfortranarray(VALUES),
        VALUES[::-1, ::-1].copy()[::-1, ::-1],
        np.repeat(VALUES, 2, axis=1)[:, ::2],
        np.frombuffer(b"x" + VALUES.tobytes(), np.float32, offset=1).reshape(2, 3),
        torch.tensor(VALUES, requires_grad=True),
        torch.nn.Parameter(torch.tensor(VALUES)),
        torch.tensor(VALUES).T.contiguous().T,
        torch.tensor(VALUES).bfloat16(),
        torch.tensor(VALUES).half(),
        (torch.tensor(VALUES) * -1j).conj().imag,
    ],
)
def test_every_form_of_an_array_is_stored_alike(storage, form):
    np.testing.assert_array_equal(stored_as(np.float32, form), VALUES, strict=True)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_an_image_seen_with_its_channels_first(channels):
    image = np.random.default_rng(0).integers(256, size=(9, 11, channels), dtype=np.uint8)
    view = image.transpose(2, 0, 1)
    np.testing.assert_array_equal(stored_as(np.uint8, view), view)


@pytest.mark.parametrize(("source", "field"), list(itertools.product(DTYPES, DTYPES)))
def test_a_cast_keeps_the_value_or_is_refused(source, field):
    edges = [0, 1, -1, 2, 0.5, 127, 128, 255, 256, -129, 65504, 65536, 2**31, 2**63, -(2**63)]
    for edge in [*edges, 2**64 - 1, 1e300, np.inf, np.nan]:
        with warnings.catch_warnings(action="ignore"):
            value = np.array([edge]).astype(source)
            expected = value.astype(field)
        if expected.dtype.kind == "f":
            fits = np.isinf(expected[0]) == np.isinf(value[0])
        else:
            fits = expected.item() == value.item()
        if fits:
            np.testing.assert_array_equal(stored_as(field, value), expected, strict=True)
        else:
            with pytest.raises(ValueError, match=f"expected values that {field} can hold"):
                stored_as(field, value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"obs": {"x": [1.0], "y": ([0, 0, 0],)}},
            r"obs\['x'\]: expected shape \(4,\), got \(1,\)",
        ),
        (
            {"next_obs": {"x": [0] * 4, "y": ([0.7, 300, -1],)}},
            r"next_obs\['y'\]\[0\]: expected values that uint8 can hold, got 0.7",
        ),
        ({"obs": {"x": [0] * 4}}, r"obs: expected the keys \['x', 'y'\], got \['x'\]"),
        ({"obs": {"x": [0] * 4, "z": 0}}, "obs: expected the keys"),
        ({"obs": {"x": [0] * 4, "y": ()}}, r"obs\['y'\]: expected 1 items, got 0"),
        ({"obs": np.zeros(4)}, "obs: expected a dict"),
        ({"reward": np.nan}, "reward: expected finite values, got nan"),
        ({"reward": np.inf}, "reward: expected finite"),
        ({"reward": 1e39}, "reward: expected values that float32 can hold"),
        ({"reward": None}, "reward: expected real numbers, got NoneType"),
        ({"reward": "1"}, "reward: expected real numbers, got str"),
        ({"reward": 1j}, "reward: expected real numbers"),
        ({"reward": torch.zeros((), device="meta")}, "reward"),
        ({"reward": torch.zeros(1).to_sparse()}, "reward"),
        ({"action": [[1], [1, 2]]}, "action: cannot be read as an array"),
        ({"action": 0.5}, "action: expected values that int64 can hold"),
        ({"action": 2**70}, "action"),
        ({"terminated": 2}, "terminated: expected values that bool can hold"),
        ({"truncated": {}}, "truncated: expected real numbers, got dict"),
        ({"surprise": 1}, r"extras: expected the keys \[\], got \['surprise'\]"),
    ],
)
def test_a_bad_step_names_its_field_and_is_not_stored(change, message):
    space = spaces.Dict(x=box(4), y=spaces.Tuple([box(3, dtype=np.uint8)]))
    buffer = pyrl.ReplayBuffer(8, space, spaces.Discrete(2))
    good = {"obs": space.sample(), "action": 0, "reward": 0, "next_obs": space.sample()}
    with pytest.raises((ValueError, TypeError), match=message):
        buffer.add(**(good | {"terminated": False, "truncated": False} | change))
    assert len(buffer) == 0


def test_a_bad_last_row_keeps_all_of_extend_out(storage):
    buffer = counting_buffer()
    with pytest.raises(ValueError, match="reward"):
        buffer.extend([[0], [1]], [0, 0], [0, np.nan], [[1], [2]], [0, 0], [0, 0])
    assert len(buffer) == 0


@pytest.mark.parametrize("same", [[1.0], np.zeros(1), torch.zeros(1)])
def test_one_array_as_both_observations_is_refused(same):
    with pytest.raises(ValueError, match="same array"):
        counting_buffer().add(same, 0, 0, same, False, False)


def test_an_unchanged_scalar_observation_is_fine():
    buffer = pyrl.ReplayBuffer(8, spaces.Discrete(4), spaces.Discrete(2))
    for state in (3, np.int64(3)):
        buffer.add(state, 0, 0, state, False, False)
    assert len(buffer) == 2


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"capacity": 0}, "capacity"),
        ({"capacity": 1.5}, "capacity"),
        ({"capacity": float("nan")}, "capacity"),
        ({"capacity": 1e30}, "capacity"),
        ({"capacity": True}, "capacity"),
        ({"capacity": 3, "num_envs": 4, "autoreset_mode": "Disabled"}, "capacity"),
        ({"gamma": 1.5}, "gamma"),
        ({"n_step": 0}, "n_step"),
        ({"num_envs": 2}, "autoreset_mode"),
        ({"num_envs": 2, "autoreset_mode": "Sometimes"}, "autoreset_mode"),
        ({"autoreset_mode": "NextStep"}, "autoreset_mode"),
        ({"alpha": -1}, "alpha"),
        ({"beta": 2}, "beta"),
        ({"eps": -1}, "eps"),
        ({"seed": -1}, "seed"),
        ({"device": "abacus"}, "device"),
        ({"extras": {"info": ((), float)}}, "extras"),
        ({"extras": {"x": ((), str)}}, "extras"),
        ({"extras": {"x": float}}, "extras"),
        ({"extras": {"x": ((2**40, 2**40), float)}}, "1 GiB"),
    ],
)
def test_a_bad_option_is_named(options, name):
    with pytest.raises((ValueError, TypeError), match=name):
        prioritized_buffer(**options)


def test_an_unsupported_space_is_named():
    with pytest.raises(TypeError, match=r"observation_space\['words'\]"):
        pyrl.ReplayBuffer(8, spaces.Dict(words=spaces.Text(5)), spaces.Discrete(2))


@pytest.mark.parametrize("capacity", [1e6, "1e6", np.int32(10**6)])
def test_numbers_may_be_written_as_users_write_them(capacity):
    assert counting_buffer(capacity).capacity == 10**6


def test_sampling_needs_data_and_a_size():
    with pytest.raises(ValueError, match="the buffer is empty"):
        counting_buffer().sample(1)
    for size in (0, -1, 2.5, 2**40, None):
        with pytest.raises((ValueError, TypeError), match="batch_size"):
            counting_buffer(steps=1).sample(size)


def test_the_buffer_shares_no_memory_with_its_caller():
    buffer, obs = counting_buffer(2), np.float32([7])
    buffer.add(obs, 0, 1, obs + 1, False, False)
    obs[:] = 0
    held = buffer.sample(4)
    kept = [leaf.copy() for leaf in leaves(tuple(held))]
    count(buffer, 0, 5)
    buffer.sample(4)
    assert held.obs.tolist() == [[7]] * 4
    assert_same_batch(held, kept)


def test_large_batches_reuse_only_memory_that_nothing_refers_to():
    buffer = pyrl.ReplayBuffer(1, box(4, 10_000), spaces.Discrete(2))
    held = []
    for t in range(40):
        obs = np.full((4, 10_000), t)
        buffer.add(obs, 0, 0, obs + 1, False, False)
        batch = buffer.sample(1 + t % 3)
        held.append(torch.from_numpy(batch.obs)[0] if t % 2 else batch.obs[0, 1:])
    assert all((view == t).all() for t, view in enumerate(held))


def test_batches_keep_structure_and_dtypes_as_arrays_or_tensors():
    space = spaces.Dict(a=spaces.Tuple([spaces.MultiBinary(2), box(2, dtype=np.float64)]))
    step = (space.sample(), 1, 0.5, space.sample(), True, False)
    batches = []
    for device in (None, "CPU"):
        buffer = pyrl.ReplayBuffer(4, space, spaces.Discrete(2), device=device)
        buffer.add(*step)
        batches.append(buffer.sample(3))
    arrays, tensors = batches
    assert [part.dtype for part in arrays.obs["a"]] == [np.int8, np.float64]
    names = ("reward", "discount", "weight", "terminated", "id")
    assert [getattr(arrays, name).dtype for name in names] == ["f4", "f4", "f4", "?", "i8"]
    assert {getattr(arrays, name).shape for name in names} == {(3,)}
    assert isinstance(tensors.obs["a"], tuple)
    assert isinstance(tensors.obs["a"][0], torch.Tensor)
    assert_same_batch(arrays, tensors)
