import io
import signal
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import pyrl
from pyrl import _archive
from pyrl.replay import snapshot
from tests.replay.helpers import assert_same_batch, box, by_id, count, prioritized_buffer

VERSION_1 = Path(__file__).parents[1] / "data" / "snapshot-v1.pyrl"


def every_feature():
    """The buffer that VERSION_1 holds: wrapped, shared frames, a cut and a pending reset."""
    space = spaces.Dict(stack=box(3, 2, dtype=np.uint8), rest=spaces.Tuple([spaces.Discrete(99)]))
    options = {"num_envs": 2, "autoreset_mode": "NextStep", "n_step": 2, "gamma": 0.5, "seed": 1}
    extras = {"tag": ((), np.int16)}
    buffer = pyrl.PrioritizedReplayBuffer(
        8, space, box(1), extras=extras, alpha=1, eps=0, beta=1, **options
    )
    for t in range(6):
        add_step(buffer, t, terminated=[False, t == 5])
        if t == 3:
            buffer.end_episodes([True, False])
    buffer.update_priorities([4, 5], [2, 4])
    return buffer


def add_step(buffer, t, terminated):
    def obs(at):
        return {"stack": [[[at + k] * 2 for k in range(3)]] * 2, "rest": ([at, at],)}

    buffer.add(obs(t), [[t], [-t]], [t, 10 * t], obs(t + 1), terminated, [0, 0], tag=[t, t])


def test_a_version_1_snapshot_opens_whole(storage):
    buffer = pyrl.ReplayBuffer.load(VERSION_1)
    assert type(buffer) is pyrl.PrioritizedReplayBuffer
    assert by_id(buffer, "reward") == {4: 3.5, 5: 35, 6: 3, 7: 50, 8: 6.5, 9: 65, 10: 5, 11: 50}
    assert by_id(buffer, "weight") == {4: 0.5, 5: 0.25} | dict.fromkeys(range(6, 12), 1)
    loaded, built = pyrl.ReplayBuffer.load(VERSION_1), every_feature()
    for each in (loaded, built):
        add_step(each, 6, terminated=[False, False])
    assert_same_batch(loaded.sample(64), built.sample(64))


def test_save_load_continue_gives_the_same_batches(tmp_path):
    original = prioritized_buffer(100_000, n_step=3)
    steps, zeros = np.arange(150_000.0)[:, None], np.zeros(150_000)
    original.extend(steps, zeros, zeros + 1, steps + 1, zeros, zeros)
    original.save(tmp_path / "new" / "buffer")
    loaded = pyrl.ReplayBuffer.load(tmp_path / "new" / "buffer", device="cpu")
    for t in range(20):
        batches = []
        for buffer in (original, loaded):
            count(buffer, t, t + 1)
            batches.append(batch := buffer.sample(32))
            buffer.update_priorities(batch.id, np.arange(32) * t)
        assert_same_batch(*batches)
    assert isinstance(batch.obs, torch.Tensor)


def test_every_truncation_and_every_changed_byte_is_noticed(tmp_path):
    whole, path = VERSION_1.read_bytes(), tmp_path / "buffer"
    for at in range(len(whole)):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(data)
            with pytest.raises(ValueError, match=r"buffer: .*(truncated|corrupt|not a pyrl|newer)"):
                pyrl.ReplayBuffer.load(path)
    path.write_bytes(whole + b"x")
    with pytest.raises(ValueError, match="data after its end"):
        pyrl.ReplayBuffer.load(path)


def rewritten(path, settings=None, edit=lambda data: data, format=snapshot.FORMAT):
    """VERSION_1 with changed contents under valid checksums."""
    reader = _archive.Reader(io.BytesIO(VERSION_1.read_bytes()), snapshot.FORMAT)
    reader.header["settings"] |= settings or {}
    with path.open("wb") as file:
        _archive.Writer(file, format, reader.header).write_section(edit(reader.read_section()))
    return path


def test_a_newer_format_is_refused(tmp_path):
    newer = _archive.Format("", snapshot.FORMAT.magic, snapshot.FORMAT.version + 1)
    with pytest.raises(ValueError, match="newer than this pyrl's"):
        pyrl.ReplayBuffer.load(rewritten(tmp_path / "buffer", format=newer))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"capacity": 10**30}, "capacity"),
        ({"num_envs": 10**9}, "num_envs"),
        ({"num_envs": 10**6, "capacity": 10**12}, "inconsistent"),
        ({"observation": {"shape": [10**6, 10**6], "dtype": "uint8"}}, "1 GiB"),
        ({"observation": {"shape": [10**9], "dtype": "uint8"}}, "more data than the file holds"),
        ({"observation": {"shape": [1], "dtype": "object"}}, "malformed"),
        ({"action": 3}, "malformed"),
    ],
)
def test_absurd_headers_are_refused(tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        pyrl.ReplayBuffer.load(rewritten(tmp_path / "buffer", settings))


def test_absurd_counts_are_refused_before_memory_is_taken(tmp_path):
    lane = struct.pack("<qqqB", 10**11, 10**11, 10**11, 0)
    path = rewritten(tmp_path / "b", {"capacity": 10**12}, lambda d: d[:16] + lane * 2 + d[66:])
    with pytest.raises(ValueError, match="more data than the file holds"):
        pyrl.ReplayBuffer.load(path)


@pytest.mark.parametrize(
    ("on_full_disk", "returncode"), [("SIG_IGN", 1), ("SIG_DFL", -signal.SIGXFSZ)]
)
def test_the_first_snapshot_survives_a_failed_second_save(
    run_python, tmp_path, on_full_disk, returncode
):
    """A file size limit stands for a full disk; its signal, if not ignored, kills mid-write."""
    run_python(
        f"""
        import resource, signal, numpy as np, pyrl
        from gymnasium.spaces import Box
        buffer = pyrl.ReplayBuffer(1e5, Box(0, 1, (32,)), Box(0, 1, ()))
        buffer.add(np.zeros(32), 0, 7, np.ones(32), False, False)
        buffer.save("buffer")
        obs, zeros = np.random.rand(2, 50_000, 32), np.zeros(50_000)
        buffer.extend(obs[0], zeros, zeros, obs[1], zeros, zeros)
        signal.signal(signal.SIGXFSZ, signal.{on_full_disk})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))
        buffer.save("buffer")
        """,
        returncode=returncode,
    )
    assert by_id(pyrl.ReplayBuffer.load(tmp_path / "buffer"), "reward") == {0: 7}
    assert len(list(tmp_path.iterdir())) == (1 if on_full_disk == "SIG_IGN" else 2)


def test_saving_keeps_links_and_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    every_feature().save(tmp_path / "link")
    assert len(pyrl.ReplayBuffer.load(tmp_path / "real")) == 8
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
    with pytest.raises(OSError, match="not a regular file"):
        every_feature().save(tmp_path)
