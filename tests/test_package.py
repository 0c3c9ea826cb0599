import os
import re
from importlib import metadata
from pathlib import Path

import pytest

import pyrl

ROOT = Path(__file__).parents[1]


def test_buffers_and_returns_do_not_import_torch(run_python):
    printed = run_python("""
        import sys, gymnasium, pyrl
        buffer = pyrl.PrioritizedReplayBuffer.from_env(gymnasium.make("CartPole-v1"), 10)
        buffer.add([0] * 4, 0, 1, [1] * 4, False, False)
        buffer.update_priorities(buffer.sample(1).id, [1])
        buffer.save("buffer")
        pyrl.ReplayBuffer.load("buffer")
        pyrl.gae([1], [0], [0], [0], [0])
        print("torch" in sys.modules)
    """)
    assert printed == "False\n"


def test_tensors_work_under_a_torch_without_the_exchange_api(run_python):
    printed = run_python("""
        import torch, pyrl
        torch.Tensor.__dlpack_c_exchange_api__ = None
        target, source = torch.nn.Parameter(torch.zeros(2)), torch.nn.Parameter(torch.ones(2))
        pyrl.soft_update([target], [source], 0.25)
        print(pyrl.n_step_returns(target, source, [1, 1], [0, 0]).tolist())
        print(bool(pyrl.A2C("CartPole-v1").learn(10)._gradient._replay))
    """)
    assert printed == "[0.25, 0.25]\nTrue\n"


def test_the_environment_variable_forces_a_level(run_python):
    program = "import pyrl; print(pyrl._core.simd_level())"
    assert run_python(program, env=os.environ | {"PYRL_SIMD": "Baseline"}) == "baseline\n"
    refusal = run_python(program, env=os.environ | {"PYRL_SIMD": "mmx"}, returncode=1)
    assert "PYRL_SIMD: this CPU can run baseline" in refusal


def test_the_public_names_and_the_version():
    assert all(hasattr(pyrl, name) for name in pyrl.__all__)
    assert pyrl.__version__ == metadata.version("pyrl")


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
    ],
)
def test_each_example_in_the_manual_runs_as_printed(run_python, example):
    run_python(example)


@pytest.mark.parametrize(
    "example",
    sorted(set(ROOT.glob("examples/*.py")) - set(ROOT.glob("examples/amc_*"))),
    ids=lambda path: path.stem,
)
def test_each_example_program_runs(run_python, example):
    assert "stored" in run_python(example.read_text())


def test_native_includes_go_one_way():
    below = {"logic": [], "kernels": ["logic"], "cuda": ["logic"], "core": ["kernels", "logic"]}
    for folder, allowed in below.items():
        for source in (ROOT / "csrc" / folder).iterdir():
            included = re.findall(
                r'#include ["<](bindings|core|cuda|kernels|logic|pybind11)/', source.read_text()
            )
            assert set(included) <= {folder, *allowed}, source
