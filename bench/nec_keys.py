"""Keys to search: random ones, and those of a real NEC run, which are kept in the build folder."""

import functools
from pathlib import Path

import safetensors.torch
import torch

import pyrl

CACHE = Path(__file__).parents[1] / "build" / "nec-keys"


class RecordingNEC(pyrl.NEC):
    def _write(self, segment):
        ready = self.config.rollout_steps * self.config.num_envs
        self.written.append(torch.from_numpy(segment.extras["key"][:ready]))
        super()._write(segment)


def from_a_run(count, width):
    """All that NEC writes on CartPole, and the keys of the states that come next."""
    options = {"key_size": width, "num_envs": 32, "train_every": 128, "memory_size": 10_000}
    agent = RecordingNEC.from_preset("CartPole-v1", seed=0, schedule_steps=50_000, **options)
    agent.written = []
    while sum(map(len, agent.written)) < count:
        agent.learn(1000)
    queries = agent.network.to_act(agent._scaling.observation(agent._collector.obs))
    return {"keys": torch.cat(agent.written)[:count], "queries": torch.from_numpy(queries)}


@functools.lru_cache(1)
def keys_and_queries(kind, count, width):
    if kind == "random":
        return torch.randn(count + 32, width, generator=torch.Generator().manual_seed(0)).split(
            count
        )
    if not (file := CACHE / f"{count}x{width}.safetensors").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_file(from_a_run(count, width), file)
    saved = safetensors.torch.load_file(file)
    return saved["keys"].clone(), saved["queries"].clone()
