"""For TorchRL: `TensorDictReplayBuffer(..., sampler=PrioritizedSampler(capacity, alpha, beta))`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyrl import _archive, _core
from pyrl.adapters import require
from pyrl.replay import SumTree

require("torchrl", "torchrl")

from tensordict import TensorDict  # noqa: E402
from torchrl import data  # noqa: E402

__all__ = ["LazyTensorStorage", "PrioritizedSampler"]

_NUMPY_DTYPES = {torch.bool, torch.uint8, torch.int32, torch.int64, torch.float32, torch.float64}


def _array(value: Any) -> Any:
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)


def _take(value: Any, index: torch.Tensor) -> Any:
    if type(value) is TensorDict and not any(value.names):
        fields = {key: _take(part, index) for key, part in value.items()}
        return TensorDict(fields, (len(index), *value.batch_size[1:]), value.device)
    plain = type(value) is torch.Tensor and value.is_cpu and not value.requires_grad
    if (
        plain
        and value.dtype in _NUMPY_DTYPES
        and (rows := _core.take(value.numpy(), index)) is not None
    ):
        return torch.from_numpy(rows)
    return value[index]


class LazyTensorStorage(data.LazyTensorStorage):
    """TorchRL's storage with a native gather, which is most of a sample's time."""

    def get(self, index: Any) -> Any:
        rows = isinstance(index, torch.Tensor) and index.is_cpu and index.dtype == torch.int64
        if (
            rows
            and index.ndim == 1 == self.ndim
            and self.initialized
            and type(self._storage) is TensorDict
        ):
            wanted = index.numpy()
            if wanted.min(initial=0) >= 0 and wanted.max(initial=0) < len(self):
                return _take(self._storage, index)
        return super().get(index)


class PrioritizedSampler(data.PrioritizedSampler):
    """TorchRL's sampler on pyrl's tree, which needs no TorchRL extension and stays on the host."""

    def _init(self) -> None:
        # One tree serves as both, for the methods that are inherited.
        self._sum_tree = self._min_tree = SumTree(self._max_capacity, track_minimum=True)
        self._max_priority: Any = None

    def _maybe_init_from_storage(self, storage: Any) -> None:
        """The tree does not follow the storage to a GPU."""

    def sample(self, storage: Any, batch_size: int) -> tuple[Any, dict[str, torch.Tensor]]:
        tree, size = self._sum_tree, len(storage)
        if size == 0:
            raise RuntimeError("Cannot sample from an empty storage.")
        if self._rng is None:
            units = np.random.random(batch_size)  # noqa: NPY002
        else:
            options = {"generator": self._rng, "device": self._rng.device, "dtype": torch.float64}
            units = _array(torch.rand(batch_size, **options))
        index = tree.find(units * tree.total)
        if index.max(initial=0) >= size:
            raise RuntimeError(f"row {index.max()} has a priority, but the storage has {size} rows")
        weight = (tree.minimum / tree[index]) ** self._beta
        weight = weight if self.dtype == torch.float64 else weight.astype(np.float32)
        info = {"priority_weight": self._tensor(weight)}
        if storage.ndim > 1:
            return tuple(map(self._tensor, np.unravel_index(index, storage.shape))), info
        return self._tensor(index), info

    def _tensor(self, array: Any) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self._device is None else tensor.to(self._device)

    def update_priority(self, index: Any, priority: Any, *, storage: Any = None) -> None:
        if isinstance(priority, torch.Tensor) and priority.dtype == torch.bfloat16:
            priority = priority.float()
        index, priority = _array(index), _array(priority).astype(np.float64).ravel()
        if index.ndim > 1:
            if storage is None:
                raise RuntimeError("an index with several dimensions needs the storage")
            flat = np.ravel_multi_index(tuple(index.clip(0).T), storage.shape)
            index = np.where((index < 0).any(axis=-1), -1, flat)
        index = index.ravel()
        if priority.size == 1:
            priority = np.broadcast_to(priority, index.shape)
        elif priority.size != index.size:
            raise RuntimeError(f"priority: expected 1 or {index.size} values, got {priority.size}")
        if index.min(initial=0) < 0:  # a writer's way to say that it did not keep a row
            index, priority = index[index >= 0], priority[index >= 0]
        if not index.size:
            return
        top = priority.argmax()
        if not 0 <= priority.min() <= priority[top] < np.inf:
            raise ValueError("priority: expected finite values that are not negative")
        self._sum_tree[index] = (priority + self._eps) ** self._alpha

        largest, where = self._max_priority
        if largest is None or priority[top] > largest:
            self._max_priority = largest, where = float(priority[top]), int(index[top])
        if self._max_priority_within_buffer and self._alpha and (index == int(where)).any():
            leaves = self._sum_tree[:]
            where = int(leaves.argmax())
            self._max_priority = (
                max(float(leaves[where]) ** (1 / self._alpha) - self._eps, 0),
                where,
            )

    def _settings(self) -> dict[str, Any]:
        return {
            "_schema_version": 1,
            "_alpha": float(self._alpha),
            "_beta": float(self._beta),
            "_eps": float(self._eps),
            "_max_priority": tuple(None if x is None else float(x) for x in self._max_priority),
        }

    def _restore(self, settings: dict[str, Any], leaves: Any) -> None:
        if len(leaves) != self._max_capacity:
            raise RuntimeError(f"max_capacity is {self._max_capacity}, and was {len(leaves)}")
        self._sum_tree[:] = leaves
        self._alpha, self._beta, self._eps = (settings[k] for k in ("_alpha", "_beta", "_eps"))
        self._max_priority = tuple(settings["_max_priority"])

    def state_dict(self) -> dict[str, Any]:
        return self._settings() | {"_sum_tree": torch.from_numpy(self._sum_tree[:])}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved = state_dict["_sum_tree"]  # a tensor, or the stock sampler's tree
        self._restore(state_dict, saved[torch.arange(len(saved))])

    def dumps(self, path: _archive.FilePath) -> None:
        """Writes the stock sampler's files."""
        leaves = self._sum_tree[:]
        contents = {
            "sumtree.memmap": leaves.data,
            "mintree.memmap": np.where(leaves > 0, leaves, np.finfo(np.float32).max).data,
            "sampler_metadata.json": json.dumps(
                self._settings() | {"_max_capacity": self._max_capacity}
            ).encode(),
        }
        for name, content in contents.items():
            with _archive.replacing(Path(path) / name) as file:
                file.write(content)

    def loads(self, path: _archive.FilePath) -> None:
        settings = json.loads((Path(path) / "sampler_metadata.json").read_bytes())
        self._restore(settings, np.fromfile(Path(path) / "sumtree.memmap", np.float64))
