"""What is fixed when a buffer is built: checked once, given to the core and saved with it."""

import dataclasses
import os
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyrl import _checks, _core
from pyrl.replay import autoreset, schema
from pyrl.replay.schema import Schema

_SCHEMAS = ("observation", "action", "extras")


@dataclass
class Priorities:
    alpha: float
    eps: float
    stratified: bool
    weight_scaling: str

    def __post_init__(self) -> None:
        self.alpha = _checks.real("alpha", self.alpha, most=10)
        self.eps = _checks.real("eps", self.eps)
        self.stratified = _checks.flag("stratified", self.stratified)
        self.weight_scaling = _checks.choice(
            "weight_scaling", self.weight_scaling, ("batch", "buffer")
        )

    def to_core(self) -> _core.PriorityRule:
        return _core.PriorityRule(
            self.alpha, self.eps, self.stratified, self.weight_scaling == "buffer"
        )


@dataclass
class Settings:
    capacity: int
    observation: Schema
    action: Schema
    extras: Schema
    num_envs: int | None
    autoreset_mode: str | None
    n_step: int
    gamma: float
    priorities: Priorities | None = None

    def __post_init__(self) -> None:
        self.capacity = _checks.whole("capacity", self.capacity, most=_core.MAX_CAPACITY)
        self.n_step = _checks.whole("n_step", self.n_step)
        self.gamma = _checks.fraction("gamma", self.gamma)
        if self.num_envs is None:
            if self.autoreset_mode is not None:
                raise ValueError("autoreset_mode: only a buffer with num_envs takes one")
            return
        self.num_envs = _checks.whole("num_envs", self.num_envs, most=_core.MAX_ENVS)
        self.autoreset_mode = autoreset.mode_name(self.autoreset_mode)
        if self.capacity < self.num_envs:
            raise ValueError(
                f"capacity: expected at least num_envs ({self.num_envs}), got {self.capacity}"
            )

    @property
    def capacity_per_env(self) -> int:
        return self.capacity // (self.num_envs or 1)

    def to_core(
        self, *, allow_same_array: bool = False, directory: Path | None = None
    ) -> _core.TransitionFormat:
        return _core.TransitionFormat(
            self.observation,
            self.action,
            self.extras,
            self.capacity_per_env,
            self.num_envs,
            self.autoreset_mode,
            self.n_step,
            self.gamma,
            self.priorities.to_core() if self.priorities else None,
            allow_same_array,
            os.fsencode(directory or ""),
        )

    def warn_if_too_large(self, stacklevel: int, directory: Path | None = None) -> None:
        import psutil

        bookkeeping = 22 if self.priorities else 13
        needed = self.capacity * (
            schema.least_bytes(self.observation, may_share_frames=True)
            + schema.least_bytes([self.action, self.extras], may_share_frames=False)
            + bookkeeping
        )
        available = (
            shutil.disk_usage(directory).free if directory else psutil.virtual_memory().available
        )
        if needed > available:
            warnings.warn(
                f"capacity: {self.capacity:,} transitions need at least {needed / 1e9:,.1f} GB "
                f"of {'disk' if directory else 'memory'} once stored, and "
                f"{available / 1e9:,.1f} GB is available",
                stacklevel=stacklevel + 1,
            )

    def to_json(self) -> dict[str, Any]:
        schemas = {name: schema.to_json(getattr(self, name)) for name in _SCHEMAS}
        return dataclasses.asdict(self) | schemas

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Settings":
        schemas = {name: schema.from_json(saved[name]) for name in _SCHEMAS}
        priorities = Priorities(**saved["priorities"]) if saved["priorities"] else None
        arguments: dict[str, Any] = saved | schemas | {"priorities": priorities}
        return cls(**arguments)
