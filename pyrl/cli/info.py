import argparse
import platform
import warnings
from importlib import metadata, util

import torch

import pyrl
from pyrl import _core, _gpu
from pyrl.agents import ALGORITHMS


def _cuda_facts() -> dict[str, str]:
    if not torch.cuda.is_available():
        built = "built" if util.find_spec("pyrl._cuda") else "not built"
        return {"cuda": f"torch sees no GPU; pyrl's kernels are {built}"}
    facts = {}
    for index in range(torch.cuda.device_count()):
        with warnings.catch_warnings(action="ignore"):
            problem = _gpu.problem(index)
        path = f"torch operations, because {problem}" if problem else "pyrl's kernels"
        facts[f"cuda:{index}"] = f"{torch.cuda.get_device_name(index)}, with {path}"
    return facts


def main(words: list[str]) -> None:
    argparse.ArgumentParser("pyrl info", description="Versions and kernels.").parse_args(words)
    facts = {
        "pyrl": pyrl.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: metadata.version(name) for name in ("torch", "numpy", "gymnasium")},
        "simd": f"{_core.simd_level()} (this CPU runs {', '.join(_core.simd_levels())})",
        **_cuda_facts(),
        "threads": torch.get_num_threads(),
        "agents": ", ".join(ALGORITHMS),
    }
    for name, value in facts.items():
        print(f"{name:11}{value}")
