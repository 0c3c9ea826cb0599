import sys

import pytest

from tests.replay.helpers import counting_buffer

FRAMES = """
    import errno, os, resource, numpy as np, psutil, pyrl
    from gymnasium import spaces
    space = spaces.Box(0, 255, (SIZE,), np.uint8)
    buffer = pyrl.ReplayBuffer(STEPS, space, spaces.Discrete(2), directory="disk", seed=0)

    def fill(start, stop):
        frames = np.arange(start, stop + 1).astype(np.uint8)[:, None].repeat(SIZE, 1)
        no = np.zeros(stop - start, bool)
        buffer.extend(frames[:-1], no, no, frames[1:], no, no)

    def is_whole():
        batch = buffer.sample(64)
        return (batch.obs.T == batch.id % 256).all() and (batch.next_obs - batch.obs == 1).all()
"""


def program(size, steps, rest):
    return FRAMES.replace("SIZE", str(size)).replace("STEPS", str(steps)) + rest


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("size", "steps"), [(50_000, 4000), (200, 1_000_000)])
def test_the_transitions_are_not_in_anonymous_memory(run_python, size, steps):
    printed = run_python(
        program(
            size,
            steps,
            f"""
    def anonymous():
        return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) * 1024
    before = anonymous()
    for start in range(0, {steps}, {steps // 100}):
        fill(start, start + {steps // 100})
    print(is_whole(), buffer.nbytes > 2e8, anonymous() - before < 2e7, os.listdir("disk"))
    buffer.clear()
    print("/disk/" in open("/proc/self/maps").read())
    """,
        )
    )
    assert printed == "True True True []\nFalse\n"


@pytest.mark.parametrize("size", [50_000, 200])
def test_a_refused_write_is_an_error_that_leaves_the_buffer_whole(run_python, size):
    printed = run_python(
        program(
            size,
            100_000,
            """
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, -1))
    try:
        for start in range(0, 100_000, 10):
            fill(start, start + 10)
    except OSError as error:
        print(error.errno == errno.EFBIG, "directory" in str(error), len(buffer) == start > 0)
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    fill(start, start + 10)
    print(is_whole())
    """,
        )
    )
    assert printed == "True True True\nTrue\n"


def test_a_forked_child_cannot_reach_the_parents_files(run_python):
    printed = run_python(
        program(
            9,
            10,
            """
    fill(0, 10)
    if not os.fork():
        try:
            fill(50, 60)
        except RuntimeError as error:
            print("forked" in str(error), flush=True)
        os._exit(0)
    os.wait()
    print(is_whole())
    """,
        )
    )
    assert printed == "True\nTrue\n"


def test_a_bad_directory_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="directory: cannot write"):
        counting_buffer(directory=tmp_path / "file")
    for bad in ("", 5, True):
        with pytest.raises(TypeError, match="directory"):
            counting_buffer(directory=bad)
    with pytest.warns(UserWarning, match="GB of disk"):
        counting_buffer(2**40, directory=tmp_path)
