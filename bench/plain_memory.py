"""NEC with its search done by torch's product and `topk`, as a peer."""

import contextlib
from unittest import mock

import torch

from pyrl.nn import dnd, knn


@contextlib.contextmanager
def searching_with_torch():
    """The keys' norms are kept, and brought up to date row by row, so that it pays for no more."""
    norms = {}

    def follow(index, keys, slots):
        if len(norms.get(index, ())) == len(keys):
            norms[index][slots] = keys[slots].square().sum(1)

    def nearest(tables):
        found = []
        for keys, index, queries, k in tables:
            if len(norms.get(index, ())) != len(keys):
                norms[index] = keys.square().sum(1)
            queries = torch.as_tensor(queries).detach()
            near, slots = torch.addmm(norms[index], queries, keys.T, alpha=-2).topk(
                k, largest=False
            )
            distance = (near + queries.square().sum(1, keepdim=True)).clamp_(min=0)
            found.append((distance.numpy(), slots.numpy()))
        return found

    with (
        mock.patch.object(dnd, "nearest", nearest),
        mock.patch.multiple(knn.Index, follow=follow, is_of=lambda *_: True),
    ):
        yield
