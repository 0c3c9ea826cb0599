import numpy as np
import pytest
import torch

from tests.adapters.test_sb3_buffers import make_env, ours, sb3, trained, weights

ALGORITHMS = ["DQN", "SAC", "TD3"]


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("DQN", {"target_update_interval": 10, "tau": 0.5, "n_steps": 3}),
        ("SAC", {"gradient_steps": 2, "target_update_interval": 2}),
        ("SAC", {"ent_coef": 0.1, "use_sde": True}),
        ("TD3", {"n_steps": 2}),
    ],
)
def test_without_priorities_they_follow_stock(algorithm, options):
    stock, fast = (
        trained(getattr(module, algorithm), make_env(algorithm, 2), **options)
        for module in (sb3, ours)
    )
    torch.testing.assert_close(weights(fast), weights(stock), atol=1e-5, rtol=0)
    assert dict(fast.logger.name_to_value) == pytest.approx(dict(stock.logger.name_to_value), 1e-3)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_large_error_is_drawn_more_and_weighted_less(algorithm):
    model = trained(getattr(ours, algorithm), make_env(algorithm), 50, prioritized=True)
    buffer = model.replay_buffer
    buffer.update_priorities(np.arange(buffer.size()), np.full(buffer.size(), 1e3))
    buffer.rewards[7] = 1e4
    model.train(30, 32)
    samples, importance, ids = buffer.sample_by_priority(2000, beta=1.0)
    assert (ids == 7).mean() > 0.5
    assert importance[ids == 7].max() < 0.1
    assert model.logger.name_to_value["train/priority_beta"] == 1

    def loss_with(scale):
        buffer.sample_by_priority = lambda *_: (samples, importance * scale, ids)
        model.train(1, 2000)
        return model.logger.name_to_value[
            "train/loss" if algorithm == "DQN" else "train/critic_loss"
        ]

    assert loss_with(0.5) == pytest.approx(loss_with(1) / 2, rel=0.01)
    assert loss_with(0) == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_save_load_and_continue(algorithm, tmp_path):
    kind, setting = getattr(ours, algorithm), {"n_envs": 2, "dict_obs": True, "normalize": True}
    model = trained(kind, make_env(algorithm, **setting), prioritized=True, n_steps=3, gamma=0.9)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = kind.load(tmp_path / "model", make_env(algorithm, **setting), "cpu")
    assert (loaded.prioritized, loaded.replay_buffer.n_steps) == (True, 3)
    assert loaded.replay_buffer.gamma == 0.9
    loaded.load_replay_buffer(tmp_path / "buffer")
    first, second = (m.replay_buffer.sample_by_priority(50, 1.0) for m in (model, loaded))
    assert torch.equal(first[1], second[1])
    assert not torch.equal(weights(loaded.learn(40, reset_num_timesteps=False)), weights(model))


def test_a_stock_model_loads_with_its_n_steps(tmp_path):
    trained(sb3.DQN, make_env("DQN"), n_steps=3).save(tmp_path / "model")
    loaded = ours.DQN.load(tmp_path / "model", make_env("DQN"), "cpu", prioritized=True).learn(40)
    assert loaded.replay_buffer.n_steps == 3


def test_priorities_are_never_silently_off():
    class Other(sb3.common.buffers.ReplayBuffer):
        pass

    with pytest.raises(ValueError, match="Other has no priorities"):
        ours.DQN("MlpPolicy", make_env("DQN"), prioritized=True, replay_buffer_class=Other)


def test_polyak_update_takes_the_source_first():
    source, target = torch.ones(2), torch.zeros(2)
    ours.polyak_update(iter([source]), iter([target]), 0.25)
    ours.polyak_update([], [], 1.0)
    assert (source.tolist(), target.tolist()) == ([1, 1], [0.25, 0.25])
