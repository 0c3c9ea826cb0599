import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pyrl import _core
from pyrl.nn import DND, dnd


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def filled(keys, k=50, capacity=None, **options):
    memory = DND(keys.shape[1], capacity or len(keys), k, **options)
    memory.write(keys, torch.randn(len(keys)))
    return memory


def assert_exact(memory, queries):
    distance, slot = memory.search(queries)
    keys = memory.state_dict()["keys"].double()
    truth = torch.stack([(keys - query).square().sum(1) for query in queries.double()])
    k = min(memory.k, len(memory))
    assert_close(distance.double(), truth.topk(k, largest=False).values, rtol=1e-5, atol=0)
    assert_close(distance.double(), truth.gather(1, slot), rtol=1e-5, atol=0)
    assert (slot.sort().values.diff() > 0).all()


KEYS = {
    "random": lambda n, d: torch.randn(n, d),
    "clustered": lambda n, d: (
        torch.randn(5, d)[torch.arange(n) * 5 // n] + torch.randn(n, d) * 1e-3
    ),
    "duplicated": lambda n, d: torch.randn(3, d)[torch.arange(n) % 3],
    "far": lambda n, d: torch.randn(n, d) * 0.01 + 1000,
    "spiky": lambda n, d: torch.randn(n, d) ** 7 * torch.logspace(-3, 3, d),
    "signs": lambda n, d: torch.randn(n, d).sign(),
    "approaching": lambda n, d: torch.arange(n, 0.0, -1).unsqueeze(1).expand(n, d) + 0,
}


@pytest.mark.parametrize("kind", KEYS)
def test_search_equals_a_float64_brute_force(every_kernel, kind):
    sizes = [(1, 1, 1, 1), (7, 3, 2, 50), (129, 33, 9, 5), (3000, 70, 70, 50), (9000, 8, 17, 512)]
    sizes += [(5000, 128, 3, 50), (2100, 9, 1, 1), (2049, 23, 2, 1500)]
    sizes += [(140_000, 4, 1, 50), (700, 5, 3, 600)] + [(11, d, 2, 3) for d in range(1, 18)]
    for count, width, queries, k in sizes:
        keys = KEYS[kind](count, width)
        assert_exact(
            filled(keys, k),
            keys[-queries:] + (torch.arange(len(keys[-queries:])) % 2)[:, None] * 0.1,
        )


@pytest.mark.parametrize("scale", [1e-30, 1e-19, 1e-9, 1, 1e17, 1e19, 1e37])
def test_the_codes_and_the_threads_change_no_result(simd_level, scale):
    keys = torch.cat([kind(1000, 21) for kind in KEYS.values()][:4]).tanh() * scale
    keys[::97] *= 1e-3
    queries = torch.cat([keys[::150], keys[::333] * 0.9, torch.full((1, 21), torch.nan)])
    results = [
        _core.nearest([(keys, codes, queries, 20)], threads)[0]
        for codes, threads in [(None, 1), (_core.KeyCodes(), 1), (_core.KeyCodes(), 3)]
    ]
    assert len({distance[:-1].tobytes() + slots.tobytes() for distance, slots in results}) == 1


def test_search_stays_exact_through_writes_evictions_steps_and_outside_edits(simd_level):
    memory = filled(torch.randn(2100, 12), k=5, capacity=2600)
    for turn in range(12):
        queries = torch.randn(8, 12) + turn
        memory.write(torch.randn(100, 12) + turn, torch.randn(100), torch.randint(700, (100,)))
        assert_exact(memory, queries)
        memory(queries).sum().backward()
        memory.step(300)
        assert memory._index.is_of(memory.keys)
        assert_exact(memory, torch.cat([queries, memory.keys[-8:]]))
        if turn % 4 == 3:
            memory.keys[:8] = queries
            if turn == 7:
                memory.write(queries + 1, torch.randn(8))
            assert_exact(memory, queries)
    assert len(memory) == 2600
    assert_exact(copy.deepcopy(memory), queries)


def test_several_memories_in_one_call(device):
    memories = [filled(torch.randn(count, 8), k=4) for count in (2500, 3, 90)]
    queries = [torch.randn(count, 8) for count in (70, 2, 0)]
    alone = [memory(own) for memory, own in zip(memories, queries, strict=True)]
    assert_close(dnd.read_each(memories, queries), torch.cat(alone))
    found = dnd.look_up([*memories, DND(8, 5)], queries[0].cpu().numpy(), count_as_use=False)
    expected = torch.stack([*(each(queries[0]) for each in memories), torch.zeros(70)], 1)
    assert_close(torch.as_tensor(found), expected.detach())


@pytest.mark.parametrize("width", [64, 128])
def test_a_full_memory_takes_at_most_1_4_times_its_keys(width):
    memory = DND(width, 20_000)
    for _ in range(21):
        memory.write(torch.randn(1000, width), torch.randn(1000), torch.randint(2**60, (1000,)))
        memory.search(torch.zeros(1, width))
    assert memory.keys.nbytes * 1.25 < memory.nbytes <= memory.keys.nbytes * 1.4


def test_a_clip_bounds_each_move():
    memory = filled(torch.randn(9, 2))
    before = memory.keys.clone()
    (1e6 * memory(torch.zeros(1, 2))).backward()
    memory.step(0.5, clip=0.2)
    assert (memory.keys - before).abs().max() == pytest.approx(0.1, abs=1e-5)


def test_the_torch_fallback_is_exact_too(monkeypatch):
    monkeypatch.setattr(_core, "nearest", lambda *_: [None])
    keys = KEYS["far"](500, 9)
    assert_exact(filled(keys), keys[:30])


def test_many_queries_on_many_keys(cuda):
    with cuda:
        keys = torch.randn(1_000_000, 3)
        assert_exact(filled(keys), keys[:150])


def test_empty_short_and_nan_searches_are_defined(device):
    memory = DND(2, 100)
    assert memory.search(torch.zeros(3, 2))[1].shape == (3, 0)
    with pytest.raises(ValueError, match="the memory is empty"):
        memory(torch.zeros(3, 2))
    memory.write([[0, 0], [1, 0], [0, 0]], [1, 2, 3])
    distance, slot = memory.search([[0, 0], [torch.nan, 0]])
    assert slot.tolist() == [[0, 2, 1], [0, 1, 2]]
    assert distance[1].isnan().all()
    assert memory.search(torch.zeros(0, 2))[0].shape == (0, 3)


def test_gradients_match_plain_torch_and_search_follows_the_keys(device):
    memory = filled(torch.randn(200, 6), k=7)
    keys, values = (table.clone().requires_grad_() for table in (memory.keys, memory.values))
    queries = torch.randn(2, 20, 6, requires_grad=True)
    distance, slot = (queries.unsqueeze(2) - keys).square().sum(-1).topk(7, largest=False)
    weight = 1 / (distance + 1e-3)
    expected = (weight * values[slot]).sum(-1) / weight.sum(-1)
    gradients = torch.autograd.grad(expected.square().sum(), [queries, keys, values])

    read = torch.stack([memory(half) for half in queries])
    read.square().sum().backward()
    memory.step(0.5)
    memory.step(0.5)
    assert not list(memory.parameters())
    assert_close([read, queries.grad], [expected, gradients[0]])
    assert_close(
        [memory.keys, memory.values], [keys - 0.5 * gradients[1], values - 0.5 * gradients[2]]
    )
    assert_exact(memory, queries[0].detach())


def test_a_gradient_never_reaches_a_slots_next_entry(device):
    memory = filled(torch.randn(1, 2))
    memory(torch.randn(1, 2)).sum().backward()
    memory.write([[5, 5]], [7])
    memory.step(1)
    assert memory.values.tolist() == [7]


def test_writes_and_evictions_agree_with_a_list(device):
    rng, memory = np.random.default_rng(0), DND(1, 6, k=1, alpha=0.25)
    model = {}  # id: value, least recently used first
    for _ in range(150):
        ids, values = rng.integers(-4, 6, size=rng.integers(1, 6)), rng.normal(size=5)
        memory.write(ids[:, None], values[: len(ids)], ids)
        for one, value in zip(ids.tolist(), values, strict=False):
            old = model.pop(one, value)
            model[one] = old + 0.25 * (value - old)
        model = dict(list(model.items())[-6:])
        read = int(rng.choice(list(model)))
        assert memory.train(bool(rng.integers(2)))([[read]]).item() == pytest.approx(
            model[read], abs=1e-5
        )
        if memory.training:
            model[read] = model.pop(read)
        assert sorted(memory.state_dict()["ids"].tolist()) == sorted(model)


def test_more_rows_than_fit_and_entries_without_ids(device):
    memory = DND(1, 3)
    memory.write(torch.arange(5).unsqueeze(1), torch.arange(5))
    memory.write([[9]], [9], ids=[0])
    assert sorted(memory.values.tolist()) == [3, 4, 9]


def test_it_saves_loads_and_moves_as_a_module(device):
    memory = DND(4, 1000)
    for _ in range(3):
        with torch.inference_mode():
            memory.write(torch.randn(10, 4), torch.randn(10), torch.randint(10**9, (10,)))
    queries = torch.randn(5, 4)
    loaded = filled(torch.randn(100, 4), capacity=1000)
    loaded.load_state_dict(memory.state_dict())
    assert len(loaded) == 30
    assert_close(loaded(queries), memory(queries))
    assert_close(copy.deepcopy(memory).cpu()(queries), memory(queries).cpu())
    with pytest.raises(RuntimeError, match="do not fit"):
        DND(4, 10).load_state_dict(memory.state_dict())
    with pytest.raises(TypeError, match="float32"):
        memory.half()(queries)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1]), r"keys: expected shape \(B, 2\)"),
        (([[1, np.nan]], [1]), "keys: expected finite"),
        (([[1, 2]], [np.inf]), "values: expected finite"),
        (([[1, 2]], [1, 2]), r"values: expected shape \(1,\)"),
        (([[1, 2]], [1], [0.5]), "ids: expected integers"),
    ],
)
def test_a_bad_write_changes_nothing(arguments, message):
    memory = DND(2, 4)
    with pytest.raises((ValueError, TypeError), match=message):
        memory.write(*arguments)
    assert len(memory) == 0


def test_a_nan_gradient_changes_nothing():
    memory = filled(torch.randn(5, 2))
    before = copy.deepcopy(memory)
    (memory(torch.randn(1, 2)) * torch.nan).backward()
    with pytest.raises(FloatingPointError, match="not changed"):
        memory.step(0.1)
    assert_close([memory.keys, memory.values], [before.keys, before.values])
