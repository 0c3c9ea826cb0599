"""Writes docs/performance.md and its chart from bench/results/, a file for each instruction level.

A suite's docstring gives its section's title and method. The widest level gives the figures, and
each other level a further column of ratios.
"""

import ast
import json
from collections import defaultdict
from pathlib import Path
from statistics import mode

BENCH = Path(__file__).parent
RESULTS = BENCH / "results"
LEVELS = ["avx512", "avx2", "baseline"]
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

`make bench` measures every row and writes this page, in 15 to 20 minutes; `make bench ARGS="-k
gae"` renews some. Figures are microseconds for a call from Python, on one thread, unless a row or
its section says otherwise. A short call's figure is its median over half a second. The ratio is the
best peer's figure over pyrl's, from the same run, so **below 1 pyrl loses**. A floor is not a peer:
it does the least that the work could take, and has its own ratio in brackets.

On a shared machine a figure moves by about 20% from run to run, and now and then by more. Each
instruction level has a run and a column of ratios of its own. The figures are the first level's,
and `bench/results/` has them all. `make bench SIMD=avx2` holds pyrl, torch, NumPy, OpenBLAS, faiss
and JAX to AVX2.

![Each row's ratio](images/performance.png)
"""


def read_results(level):
    path = RESULTS / f"{level}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def write_results(level, results):
    (RESULTS / f"{level}.json").write_text(json.dumps(results, indent=1) + "\n")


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
    """`rows` is {row: {level: {contestant: cost}}}, with the widest level first."""
    levels = [level for level in LEVELS if any(level in runs for runs in rows.values())]
    lines = [["Work", "pyrl", "Others", *(f"Ratio, {level}" for level in levels)]]
    lines.append(["---"] * len(lines[0]))
    for row, runs in rows.items():
        costs = next(iter(runs.values()))
        others = sorted((cost, name) for name, cost in costs.items() if name != "pyrl")
        listed = ", ".join(f"{name} {_figure(cost)}" for cost, name in others)
        ratios = [_ratio_text(runs[level]) if level in runs else "" for level in levels]
        lines.append([row, _figure(costs["pyrl"]), listed, *ratios])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _title_and_method(suite):
    text = ast.get_docstring(ast.parse((BENCH / f"test_{suite}.py").read_text()))
    title, _, method = text.partition("\n\n")
    return title.rstrip("."), method


def _ratios(runs):
    return {level: ratio for level, costs in runs.items() if (ratio := ratio_of(costs))}


def _draw(sections):
    import matplotlib.pyplot as plt

    compared = {
        title: ratios
        for title, rows in sections.items()
        if (ratios := [found for runs in rows.values() if (found := _ratios(runs))])
    }
    figure, axes = plt.subplots(figsize=(9, 0.42 * len(compared) + 1), layout="constrained")
    for level, marker in zip(LEVELS, "oxs", strict=True):
        dots = [
            (found[level], line + 0.5 * (i * 0.618 % 1 - 0.5))
            for line, ratios in enumerate(compared.values())
            for i, found in enumerate(ratios)
            if level in found
        ]
        if dots:
            axes.scatter(*zip(*dots, strict=True), s=16, marker=marker, label=level, zorder=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(compared)), compared)
    axes.set(xscale="log", xlabel="Best peer's cost over pyrl's, one mark for each row")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(DOCS / "images/performance.png", dpi=100)


def _losses(sections):
    rows = {row: runs for rows in sections.values() for row, runs in rows.items()}
    least = {row: min(found.values()) for row, runs in rows.items() if (found := _ratios(runs))}
    lost = {row: rows[row] for row in sorted(least, key=least.get) if least[row] < 1}
    return (
        f"## Rows that pyrl loses\n\n{len(lost)} of {len(least)}, at any level.\n\n{table(lost)}\n"
    )


def write():
    results = {level: found for level in LEVELS if (found := read_results(level))}
    usual = [mode(suite["setting"] for suite in found.values()) for found in results.values()]
    sections, texts = {}, []
    for suite in sorted({suite for found in results.values() for suite in found}, key=ORDER.index):
        (title, method), rows = _title_and_method(suite), defaultdict(dict)
        for level, found in results.items():
            if suite not in found:
                continue
            if (setting := found[suite]["setting"]) not in usual:
                method += f"\n\nThe {level} column was measured apart: {setting}"
            for row, costs in found[suite]["rows"].items():
                rows[row][level] = costs
        sections[title] = rows
        texts.append(f"## {title}\n\n{method}\n\n{table(rows)}\n")
    settings = "".join(f"- {setting}\n" for setting in usual)
    page = [INTRODUCTION, f"Measured with:\n\n{settings}", _losses(sections), *texts]
    (DOCS / "performance.md").write_text("\n".join(page))
    _draw(sections)


if __name__ == "__main__":
    write()
