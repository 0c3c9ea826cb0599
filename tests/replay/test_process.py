"""Memory, threads, fork and exit."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium import spaces

import pyrl
from tests.replay.helpers import box, count, counting_buffer, prioritized_buffer


def test_a_capacity_beyond_the_machine_warns_and_takes_memory_as_it_fills():
    with pytest.warns(UserWarning, match="capacity: .* GB is available") as caught:
        buffer = prioritized_buffer(1e12, 100)
    assert caught[0].filename != pyrl.replay.buffers.__file__
    assert buffer.nbytes < 20_000
    assert buffer.sample(8).id.max() < 100


def test_clear_frees_memory_and_ids_go_on():
    buffer = counting_buffer(1000, 1000)
    buffer.clear()
    assert (len(buffer), buffer.nbytes) == (0, 0)
    count(buffer, 0, 1)
    assert buffer.sample(1).id.tolist() == [1000]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.parametrize("shape", [(64,), (100, 100)])
def test_a_failed_allocation_leaves_the_buffer_intact(run_python, shape):
    printed = run_python(f"""
        import resource, numpy as np, psutil, pyrl
        from gymnasium.spaces import Box
        buffer = pyrl.PrioritizedReplayBuffer(
            1e9, Box(0, 1, {shape}), Box(0, 1, ()), num_envs=16, autoreset_mode="Disabled")
        ones, zeros = np.ones((16, *{shape}), np.float32), np.zeros(16)
        ones[:, 0] = 0
        limit = psutil.Process().memory_info().vms + 100_000_000
        resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
        steps = 0
        try:
            while True:
                buffer.add(ones * steps, zeros, zeros, ones * (steps + 1), zeros, zeros)
                steps += 1
        except MemoryError as error:
            assert "not enough memory" in str(error)
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        assert len(buffer) == 16 * steps > 0
        buffer.add(ones * steps, zeros, zeros, ones * (steps + 1), zeros, zeros)
        batch = buffer.sample(500)
        print((batch.next_obs.reshape(500, -1)[:, -1] == batch.id // 16 + 1).all())
    """)
    assert printed == "True\n"


def test_threads_share_a_buffer():
    buffer = pyrl.PrioritizedReplayBuffer(300, box(8, 128), spaces.Discrete(2))
    zeros = np.zeros(64)

    def work(thread):
        for turn in range(40):
            tags = thread * 10_000 + turn * 64 + np.arange(64.0)
            obs = np.broadcast_to(tags[:, None, None], (64, 8, 128))
            buffer.extend(obs, zeros, tags, obs + 0.5, zeros, zeros)
            batch = buffer.sample(64)
            assert (batch.obs == batch.reward[:, None, None]).all()
            assert (batch.next_obs == batch.obs + 0.5).all()
            buffer.update_priorities(batch.id, batch.reward)
            if turn % 10 == 0:
                buffer._write(io.BytesIO())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert buffer.sample(300).id.min() >= 4 * 40 * 64 - 300


def test_a_call_from_inside_a_call_is_an_error_not_a_deadlock():
    buffer = counting_buffer(steps=3)
    with pytest.raises(RuntimeError, match="middle of another call"):
        buffer._core.save(lambda block: buffer.clear())
    assert len(buffer) == 3


def test_fork_and_exit_while_another_thread_is_inside_the_buffer(run_python):
    printed = run_python("""
        import os, threading, numpy as np, pyrl
        from gymnasium.spaces import Box
        buffer = pyrl.ReplayBuffer(500, Box(0, 1, (4, 1000)), Box(0, 1, ()))
        obs, zeros = np.zeros((200, 4, 1000), np.float32), np.zeros(200)
        step = (obs, zeros, zeros, obs + 1, zeros, zeros)
        buffer.extend(*step)
        def busy():
            while True:
                buffer.extend(*step)
        threading.Thread(target=busy, daemon=True).start()
        for _ in range(20):
            if (child := os.fork()) == 0:
                os._exit(int(buffer.sample(100).next_obs.min() != 1))
            assert os.waitpid(child, 0)[1] == 0
        print("done")
    """)
    assert printed == "done\n"
