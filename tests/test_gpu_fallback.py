import sys
import types

import pytest
import torch

import pyrl
from pyrl import _core, _gpu, _gpu_checks
from pyrl.replay import placement
from tests.agents.toys import CONTINUOUS, IN_PROCESS, small, state
from tests.replay.helpers import counting_buffer


@pytest.fixture
def decisions(monkeypatch):
    """Stands in for the core, and lists what it is told about the kernels."""
    told = []
    monkeypatch.setattr(_gpu, "_problems", {})
    monkeypatch.setattr(_core, "set_cuda_kernels", lambda *arguments: told.append(arguments))
    monkeypatch.setitem(sys.modules, "pyrl._cuda", types.SimpleNamespace(kernels="table"))
    return told


def fails(_):
    raise RuntimeError("no kernel image")


@pytest.mark.parametrize(
    ("check", "reason"),
    [(lambda _: (1, 2), "the Adam kernel gave 1 for 2"), (fails, "failed: no kernel image")],
)
def test_a_wrong_or_failing_kernel_is_reported_once_and_not_used(
    decisions, monkeypatch, check, reason
):
    monkeypatch.setattr(_gpu, "CHECKS", {"Adam": check})
    with pytest.warns(UserWarning, match=reason) as caught:
        assert _gpu.problem(0) == _gpu.problem(0) is not None
    assert len(caught) == 1
    assert decisions == [(0, "table", False), (0, None, True)]


def test_kernels_that_answer_rightly_are_used(decisions, monkeypatch):
    monkeypatch.setattr(_gpu, "CHECKS", {"Adam": lambda _: (1, 1)})
    assert _gpu.problem(0) is None
    assert decisions[-1] == (0, "table", True)


def test_without_the_module_a_buffer_stays_on_the_host(decisions, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyrl._cuda", None)
    monkeypatch.setattr(placement, "checked_device", lambda *_: torch.device("cuda", 0))
    with pytest.warns(UserWarning, match="built without nvcc"):
        buffer = counting_buffer(steps=3, storage_device="cuda")
    assert (buffer.storage_device, buffer.device.type, len(buffer)) == (None, "cuda", 3)


@pytest.mark.parametrize("name", _gpu_checks.CHECKS)
def test_the_cpu_gives_each_known_answer(name, monkeypatch):
    monkeypatch.setattr(_core, "CardReplay", lambda format, seed, _: _core.Replay(format, seed))
    answer, expected = _gpu_checks.CHECKS[name](torch.device("cpu"))
    assert answer == expected


def test_a_gpu_without_the_module_trains_with_torch_operations(cuda, run_python):
    printed = run_python("""
        import sys, warnings, torch, pyrl
        sys.modules["pyrl._cuda"] = None
        with warnings.catch_warnings(record=True) as caught:
            options = {"prioritized": True, "learning_starts": 10, "target_every": 2, "tau": 0.5}
            agent = pyrl.DQN("CartPole-v1", device="cuda", **options).learn(100)
            ones = torch.ones(3, device="cuda")
            returns = pyrl.n_step_returns(ones, ones, ones < 0, ones < 0, 2, 1)
        print(len(caught), agent.buffer.storage_device, returns.device, returns.tolist())
    """)
    assert printed == "1 None cuda:0 [3.0, 3.0, 2.0]\n"


def test_an_agent_on_the_gpu_uses_the_card_and_loads_anywhere(cuda, tmp_path):
    agent = pyrl.DQN("CartPole-v1", device="cuda", prioritized=True, seed=0).learn(12_000)
    assert agent.buffer.storage_device == cuda
    assert agent.evaluate(5).mean > 60
    agent.save(tmp_path / "agent")
    for device in ("cpu", "cuda"):
        assert len(pyrl.load(tmp_path / "agent", device=device).learn(50).buffer) == 12_050


@pytest.mark.parametrize("name", [*IN_PROCESS, "NEC"])
def test_every_agent_on_the_gpu_follows_the_cpu(cuda, name):
    env = "Pendulum-v1" if name in CONTINUOUS else "CartPole-v1"
    options = {"normalize_observations": True, "normalize_returns": True, "adam_eps": 1e-4}
    on_card, on_host = (
        small(name, env, device=each, **options).learn(60) for each in (cuda, "cpu")
    )
    torch.testing.assert_close(state(on_card), state(on_host), atol=1e-3, rtol=1e-2)
