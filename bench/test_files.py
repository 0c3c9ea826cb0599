"""Snapshots and disk.

Snapshots hold the replay workload, and their figures are milliseconds, the best of four. A virtual
machine can take ten times as long over memory that it has not touched lately, so single tries vary
widely. Every save makes a new file and ends with `fsync`, and every load makes a new buffer from
the page cache. SB3 pickles its buffer, and TorchRL writes with `dumps`; neither has a checksum. The
floor writes or reads as many bytes as pyrl's file has. Buffers on disk hold distinct 84 x 84 x 4
pictures, and TorchRL's is a `LazyMemmapStorage`. "Cold" drops the files' pages before the first of
20 batches.
"""

import ctypes
import gc
import os
import pickle
import shutil

import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces
from torchrl import data

import pyrl
from bench.contestants import CONTESTANTS, TorchRl
from bench.workloads import Workload, random_steps


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def synced(save):
    def run(path):
        save(path)
        for file in [path] if path.is_file() else path.rglob("*.*"):
            with file.open() as opened:
                os.fsync(opened.fileno())

    return run


def pickle_to(buffer, path):
    with path.open("wb") as file:
        pickle.dump(buffer, file, pickle.HIGHEST_PROTOCOL)


def load_torchrl(path, capacity):
    data.TensorDictReplayBuffer(storage=data.LazyTensorStorage(capacity)).loads(path)


def unpickle(path):
    with path.open("rb") as file:
        return pickle.load(file)


@pytest.mark.parametrize("name", ["pyrl", "SB3", "TorchRL"])
@pytest.mark.parametrize("capacity", [3_000_000, 30_000_000])
def test_snapshot(record, seconds, folder, capacity, name):
    buffer = CONTESTANTS[name](Workload(capacity)).buffer
    random_steps.cache_clear()
    ways = {
        name: {
            "pyrl": lambda: (buffer.save, pyrl.ReplayBuffer.load),
            "SB3": lambda: (synced(lambda path: pickle_to(buffer, path)), unpickle),
            "TorchRL": lambda: (synced(buffer.dumps), lambda path: load_torchrl(path, capacity)),
        }[name]()
    }
    if name == "pyrl":
        plain = np.ones(capacity * 98, np.uint8)
        ways["floor: plain bytes"] = synced(plain.tofile), lambda path: np.fromfile(path, np.uint8)
    path, rows = folder / "own/snapshot", f"{capacity // 1_000_000}M transitions"
    for who, (save, load) in ways.items():
        saves = []
        for _ in range(4):
            shutil.rmtree(path.parent, ignore_errors=True)
            path.parent.mkdir()
            saves.append(seconds(save, path))
        record(f"Save {rows}", who, min(saves) * 1e3)
        record(f"Load {rows}", who, min(seconds(load, path) for _ in range(4)) * 1e3)


def anonymous_megabytes():
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) / 1e6


def drop_pages(folder):
    """Of this process's mappings in the folder. They must be clean to go."""
    madvise, page_out = ctypes.CDLL(None).madvise, 21
    os.sync()
    for mapping in psutil.Process().memory_maps(grouped=False):
        if mapping.path.startswith(str(folder)):
            start, end = (int(part, 16) for part in mapping.addr.split("-"))
            madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), page_out)


@pytest.mark.parametrize("name", ["pyrl", "TorchRL"])
def test_ten_gigabytes_on_disk(record, seconds, folder, name):
    """TorchRL keeps both observations of a step, so the same steps take twice the space."""
    steps, chunk, space = 360_000, 500, spaces.Box(0, 255, (84, 84, 4), np.uint8)
    frames = np.random.default_rng(0).integers(256, size=(chunk + 1, *space.shape), dtype=np.uint8)
    frames[-1], no = frames[0], np.zeros(chunk, bool)
    rows = frames[:-1], no.astype(np.int64), no.astype(np.float32), frames[1:], no, no
    gc.collect()
    before = anonymous_megabytes()
    if name == "pyrl":
        buffer = pyrl.ReplayBuffer(steps, space, spaces.Discrete(2), directory=folder, device="cpu")
    else:
        storage = data.LazyMemmapStorage(steps, scratch_dir=folder)
        buffer, rows = data.TensorDictReplayBuffer(storage=storage), [TorchRl.batch(rows, chunk)]

    def repeat(times, call, *arguments):
        return sum(seconds(call, *arguments) for _ in range(times)) * 1e6 / times

    torch.manual_seed(0)
    row = "360,000 pictures on disk"
    record(f"{row}, adding one", name, repeat(steps // chunk, buffer.extend, *rows) / chunk)
    os.sync()
    repeat(200, buffer.sample, 32)
    record(f"{row}, sample 32", name, repeat(200, buffer.sample, 32))
    if name == "pyrl":
        print(f"{buffer.nbytes / 1e9:.1f} GB, {anonymous_megabytes() - before:.0f} MB anonymous")
        assert buffer.nbytes > 10e9
        assert anonymous_megabytes() - before < 1000
    drop_pages(folder)
    record(f"{row}, sample 32, cold", name, repeat(20, buffer.sample, 32))
