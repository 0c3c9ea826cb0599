"""Each library's full buffer for a workload, driven through its own public calls.

`sample(n)` draws a batch, and with priorities also updates them. `add_arguments` prepares a step
in the form that the library wants, outside the timing. A library that cannot do a workload raises
Unsupported.
"""

import functools
import logging

import cpprb
import numpy as np
import tianshou.data as tianshou
import torch
from gymnasium import spaces
from stable_baselines3.common import buffers as sb3
from tensordict import TensorDict
from torchrl import data as torchrl

import pyrl
from bench.workloads import ACTIONS, random_steps

logging.getLogger("torchrl").setLevel(logging.ERROR)


class Unsupported(Exception):
    pass


@functools.cache
def errors_for(size):
    return np.random.default_rng(0).lognormal(size=size).astype(np.float32)


class Contestant:
    def __init__(self, work):
        self.work = work
        self.fill(random_steps(work.capacity // work.envs, work.envs, work.dict_obs))

    def nested(self, obs, pick):
        picked = {key: pick(array) for key, array in obs.items()}
        return picked if self.work.dict_obs else picked["obs"]

    def in_order(self, steps, pick):
        """obs, action, reward, next_obs, terminated and truncated, each through `pick`."""
        obs, next_obs = self.nested(steps.obs, pick), self.nested(steps.next_obs, pick)
        flags = pick(steps.terminated), pick(steps.truncated)
        return obs, pick(steps.action), pick(steps.reward), next_obs, *flags

    def one_step(self, steps, t):
        """Step t as Gymnasium gives it: Python scalars, unless there are several environments."""
        if self.work.envs > 1:
            return self.in_order(steps, lambda array: array[t])
        return self.in_order(steps, lambda a: a[t, 0] if a.ndim > 2 else a[t, 0].item())


def by_env(array):
    """One environment's steps after another's."""
    return array.swapaxes(0, 1).reshape(-1, *array.shape[2:]).copy()


def deepened(flat, as_dict, as_tuple):
    return as_dict(goal=flat["goal"], body=as_tuple([flat["joints"], as_dict(touch=flat["touch"])]))


class Pyrl(Contestant):
    def nested(self, obs, pick):
        flat = super().nested(obs, pick)
        return deepened(flat, dict, tuple) if self.work.nested else flat

    def fill(self, steps):
        work = self.work
        space = deepened(work.space, spaces.Dict, spaces.Tuple) if work.nested else work.space
        kind = pyrl.PrioritizedReplayBuffer if work.prioritized else pyrl.ReplayBuffer
        vector = {"num_envs": work.envs, "autoreset_mode": "Disabled"} if work.envs > 1 else {}
        device = "cpu" if work.tensors else None
        self.buffer = kind(
            work.capacity, space, ACTIONS, n_step=work.n_step, device=device, **vector
        )
        self.buffer.extend(*self.in_order(steps, lambda a: a if vector else a[:, 0]))

    def sample(self, size):
        batch = self.buffer.sample(size)
        if self.work.prioritized:
            self.buffer.update_priorities(batch.id, errors_for(size))

    def add_arguments(self, steps, t):
        return self.one_step(steps, t), {}


class Cpprb(Contestant):
    def fill(self, steps):
        work = self.work
        if work.n_step > 1:
            raise Unsupported("cpprb sums n-step rewards when adding")
        arrays = self.named(*self.in_order(steps, by_env))
        fields = {name: {"shape": array.shape[1:] or 1} for name, array in arrays.items()}
        kind = cpprb.PrioritizedReplayBuffer if work.prioritized else cpprb.ReplayBuffer
        self.buffer = kind(work.capacity, fields)
        self.buffer.add(**arrays)

    def named(self, obs, action, reward, next_obs, terminated, _):
        if not self.work.dict_obs:
            obs, next_obs = {"obs": obs}, {"obs": next_obs}
        following = {f"next_{key}": value for key, value in next_obs.items()}
        return obs | following | {"act": action, "rew": reward, "done": terminated}

    def sample(self, size):
        batch = self.buffer.sample(size)
        if self.work.prioritized:
            self.buffer.update_priorities(batch["indexes"], errors_for(size))
        if self.work.tensors:
            batch = {key: torch.from_numpy(array) for key, array in batch.items()}

    def add_arguments(self, steps, t):
        return (), self.named(*self.one_step(steps, t))


class Sb3(Contestant):
    def fill(self, steps):
        work = self.work
        if work.prioritized:
            raise Unsupported("SB3 has no prioritized replay")
        kind = sb3.DictReplayBuffer if work.dict_obs else sb3.ReplayBuffer
        if work.n_step > 1:
            kind = functools.partial(sb3.NStepReplayBuffer, n_steps=work.n_step)
        self.buffer = buffer = kind(work.capacity, work.space, ACTIONS, "cpu", n_envs=work.envs)
        obs, action, reward, next_obs, _, truncated = self.in_order(steps, np.copy)
        buffer.observations, buffer.next_observations = obs, next_obs
        buffer.actions, buffer.rewards, buffer.full = action, reward, True
        buffer.dones[:] = buffer.timeouts[:] = truncated

    def sample(self, size):
        self.buffer.sample(size)

    def add_arguments(self, steps, t):
        obs, action, reward, next_obs, _, done = self.in_order(steps, lambda array: array[t])
        return (obs, next_obs, action, reward, done, [{}] * self.work.envs), {}


class Tianshou(Contestant):
    def __init__(self, work, module=tianshou):
        self.module = module
        super().__init__(work)

    def fill(self, steps):
        work = self.work
        if work.n_step > 1:
            raise Unsupported("Tianshou's n-step returns are in its algorithms")
        name = ("Prioritized" * work.prioritized) + ("Vector" * (work.envs > 1)) + "ReplayBuffer"
        sizes = (work.capacity, work.envs) if work.envs > 1 else (work.capacity,)
        options = {"alpha": 0.6, "beta": 0.4} if work.prioritized else {}
        self.buffer = buffer = getattr(self.module, name)(*sizes, **options)
        everything = self.batch(*self.in_order(steps, by_env))
        everything.done = everything.truncated.copy()
        buffer.set_batch(everything)
        for part in buffer.buffers if work.envs > 1 else [buffer]:
            part._size = part.maxsize
        if work.envs > 1:
            buffer._lengths[:] = work.capacity // work.envs
        if work.prioritized:
            buffer.init_weight(np.arange(work.capacity))

    @staticmethod
    def batch(*values):
        names = ("obs", "act", "rew", "obs_next", "terminated", "truncated")
        return tianshou.Batch(dict(zip(names, values, strict=True)))

    def sample(self, size):
        batch, indices = self.buffer.sample(size)
        if self.work.prioritized:
            self.buffer.update_weight(indices, errors_for(size))
        if self.work.tensors:
            batch.to_torch_()

    def add_arguments(self, steps, t):
        return (self.batch(*self.one_step(steps, t)),), {}


class TorchRl(Contestant):
    def fill(self, steps):
        work = self.work
        if work.n_step > 1:
            raise Unsupported("TorchRL sums n-step rewards when adding")
        try:
            sampler = (
                torchrl.PrioritizedSampler(work.capacity, 0.6, 0.4) if work.prioritized else None
            )
        except (RuntimeError, ImportError) as error:
            raise Unsupported("TorchRL's extension does not load under this torch") from error
        storage = torchrl.LazyTensorStorage(work.capacity)
        self.buffer = torchrl.TensorDictReplayBuffer(storage=storage, sampler=sampler)
        self.buffer.extend(self.batch(self.in_order(steps, by_env), work.capacity))

    @staticmethod
    def batch(values, count):
        names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
        return TensorDict(dict(zip(names, values, strict=True)), batch_size=[count])

    def sample(self, size):
        batch = self.buffer.sample(size)
        if self.work.prioritized:
            self.buffer.update_priority(batch["index"], torch.from_numpy(errors_for(size)))

    def add_arguments(self, steps, t):
        return (self.batch(self.in_order(steps, lambda array: array[t]), self.work.envs),), {}

    @property
    def add(self):
        return self.buffer.extend


CONTESTANTS = {"pyrl": Pyrl, "cpprb": Cpprb, "SB3": Sb3, "Tianshou": Tianshou, "TorchRL": TorchRl}
