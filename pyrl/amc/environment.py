import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from pyrl import _checks
from pyrl.amc.task import Task

Evaluate = Callable[[nn.Module], float]


class PruningEnv(gym.Env[Any, Any]):
    """An episode visits each group of coupled channels, and the action is the fraction to keep.

    The width is rounded, and then capped so that the budget can still be met. The last step's
    reward is `evaluate` of the pruned and refitted copy, which is called once for any widths.

    The observation, scaled to [0, 1]: the group's index; its first layer's outputs, inputs, height,
    width, stride and kernel size; the cost that it touches; the cost removed so far; the cost
    still ahead; and the fraction that the last step kept.
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        model: nn.Module,
        calibration_inputs: Tensor,
        evaluate: Evaluate,
        macs: float = 0.5,
        *,
        multiple: int = 1,
        floor: float = 0.2,
        seed: int = 0,
    ) -> None:
        if not callable(evaluate):
            raise TypeError(f"evaluate: expected a function of a model, got {evaluate!r}")
        seed = _checks.whole("seed", seed, least=0)
        self.task = task = Task(model, calibration_inputs, macs, multiple, floor, seed)
        self.observation_space = spaces.Box(0, 1, (11,))
        self.action_space = spaces.Box(0, 1, (1,))
        self.history: list[tuple[tuple[int, ...], float]] = []
        """Each finished episode's widths and score."""
        self._evaluate, self._scores = evaluate, dict[tuple[int, ...], float]()
        self._full = [group.width for group in task.groups]
        self._widths: list[int] = []

        rows = []
        for index, group in enumerate(task.groups):
            layer = task.layers[group.name]
            module, (height, width) = layer.module, (1, 1, *layer.input_size)[-2:]
            shape = max(getattr(module, "stride", [1])), max(getattr(module, "kernel_size", [1]))
            without = [0 if other == index else full for other, full in enumerate(self._full)]
            touched = task.cost.total - task.cost(without)
            rows.append(
                (index, group.width, module.weight.shape[1], height, width, *shape, touched)
            )
        table = np.array(rows, float)
        self._descriptions = (table - table.min(0)) / np.maximum(np.ptp(table, axis=0), 1)

    def _observation(self) -> Any:
        cost, done = self.task.cost, len(self._widths)
        now = cost(self._widths + self._full[done:])
        ahead = now - cost(
            (self._widths + self._full[done:])[: done + 1] + [0] * (len(self._full) - done - 1)
        )
        kept = self._widths[-1] / self._full[done - 1] if done else 1
        description = self._descriptions[min(done, len(self._full) - 1)]
        return np.array([*description, 1 - now / cost.total, ahead / cost.total, kept], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._widths = []
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if len(self._widths) == len(self._full):
            raise gym.error.ResetNeeded("the episode is over; call reset")
        fraction = _checks.real("action", np.asarray(action).item(), -1e30, 1e30)
        widths = [*self._widths, self.task.next_width(self._widths, fraction)]
        last = len(widths) == len(self._full)
        reward = self.score(tuple(widths)) if last else 0.0
        self._widths = widths
        return self._observation(), reward, last, False, {"widths": tuple(widths)}

    def score(self, widths: tuple[int, ...]) -> float:
        if widths not in self._scores:
            given = self._evaluate(self.task.pruned(widths))
            try:
                score = float(given)
            except (TypeError, ValueError):
                score = math.nan
            if not math.isfinite(score):
                raise ValueError(f"evaluate: expected it to return a finite number, got {given!r}")
            self._scores[widths] = score
        self.history.append((widths, self._scores[widths]))
        return self._scores[widths]
