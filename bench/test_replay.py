"""Replay on vector observations: 1M transitions, obs 17, action 6, batch 256 unless named."""

import functools
import gc
import itertools

import psutil
import pytest

from bench.contestants import CONTESTANTS, Unsupported
from bench.workloads import EPISODE, Workload, random_steps

VARIANTS = {
    "": {},
    ", capacity 1e4": {"capacity": 10_000},
    ", capacity 1e7": {"capacity": 10_000_000},
    ", 64 environments": {"envs": 64},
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
    steps = random_steps(EPISODE, work.envs, work.dict_obs)
    add = getattr(contestant, "add", contestant.buffer.add)
    arguments = (contestant.add_arguments(steps, t) for t in range(EPISODE))
    calls = itertools.cycle([functools.partial(add, *a, **k) for a, k in arguments])
    timed(row, name, lambda: next(calls)())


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
