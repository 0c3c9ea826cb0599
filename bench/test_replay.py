"""Replay.

The buffers are full, with 1M transitions in episodes of 1,000 steps, 17 observation and 6 action
values, and batches of 256, unless the row says otherwise. SB3 and TorchRL always give tensors, and
the others do in the "torch output" rows. For "nested observations" the peers get the same three
fields in a flat dict. Memory is the growth in resident size, at 5M transitions. TorchRL's
prioritized sampler has [its own section](#in-torchrl).
"""

import dataclasses
import functools
import gc
import itertools

import numpy as np
import psutil
import pytest
import torch

from bench.contestants import CONTESTANTS, Unsupported, by_env
from bench.workloads import EPISODE, Workload, random_steps
from pyrl._nested import map_fields

VARIANTS = {
    "": {},
    ", capacity 1e4": {"capacity": 10_000},
    ", capacity 1e7": {"capacity": 10_000_000},
    ", 64 environments": {"envs": 64},
    ", 1,024 environments": {"envs": 1024, "capacity": 1_024_000},
    ", nested observations": {"dict_obs": True, "nested": True},
    ", dict observations": {"dict_obs": True},
    ", torch output": {"tensors": True},
}


def rows():
    """(name, workload, batch size or None for add), with those of one workload together."""
    for prioritized in (False, True):
        kind = "Prioritized" if prioritized else "Uniform"
        sample = f"{kind} sample" + " and update" * prioritized
        for suffix, options in VARIANTS.items():
            work = Workload(prioritized=prioritized, **options)
            yield sample + suffix, work, 256
            if not options:
                yield from ((f"{sample}, batch {size}", work, size) for size in (32, 4096))
            if not work.tensors:
                yield f"{kind} add{suffix}", work, None
    yield "3-step sample", Workload(n_step=3), 256
    yield "20-step sample", Workload(n_step=20), 256
    yield "100-step sample", Workload(n_step=100), 256


@functools.lru_cache(maxsize=1)
def filled(work):
    """All of a row's buffers are built first, so that their timings are close in time."""
    built = {}
    for name, contestant in CONTESTANTS.items():
        try:
            built[name] = contestant(work)
        except Unsupported as reason:
            built[name] = str(reason)
    return built


@pytest.mark.parametrize("name", CONTESTANTS)
@pytest.mark.parametrize(("row", "work", "size"), [pytest.param(*r, id=r[0]) for r in rows()])
def test_replay(timed, row, work, size, name):
    contestant = filled(work)[name]
    if isinstance(contestant, str):
        pytest.skip(contestant)
    if size:
        timed(row, name, functools.partial(contestant.sample, size))
        return
    timed(row, name, adding(contestant))


def adding(contestant, given_as=lambda array: array):
    steps = random_steps(EPISODE, contestant.work.envs, contestant.work.dict_obs)
    obs, next_obs = (map_fields(given_as, part) for part in (steps.obs, steps.next_obs))
    steps = dataclasses.replace(steps, obs=obs, next_obs=next_obs, action=given_as(steps.action))
    add = getattr(contestant, "add", contestant.buffer.add)
    arguments = (contestant.add_arguments(steps, t) for t in range(EPISODE))
    calls = itertools.cycle([functools.partial(add, *a, **k) for a, k in arguments])
    return lambda: next(calls)()


INPUTS = {
    "float64": lambda array: array.astype(np.float64),
    "strided": lambda array: array.repeat(2, -1)[..., ::2],
    "torch": torch.from_numpy,
}


@pytest.mark.parametrize("name", ["pyrl", "cpprb", "SB3"])
@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("envs", [1, 1024])
@pytest.mark.filterwarnings("ignore:__array__")
def test_other_inputs(timed, envs, kind, name):
    row = f"Uniform add, {kind} inputs" + ", 1,024 environments" * (envs > 1)
    timed(
        row,
        name,
        adding(filled(Workload(1_024_000 if envs > 1 else 1_000_000, envs))[name], INPUTS[kind]),
    )


@pytest.mark.parametrize("name", ["pyrl", "cpprb", "TorchRL"])
@pytest.mark.parametrize("count", [1000, 100_000])
@pytest.mark.parametrize("prioritized", [False, True])
def test_extend(timed, prioritized, count, name):
    contestant = filled(Workload(prioritized=prioritized))[name]
    if isinstance(contestant, str):
        pytest.skip(contestant)
    buffer, steps = contestant.buffer, contestant.in_order(random_steps(count, 1, False), by_env)
    if name == "cpprb":
        call = functools.partial(buffer.add, **contestant.named(*steps))
    else:
        call = functools.partial(
            buffer.extend, *steps if name == "pyrl" else [contestant.batch(steps, count)]
        )
    timed(f"{'Prioritized' if prioritized else 'Uniform'} extend by {count:,}", name, call)


@pytest.mark.parametrize("name", CONTESTANTS)
def test_memory(record, name):
    work = Workload(capacity=5_000_000)
    filled.cache_clear()
    random_steps(work.capacity, 1, False)
    gc.collect()
    before = psutil.Process().memory_info().rss
    contestant = CONTESTANTS[name](work)
    gc.collect()
    grown = psutil.Process().memory_info().rss - before
    record("Resident bytes a step", name, grown / contestant.work.capacity)
