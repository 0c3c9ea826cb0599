"""Long checks that do not fit CI. Each prints one line, or fails.

Usage: python scripts/soak.py threads|kills|headers COUNT
"""

import copy
import io
import json
import math
import os
import random
import resource
import signal
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from gymnasium import spaces

import pyrl
from pyrl import _archive
from pyrl.replay import snapshot

GOAL = spaces.Box(-np.inf, np.inf, (2,), np.float64)
SPACE = spaces.Dict(
    achieved_goal=GOAL, desired_goal=GOAL, frames=spaces.Box(0, 255, (4, 8), np.uint8)
)
PERIOD = 256


def observation(t: int) -> dict[str, Any]:
    frames = np.repeat((np.arange(t, t + 4) % PERIOD).astype(np.uint8)[:, None], 8, 1)
    return {
        "achieved_goal": np.full(2, t % PERIOD, float),
        "desired_goal": np.zeros(2),
        "frames": frames,
    }


# Each step's action is its own number, and it pays 1.
STEPS = [(observation(t), t, 1.0, observation(t + 1), t % 50 == 49, False) for t in range(PERIOD)]


def new_buffer(capacity: int) -> pyrl.PrioritizedReplayBuffer:
    return pyrl.PrioritizedReplayBuffer(
        capacity, SPACE, spaces.Discrete(PERIOD), n_step=3, gamma=1, seed=0
    )


def check_whole(batch: Any) -> None:
    assert (batch.obs["frames"][:, 0, 0] == batch.action).all()
    assert (batch.next_obs["frames"][:, 3, 7] == (batch.action + batch.reward + 3) % PERIOD).all()


def threads(count: int) -> str:
    """Calls on one buffer from four threads. The large ones run without the GIL."""
    buffer, resident = new_buffer(200_000), []
    hindsight = pyrl.Hindsight(lambda achieved, *_: achieved[:, 0])
    calls_a_round = 3 * len(STEPS) + 4

    def work(index: int) -> None:
        errors = np.random.default_rng(index).lognormal(sigma=5, size=(len(STEPS), 4))
        for _ in range(math.ceil(count / 4 / calls_a_round)):
            for step, error in zip(STEPS, errors, strict=True):
                buffer.add(*step)
                buffer.update_priorities(buffer.sample(4).id, error)
            check_whole(batch := buffer.sample(2048))
            buffer.update_priorities(batch.id, errors.repeat(2))
            found = buffer.sample_sequences(8, 8, hindsight)
            assert (np.diff(found.action) % PERIOD == 1)[found.mask[:, 1:]].all()
            if len(buffer) == buffer.capacity and index == 0:
                resident.append(psutil.Process().memory_info().rss / 1e6)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    ids = buffer.export().id
    total, leaves = buffer._core.priorities(ids)
    assert total == copy.deepcopy(buffer)._core.priorities(ids)[0], "a rebuilt tree differs"
    assert math.isclose(total, math.fsum(leaves), rel_tol=1e-14)
    early, last = resident[len(resident) // 10], resident[-1]
    assert last < early * 1.05
    return (
        f"{count:,} calls, an exact tree, {early:.1f} MB after a tenth and {last:.1f} MB at the end"
    )


def kills(count: int) -> str:
    """A child saves a growing buffer again and again, reporting each save, until it is killed."""
    buffer, mid_save = new_buffer(60_000), 0
    for step in STEPS * 250:
        buffer.add(*step)
    with tempfile.TemporaryDirectory() as folder:
        buffer.save(path := Path(folder, "buffer"))
        newest = buffer.export(-1).id[0]
        for _ in range(count):
            reports, reporter = os.pipe()
            if not (child := os.fork()):
                while True:
                    buffer.add(*STEPS[(newest := newest + 1) % PERIOD])
                    buffer.save(path)
                    os.write(reporter, b".")
            os.close(reporter)
            time.sleep(random.uniform(0.002, 0.08))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            with open(reports, "rb") as file:
                reported = newest + len(file.read())
            buffer = pyrl.ReplayBuffer.load(path)
            steps = buffer.export()
            newest = steps.id[-1]
            assert newest in (reported, reported + 1)
            assert len(buffer) == buffer.capacity
            assert (steps.action == steps.id % PERIOD).all()
            check_whole(buffer.sample(1000))
            for partial in Path(folder).glob(".*.partial"):
                partial.unlink()
                mid_save += 1
    return f"{count} kills, {mid_save} of them with a file half written, and nothing lost"


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**20,
    2**40,
    2**70,
    0.5,
    math.nan,
    "",
    "x",
    "SameStep",
    "int8",
]
ODD_VALUES += [
    [],
    {},
    [0],
    [2**30],
    [2**31] * 3,
    [1] * 40,
    [[1, 2]],
    {"tuple": []},
    {"dict": [[[], 1]]},
]


def mutated(value: Any) -> Any:
    if not isinstance(value, dict | list) or not value or random.random() < 0.1:
        return random.choice(ODD_VALUES)
    value = value.copy()
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if random.random() < 0.05:
        del value[key]
    else:
        value[key] = mutated(value[key])
    return value


def headers(count: int) -> str:
    """Snapshots with changed headers and right checksums must work, or raise ValueError."""
    buffer, loaded, slowest = new_buffer(20), 0, 0.0
    for step in STEPS[:30]:
        buffer.add(*step)
    reader = _archive.Reader(io.BytesIO(buffer.__getstate__()["_core"]), snapshot.FORMAT)
    stream = reader.read_section()
    warnings.simplefilter("ignore")
    with tempfile.NamedTemporaryFile() as file:
        for _ in range(count):
            header = reader.header
            for _ in range(random.randint(1, 3)):
                header = mutated(header)
            file.truncate(file.seek(0))
            _archive.Writer(file, snapshot.FORMAT, header).write_section(stream)
            file.flush()
            start = time.perf_counter()
            try:
                pyrl.ReplayBuffer.load(file.name).sample_sequences(2, 2)
                loaded += 1
            except ValueError:
                pass
            except Exception as error:
                raise AssertionError(json.dumps(header)) from error
            slowest = max(slowest, time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return f"{count:,} headers, {loaded:,} still valid; at most {slowest:.2f} s and {peak:.0f} MB"


if __name__ == "__main__":
    random.seed(0)
    print(
        {"threads": threads, "kills": kills, "headers": headers}[sys.argv[1]](
            int(float(sys.argv[2]))
        )
    )
