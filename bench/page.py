"""Writes docs/performance.md and its chart from bench/results.json.

A suite's docstring gives its section's title and method.
"""

import ast
import json
import math
from pathlib import Path

BENCH = Path(__file__).parent
RESULTS = BENCH / "results.json"
DOCS = BENCH.parent / "docs"
ORDER = [
    "replay",
    "pixels",
    "episodes",
    "files",
    "shards",
    "returns",
    "updates",
    "training",
    "acting",
    "search",
    "hosts",
    "torchrl_host",
    "host_training",
    "startup",
    "cuda",
]
FLOOR = "floor: "

INTRODUCTION = """\
# Performance

`make bench` measures every row and writes this page, in about half an hour; `make bench ARGS="-k
gae"` renews some. Figures are microseconds for a call from Python, on one thread, unless a row or
its section says otherwise. A short call's figure is its median over half a second. The ratio is the
best peer's figure over pyrl's, from the same run, so **below 1 pyrl loses**. A floor is not a peer:
it does the least that the work could take, and has its own ratio in brackets.

On a shared machine a figure moves by about 20% from run to run, and now and then by more. `make
bench SIMD=avx2` holds pyrl, torch, NumPy, OpenBLAS, faiss and JAX to AVX2.

![Each row's ratio](images/performance.png)
"""


def read_results():
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def ratio_of(costs, floors=False):
    others = [
        cost for name, cost in costs.items() if name != "pyrl" and name.startswith(FLOOR) == floors
    ]
    return min(others) / costs["pyrl"] if others and costs["pyrl"] else None


def _figure(cost):
    return f"{cost:,.0f}" if cost >= 100 else f"{cost:.3g}"


def _ratio_text(costs):
    ratio, floor = ratio_of(costs), ratio_of(costs, floors=True)
    text = "" if ratio is None else f"**{ratio:.2f}**" if ratio < 1 else _figure(ratio)
    return text if floor is None else f"{text} ({floor:.2f})".strip()


def table(rows):
    lines = ["| Work | pyrl | Others | Ratio |", "|---|---|---|---|"]
    for row, costs in rows.items():
        others = sorted((cost, name) for name, cost in costs.items() if name != "pyrl")
        listed = ", ".join(f"{name} {_figure(cost)}" for cost, name in others)
        lines.append(f"| {row} | {_figure(costs['pyrl'])} | {listed} | {_ratio_text(costs)} |")
    return "\n".join(lines)


def _title_and_method(suite):
    text = ast.get_docstring(ast.parse((BENCH / f"test_{suite}.py").read_text()))
    title, _, method = text.partition("\n\n")
    return title.rstrip("."), method


def _draw(ratios):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(9, 0.42 * len(ratios) + 1), layout="constrained")
    for line, found in enumerate(ratios.values()):
        heights = [line + 0.5 * (i * 0.618 % 1 - 0.5) for i in range(len(found))]
        colours = ["#0072b2" if ratio >= 1 else "#d55e00" for ratio in found]
        axes.scatter(found, heights, s=16, c=colours, zorder=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(ratios)), ratios)
    axes.set(xscale="log", xlabel="Best peer's cost over pyrl's, one dot for each row")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.savefig(DOCS / "images/performance.png", dpi=100)


def write():
    results, sections, ratios, lost = read_results(), [], {}, {}
    settings = [found["setting"] for found in results.values()]
    usual = max(settings, key=settings.count)
    for suite in sorted(results, key=ORDER.index):
        (title, method), rows = _title_and_method(suite), results[suite]["rows"]
        if (setting := results[suite]["setting"]) != usual:
            method += f"\n\nThese rows were measured apart: {setting}"
        sections.append(f"## {title}\n\n{method}\n\n{table(rows)}\n")
        if found := [ratio for costs in rows.values() if (ratio := ratio_of(costs))]:
            ratios[title] = found
        lost |= {row: costs for row, costs in rows.items() if (ratio_of(costs) or math.inf) < 1}
    worst_first = dict(sorted(lost.items(), key=lambda item: ratio_of(item[1])))
    count = sum(map(len, ratios.values()))
    losses = f"## Rows that pyrl loses\n\n{len(lost)} of {count}.\n\n{table(worst_first)}\n"
    page = [INTRODUCTION, f"Measured with {usual}\n", losses, *sections]
    (DOCS / "performance.md").write_text("\n".join(page))
    _draw(ratios)


if __name__ == "__main__":
    write()
