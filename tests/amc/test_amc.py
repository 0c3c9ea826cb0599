import copy
import gzip
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from pyrl import amc
from pyrl.amc.agent import WidthAgent

DIGITS = torch.tensor(load_digits().images, dtype=torch.float32).unsqueeze(1) / 16
LABELS = torch.tensor(load_digits().target)


def block(inputs, outputs, **options):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False, **options)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = block(1, 20), nn.Linear(20, 10)
        self.blocks = nn.ModuleList(nn.Sequential(block(20, 13), block(13, 20)) for _ in range(2))

    def forward(self, x):
        x = self.stem(x)
        for each in self.blocks:
            x = x + each(x)
        return self.head(x.mean((2, 3)))


class Concatenating(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = block(1, 12), block(12, 17), block(29, 16, stride=2)
        self.norm, self.head = nn.BatchNorm2d(29), nn.Linear(16 * 16, 10)

    def forward(self, x):
        x = self.first(x)
        return self.head(self.third(self.norm(torch.cat([x, self.second(x)], 1))).flatten(1))


MODELS = {
    "plain": lambda: nn.Sequential(
        block(1, 16),
        nn.Conv2d(16, 24, 3, 2, 2, 2, padding_mode="reflect"),
        nn.PReLU(24),
        nn.Flatten(),
        nn.Linear(384, 10),
    ),
    "residual": Residual,
    "depthwise": lambda: nn.Sequential(
        block(1, 16),
        block(16, 16, groups=16),
        nn.Conv2d(16, 24, 1),
        block(24, 24, groups=24),
        block(24, 16),
        block(16, 16, groups=4),
        nn.Flatten(),
        nn.Linear(1024, 10),
    ),
    "concatenating": Concatenating,
    "mlp": lambda: nn.Sequential(
        nn.Flatten(),
        nn.Linear(64, 50),
        nn.PReLU(),
        nn.Linear(50, 30),
        nn.BatchNorm1d(30),
        nn.Linear(30, 10),
    ),
}
GROUPS = {"plain": 2, "residual": 3, "depthwise": 2, "concatenating": 3, "mlp": 2}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def flops(model, inputs=DIGITS[:2]):
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(inputs)
    return counter.get_total_flops()


@pytest.mark.parametrize("multiple", [1, 4])
@pytest.mark.parametrize("kind", MODELS)
def test_every_episode_meets_the_budget_and_the_model_is_untouched(kind, multiple, tmp_path):
    model = MODELS[kind]().requires_grad_(multiple == 1)
    before, ratios = copy.deepcopy(model.state_dict()), []
    whole = flops(copy.deepcopy(model))

    def evaluate(candidate):
        ratios.append(flops(candidate) / whole)
        next(candidate.parameters()).data.fill_(torch.nan)
        return ratios[-1]

    result = amc.search(model, DIGITS[:70], evaluate, 0.45, 12, multiple=multiple, progress=False)
    assert 0.25 < max(ratios) == result.macs_ratio == result.score <= 0.45
    assert len(result.widths) == GROUPS[kind]
    assert all(
        w % multiple == 0 or w == result.original_widths[name] for name, w in result.widths.items()
    )
    assert model.training
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert {p.requires_grad for each in (model, result.model) for p in each.parameters()} == {
        multiple == 1
    }

    result.save(tmp_path / "pruned")
    loaded = amc.load(tmp_path / "pruned", MODELS[kind]())
    assert torch.equal(loaded(DIGITS[:5]), result.model(DIGITS[:5]))
    with pytest.raises(ValueError, match="not the network that was pruned"):
        amc.load(tmp_path / "pruned", nn.Sequential(nn.Linear(2, 2)))


@pytest.mark.parametrize("kind", MODELS)
def test_the_cost_model_is_torchs_count_and_greed_stops_at_the_budget(kind):
    env = amc.PruningEnv(MODELS[kind](), DIGITS[:9], flops, 0.4)
    check_env(env, skip_render_check=True)
    env.reset()
    for _ in env.task.groups:
        info = env.step([1.0])[-1]
    assert all(
        score == 2 * env.task.cost(widths) <= 2 * env.task.budget for widths, score in env.history
    )
    assert env.task.cost([*info["widths"][:-1], info["widths"][-1] + 1]) > env.task.budget


@pytest.mark.parametrize("rows", [8, 600])
@pytest.mark.parametrize("kind", ["plain", "mlp"])
def test_the_refit_restores_a_layer_whose_inputs_were_copies(kind, rows):
    """With eight rows the linear layers have fewer rows than columns."""
    model = MODELS[kind]().eval()
    first = next(each for each in model.modules() if isinstance(each, nn.Conv2d | nn.Linear))
    for parameter in first.parameters():
        parameter.data[:] = parameter.data[torch.arange(len(parameter)) % 2].clone()
    task = amc.PruningEnv(model, DIGITS[:rows], flops, 1).task
    pruned = task.pruned([task.groups[0].width * 3 // 4, task.groups[1].width])
    torch.testing.assert_close(pruned(DIGITS[-50:]), model(DIGITS[-50:]), atol=2e-3, rtol=0)


def test_it_finds_the_group_that_matters_whatever_the_scores_scale():
    model = nn.Sequential(nn.Flatten(), *(nn.Linear(64, 64) for _ in range(6)))

    def evaluate(candidate):
        widths = [layer.out_features for layer in candidate[1:6]]
        return 1e6 + 100 * (widths[3] - sum(widths) / 4)

    found = amc.search(model, DIGITS[:99], evaluate, 0.5, 120, progress=False)
    assert np.mean(found.scores[-10:]) > np.quantile(found.scores[:30], 0.9)
    assert found.score > amc.uniform(model, DIGITS[:99], evaluate, 0.5).score
    assert found.scores == amc.search(model, DIGITS[:99], evaluate, 0.5, 120, progress=False).scores


def test_each_transition_has_the_final_reward_and_the_fraction_really_kept():
    env = amc.PruningEnv(Residual(), DIGITS[:9], flops, 0.2)
    batch = WidthAgent(env, 8, 0).learn(6).buffer.sample(200)
    (_, first), (widths, score) = env.history
    for step, (width, group) in enumerate(zip(widths, env.task.groups, strict=True), 3):
        own = batch.id == step
        assert batch.action[own] == pytest.approx(width / group.width)
        assert set(batch.reward[own]) == {score - first}
        assert set(batch.discount[own]) == {step < 5}


def test_the_baselines_meet_the_budget_and_a_trained_network_keeps_its_accuracy(tmp_path):
    model = MODELS["mlp"]()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(80):
        optimizer.zero_grad(), nn.functional.cross_entropy(model(DIGITS), LABELS).backward()
        optimizer.step()

    def accuracy(candidate):
        return (candidate(DIGITS).argmax(1) == LABELS).float().mean()

    for result in (
        amc.uniform(model, DIGITS, accuracy),
        amc.random_search(model, DIGITS, accuracy, episodes=9),
    ):
        assert result.macs_ratio <= 0.5
        assert result.score > 0.93
    heights = [bar.get_height() for bar in result.plot(tmp_path / "widths.png").axes[0].patches]
    assert heights == [50, 30, *result.widths.values()]


class Fixed(nn.Module):
    def __init__(self, detach):
        super().__init__()
        self.first, self.second, self.detach = nn.Linear(64, 8), nn.Linear(8, 2), detach

    def forward(self, x):
        x = self.first(x.flatten(1))
        return self.second(x).detach() if self.detach else self.second(x.view(len(x), 8))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"macs": 0.01}, "macs: the narrowest network costs 0.0"),
        ({"macs": 50}, "macs: expected a number above 0 and at most 1"),
        ({"multiple": 64}, "macs: the narrowest network costs 1.0000"),
        ({"episodes": 0}, "episodes"),
        ({"model": Fixed(True)}, "model: (tracing found no|torch-pruning cannot)"),
        ({"model": Fixed(False)}, "model: tracing found no channels"),
        ({"model": len}, "model: expected a torch.nn.Module"),
        ({"calibration_inputs": DIGITS[:, 0, 0]}, "model: it cannot run on calibration_inputs"),
        ({"calibration_inputs": DIGITS[:3] / 0}, "calibration_inputs: they give NaN"),
        ({"evaluate": lambda model: None}, "evaluate: expected it to return a finite number"),
    ],
)
def test_a_bad_request_is_named_before_the_search(change, message):
    arguments = {"model": Residual(), "calibration_inputs": DIGITS[:9], "evaluate": pytest.fail}
    with pytest.raises((ValueError, TypeError), match=message):
        amc.search(**arguments | change, progress=False)


def test_a_version_1_file_opens():
    smaller = amc.load(Path(__file__).parents[1] / "data/pruned-v1.pyrl", MODELS["mlp"]())
    assert smaller(DIGITS[:1]).sum().item() == pytest.approx(0.097755, abs=1e-4)


def test_timms_resnet_18_prunes_to_half():
    """PyPI's torchvision, which timm needs, does not load under the CPU-only torch."""
    timm = pytest.importorskip("timm")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    images = torch.randn(4, 3, 64, 64)
    result = amc.search(
        model,
        images,
        lambda each: -(each(images) - model(images)).norm().item(),
        0.5,
        2,
        multiple=8,
    )
    full_size = torch.randn(1, 3, 224, 224)
    assert len(result.widths) == 12
    assert flops(result.model, full_size) <= 0.5 * flops(model, full_size)
    assert result.model(full_size).isfinite().sum() == 1000


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    pixels = (nn.functional.interpolate(DIGITS[:160], 28) * 255).byte()
    for prefix in ("train", "t10k"):
        for name, header, values in (
            ("images-idx3", 16, pixels),
            ("labels-idx1", 8, LABELS[:160].byte()),
        ):
            (tmp_path / f"{prefix}-{name}-ubyte.gz").write_bytes(
                gzip.compress(bytes(header) + values.numpy().tobytes())
            )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", ".", "--episodes", "3", "--epochs", "1"])
    runpy.run_path(Path(__file__).parents[2] / "examples/amc_fashion_mnist.py", run_name="__main__")
    assert "Fine-tuned" in capsys.readouterr().out
    assert (tmp_path / "widths.png").exists()
