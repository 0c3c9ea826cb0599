import numpy as np
import pytest
import torch

import pyrl
from pyrl import _core
from tests.reference import returns as reference


def rollout(steps, envs, dtype=np.float32):
    rng = np.random.default_rng([steps, envs])
    return (
        *rng.normal(size=(3, steps, envs)).astype(dtype),
        *(rng.random((2, steps, envs)) < 0.08),
    )


def placed(arrays):
    """On torch's default device, if that is not the CPU."""
    return arrays if torch.empty(0).is_cpu else [torch.tensor(array) for array in arrays]


def assert_close(result, expected, dtype):
    result = result.numpy(force=True) if torch.is_tensor(result) else result
    assert result.dtype == dtype
    np.testing.assert_allclose(result, expected, rtol=0, atol=100 * np.finfo(dtype).eps)


SHAPES = [(37, envs) for envs in [*range(1, 18), 35]] + [(steps, 9) for steps in range(18)]
SHAPES += [(2100, 1), (11, 2049)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gae_matches_its_definition(every_kernel, dtype):
    for shape in SHAPES:
        arrays = rollout(*shape, dtype)
        advantage, target = pyrl.gae(*placed(arrays), gamma=0.9, lam=0.8)
        expected = reference.advantages(*arrays, 0.9, 0.8)
        assert_close(advantage, expected, dtype)
        assert_close(target, expected + arrays[1], dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_step", "gamma"), [(1, 0.9), (2, 0), (3, 0.9), (10, 1), (10**9, 0.9)])
def test_n_step_returns_match_their_definition(every_kernel, dtype, n_step, gamma):
    for shape in SHAPES:
        reward, _, *rest = rollout(*shape, dtype)
        returns = pyrl.n_step_returns(*placed([reward, *rest]), n_step=n_step, gamma=gamma)
        assert_close(returns, reference.n_step_returns(reward, *rest, n_step, gamma), dtype)


def test_every_level_gives_the_same_bits(simd_level):
    arrays = rollout(100, 21, np.float64)
    own = pyrl.gae(*arrays)[0]
    _core.set_simd_level("baseline")
    np.testing.assert_array_equal(own, pyrl.gae(*arrays)[0])


def test_a_time_limit_bootstraps_and_a_termination_does_not():
    reward, next_value = [1, 1, 1], [10, np.nan, 30]
    flags = [False, True, False], [True, False, False]
    assert pyrl.n_step_returns(reward, next_value, *flags, 3, 0.5).tolist() == [6, 1, 16]
    assert pyrl.gae(reward, [0, 0, 0], next_value, *flags, 0.5, 1)[0].tolist() == [6, 1, 16]


def test_a_nan_stays_in_its_episode(device):
    arrays = placed([[1, np.nan], [0, 0], [0, 0], [False, False], [True, False]])
    assert pyrl.gae(*arrays)[0][0] == pyrl.n_step_returns(arrays[0], *arrays[2:])[0] == 1


def test_tensors_in_give_tensors_out(device):
    reward, value, next_value, terminated, truncated = arrays = rollout(20, 3)
    advantage, _ = pyrl.gae(
        reward.astype(np.float64),
        torch.tensor(value, requires_grad=True),
        torch.tensor(next_value).T.contiguous().T,
        torch.tensor(terminated).float(),
        truncated,
    )
    assert not advantage.requires_grad
    torch.testing.assert_close(advantage, torch.tensor(pyrl.gae(*arrays)[0]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"value": np.zeros((4, 3))}, r"value: expected shape \(4, 2\), got \(4, 3\)"),
        ({"next_value": np.zeros(4)}, "next_value: expected shape"),
        ({"reward": 1.0}, r"reward: expected shape \(T,\) or \(T, N\)"),
        ({"terminated": np.full((4, 2), 0.5)}, "terminated: expected values that bool can hold"),
        ({"gamma": 1.5}, "gamma"),
        ({"lam": -1}, "lam"),
    ],
)
def test_bad_arguments_are_named(change, message):
    names = ("reward", "value", "next_value", "terminated", "truncated")
    with pytest.raises(ValueError, match=message):
        pyrl.gae(**(dict(zip(names, rollout(4, 2), strict=True)) | change))
