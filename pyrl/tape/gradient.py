import contextlib
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, get_num_threads

from pyrl._nested import fields, map_fields
from pyrl.nn import mlp, threads
from pyrl.tape.cells import UnrecordableError
from pyrl.tape.recorder import Recorder

_log = logging.getLogger("pyrl")

LossFunction = Callable[..., tuple[Tensor, Tensor | None]]


class Gradient:
    """Calls a function on nested arrays, and sets the parameters' `.grad` to its loss's gradient.

    The function gets tensors, and returns the loss and one further tensor or None. The call returns
    both without gradient: from a tape, as a float and an array that the next call overwrites.
    Taped calls must all pass the same function. Keeping it here would tie its agent into a cycle.

    Args:
        taped_rows: Calls whose first array has this many rows use a tape. The function must then
            take all that varies from its arguments or from tensors that change in place, have no
            other effect, and get the same shapes every time.
        native: The function's heavy work is all in pyrl's own layers.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        device: torch.device,
        taped_rows: int | None,
        native: bool = False,
    ) -> None:
        self._parameters, self._device = parameters, device
        self._taped_rows = taped_rows if device.type == "cpu" else None
        self._native = native and device.type == "cpu"
        self._replay: _Replay | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_replay": None}

    def __call__(self, function: LossFunction, *inputs: Any) -> tuple[Any, Any]:
        flat = inputs if self._replay and self._replay.is_flat else list(fields(inputs))
        if len(flat[0]) == self._taped_rows:
            try:
                self._replay = self._replay or _Replay(function, self._parameters, inputs)
                return self._replay(flat)
            except UnrecordableError as refusal:
                _log.info("An update runs in torch, without a tape: %s", refusal)
                self._taped_rows = None
        for parameter in self._parameters:
            parameter.grad = None
        tensors = map_fields(partial(torch.as_tensor, device=self._device), inputs)
        with threads.taken_from_torch() if self._native else contextlib.nullcontext():
            loss, other = function(*tensors)
            loss.backward()
        return loss.detach(), None if other is None else other.detach()


class _Replay:
    def __init__(self, function: LossFunction, parameters: Sequence[Tensor], inputs: Any) -> None:
        # Copies, so that each has a storage of its own.
        tensors = map_fields(lambda array: torch.tensor(np.asarray(array)), inputs)
        learning = [parameter for parameter in parameters if parameter.requires_grad]
        with Recorder() as recorder, mlp.observed_by(recorder):
            loss, other = function(*tensors)
            gradients = torch.autograd.grad(loss, learning, allow_unused=True)
        if recorder.refusal:
            raise recorder.refusal
        results = [loss, other, *gradients]
        starts = [
            each if each is None else recorder.draft.in_a_row(recorder.read(each))
            for each in results
        ]
        self._tape = recorder.draft.finish()
        self._loss, self._other, *arrays = [
            None if each is None else self._tape.cells[start:][: each.numel()].reshape(each.shape)
            for each, start in zip(results, starts, strict=True)
        ]
        self._gradients = [
            (parameter, None if array is None else torch.from_numpy(array))
            for parameter, array in zip(learning, arrays, strict=True)
        ]
        self.is_flat = all(isinstance(each, Tensor) for each in tensors)
        given = {id(tensor): index for index, tensor in enumerate(fields(tensors))}
        self._sources: list[Any] = recorder.sources
        self._from_inputs = [
            (i, given[id(s)]) for i, s in enumerate(self._sources) if id(s) in given
        ]

    def __call__(self, inputs: Sequence[Any]) -> tuple[float, Any]:
        sources = self._sources
        for source, given in self._from_inputs:
            sources[source] = inputs[given]
        self._tape.run(sources, get_num_threads())
        for parameter, gradient in self._gradients:
            if parameter.grad is not gradient:
                parameter.grad = gradient
        return float(self._loss), self._other  # type: ignore[arg-type]
