import pickle

import numpy as np
import pytest
import torch

from examples import cleanrl_dqn
from pyrl.adapters._row_buffer import draw_below
from pyrl.adapters.cleanrl import ReplayBuffer
from tests.replay.helpers import box


def seeded_run(buffer):
    np.random.seed(0)  # noqa: NPY002
    torch.manual_seed(0)
    return torch.nn.utils.parameters_to_vector(cleanrl_dqn.train(buffer, 200).parameters())


def test_a_script_trains_saves_and_continues_as_with_the_buffer_that_cleanrl_took_from_sb3():
    stock_class = pytest.importorskip("stable_baselines3.common.buffers").ReplayBuffer
    ours, stock = cleanrl_dqn.new_buffer(), cleanrl_dqn.new_buffer(stock_class)
    assert torch.equal(seeded_run(ours), seeded_run(stock))
    assert torch.equal(seeded_run(pickle.loads(pickle.dumps(ours))), seeded_run(stock))


def test_float64_data_and_a_dict_of_infos():
    space = box(2, dtype=np.float64)
    space.dtype = np.float32  # as CleanRL's scripts do
    buffer = ReplayBuffer(10, space, box(1), "cpu")
    buffer.add(np.zeros((1, 2)), np.ones((1, 2)), np.ones((1, 1)), [1.0], [False], {"x": [1]})
    batch = buffer.sample(3)
    assert [tuple(field.shape) for field in batch] == [(3, 2), (3, 1), (3, 2), (3, 1), (3, 1)]
    assert {field.dtype for field in batch} == {torch.float32}


def test_it_needs_no_host_and_the_others_say_what_to_install(run_python):
    printed = run_python("""
        import sys, pyrl
        sys.modules.update(stable_baselines3=None, tianshou=None, torchrl=None)
        pyrl.adapters.cleanrl.ReplayBuffer
        for host in ("sb3", "tianshou", "torchrl"):
            try:
                getattr(pyrl.adapters, host)
            except ImportError as error:
                print(error)
    """)
    for package in ("stable-baselines3", "tianshou", "torchrl"):
        assert f"pip install {package}" in printed


@pytest.mark.parametrize("bounds", [1, 2, 1000, 2**32, 2**32 + 1, 2**40, np.arange(1, 51) ** 7])
def test_draws_are_those_of_numpys_global_generator(bounds):
    drawn = []
    for draw in (draw_below, lambda *size: np.random.randint(0, *size)):  # noqa: NPY002
        np.random.seed(0)  # noqa: NPY002
        drawn.append([*draw(bounds, 50), *draw(9, 5)])
    assert drawn[0] == drawn[1]
