import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from pyrl import _archive, _checks, _core
from pyrl._nested import rows_of
from pyrl.replay import autoreset, datasets, schema, snapshot
from pyrl.replay.batch import Batch, Sequences, Steps
from pyrl.replay.hindsight import Hindsight
from pyrl.replay.placement import Placement
from pyrl.replay.settings import Priorities, Settings


class ReplayBuffer:
    """Keeps the newest transitions and draws them uniformly. Thread-safe.

    Args:
        capacity: Transitions over all environments; each keeps `capacity // num_envs`.
        num_envs: Gives every argument of `add` that leading axis.
        autoreset_mode: Required with `num_envs`: "NextStep", "SameStep" or "Disabled".
        n_step: The longest window that a sampled reward sums over.
        extras: More fields, as `{name: (shape, dtype)}`; `add` takes them by keyword.
        device: Makes batches torch tensors there, in place of NumPy arrays.
        storage_device: A CUDA device keeps the whole buffer, and the batches, on that card.
        directory: Keeps the transitions in memory-mapped files there, which go with the buffer.
    """

    _priorities: Priorities | None = None
    _beta = 0.0
    _last_rule: tuple[Hindsight, _core.Hindsight] | None = None

    def __init__(
        self,
        capacity: int | float,
        observation_space: Any,
        action_space: Any,
        *,
        num_envs: int | None = None,
        autoreset_mode: Any = None,
        n_step: int = 1,
        gamma: float = 0.99,
        extras: Mapping[str, tuple[Any, Any]] | None = None,
        device: Any = None,
        storage_device: Any = None,
        directory: _archive.FilePath | None = None,
        seed: int | None = None,
    ) -> None:
        self._settings = Settings(
            capacity,  # type: ignore[arg-type]
            schema.from_space("observation_space", observation_space),
            schema.from_space("action_space", action_space),
            schema.from_extras({} if extras is None else extras),
            num_envs,
            autoreset_mode,
            n_step,
            gamma,
            self._priorities,
        )
        entropy = None if seed is None else _checks.whole("seed", seed, least=0, most=2**128)
        state = np.random.SeedSequence(entropy).generate_state(1, np.uint64)
        self._placement = Placement(device, storage_device, directory)
        self._deliver = self._placement.delivery()
        self._core = self._placement.new_core(self._settings, int(state[0]))
        if self._placement.card is None:
            self._settings.warn_if_too_large(3 if self._priorities else 2, self.directory)

    @classmethod
    def from_env(cls, env: Any, capacity: int | float, **options: Any) -> Self:
        """A buffer for a Gymnasium environment's spaces, count and autoreset mode."""
        import gymnasium

        if isinstance(env, gymnasium.vector.VectorEnv):
            found = {"num_envs": env.num_envs, "autoreset_mode": autoreset.mode_of(env)}
            spaces = env.single_observation_space, env.single_action_space
            return cls(capacity, *spaces, **(found | options))
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f"env: expected a Gymnasium Env or VectorEnv, got {env!r}")
        return cls(capacity, env.observation_space, env.action_space, **options)

    @classmethod
    def from_minari(cls, dataset: Any, capacity: int | float | None = None, **options: Any) -> Self:
        """A buffer with a Minari dataset's episodes, by default just large enough for them.

        `dataset` is a MinariDataset, its folder, or an id that is already downloaded.
        """
        dataset = datasets.minari_dataset(dataset)
        capacity = max(dataset.total_steps, 1) if capacity is None else capacity
        buffer = cls(capacity, dataset.observation_space, dataset.action_space, **options)
        for episode in dataset:
            obs, next_obs = (rows_of(episode.observations, part) for part in np.s_[:-1, 1:])
            endings = episode.terminations, episode.truncations
            buffer.extend(obs, episode.actions, episode.rewards, next_obs, *endings)
            buffer.end_episodes()
        return buffer

    def add(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        info: Any = None,
        **extras: Any,
    ) -> None:
        """Copies one step, as `env.step` gave it. Only SameStep autoreset reads `info`."""
        self._core.add(obs, action, reward, next_obs, terminated, truncated, info, extras)

    def extend(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        info: Any = None,
        **extras: Any,
    ) -> None:
        """`add` for each step along a leading time axis. `info` is a list, one for each step."""
        self._core.extend(obs, action, reward, next_obs, terminated, truncated, info, extras)

    def sample(self, batch_size: int, hindsight: Hindsight | None = None) -> Batch:
        """Draws with replacement."""
        if hindsight is not None:
            return tuple.__new__(Batch, self._from_episodes(batch_size, None, hindsight))
        if type(batch_size) is not int or not 0 < batch_size < 1_000_000:  # saves a call
            batch_size = _checks.whole("batch_size", batch_size, 1, _core.MAX_BATCH)
        return tuple.__new__(Batch, self._core.sample(batch_size, self._beta, self._deliver))

    def sample_sequences(
        self, batch_size: int, length: int, hindsight: Hindsight | None = None
    ) -> Sequences:
        """Draws starts as `sample` does, and gives `length` steps of the episode from each."""
        length = _checks.whole("length", length, 1, _core.MAX_BATCH)
        return tuple.__new__(Sequences, self._from_episodes(batch_size, length, hindsight))

    def _from_episodes(
        self, batch_size: int, length: int | None, hindsight: Hindsight | None
    ) -> tuple[Any, ...]:
        batch_size = _checks.whole("batch_size", batch_size, 1, _core.MAX_BATCH // (length or 1))
        if not isinstance(core := self._core, _core.Replay):
            raise ValueError("storage_device: sequences and hindsight need a buffer on the host")
        draw = batch_size, length, self._beta, self._deliver
        if hindsight is None:
            return core.sample_sequences(*draw, None, None, None)
        if not isinstance(hindsight, Hindsight):
            raise TypeError(f"hindsight: expected a pyrl.Hindsight, got {hindsight!r}")
        if (last := self._last_rule) is None or last[0] is not hindsight:
            self._last_rule = last = hindsight, hindsight._rule(self._settings.observation)
        endings = hindsight._endings if hindsight.compute_terminated else None
        return core.sample_sequences(*draw, last[1], hindsight._rewards, endings)

    def export(self, start: int | None = None, stop: int | None = None) -> Steps:
        """NumPy copies of the single steps: oldest first, one environment after another.

        `start` and `stop` slice that order, for a buffer too large to copy at once.
        """
        start, stop = (
            None if row is None else _checks.whole(name, row, -_checks.LARGEST)
            for name, row in (("start", start), ("stop", stop))
        )
        *fields, truncated = self._core.export(slice(start, stop))
        batch = Batch(*fields)
        return Steps._make((*batch[:4], batch.terminated, truncated, batch.id, batch.extras))

    def end_episodes(self, mask: Any = None) -> None:
        """Says that the environments in `mask`, or all, were reset by hand.

        Needed only when the reset may give the observation that the episode stopped at.
        """
        self._core.end_episodes(mask)

    def clear(self) -> None:
        """Drops every transition and frees its memory. Ids go on counting."""
        self._core.clear()

    def check(self) -> None:
        """Waits for the card, and raises the first error that it found since the last check.

        `len` and `save` do the same. A buffer on the host raises its errors at once instead.
        """
        self._core.check()

    def __len__(self) -> int:
        return self._core.size()

    @property
    def nbytes(self) -> int:
        """The memory taken so far, with the files of a buffer on disk."""
        return self._core.nbytes()

    @property
    def capacity(self) -> int:
        """The length when full: the argument, rounded down to a multiple of `num_envs`."""
        return self._settings.capacity_per_env * (self.num_envs or 1)

    @property
    def num_envs(self) -> int | None:
        return self._settings.num_envs

    @property
    def n_step(self) -> int:
        return self._settings.n_step

    @property
    def gamma(self) -> float:
        return self._settings.gamma

    @property
    def device(self) -> Any:
        return self._placement.device

    @property
    def storage_device(self) -> Any:
        """The card that holds the transitions, or None for the host."""
        return self._placement.card

    @property
    def directory(self) -> Path | None:
        return self._placement.directory

    def __repr__(self) -> str:
        """Asks the card nothing, since that could raise."""
        held = f"on {self.storage_device} for" if self.storage_device else f"with {len(self):,} of"
        return f"<{type(self).__name__} {held} {self.capacity:,} transitions>"

    def save(self, path: _archive.FilePath) -> None:
        """Writes a snapshot. A file already at `path` stays until the new one is on disk."""
        with _archive.replacing(path) as file:
            self._write(file)

    @classmethod
    def load(
        cls,
        path: _archive.FilePath,
        *,
        device: Any = None,
        storage_device: Any = None,
        directory: _archive.FilePath | None = None,
    ) -> "ReplayBuffer":
        """The saved buffer, prioritized if it was. It gives the batches it would have given."""
        placement = Placement(device, storage_device, directory)
        with _archive.reading(path) as file:
            return cls._read(file, placement)

    def _write(self, file: BinaryIO) -> None:
        snapshot.write(file, self._settings, self._beta, self._core)

    @classmethod
    def _read(cls, file: BinaryIO, placement: Placement) -> "ReplayBuffer":
        settings, beta, core = snapshot.read(file, placement.new_core)
        saved = PrioritizedReplayBuffer if settings.priorities else ReplayBuffer
        same_kind = issubclass(cls, PrioritizedReplayBuffer) == bool(settings.priorities)
        buffer = object.__new__(cls if same_kind else saved)
        buffer._settings, buffer._beta, buffer._core = settings, beta, core
        buffer._placement, buffer._deliver = placement, placement.delivery()
        return buffer

    def _read_like(self, file: BinaryIO) -> "ReplayBuffer":
        """A saved buffer that must take the same steps as this one."""
        saved = ReplayBuffer._read(file, self._placement)
        for name in ("observation", "action", "autoreset_mode"):
            kept, own = getattr(saved._settings, name), getattr(self._settings, name)
            if kept != own:
                raise ValueError(f"env: the agent was saved with the {name} {kept}, got {own}")
        return saved

    def __getstate__(self) -> dict[str, Any]:
        file = io.BytesIO()
        self._write(file)
        rebuilt = ("_settings", "_priorities", "_beta", "_core", "_deliver", "_last_rule")
        kept = {name: value for name, value in vars(self).items() if name not in rebuilt}
        return kept | {"_core": file.getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        restored = self._read(io.BytesIO(state["_core"]), state["_placement"])
        vars(self).update(state | vars(restored))


class PrioritizedReplayBuffer(ReplayBuffer):
    """Draws in proportion to `(abs(error) + eps) ** alpha` (Schaul et al. 2016).

    A new transition gets the largest priority so far. Takes `ReplayBuffer`'s options too.

    Args:
        beta: The exponent of the importance weights, `(N * P) ** -beta`. Can be set at any time.
        stratified: One draw from each of `batch_size` equal shares of the total priority, in
            place of independent draws.
        weight_scaling: Divide the weights by the largest in the "batch" or in the "buffer".
    """

    def __init__(
        self,
        capacity: int | float,
        observation_space: Any,
        action_space: Any,
        *,
        alpha: float = 0.6,
        beta: float = 0.4,
        eps: float = 1e-6,
        stratified: bool = True,
        weight_scaling: str = "batch",
        **options: Any,
    ) -> None:
        self._priorities = Priorities(alpha, eps, stratified, weight_scaling)
        self.beta = beta
        super().__init__(capacity, observation_space, action_space, **options)

    @property
    def alpha(self) -> float:
        assert self._settings.priorities
        return self._settings.priorities.alpha

    @property
    def beta(self) -> float:
        return self._beta

    @beta.setter
    def beta(self, value: float) -> None:
        self._beta = _checks.fraction("beta", value)

    def update_priorities(self, ids: Any, errors: Any) -> None:
        """Sets priorities from signed errors. Ids that were overwritten or cleared are skipped."""
        self._core.update_priorities(ids, errors)
