from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

MAX_BATCH: int
MAX_CAPACITY: int
MAX_ENVS: int

def simd_level() -> str: ...
def simd_levels() -> list[str]: ...
def set_simd_level(level: str, /) -> None: ...

class PriorityRule:
    def __init__(
        self, alpha: float, eps: float, stratified: bool, scale_by_buffer: bool
    ) -> None: ...

class Replay:
    def __init__(
        self,
        observation: Any,
        action: Any,
        extras: Any,
        capacity_per_env: int,
        num_envs: int | None,
        autoreset_mode: str | None,
        n_step: int,
        gamma: float,
        priority: PriorityRule | None,
        seed: int,
        allow_same_array: bool = False,
    ) -> None: ...
    def add(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        info: Any,
        extras: dict[str, Any],
        /,
    ) -> None: ...
    extend = add
    def sample(
        self, batch_size: int, beta: float, deliver: Callable[[Any], Any] | None, /
    ) -> tuple[Any, ...]: ...
    def sample_windows(
        self, batch_size: int, beta: float, scale_and_clip: tuple[float, float] | None, /
    ) -> tuple[Any, ...]: ...
    def gather(
        self, envs: Any, positions: Any, scale_and_clip: tuple[float, float] | None, /
    ) -> tuple[Any, ...]: ...
    def read_field(self, part: str, index: int, envs: Any, positions: Any, /) -> NDArray[Any]: ...
    def read_outcomes(self, envs: Any, positions: Any, /) -> list[NDArray[Any]]: ...
    def write_outcomes(
        self, envs: Any, positions: Any, reward: Any, terminated: Any, truncated: Any, /
    ) -> None: ...
    def update_priorities(self, ids: Any, errors: Any, /) -> None: ...
    def end_episodes(self, mask: Any, /) -> None: ...
    def save(self, write: Callable[[bytes], None], /) -> None: ...
    def load(self, read: Callable[[], bytes], bytes_at_most: int, /) -> None: ...
    def clear(self) -> None: ...
    def size(self) -> int: ...
    def nbytes(self) -> int: ...

class SumTree:
    def __init__(self, capacity: int, track_minimum: bool, /) -> None: ...
    def set(self, indices: Any, values: Any, /) -> None: ...
    def get(self, indices: Any, /) -> NDArray[np.float64]: ...
    def find(self, mass: Any, /) -> NDArray[np.int64]: ...
    def total(self) -> float: ...
    def minimum(self) -> float: ...

def n_step_returns(
    reward: Any, next_value: Any, terminated: Any, truncated: Any, n_step: int, gamma: float, /
) -> Any: ...
def gae(
    reward: Any,
    value: Any,
    next_value: Any,
    terminated: Any,
    truncated: Any,
    gamma: float,
    lam: float,
    /,
) -> tuple[Any, Any]: ...
def blend(
    owner: object,
    target_slots: list[tuple[Any, Any]],
    source_slots: list[tuple[Any, Any]],
    copy_from: int,
    tau: float,
    threads: int,
    /,
) -> tuple[list[Tensor], list[int]]: ...
def take(array: Any, indices: Any, /) -> NDArray[Any] | None: ...
def ring_neighbours(
    indices: Any, forward: bool, edges: Any, lengths: Any, newest: Any, done: Any, /
) -> NDArray[np.int64]: ...
