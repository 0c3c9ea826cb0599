from collections.abc import Callable
from typing import Any, type_check_only

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

LEAST_CODED_KEYS: int
MAX_BATCH: int
MAX_CAPACITY: int
MAX_CARD_FIELDS: int
MAX_ENVS: int

def simd_level() -> str: ...
def simd_levels() -> list[str]: ...
def set_simd_level(level: str, /) -> None: ...

class PriorityRule:
    def __init__(
        self, alpha: float, eps: float, stratified: bool, scale_by_buffer: bool
    ) -> None: ...

class TransitionFormat:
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
        allow_same_array: bool,
        folder: bytes,
        /,
    ) -> None: ...

class Hindsight:
    def __init__(
        self, strategy: str, share: float, goal: Any, achieved: int, desired: int, /
    ) -> None: ...

@type_check_only
class _ReplayCalls:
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
        self, batch_size: int, beta: float, deliver: Callable[[Any], Any] | int | None, /
    ) -> tuple[Any, ...]: ...
    def update_priorities(self, ids: Any, errors: Any, /) -> None: ...
    def end_episodes(self, mask: Any, /) -> None: ...
    def export(self, rows: slice, /) -> tuple[Any, ...]: ...
    def save(self, write: Callable[[bytes], None], /) -> None: ...
    def load(self, read: Callable[[], bytes], bytes_at_most: int, /) -> None: ...
    def clear(self) -> None: ...
    def size(self) -> int: ...
    def nbytes(self) -> int: ...
    def check(self) -> None: ...

class Replay(_ReplayCalls):
    def __init__(self, format: TransitionFormat, seed: int, /) -> None: ...
    def sample_sequences(
        self,
        batch_size: int,
        length: int | None,
        beta: float,
        deliver: Callable[[Any], Any] | int | None,
        hindsight: Hindsight | None,
        reward: Callable[[Any, Any, int], Any] | None,
        reached: Callable[[Any, Any, int], Any] | None,
        /,
    ) -> tuple[Any, ...]: ...
    def priorities(self, ids: Any, /) -> tuple[float, NDArray[np.float64]]: ...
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

class CardReplay(_ReplayCalls):
    def __init__(self, format: TransitionFormat, seed: int, device: int, /) -> None: ...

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
def blend(update: object, tau: float, threads: int, /) -> tuple[list[Tensor], list[int]]: ...
def adam(
    groups: list[Any], max_norm: float, threads: int, update: object, tau: float, /
) -> tuple[list[Tensor], list[int]] | None: ...
def mlp_forward(
    layout: tuple[Any, ...], weights: Tensor, inputs: tuple[Any, ...], threads: int, /
) -> tuple[NDArray[np.float32], NDArray[np.float32]] | None: ...
def mlp_backward(
    layout: tuple[Any, ...],
    weights: Tensor,
    saved: NDArray[np.float32],
    gradient: Tensor,
    input_widths: list[int],
    wanted: tuple[bool, ...],
    threads: int,
    /,
) -> list[NDArray[np.float32] | None]: ...
def convolve(
    pictures: Any, divisor: float, layers: list[tuple[Tensor, Tensor, int]], threads: int, /
) -> tuple[NDArray[np.float32], NDArray[np.float32]] | None: ...
def convolve_backward(
    pictures: Any,
    divisor: float,
    layers: list[tuple[Tensor, Tensor, int]],
    saved: NDArray[np.float32],
    output: Tensor,
    gradient: Tensor,
    threads: int,
    /,
) -> list[NDArray[np.float32]]: ...

class Tape:
    def __init__(self, cells: int, /) -> None: ...
    @property
    def cells(self) -> NDArray[np.float32]: ...
    def load(self, out: int, count: int, source: int, /) -> None: ...
    def take(self, out: int, addresses: NDArray[Any], /) -> None: ...
    def map(self, out: int, count: int, operation: str, operands: list[int], /) -> None: ...
    def gather(
        self, out: int, rows: int, picks: int, length: int, values: int, index: int, /
    ) -> None: ...
    def scatter_add(
        self, out: int, rows: int, picks: int, length: int, values: int, index: int, /
    ) -> None: ...
    def mlp_forward(
        self, out: int, layout: Any, weights: Any, inputs: Any, rows: int, kept: bool, /
    ) -> None: ...
    def mlp_backward(
        self,
        forward: int,
        gradient: int,
        weight_gradient: int | None,
        input_gradients: list[int | None],
        /,
    ) -> None: ...
    def run(self, sources: list[Any], threads: int, /) -> None: ...

class KeyCodes:
    def update(self, keys: Tensor, slots: Tensor, /) -> None: ...
    def nbytes(self) -> int: ...

def nearest(
    tables: list[tuple[Tensor, KeyCodes | None, Any, int]], threads: int, /
) -> list[tuple[Any, Any] | None]: ...
def set_cuda_kernels(device: int, capsule: object, settled: bool, /) -> None: ...
def legacy_draws(capsule: object, bounds: Any, count: int, /) -> NDArray[np.int64]: ...
def search_plainly(
    keys: Tensor, queries: Any, k: int, threads: int, /
) -> tuple[Any, Any] | None: ...
def take(array: Any, indices: Any, /) -> NDArray[Any] | None: ...
def ring_neighbours(
    indices: Any, forward: bool, edges: Any, lengths: Any, newest: Any, done: Any, /
) -> NDArray[np.int64]: ...
