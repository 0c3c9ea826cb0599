import pytest
import torch

import pyrl


@pytest.mark.parametrize("name", ["pyrl", "torch"])
@pytest.mark.parametrize("queries", [1, 32])
@pytest.mark.parametrize(("count", "width"), [(1000, 64), (100_000, 64), (500_000, 128)])
def test_search(timed, count, width, queries, name):
    """Torch gets the product form with the keys' norms ready, which is fast but not exact."""
    torch.manual_seed(0)
    keys, asked = torch.randn(count, width), torch.randn(queries, width)
    memory, norms = pyrl.nn.DND(width, count), keys.square().sum(1)
    memory.write(keys, keys[:, 0])
    calls = {
        "pyrl": lambda: memory.search(asked),
        "torch": lambda: torch.addmm(norms, asked, keys.T, alpha=-2).topk(50, largest=False),
    }
    timed(f"50 nearest of {count:,} x {width}, {queries} at once", name, calls[name])
