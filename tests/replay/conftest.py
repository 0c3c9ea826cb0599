import itertools

import numpy as np
import pytest
import torch

import pyrl
from pyrl._nested import map_fields
from pyrl.replay import placement


@pytest.fixture(params=["host", "cuda"])
def storage(request, monkeypatch):
    """Runs a test written for host buffers on buffers held on the card as well.

    There every call is followed by `check`, batches come back as NumPy arrays, and every second
    call has its arrays moved to the card first.
    """
    if request.param == "host":
        return
    cuda, turns = request.getfixturevalue("cuda"), itertools.count()
    place = placement.Placement.__init__
    monkeypatch.setattr(placement.Placement, "__init__", lambda self, *_: place(self, None, cuda))

    def to_card(value):
        return torch.tensor(value.copy(), device=cuda) if type(value) is np.ndarray else value

    def checked(method):
        def call(self, *arguments, **options):
            result = method(
                self, *map_fields(to_card, arguments) if next(turns) % 2 else arguments, **options
            )
            self.check()
            return result and pyrl.Batch(*map_fields(lambda t: t.numpy(force=True), result))

        return call

    for name in ("add", "extend", "sample", "end_episodes", "update_priorities"):
        owner = (
            pyrl.ReplayBuffer if hasattr(pyrl.ReplayBuffer, name) else pyrl.PrioritizedReplayBuffer
        )
        monkeypatch.setattr(owner, name, checked(getattr(owner, name)))
