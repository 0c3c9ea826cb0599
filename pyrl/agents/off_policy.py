"""Agents that learn from replay."""

import abc
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar

from pyrl.agents.base import Agent
from pyrl.replay import ReplayBuffer
from pyrl.training import off_policy
from pyrl.training.collector import Step
from pyrl.training.config import ReplayConfig

ReplayConfigT = TypeVar("ReplayConfigT", bound=ReplayConfig)


class OffPolicyAgent(Agent[ReplayConfigT]):
    buffer: ReplayBuffer
    _remote: Callable[[int], None] | None = None
    """While set, it trains in place of the local loop, from other processes' experience."""

    @abc.abstractmethod
    def explore(self, obs: Any, progress: float) -> Any: ...

    @abc.abstractmethod
    def replay(self, progress: float) -> Any: ...

    def remember(self, step: Step) -> None:
        scaling, counted = self._scaling, self._collector.counted
        self.buffer.add(*scaling.to_store(step, counted))
        scaling.include(step.obs, counted)

    def _advance(self, until: int) -> None:
        if self._remote:
            self._remote(until)
        else:
            super()._advance(until)

    def _run(self, until: int) -> None:
        off_policy.run(self, self._collector, self.config, self._monitor, until)
        self.buffer.check()

    def _cut_episodes(self) -> None:
        self.buffer.end_episodes()

    def _experience(self) -> tuple[dict[str, Any], list[ReplayBuffer]]:
        return {}, [self.buffer]

    def _read_experience(self, header: dict[str, Any], snapshot: BinaryIO) -> None:
        self.buffer = self.buffer._read_like(snapshot)
