import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from pyrl._extras import import_extra
from pyrl.cli.settings import read_config_file
from pyrl.training.options import is_none
from pyrl.training.run_folder import COLUMNS, CONFIG, read_metrics

_POINTS = 50
_NO_EFFECT = {"seed", "device", "eval_every", "eval_episodes", "checkpoint_every", "tensorboard"}


def _runs(paths: list[Path]) -> list[Path]:
    found = []
    for path in paths:
        inside = sorted(config.parent for config in path.expanduser().rglob(CONFIG))
        if not inside:
            raise FileNotFoundError(f"{path} holds no run folder")
        found += inside
    return list(dict.fromkeys(run.resolve() for run in found))


def _curve(run: Path, metric: str) -> Any:
    """Steps, values, and each value's weight in a mean."""
    weight = "episodes" if metric in ("return_mean", "length_mean") else None
    rows = [
        (row["steps"], row[metric], row.get(weight or "", 1))
        for row in read_metrics(run)
        if row.get(metric)
    ]
    return np.array(rows, float).reshape(-1, 3).T


def _on_grid(curve: Any, grid: Any) -> Any:
    """The mean of the stretch before each point, or between its neighbours if that is empty."""
    steps, values, weights = curve
    stretch = np.searchsorted(grid, steps)
    total, sums, places = (np.bincount(stretch, each * weights) for each in (1, values, steps))
    some = total > 0
    return np.interp(grid, places[some] / total[some], sums[some] / total[some])


def _label(settings: dict[str, Any], all_in_panel: list[dict[str, Any]]) -> str:
    """The algorithm, and what sets this group apart from that algorithm's most common settings."""
    alike = [each for each in all_in_panel if each.get("algorithm") == settings.get("algorithm")]
    apart = []
    for name, value in settings.items():
        if 2 * [each.get(name) for each in alike].count(value) <= len(alike):
            spelled = {"True": name, "False": f"no-{name}"}
            apart.append(spelled.get(str(value), f"{name}={value}"))
    return " ".join([str(settings.get("algorithm")), *apart[:4], *["..."] * (len(apart) > 4)])


def _draw(axes: Any, groups: list[tuple[dict[str, Any], list[Any]]]) -> None:
    for settings, curves in groups:
        end = min(curve[0, -1] for curve in curves)
        grid = np.linspace(min(end, max(curve[0, 0] for curve in curves)), end, _POINTS)
        low, middle, high = np.percentile(
            [_on_grid(curve, grid) for curve in curves], [0, 50, 100], 0
        )
        label = f"{_label(settings, [each for each, _ in groups])} ({len(curves)})"
        (line,) = axes.plot(grid, middle, label=label, marker="o" if grid[0] == end else None)
        axes.fill_between(grid, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    ends = [line.get_xdata()[-1] for line in axes.lines]
    if max(ends) > 4 * min(ends):  # or the short runs could not be told apart
        axes.set_xscale("log")
    for text in axes.legend(fontsize="x-small").get_texts():
        text.set_parse_math(False)


def plot(paths: list[Path], out: Path, metric: str = "return_mean") -> None:
    """A panel for each environment, and a line for each group of runs that differ only in seed."""
    panels: dict[str, dict[str, tuple[dict[str, Any], list[Any]]]] = defaultdict(dict)
    for run in _runs(paths):
        if (curve := _curve(run, metric)).size:
            config = read_config_file(run / CONFIG).items()
            settings = {k: v for k, v in config if k not in _NO_EFFECT and not is_none(v)}
            groups = panels[str(settings.get("env"))]
            groups.setdefault(repr(sorted(settings.items())), (settings, []))[1].append(curve)
    if not panels:
        raise ValueError(f"these runs have logged no {metric}")
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    figure = import_extra("matplotlib.figure", "plot").Figure(
        (6 * columns, 3.6 * rows), layout="constrained"
    )
    for number, (env, groups) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number, xlabel="steps", ylabel=metric)
        axes.set_prop_cycle(
            color=import_extra("matplotlib", "plot").color_sequences["tab10"] * 2,
            linestyle=["-"] * 10 + ["--"] * 10,
        )
        axes.set_title(env, parse_math=False)
        _draw(axes, list(groups.values()))
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, format=out.suffix[1:].lower() or "png")


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "pyrl plot",
        description="Learning curves: the median over seeds, in a band from least to most.",
    )
    parser.add_argument(
        "paths", metavar="DIR", nargs="+", type=Path, help="runs, or folders of them"
    )
    parser.add_argument(
        "--out", metavar="FILE", type=Path, default="curves.png", help="[curves.png]"
    )
    parser.add_argument("--metric", choices=COLUMNS[1:], default="return_mean")
    flags = parser.parse_args(words)
    plot(flags.paths, flags.out.expanduser(), flags.metric)
    print(f"Plot: {flags.out}")
