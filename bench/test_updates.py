"""Target updates and Adam.

A twin is two critics with 23 inputs and those hidden layers. `_foreach_lerp_` gets lists that were
built once.
"""

import functools

import pytest
import torch
from stable_baselines3.common.utils import polyak_update

import pyrl
from bench.workloads import target_and_source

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
    target, source = target_and_source(*NETWORKS[networks])
    if name == "pyrl":
        call = functools.partial(pyrl.SoftUpdate(target, source), 0.005)
    elif name == "SB3":
        call = lambda: polyak_update(source.parameters(), target.parameters(), 0.005)  # noqa: E731
    else:
        # Lists built once and detached, so that it needs no no_grad(): the peer at its best.
        tensors = [[p.detach() for p in module.parameters()] for module in (target, source)]
        call = functools.partial(torch._foreach_lerp_, *tensors, 0.005)
    timed(f"SoftUpdate, {networks}" + ", two threads" * (threads > 1), name, call)


@pytest.mark.parametrize("name", ["pyrl", "fused Adam"])
@pytest.mark.parametrize("networks", ["twin 64 x 64", "twin 256 x 256", "twin 2048 x 2048"])
def test_adam(timed, networks, name):
    parameters = list(target_and_source(*NETWORKS[networks])[1].parameters())
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    kind = pyrl.optim.Adam if name == "pyrl" else functools.partial(torch.optim.Adam, fused=True)
    timed(f"Adam, {networks}", name, kind(parameters).step)
