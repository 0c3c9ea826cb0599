import csv
import json
import signal
import subprocess
import sys
import time
import tomllib

import pytest

import pyrl
from pyrl.cli import main

TRAIN = ["train", "dqn", "CartPole-v1", "--steps", "1.2e3", "--eval-episodes", "2"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def config_of(folder):
    return tomllib.loads((folder / "config.toml").read_text())


def test_a_run_leaves_a_folder_that_reproduces_it(tmp_path, capsys):
    assert main([*TRAIN, "--hidden", "8", "8", "--no-double", "--learning_rate", "2e-3"]) == 0
    first, second = tmp_path / "runs/dqn-CartPole-v1-1", tmp_path / "runs/dqn-CartPole-v1-2"
    result = json.loads((first / "result.json").read_text())
    assert (result["steps"], len(result["eval_returns"])) == (1200, 2)
    assert f"{result['eval_return_mean']:.1f}" in capsys.readouterr().out
    with (first / "metrics.csv").open() as file:
        assert [row["steps"] for row in csv.DictReader(file)] == ["1000", "1200"]
    agent = pyrl.load(first)
    assert (agent.config.hidden, agent.config.double) == ((8, 8), False)
    assert agent.evaluate(2).mean == result["eval_return_mean"]

    assert main(["Train", "DQN", "cartpole-v1", "--config", str(first / "config.toml")]) == 0
    assert (second / "checkpoint.pyrl").read_bytes() == (first / "checkpoint.pyrl").read_bytes()


def test_flags_override_a_config_saved_on_windows(tmp_path):
    text = 'Buffer-Size = 1e4\r\nhidden = "8x8"\r\ngamma = 0.5\r\n'
    (tmp_path / "c.toml").write_bytes(text.encode("utf-8-sig"))
    assert main([*TRAIN, "--config", "c.toml", "--gamma", "0.9", "--out", "run"]) == 0
    config = config_of(tmp_path / "run")
    assert (config["buffer_size"], config["hidden"], config["gamma"]) == (10_000, [8, 8], 0.9)


def test_an_existing_run_is_never_overwritten(tmp_path, capsys):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.toml").write_text("kept = true")
    assert main([*TRAIN, "--out", "run"]) == 1
    assert "never overwritten" in capsys.readouterr().err
    assert config_of(tmp_path / "run") == {"kept": True}


@pytest.mark.parametrize(
    ("words", "config", "message"),
    [
        (["train", "dqn", "Nowhere-v0"], "", "cannot make 'Nowhere-v0'"),
        ([*TRAIN, "--gamma", "1,5"], "", "gamma: expected a number from 0 to 1, got '1,5'"),
        ([*TRAIN, "--steps", "0"], "", "steps: expected a whole number"),
        (TRAIN, "batchsize = 3", "did you mean batch_size"),
        (TRAIN, "gamma = ", "c.toml: not valid TOML"),
        (TRAIN, "algorithm = 'sac'", "the config file's algorithm"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(tmp_path, capsys, words, config, message):
    (tmp_path / "c.toml").write_text(config)
    assert main([*words, "--config", "c.toml"]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def test_ctrl_c_leaves_a_checkpoint(tmp_path):
    command = [sys.executable, "-m", "pyrl", *TRAIN, "--steps", "1e9", "--out", "run"]
    # A shell that starts the tests in the background has SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command) as process:
        signal.signal(signal.SIGINT, previous)
        metrics = tmp_path / "run/metrics.csv"
        while process.poll() is None and not (
            metrics.exists() and "\n1000," in metrics.read_text()
        ):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert pyrl.load(tmp_path / "run").steps >= 1000


def test_info_names_the_kernels(capsys):
    assert main(["info"]) == 0
    assert pyrl._core.simd_level() in capsys.readouterr().out
