"""Times each row's contestants, prints how pyrl compares, and keeps the figures for the page."""

import contextlib
import os
import platform
import statistics
import time
from collections import defaultdict
from importlib import metadata
from pathlib import Path

import pytest
import torch

from bench import page
from pyrl import _core

# {suite: {row: {contestant: cost}}}
FOUND = defaultdict(lambda: defaultdict(dict))
VERSIONED = "torch numpy cpprb stable-baselines3 sbx-rl jax tianshou torchrl faiss-cpu hnswlib ray"


def pytest_addoption(parser):
    parser.addoption("--keep", action="store_true", help="put the figures in bench/results/")


def pytest_configure(config):
    config.option.benchmark_quiet = True
    config.option.benchmark_min_time = "0.005"
    config.option.benchmark_max_time = "0.5"


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


@pytest.fixture
def record(request):
    def keep(row, contestant, cost):
        FOUND[request.path.stem.removeprefix("test_")][row][contestant] = float(f"{cost:.4g}")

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


@pytest.fixture
def seconds():
    """The time of one long call."""

    def run(call, *arguments):
        start = time.perf_counter()
        call(*arguments)
        return time.perf_counter() - start

    return run


def _setting():
    versions = []
    for name in VERSIONED.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    cpu, info = platform.machine(), Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    facts = {name.strip(): fact.strip() for name, _, fact in (x.partition(":") for x in lines)}
    if "model name" in facts:
        cpu = f"{facts['model name']} (family {facts.get('cpu family')})"
    return (
        f"{os.cpu_count()} cores of {cpu}, pyrl's {_core.simd_level()} kernels, "
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )


def pytest_terminal_summary(terminalreporter, config):
    """A suite that ran whole replaces its section. Part of one replaces its own rows."""
    level, setting = _core.simd_level(), _setting()
    results = page.read_results(level)
    partial = config.option.keyword or any("::" in word for word in config.args)
    for suite, found in FOUND.items():
        if rows := {
            row: costs for row, costs in found.items() if "pyrl" in costs and len(costs) > 1
        }:
            terminalreporter.section(suite)
            terminalreporter.write_line(page.table({row: {level: rows[row]} for row in rows}))
            before = results.get(suite, {})
            kept = before["rows"] if partial and before.get("setting") == setting else {}
            results[suite] = {"setting": setting, "rows": kept | rows}
    if config.getoption("--keep", False):
        page.write_results(level, results)
