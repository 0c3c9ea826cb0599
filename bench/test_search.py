"""Search.

The 50 nearest keys. faiss is its flat index. Torch uses a matrix product with the keys' norms ready
and then `topk`, which is not exact far from the origin. NEC's keys are all that a run on CartPole
writes, and the queries are the states that come next. hnswlib (M 16, ef 100) is approximate, and an
update moves the keys that one batch of 32 has read. A whole NEC step has two full tables of 100,000
x 64 and a batch of 32 every four steps, beside the same agent searching with torch.
"""

import contextlib
import functools

import faiss
import numpy as np
import pytest
import torch

import pyrl
from bench.nec_keys import keys_and_queries
from bench.plain_memory import searching_with_torch

SIZES = [(1000, 64), (10_000, 64), (100_000, 64), (500_000, 128)]


@pytest.mark.parametrize("name", ["pyrl", "torch", "faiss"])
@pytest.mark.parametrize(("queries", "threads"), [(1, 1), (32, 1), (1, 2), (32, 2)])
@pytest.mark.parametrize(("count", "width"), SIZES)
@pytest.mark.parametrize("kind", ["random", "NEC"])
def test_search(timed, kind, count, width, queries, threads, name):
    """Torch gets the product form with the keys' norms ready, which is fast but not exact."""
    if threads > 1 and count < 100_000:
        pytest.skip("too little work for two threads")
    keys, asked = keys_and_queries(kind, count, width)
    asked = asked[:queries]
    torch.set_num_threads(threads), faiss.omp_set_num_threads(threads)
    if name == "pyrl":
        memory = pyrl.nn.DND(width, count)
        memory.write(keys, keys[:, 0])
        call = functools.partial(memory.search, asked)
    elif name == "faiss":
        index = faiss.IndexFlatL2(width)
        index.add(keys.numpy())
        call = functools.partial(index.search, asked.numpy(), 50)
    else:
        norms = keys.square().sum(1)
        call = lambda: torch.addmm(norms, asked, keys.T, alpha=-2).topk(50, largest=False)  # noqa: E731
    timed(f"{count:,} x {width} {kind} keys, {queries} at once, {threads} thread(s)", name, call)


@pytest.mark.parametrize("kind", ["random", "NEC"])
def test_against_an_approximate_index(record, seconds, kind):
    """An update moves the 1,600 keys that one batch of NEC reads."""
    import hnswlib

    keys, queries = keys_and_queries(kind, 100_000, 64)
    memory, index = pyrl.nn.DND(64, len(keys)), hnswlib.Index("l2", 64)
    memory.write(keys, keys[:, 0])
    index.init_index(len(keys), M=16, ef_construction=100)
    index.add_items(keys.numpy())
    index.set_num_threads(1), index.set_ef(100)
    exact, found = memory.search(queries)[1].numpy(), index.knn_query(queries.numpy(), 50)[0]
    row = f"100,000 x 64 {kind} keys"
    record(
        f"{row}, percent missed", "hnswlib", 100 - 100 * np.mean(list(map(np.isin, found, exact)))
    )
    record(f"{row}, percent missed", "pyrl", 0)
    calls = {
        "pyrl": lambda: memory.search(queries),
        "hnswlib": lambda: index.knn_query(queries.numpy(), 50),
    }
    for name, call in calls.items():
        record(f"{row}, 32 queries", name, min(seconds(call) for _ in range(5)) * 1e6)
    memory(queries).sum().backward()
    record(f"{row}, an update", "pyrl", seconds(lambda: memory.step(1e-4)) * 1e6)
    moved = np.unique(exact)
    record(
        f"{row}, an update",
        "hnswlib",
        seconds(lambda: index.add_items(memory.keys[moved].numpy(), moved)) * 1e6,
    )


@pytest.mark.parametrize("threads", [1, 2])
def test_a_whole_nec_step(record, seconds, threads):
    """CartPole, with two full tables of 100,000 x 64 and a batch of 32 every four steps."""
    keys, _ = keys_and_queries("NEC", 100_000, 64)
    torch.set_num_threads(threads)
    for name, way in (("pyrl", contextlib.nullcontext), ("torch memory", searching_with_torch)):
        options = {"key_size": 64, "memory_size": 100_000, "train_every": 4, "learning_starts": 0}
        agent = pyrl.NEC.from_preset("CartPole-v1", seed=0, **options)
        with way():
            for table in agent.memory:
                table.write(keys, torch.rand(len(keys)))
            agent.learn(160)
            best = min(seconds(functools.partial(agent.learn, 100)) for _ in range(3))
        record(f"A whole NEC step, {threads} thread(s)", name, best / 100 * 1e6)
