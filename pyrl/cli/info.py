import argparse
import platform
from importlib import metadata

import torch

import pyrl
from pyrl import _core
from pyrl.agents import ALGORITHMS


def main(words: list[str]) -> None:
    argparse.ArgumentParser("pyrl info", description="Versions and kernels.").parse_args(words)
    facts = {
        "pyrl": pyrl.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: metadata.version(name) for name in ("torch", "numpy", "gymnasium")},
        "simd": f"{_core.simd_level()} (this CPU runs {', '.join(_core.simd_levels())})",
        "threads": torch.get_num_threads(),
        "agents": ", ".join(ALGORITHMS),
    }
    for name, value in facts.items():
        print(f"{name:11}{value}")
