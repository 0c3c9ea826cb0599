"""A process that plays, and sends what it saw to a shard."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import nn

from pyrl._extras import import_extra
from pyrl._nested import map_fields
from pyrl.agents.temporal_difference import TDAgent, Transitions
from pyrl.distributed.crew import result_of
from pyrl.distributed.shard import Holdings
from pyrl.replay import ReplayBuffer
from pyrl.training import checkpoint
from pyrl.training.collector import Episode
from pyrl.training.scaling import Scaling

# With hindsight a chunk runs to the end of an episode, for at most this many times chunk_steps.
LONGEST_CHUNK = 10


def _published_parts(agent: TDAgent[Any]) -> dict[str, checkpoint.Part]:
    """What an actor needs to act and to compute errors."""
    parts = agent._parts() | {"scaling": agent._scaling}
    return {name: part for name, part in parts.items() if isinstance(part, nn.Module)}


def weights_of(agent: TDAgent[Any]) -> bytes:
    return safetensors.torch.save(checkpoint.tensors_of(_published_parts(agent)))


class Delivery(NamedTuple):
    steps: int
    episodes: list[Episode]
    moments: list[Any]
    """Of this chunk alone, for the learner's running statistics."""
    holdings: Holdings | None
    """The shard's after the chunk, or None if it died."""


class Actor:
    """Built by its first call, so that a failure is that call's error and not a death."""

    def __init__(self, make_agent: Callable[[], TDAgent[Any]], chunk_steps: int) -> None:
        self._make_agent, self._chunk_steps = make_agent, chunk_steps
        self._version: int | None = None

    def _start(self) -> None:
        torch.set_num_threads(1)
        self.agent = agent = self._make_agent()
        config, collector = agent.config, agent._collector
        rows = LONGEST_CHUNK * self._chunk_steps * config.num_envs
        window = {"n_step": config.n_step, "gamma": config.gamma}
        self._chunk = ReplayBuffer.from_env(collector.envs, rows, **window)
        self._tally = Scaling(config, agent.observation_space)
        collector.reset(agent._new_seed())

    def take_weights(self, version: int, fetch: Callable[[], bytes]) -> None:
        if self._version is None:
            self._start()
        if version != self._version:
            checkpoint.restore(_published_parts(self.agent), safetensors.torch.load(fetch()))
            self._version = version

    def play(self, steps_so_far: int) -> tuple[ReplayBuffer, Any]:
        """The next chunk, and its errors in the order of its export."""
        agent, chunk, tally = self.agent, self._chunk, self._tally
        collector, progress = agent._collector, agent.config.progress(steps_so_far)
        collector.steps, collector.finished = steps_so_far, []
        chunk.clear()
        for moments in tally.moments():
            moments.state.zero_()
        for taken in range(1, LONGEST_CHUNK * self._chunk_steps + 1):
            step = collector.step(agent.explore(collector.obs, progress))
            chunk.add(*tally.to_store(step, collector.counted))
            tally.include(step.obs, collector.counted)
            may_stop = not agent._hindsight or step.terminated[0] or step.truncated[0]
            if taken >= self._chunk_steps and may_stop and len(chunk):
                break
        return chunk, self._errors()

    def _errors(self) -> Any:
        agent, chunk = self.agent, self._chunk
        if not agent._has_priorities:
            return np.ones(len(chunk))
        env_of = chunk.export().id % agent.config.num_envs
        position = np.arange(len(env_of)) - env_of.searchsorted(env_of)
        found = chunk._core.gather(env_of, position, None)  # type: ignore[attr-defined]
        batch = agent._scaling.batch(Transitions._make((*found[:5], found[6])))
        with torch.no_grad():
            errors = agent._error(Transitions._make(map_fields(torch.as_tensor, tuple(batch))))
        assert errors is not None
        return errors.numpy()

    def collect(self, version: int, weights: list[Any], steps_so_far: int, shard: Any) -> Delivery:
        """The weights' reference comes in a list, or Ray would fetch them for every call."""
        ray = import_extra("ray", "ray")
        self.take_weights(version, lambda: ray.get(weights[0]))
        chunk, errors = self.play(steps_so_far)
        try:
            # Waiting for the shard is what bounds its queue.
            holdings = result_of(ray, shard.add.remote(chunk, errors))
        except ChildProcessError:
            holdings = None
        moments = [each.state.numpy() for each in self._tally.moments()]
        return Delivery(len(chunk), self.agent._collector.finished, moments, holdings)
