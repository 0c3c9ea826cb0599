"""Times each row's contestants with pytest-benchmark, and prints how pyrl compares."""

import json
import statistics
from collections import defaultdict
from pathlib import Path

import pytest
import torch

from pyrl import _core

# {row: {contestant: cost}}, in microseconds unless the row's name gives a unit.
RESULTS = defaultdict(dict)


def pytest_addoption(parser):
    parser.addoption("--ratios", metavar="FILE.json", help="also write the figures there")


def pytest_configure(config):
    config.option.benchmark_quiet = True
    config.option.benchmark_min_time = "0.005"
    config.option.benchmark_max_time = "0.5"


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


@pytest.fixture
def record():
    def keep(row, contestant, cost):
        RESULTS[row][contestant] = cost

    return keep


@pytest.fixture
def timed(benchmark, record):
    """Records the median time of `call`, after one call to warm up."""

    def run(row, contestant, call):
        benchmark.group = row
        call()
        benchmark(call)
        record(row, contestant, statistics.median(benchmark.stats.stats.data) * 1e6)

    return run


def pytest_terminal_summary(terminalreporter, config):
    write = terminalreporter.write_line
    terminalreporter.section(f"microseconds a call, with {_core.simd_level()} CPU kernels")
    write("| Work | pyrl | Peers | Best peer / pyrl |")
    write("|---|---|---|---|")
    for row, costs in RESULTS.items():
        peers = sorted((cost, name) for name, cost in costs.items() if name != "pyrl")
        if "pyrl" in costs and peers:
            listed = ", ".join(f"{name} {_figure(cost)}" for cost, name in peers)
            ratio = f"{peers[0][0] / costs['pyrl']:.2f}" if costs["pyrl"] else ""
            write(f"| {row} | {_figure(costs['pyrl'])} | {listed} | {ratio} |")
    if path := config.getoption("--ratios", None):
        Path(path).write_text(json.dumps(RESULTS, indent=1))


def _figure(cost):
    return f"{cost:,.0f}" if cost >= 100 else f"{cost:.3g}"
