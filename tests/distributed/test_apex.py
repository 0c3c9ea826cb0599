import ipaddress
import json
import logging
import os

import psutil
import pytest

import pyrl
from pyrl.cli import main
from pyrl.distributed import ApeX, cluster
from tests.agents.toys import BitFlipping, small

ray = pytest.importorskip("ray")


def test_the_command_trains_and_resumes_with_its_shards(tmp_path, caplog):
    flags = ["--actors", "1", "--steps", "1200", "--eval-episodes", "1", "--hidden", "8"]
    assert main(["train", "dqn", "CartPole-v1", *flags, "--out", str(tmp_path)]) == 0
    first = pyrl.ReplayBuffer.load(tmp_path / "shards/shard-0.pyrl")
    assert main(["resume", str(tmp_path), "--steps", "1600"]) == 0
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["steps"], result["transitions_lost"]) == (1600, 0)
    assert pyrl.load(tmp_path).config.prioritized
    assert len(pyrl.ReplayBuffer.load(tmp_path / "shards/shard-0.pyrl")) >= len(first) + 400 >= 1600
    assert "start empty" not in caplog.text
    assert not ray.is_initialized()


def test_what_cannot_be_distributed_is_refused_before_anything_starts(tmp_path, capsys):
    out = ["--out", str(tmp_path / "run")]
    assert main(["train", "ppo", "CartPole-v1", "--actors", "2", *out]) == 1
    assert main(["train", "dqn", "CartPole-v1", "--shards", "2", *out]) == 1
    assert capsys.readouterr().err.count("actors: ") == 2
    assert not any(tmp_path.iterdir())
    with pytest.raises(ValueError, match="actors"):
        ApeX(small("DQN", "CartPole-v1"), actors=0)


def kill(process):
    victim = psutil.Process(ray.get(process.__ray_call__.remote(lambda _: os.getpid())))
    victim.kill()


class TestOnOneLocalRay:
    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def _ray(cls):
        with cluster.connected(None, 4):
            yield

    def test_two_actors_learn_cartpole_over_loopback_alone(self):
        agent = pyrl.DQN.from_preset("CartPole-v1", seed=0, prioritized=True, schedule_steps=50_000)
        with ApeX(agent, actors=2) as apex:
            scores = []
            while agent.steps < 60_000 and max(scores, default=0) < 400:
                scores.append(agent.learn(2000).evaluate(5).mean)
                assert len(apex._orders) == 4
                assert apex.stored <= agent.steps + 4 * 200
            family = psutil.Process().children(recursive=True)
            assert not any("dashboard.py" in " ".join(each.cmdline()) for each in family)
            ends = {
                end.ip.removeprefix("::ffff:")
                for each in (psutil.Process(), *family)
                for connection in each.net_connections()
                for end in (connection.laddr, connection.raddr)
                if end
            }
        assert max(scores) >= 400
        assert ends
        assert all(ipaddress.ip_address(ip).is_loopback for ip in ends)

    def test_a_killed_actor_and_shard_are_replaced(self, caplog):
        agent = small("DQN", BitFlipping, prioritized=True, hindsight=True)
        with caplog.at_level(logging.WARNING), ApeX(agent, 1, shards=2, chunk_steps=30) as apex:
            agent.learn(600)
            kill(apex._shards.crew[0])
            agent.learn(300)
            kill(apex._actors[0])
            updates = agent.updates
            agent.learn(600)
            assert min(each.size for each in apex._shards._holdings) > 200
            lost = apex.losses
            assert abs(apex.stored + lost.transitions_lost - agent.steps) <= 90
        assert (lost.actors_replaced, lost.shards_replaced) == (1, 1)
        assert lost.transitions_lost >= 300
        assert agent.updates >= updates + 150
        assert "Shard 0 died with 3" in caplog.text
        assert "Actor 0 died" in caplog.text
        assert len(agent.learn(10).buffer) == 10

    def test_an_environments_error_reaches_the_user(self):
        class Broken(BitFlipping):
            def step(self, action):
                raise ZeroDivisionError("the simulator broke")

        agent = small("DQN", Broken)
        with ApeX(agent, 1), pytest.raises(ZeroDivisionError, match="the simulator broke"):
            agent.learn(10)
