"""Older checkpoints, rewritten in the next format."""

from typing import Any

import torch
from torch import Tensor


def from_version_1(
    header: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Version 1 is a DQN with a weight and a bias for each layer, on unprocessed frames."""
    header = header | {"config": header["config"] | {"preprocess": False}, "episodes": None}
    if header["own_networks"]:
        renamed = {
            name if name.startswith("adam/") else name.replace("/", "/own.0.", 1): tensor
            for name, tensor in tensors.items()
        }
        return header, renamed

    layers = range(len(header["config"]["hidden"]) + 1)

    def joined(names: list[str]) -> Tensor:
        return torch.cat([tensors[name].t().flatten() for name in names])

    flat = {
        f"{part}/mlp.weights": joined(
            [f"{part}/mlp.layers.{i}.{kind}" for i in layers for kind in ("weight", "bias")]
        )
        for part in ("network", "target")
    }
    if "adam/0/step" in tensors:
        flat["adam/0/step"] = tensors["adam/0/step"]
        for moment in ("exp_avg", "exp_avg_sq"):
            flat[f"adam/0/{moment}"] = joined(
                [f"adam/{i}/{moment}" for i in range(2 * len(layers))]
            )
    return header, flat
