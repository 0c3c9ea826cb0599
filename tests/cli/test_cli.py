import csv
import itertools
import json
import math
import signal
import subprocess
import sys
import time
import tomllib

import gymnasium as gym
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


def rows_of(folder):
    with (folder / "metrics.csv").open() as file:
        return [row | {"seconds": None} for row in csv.DictReader(file)]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_to_the_same_end(tmp_path, capsys, stop):
    words = ["train", "ppo", "CartPole-v1", "--steps", "3e4", "--seed", "0", "--epochs", "1"]
    words += ["--checkpoint-every", "2000", "--eval-episodes", "1"]
    with subprocess.Popen([sys.executable, "-m", "pyrl", *words, "--out", "run"]) as process:
        metrics = tmp_path / "run/metrics.csv"
        while process.poll() is None and not (
            metrics.exists() and "\n3000," in metrics.read_text()
        ):
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        assert main(["resume", "run"]) == 1
        process.send_signal(stop), process.send_signal(signal.SIGCONT)
    assert "still going" in capsys.readouterr().err
    assert process.returncode == (-stop if stop == signal.SIGKILL else 130)
    assert 2000 <= pyrl.load("run").steps < 30_000

    assert main(["resume", "run"]) == main([*words, "--out", "whole"]) == 0
    run, whole = tmp_path / "run", tmp_path / "whole"
    assert (run / "checkpoint.pyrl").read_bytes() == (whole / "checkpoint.pyrl").read_bytes()
    assert rows_of(run)[-20:] == rows_of(whole)[-20:]
    steps = [int(row["steps"]) for row in rows_of(run)]
    assert steps == sorted(set(steps))


def test_resume_starts_again_without_a_checkpoint_and_can_extend_a_run(tmp_path, capsys):
    assert main([*TRAIN, "--hidden", "8", "--out", "run"]) == 0
    first = (checkpoint := tmp_path / "run/checkpoint.pyrl").read_bytes()
    checkpoint.unlink()
    assert main(["resume", "run"]) == 0
    assert checkpoint.read_bytes() == first
    assert main(["resume", "run", "--steps", "2e3", "--eval-every", "2000"]) == 0
    assert [bool(row["eval_return_mean"]) for row in rows_of(tmp_path / "run")] == [
        False,
        False,
        True,
    ]
    assert [config_of(tmp_path / "run")[key] for key in ("steps", "schedule_steps")] == [2000, 1200]
    assert main(["resume", "run", "--steps", "100"]) == main(["resume", "nowhere"]) == 1
    assert "2,000 are done" in capsys.readouterr().err


def test_a_diverging_run_keeps_its_last_good_checkpoint(tmp_path, capsys):
    def make():
        env, count = gym.make("CartPole-v1"), itertools.count()
        return gym.wrappers.TransformObservation(
            env, lambda obs: obs * (math.nan if next(count) > 1500 else 1), env.observation_space
        )

    gym.register("Decaying-v0", make, disable_env_checker=True)
    assert main(["train", "a2c", "Decaying-v0", "--checkpoint-every", "1000", "--out", "run"]) == 1
    assert "the loss became NaN" in capsys.readouterr().err
    assert pyrl.load("run").steps == 1000


def test_eval_records_a_video_and_tensorboard_gets_the_metrics(tmp_path, capsys):
    import imageio.v2 as imageio
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert main([*TRAIN, "--hidden", "8", "--tensorboard", "--out", "run"]) == 0
    trained = capsys.readouterr().out.splitlines()[-1]
    assert main(["eval", "run", "--episodes", "2", "--video"]) == 0
    assert trained in capsys.readouterr().out
    with imageio.get_reader(tmp_path / "run/video-1200-seed0.mp4") as video:
        assert video.count_frames() == pyrl.load("run").evaluate(1, seed=0).lengths[0]
    events = EventAccumulator("run/tensorboard").Reload().Scalars("return_mean")
    assert [event.step for event in events] == [1000, 1200]


def test_plot_draws_the_median_and_a_band_over_seeds(tmp_path, monkeypatch):
    from matplotlib.figure import Figure

    for number, (seed, double, score) in enumerate(
        [(0, "true", 1), (1, "true", 2), (2, "true", 9), (0, "false", 5)]
    ):
        (run := tmp_path / f"runs/{number}").mkdir(parents=True)
        (run / "config.toml").write_text(
            f"algorithm='dqn'\nenv='$\\x$'\nseed={seed}\ndouble={double}"
        )
        (run / "metrics.csv").write_text(
            f"steps,episodes,return_mean\n1,1,{score}\n2,0,\n3,2,{score}\n4,1"
        )
    drawn, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: (drawn.append(a[0]), save(*a, **k)))
    assert main(["plot", "runs", "--out", "curves.SVG"]) == 0
    (axes,) = drawn[0].axes
    assert {line.get_label(): set(line.get_ydata()) for line in axes.lines} == {
        "dqn double (3)": {2},
        "dqn no-double (1)": {5},
    }
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {1, 9}
    assert "<svg" in (tmp_path / "curves.SVG").read_text()


@pytest.mark.parametrize(
    ("algorithm", "env", "shape"),
    [("rainbow", "ale/pong-v5", (4, 84, 84)), ("dqn", "minatar/breakout-v0", (10, 10, 4))],
)
def test_atari_and_minatar_ids_get_their_preprocessing_and_preset(algorithm, env, shape, capsys):
    words = ["--steps", "40", "--learning-starts", "30", "--eval-episodes", "1", "--hidden", "8"]
    assert main(["train", algorithm, env, *words, "--seed", "0", "--out", "run"]) == 0
    assert "from its preset" in capsys.readouterr().out
    agent = pyrl.load("run")
    assert (agent.observation_space.shape, agent.updates) == (shape, 3)


def test_info_names_the_kernels(capsys):
    assert main(["info"]) == 0
    assert pyrl._core.simd_level() in capsys.readouterr().out
