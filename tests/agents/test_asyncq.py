import os
import signal

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch

import pyrl
from pyrl.agents.asyncq_worker import Worker
from pyrl.training import shared_memory
from pyrl.training.rollout import Segment
from tests.agents.toys import Chain, small, state


def workers():
    return [
        each
        for each in psutil.Process().children(recursive=True)
        if "serve(parent)" in str(each.cmdline())
    ]


@pytest.mark.parametrize("n_step", [1, 5])
def test_worker_processes_learn_and_a_checkpoint_goes_on(n_step, tmp_path):
    gym.register(env_id := f"Chain{n_step}-v0", Chain, disable_env_checker=True)
    options = {"gamma": 0.5, "learning_rate": 1e-2, "target_every": 7, "epsilon_end": 0.05}
    agent, reports = small("AsyncQ", env_id, n_step=n_step, num_envs=2, **options), []
    agent.learn(5000, reports.append)
    assert len(workers()) == 2
    assert 5000 <= agent.steps == 10 * agent.updates <= 5020
    assert agent._target_version == agent.updates // 7
    assert reports[-1].return_mean > 0.8 > reports[0].return_mean
    states = {"at": torch.tensor([1, 2, 3]), "unused": torch.zeros(3, 1)}
    expected = torch.tensor([[0, 0.25], [0, 0.5], [0, 1]])
    torch.testing.assert_close(agent.network(states), expected, atol=0.08, rtol=0)

    agent.save(tmp_path / "agent")
    agent.close()
    assert not workers()
    loaded = pyrl.load(tmp_path / "agent")
    assert torch.equal(state(loaded), state(agent))
    if n_step == 1:
        assert loaded.learn(100).steps >= agent.steps + 100
        del loaded
        assert not workers()


def test_a_worker_that_raises_ends_the_run_with_its_error():
    class Breaking(gym.Wrapper):
        def step(self, action):
            raise KeyError("the rail is gone")

    with pytest.raises(ChildProcessError, match=r"(?s)worker \d failed.*the rail is gone"):
        small("AsyncQ", lambda: Breaking(gym.make("CartPole-v1"))).learn(100)
    assert not workers()


def test_a_killed_worker_ends_the_run_and_leaves_no_process():
    agent = small("AsyncQ", "CartPole-v1", normalize_observations=True, normalize_returns=True)
    with pytest.raises(ChildProcessError, match="was killed by signal 9"):
        agent.learn(1e9, lambda report: os.kill(workers()[0].pid, signal.SIGKILL))
    assert not workers()
    assert agent._scaling.boxes[0].state[0, 0] >= 1000


@pytest.fixture
def worker():
    """One in this process."""
    options = {"seed": 0, "gamma": 0.5, "rollout_steps": 4, "target_every": 10, "tau": 0.5}
    options |= {"epsilon_end": 0.1, "schedule_steps": 100}
    with shared_memory.create(pyrl.AsyncQ("CartPole-v1", **options)._shared()) as file:
        yield Worker(0, lambda: pyrl.AsyncQ("CartPole-v1", **options), file.fileno())


def test_each_state_takes_its_longest_return_and_a_time_limit_bootstraps(worker):
    worker.target.mlp.weights.zero_()[-2:] = 8
    obs, flags = np.zeros((4, 4), np.float32), np.eye(4, dtype=bool)
    segment = Segment(obs, None, np.ones(4, np.float32), obs, flags[0], flags[2], None, {})
    assert worker.targets(segment).tolist() == [1, 1 + 0.5 + 2, 1 + 4, 1 + 4]


def test_the_target_moves_once_a_period_even_when_the_count_jumps(worker):
    worker.agent.network.mlp.weights.data.fill_(1), worker.agent.target_network.mlp.weights.zero_()
    seen = []
    for updates in (9, 11, 11, 19, 33):
        worker.refresh(updates)
        seen.append(worker.target.mlp.weights.unique().item())
    assert seen == [0, 0.5, 0.5, 0.5, 0.875]


def test_workers_draw_their_final_epsilons():
    drawn = pyrl.AsyncQ("CartPole-v1", workers=250, seed=0)._final_epsilons()
    shares = [np.mean(drawn == epsilon) for epsilon in (0.1, 0.01, 0.5)]
    assert shares == pytest.approx([0.4, 0.3, 0.3], abs=0.08)
