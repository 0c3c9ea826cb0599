import copy
import functools
from itertools import pairwise

import pytest
import torch
from stable_baselines3.common.utils import polyak_update
from torch import nn

import pyrl

# How many networks, and their widths.
NETWORKS = {
    "one small layer": (1, [4, 2]),
    "twin 64 x 64": (2, [23, 64, 64, 1]),
    "twin 256 x 256": (2, [23, 256, 256, 1]),
    "twin 1024 x 1024": (2, [23, 1024, 1024, 1]),
    "twin 2048 x 2048": (2, [23, 2048, 2048, 1]),
}


@pytest.mark.parametrize("name", ["pyrl", "_foreach_lerp_", "SB3"])
@pytest.mark.parametrize("networks", NETWORKS)
@pytest.mark.parametrize("threads", [1, 2])
def test_soft_update(timed, threads, networks, name):
    torch.set_num_threads(threads)
    count, widths = NETWORKS[networks]
    source = nn.Sequential(*(nn.Linear(*pair) for _ in range(count) for pair in pairwise(widths)))
    target = copy.deepcopy(source)
    if name == "pyrl":
        call = functools.partial(pyrl.SoftUpdate(target, source), 0.005)
    elif name == "SB3":
        call = lambda: polyak_update(source.parameters(), target.parameters(), 0.005)  # noqa: E731
    else:
        # Lists built once and detached, so that it needs no no_grad(): the peer at its best.
        tensors = [[p.detach() for p in module.parameters()] for module in (target, source)]
        call = functools.partial(torch._foreach_lerp_, *tensors, 0.005)
    timed(f"SoftUpdate, {networks}" + ", two threads" * (threads > 1), name, call)
