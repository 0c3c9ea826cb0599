import torch
from torch import Tensor

from pyrl import _core


def nearest(keys: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Squared distances and rows of each query's k nearest keys, nearest first.

    Both matrices are contiguous float32 on one device, and 1 <= k <= len(keys).
    """
    found = _core.nearest(keys, queries, k, torch.get_num_threads())
    if found is None:
        return _nearest_with_torch(keys, queries.detach(), k)
    return (torch.from_numpy(found[0]), torch.from_numpy(found[1])) if keys.is_cpu else found


def _nearest_with_torch(keys: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Without cdist's matrix product, which loses a near key far from the origin."""
    parts = [
        torch.cdist(some, keys, compute_mode="donot_use_mm_for_euclid_dist").topk(k, largest=False)
        for some in queries.split(max(1, 2**24 // len(keys)))
    ]
    return torch.cat([p.values for p in parts]).square_(), torch.cat([p.indices for p in parts])
