from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor, nn

from pyrl.optim import Adam
from pyrl.targets import SoftUpdate
from pyrl.training.config import Config
from pyrl.training.schedules import linear


class Descent(Adam):
    """Adam with a config's schedule and clipping. A parameter belongs to its first group."""

    def __init__(
        self, config: Config, groups: Iterable[tuple[Iterable[nn.Parameter], float]]
    ) -> None:
        owned: dict[Tensor, float] = {}
        for parameters, rate in groups:
            for parameter in parameters:
                owned.setdefault(parameter, rate)
        self.parameters: Sequence[Tensor] = list(owned)
        self._rates = list(dict.fromkeys(owned.values()))
        self._floor = config.learning_rate_floor
        super().__init__(
            [
                {"params": [p for p in owned if owned[p] == rate], "lr": rate}
                for rate in self._rates
            ],
            eps=config.adam_eps,
            max_grad_norm=config.max_grad_norm,
        )

    def __getstate__(self) -> dict[str, Any]:
        own = "parameters", "_rates", "_floor"
        return super().__getstate__() | {name: getattr(self, name) for name in own}

    def descend(self, progress: float, target: SoftUpdate | None = None, tau: float = 1.0) -> None:
        """A step without torch's hooks, which take longer than a small network's step."""
        share = linear(1.0, self._floor, progress)
        for group, rate in zip(self.param_groups, self._rates, strict=True):
            group["lr"] = rate * share
        self._advance(target, tau)

    def moments(self) -> dict[str, Tensor]:
        """The state as index/key, made now for a parameter that has had no step."""
        return {
            f"{index}/{key}": value
            for index, parameter in enumerate(self.parameters)
            for key, value in (self.state[parameter] or self._new_state(parameter)).items()
        }
