import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.optim.adam import adam as torch_adam
from torch.optim.optimizer import ParamsT

from pyrl import _checks, _core
from pyrl.targets import SoftUpdate

_UNSUPPORTED = ("amsgrad", "maximize", "decoupled_weight_decay")
# Its wrapper only hides it from torch's compiler, which takes over a second to import.
_add_param_group = inspect.unwrap(torch.optim.Optimizer.add_param_group)


class Adam(torch.optim.Optimizer):
    """`torch.optim.Adam`, whose step can also clip gradients and move a target, in one pass.

    Dense float32 parameters on one device use pyrl's kernels, and anything else torch's own.

    Args:
        max_grad_norm: The step uses the gradients of all groups, scaled down to this joint norm.
            `.grad` is left as it was.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        max_grad_norm: float | None = None,
    ) -> None:
        limit = math.inf if max_grad_norm is None else max_grad_norm
        self.max_grad_norm = _checks.positive("max_grad_norm", limit)
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        _add_param_group(self, param_group | _checked_options(self.defaults | param_group))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"max_grad_norm": self.max_grad_norm}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`load_state_dict` comes through here too, perhaps with the state of torch's Adam."""
        for group in state["param_groups"]:
            _checked_options(group)
        super().__setstate__(state)
        for moments in filter(None, self.state.values()):
            moments["step"] = _step_count(float(moments["step"]))

    def step(
        self,
        closure: Callable[[], Any] | None = None,
        *,
        target: SoftUpdate | None = None,
        tau: float | None = None,
    ) -> Any:
        """One step. With `target`, the same as calling `target(tau)` afterwards."""
        if (target is None) != (tau is None) or not isinstance(target, SoftUpdate | None):
            raise TypeError("step takes a pyrl.SoftUpdate as target together with a tau")
        tau = 1.0 if tau is None else _checks.fraction("tau", tau)
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._advance(target, tau)
        return loss

    def _advance(self, target: SoftUpdate | None, tau: float) -> None:
        groups = []
        for group in self.param_groups:
            parameters, gradients, states = [], [], []
            for parameter in group["params"]:
                if (gradient := parameter.grad) is not None:
                    parameters.append(parameter)
                    gradients.append(gradient)
                    states.append(self.state[parameter] or self._new_state(parameter))
            options = group["lr"], *group["betas"], group["eps"], group["weight_decay"]
            groups.append((parameters, gradients, states, *options))

        blended = _core.adam(groups, self.max_grad_norm, torch.get_num_threads(), target, tau)
        if blended is None:
            self._advance_with_torch(groups)
            if target:
                target(tau)
            return
        for parameters, *_ in groups:
            increment_version(parameters)
        if target:
            target._finish(*blended, tau)

    def _new_state(self, parameter: Any) -> dict[str, Tensor]:
        if getattr(parameter.grad, "is_sparse", False) or parameter.is_complex():
            raise TypeError("pyrl's Adam takes dense, real gradients")
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        state = self.state[parameter] = {"step": _step_count(0), **moments}
        return state

    @torch.no_grad()
    def _advance_with_torch(self, groups: list[Any]) -> None:
        clip = None
        if self.max_grad_norm < math.inf:
            norms = [
                g.norm(dtype=torch.promote_types(g.dtype, torch.float32))
                for _, gs, *_ in groups
                for g in gs
            ]
            norm = torch.stack([each.to(norms[0].device) for each in norms]).norm()
            clip = (self.max_grad_norm / (norm + 1e-6)).clamp(max=1)
        for parameters, gradients, states, lr, beta1, beta2, eps, weight_decay in groups:
            torch_adam(
                parameters,
                gradients if clip is None else [g * clip.to(g.device) for g in gradients],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                [state["step"] for state in states],
                amsgrad=False,
                beta1=beta1,
                beta2=beta2,
                lr=lr,
                weight_decay=weight_decay,
                eps=eps,
                maximize=False,
            )


def _step_count(steps: float) -> Tensor:
    return torch.tensor(steps, dtype=torch.float32, device="cpu")


def _checked_options(group: dict[str, Any]) -> dict[str, Any]:
    if unsupported := [name for name in _UNSUPPORTED if group.get(name)]:
        raise ValueError(f"{unsupported[0]}: pyrl's Adam does not have this option")
    betas = tuple(_checks.fraction("betas", beta) for beta in group["betas"])
    if len(betas) != 2 or 1 in betas:
        raise ValueError(f"betas: expected two numbers below 1, got {group['betas']}")
    numbers = {name: _checks.real(name, group[name]) for name in ("lr", "eps", "weight_decay")}
    return numbers | {"betas": betas}
