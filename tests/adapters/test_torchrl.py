import copy
import io

import numpy as np
import pytest
import torch
from scipy import stats

data = pytest.importorskip("torchrl.data")
from tensordict import NonTensorStack, TensorDict  # noqa: E402

from examples import torchrl_dqn  # noqa: E402
from pyrl.adapters.torchrl import LazyTensorStorage, PrioritizedSampler  # noqa: E402


def buffer_of(shape=(6,), generator=None, **options):
    storage = data.LazyTensorStorage(12, ndim=len(shape))
    sampler = PrioritizedSampler(12, **{"alpha": 1.0, "beta": 1.0, "eps": 0} | options)
    buffer = data.TensorDictReplayBuffer(storage=storage, sampler=sampler, generator=generator)
    buffer.extend(TensorDict(x=torch.arange(1.0, 7).reshape(shape), batch_size=shape))
    return buffer


def weights(buffer):
    batch = buffer.sample(2000)
    return dict(zip(batch["x"].tolist(), batch["priority_weight"].tolist(), strict=True))


@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_draws_and_weights_follow_the_priorities(shape):
    buffer = buffer_of(shape, torch.Generator().manual_seed(0), alpha=0.5, beta=0.4)
    batch = buffer.sample(200)
    buffer.update_tensordict_priority(batch.set("td_error", batch["x"].clone().requires_grad_()))
    chances = np.arange(1, 7) ** 0.5
    counts = np.bincount(buffer.sample(30_000)["x"].long())[1:]
    assert stats.chisquare(counts, chances / chances.sum() * 30_000).pvalue > 1e-3
    assert weights(buffer) == pytest.approx({x: x**-0.2 for x in range(1, 7)})
    buffer.sampler.alpha, buffer.sampler.beta = 1.0, 1.0
    assert weights(buffer) == pytest.approx({x: 1 / x for x in range(1, 7)})


@pytest.mark.parametrize(("within_buffer", "weight"), [(False, 1 / 8), (True, 1 / 2)])
def test_a_new_row_gets_the_largest_priority(within_buffer, weight):
    buffer = buffer_of(max_priority_within_buffer=within_buffer)
    buffer.update_priority(torch.tensor([0, -1]), torch.tensor([8.0, 100.0]))
    buffer.update_priority(0, 2.0)
    buffer.add(TensorDict(x=torch.tensor(7.0)))
    assert weights(buffer)[7] == pytest.approx(weight)


@pytest.mark.parametrize("priority", [[1, np.nan], [1, -1], [1, np.inf], [1, 2, 3]])
def test_a_bad_priority_changes_nothing(priority):
    buffer = buffer_of()
    with pytest.raises((ValueError, RuntimeError), match="priority: expected"):
        buffer.update_priority(torch.arange(2), torch.tensor(priority) * 5)
    assert set(weights(buffer).values()) == {1}
    assert buffer.sampler.default_priority == 1


def test_the_storage_gives_what_the_stock_one_gives():
    nested = TensorDict(pixels=torch.randint(9, (5, 2, 3), dtype=torch.uint8), batch_size=[5, 2])
    rows = TensorDict(x=torch.rand(5), half=torch.rand(5).bfloat16(), nested=nested, batch_size=[5])
    rows["words"] = NonTensorStack(*"abcde")
    ours, stock = storages = [kind(8) for kind in (LazyTensorStorage, data.LazyTensorStorage)]
    for storage in storages:
        storage.set(torch.arange(5), rows)
    for index in (
        torch.tensor([4, 0, 4]),
        torch.tensor([-1]),
        torch.tensor([[1], [2]]),
        2,
        slice(3),
    ):
        mine, theirs = ours.get(index), stock.get(index)
        assert (mine.batch_size, mine.device, mine["words"]) == (
            theirs.batch_size,
            theirs.device,
            theirs["words"],
        )
        torch.testing.assert_close(
            mine.exclude("words").to_dict(), theirs.exclude("words").to_dict()
        )
    with pytest.raises(IndexError):
        ours.get(torch.tensor([5]))


def test_the_generator_fixes_the_draws():
    first, second = (buffer_of(generator=torch.Generator().manual_seed(1)) for _ in range(2))
    assert torch.equal(first.sample(50)["index"], second.sample(50)["index"])


@pytest.mark.parametrize("through", ["dumps", "state_dict", "deepcopy"])
def test_torchrl_trains_saves_loads_and_continues(tmp_path, through):
    buffer, loaded = torchrl_dqn.new_buffer(capacity=500), torchrl_dqn.new_buffer(capacity=500)
    torchrl_dqn.train(buffer, 100)
    priorities = buffer.sampler._sum_tree[:]
    assert len(np.unique(priorities)) > 50
    if through == "dumps":
        buffer.dumps(tmp_path)
        loaded.loads(tmp_path)
    elif through == "state_dict":
        torch.save(buffer.sampler.state_dict(), file := io.BytesIO())
        loaded.load_state_dict(buffer.state_dict())
        loaded.sampler.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    else:
        loaded = copy.deepcopy(buffer)
    np.testing.assert_array_equal(loaded.sampler._sum_tree[:], priorities)
    assert loaded.sampler.default_priority == buffer.sampler.default_priority
    torchrl_dqn.train(loaded, 100)
    assert len(loaded) == np.count_nonzero(loaded.sampler._sum_tree[:]) == 200
