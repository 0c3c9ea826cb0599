import subprocess
import sys
import textwrap

import hypothesis
import pytest

from pyrl import _core

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(params=["baseline", "avx2", "avx512"])
def simd_level(request):
    if request.param not in _core.simd_levels():
        pytest.skip(f"this CPU cannot run {request.param}")
    before = _core.simd_level()
    _core.set_simd_level(request.param)
    yield request.param
    _core.set_simd_level(before)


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
