import os
import subprocess
import sys
import textwrap

import hypothesis
import pytest
import torch

from pyrl import _core, _gpu

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# Or Ray would write one into the home folder.
os.environ.setdefault("RAY_AUTH_TOKEN", os.urandom(16).hex())


LEVELS = ["baseline", "avx2", "avx512"]


def _at_level(level):
    if level not in _core.simd_levels():
        pytest.skip(f"this CPU cannot run {level}")
    before = _core.simd_level()
    _core.set_simd_level(level)
    yield
    _core.set_simd_level(before)


@pytest.fixture(params=LEVELS)
def simd_level(request):
    yield from _at_level(request.param)


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    assert _gpu.problem(0) is None
    # On another stream than the default, where a kernel sent to the wrong one races and fails.
    with torch.cuda.stream(torch.cuda.Stream()):
        yield torch.device("cuda", 0)
    torch.cuda.synchronize()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Also torch's default device during the test."""
    with request.getfixturevalue("cuda") if request.param == "cuda" else torch.device("cpu") as own:
        yield own


@pytest.fixture(params=[*LEVELS, "cuda"])
def every_kernel(request):
    """Each instruction level, then the GPU as torch's default device."""
    if request.param == "cuda":
        with request.getfixturevalue("cuda"):
            yield
    else:
        yield from _at_level(request.param)


@pytest.fixture
def run_python(tmp_path):
    """Runs a program in a fresh interpreter, in an empty folder, and returns what it printed."""

    def run(program, *, returncode=0, **options):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(program)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
            **options,
        )
        assert done.returncode == returncode, done.stderr
        return done.stdout + (done.stderr if returncode else "")

    return run
