from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from pyrl import _archive
from pyrl._extras import import_extra
from pyrl.amc import layers
from pyrl.training.checkpoint import tensors_of

FORMAT = _archive.Format("pruned network", b"PYRLPRUN", version=1)


@dataclass(frozen=True)
class Result:
    model: nn.Module = field(repr=False)
    """The smaller copy, in evaluation mode."""
    macs_ratio: float
    """Its multiply-accumulates over the original's, by torch's count."""
    score: float
    widths: dict[str, int]
    """The channels kept in each group, by the name of its first layer."""
    original_widths: dict[str, int] = field(repr=False)
    scores: tuple[float, ...] = field(repr=False)
    """Each episode's."""
    _sizes: dict[str, list[int | None]] = field(repr=False)

    def save(self, path: _archive.FilePath) -> None:
        """The widths and `model`'s weights as they are now, for `pyrl.amc.load`."""
        with _archive.replacing(path) as file:
            writer = _archive.Writer(file, FORMAT, {"widths": self.widths, "layers": self._sizes})
            writer.write_section(safetensors.torch.save(tensors_of({"model": self.model})))

    def plot(self, path: _archive.FilePath | None = None) -> Any:
        """A Matplotlib figure of the kept widths, saved at `path` if that is given."""
        figure = import_extra("matplotlib.figure", "plot").Figure(
            (max(5, len(self.widths) / 3), 4), layout="constrained"
        )
        axes = figure.add_subplot(ylabel="channels", title=f"{self.macs_ratio:.1%} of the cost")
        places = range(len(self.widths))
        axes.bar(places, self.original_widths.values(), color="lightgrey", label="original")
        axes.bar(places, self.widths.values(), label="kept")
        axes.set_xticks(places, self.widths, rotation=90, parse_math=False)
        axes.legend()
        if path is not None:
            figure.savefig(Path(path).expanduser())
        return figure


def load(path: _archive.FilePath, model: nn.Module) -> nn.Module:
    """A copy of `model`, which has the original's layers, with the saved widths and weights."""
    with _archive.reading(path) as file:
        reader = _archive.Reader(file, FORMAT)
        weights = safetensors.torch.load(reader.read_section())
        try:
            most = max(max(tensor.shape, default=1) for tensor in model.state_dict().values())
            kept = {
                name: tuple(size and torch.arange(min(size, most + 1)) for size in sizes)
                for name, sizes in reader.header["layers"].items()
            }
            smaller = layers.cut_copy(model, kept)
            smaller.load_state_dict(
                {name.removeprefix("model/"): each for name, each in weights.items()}
            )
        except (AttributeError, IndexError, RuntimeError) as error:
            raise ValueError(f"model: it is not the network that was pruned: {error}") from error
    return smaller.eval()
