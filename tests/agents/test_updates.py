"""Single updates against the papers' equations, written out plainly."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions

from pyrl import losses
from pyrl.agents.temporal_difference import Transitions
from pyrl.tape import Gradient
from tests.agents.toys import CONTINUOUS, IN_PROCESS, Aim, Chain, small, state


def batch_of(agent):
    batch = agent.buffer.sample(16)
    return Transitions(*map(torch.from_numpy, (*batch[:5], batch.weight)))


def squashed(out):
    mean, log_std = out.chunk(2, 1)
    normal = distributions.Normal(mean, log_std.exp())
    return distributions.TransformedDistribution(normal, distributions.TanhTransform(cache_size=1))


OPTIONS = {
    "DQN": [{"munchausen": True, "pal": True}, {"double": False, "lap": True, "dueling": True}],
    "Rainbow": [{"munchausen": True}],
    "TD3": [{"categorical": True, "prioritized": True}],
    "DDPG": [{"categorical": True, "pal": True}],
    "SAC": [
        {"categorical": True, "munchausen": True, "prioritized": True},
        {"tune_temperature": False, "loss": "huber"},
    ],
    "SACv1": [{"categorical": True, "munchausen": True, "lap": True}],
    "A2C": [{"entropy_weight": 0.1}],
    "PPO": [{"entropy_weight": 0.1, "clip_range": 0.002, "clip_range_floor": 0}],
}


@pytest.mark.parametrize(
    ("name", "options"), [(name, each) for name in IN_PROCESS for each in [{}, *OPTIONS[name]]]
)
def test_many_taped_updates_follow_torchs(name, options):
    envs = [Chain] if name in ("DQN", "Rainbow") else ["Pendulum-v1", lambda: Aim(True)]
    for env in envs + [Chain] * (name in ("A2C", "PPO")):
        taped, plain = (small(name, env, adam_eps=1e-4, **options) for _ in range(2))
        for gradient in vars(plain).values():
            if isinstance(gradient, Gradient):
                gradient._taped_rows = None
        torch.testing.assert_close(
            state(taped.learn(100)), state(plain.learn(100)), atol=1e-4, rtol=1e-3
        )
        assert all(g._replay for g in vars(taped).values() if isinstance(g, Gradient))


@pytest.mark.parametrize("double", [False, True])
@torch.no_grad()
def test_the_q_target(double):
    agent = small("DQN", "CartPole-v1", double=double, dueling=True, learning_rate=0.1).learn(200)
    batch = batch_of(agent)
    next_q = agent.target_network(batch.next_obs)
    chosen = (agent.network(batch.next_obs) if double else next_q).argmax(1)
    expected = batch.reward + batch.discount * next_q[range(16), chosen]
    torch.testing.assert_close(agent._target(batch, batch.action), expected)
    value = agent.target_network.mlp(batch.next_obs)[:, 0]
    torch.testing.assert_close(next_q.mean(1), value)


@pytest.mark.parametrize("categorical", [False, True])
@torch.no_grad()
def test_the_munchausen_target(categorical):
    options = {"munchausen": True, "categorical": categorical, "v_min": -30, "v_max": 30}
    agent = small("DQN", "CartPole-v1", munchausen_floor=-0.05, **options).learn(100)
    batch, tau = batch_of(agent), 0.03
    if categorical:  # keep the mass away from the ends, where it would be clipped
        mlp = agent.target_network.mlp
        mlp.layout.layers(mlp.weights)[-1][-1].view(2, 13)[:, [0, -1]] = -99
    q, next_q = (agent._q(agent.target_network(obs)) for obs in (batch.obs, batch.next_obs))
    bonus = 0.9 * (tau * (q / tau).log_softmax(1)[range(16), batch.action]).clamp(-0.05, 0)
    expected = batch.reward + bonus + batch.discount * tau * (next_q / tau).logsumexp(1)
    found = agent._values.mean(agent._target(batch, batch.action))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_sacs_critic_and_actor_losses():
    agent = small(
        "SAC", "Pendulum-v1", munchausen=True, temperature=0.3, n_step=3, gamma=0.5
    ).learn(80)
    batch, noise, temperature = (
        batch_of(agent),
        torch.randn(16, 1),
        agent.log_temperature.exp().item(),
    )
    assert set(batch.discount.tolist()) <= {0.5, 0.25, 0.125}

    def sampled(obs):
        policy = squashed(agent.actor(obs))
        action = policy.transforms[0](policy.base_dist.loc + policy.base_dist.scale * noise)
        return action, policy.log_prob(action).sum(1)

    action, log_prob = sampled(batch.next_obs)
    taken = batch.action / 2
    bonus = 0.9 * (temperature * squashed(agent.actor(batch.obs)).log_prob(taken).sum(1)).clamp(
        -1, 0
    )
    soft_value = agent.target(batch.next_obs, action).amin(0) - temperature * log_prob
    error = agent.critic(batch.obs, taken) - (batch.reward + bonus + batch.discount * soft_value)
    torch.testing.assert_close(agent._critic_loss(noise, *batch)[0], error.square().mean())

    action, log_prob = sampled(batch.obs)
    expected = (temperature * log_prob - agent.critic(batch.obs, action).amin(0)).mean()
    found = agent._actor_loss(noise, batch.obs)[0]
    torch.testing.assert_close(
        *(torch.autograd.grad(each, agent.actor.mlp.weights) for each in (found, expected))
    )


def test_the_entropy_target_follows_the_actions_size():
    assert small("SAC", Aim(True))._target_entropy == -2


@torch.no_grad()
def test_the_lower_twin_supplies_its_whole_distribution_and_entropy_shifts_the_atoms():
    values = small("SAC", "Pendulum-v1", categorical=True, atoms=3, v_min=0, v_max=2)._values
    twins = torch.tensor([[[0.5, 0, 0.5], [0, 0, 1]], [[0, 0.5, 0.5], [0, 1, 0]]])
    assert values.lowest(twins).tolist() == [[0.5, 0, 0.5], [0, 1, 0]]

    agent = small("SAC", "Pendulum-v1", categorical=True, atoms=201, v_min=-50, v_max=50).learn(20)
    agent.target.mlp.layout.layers(agent.target.mlp.weights)[-1].zero_()[:, -1, 100] = 99
    batch, noise = batch_of(agent), torch.randn(16, 1)
    target = agent._target(batch, batch.reward, noise)
    log_prob = agent._policy.sample(agent.actor(batch.next_obs), noise)[1]
    torch.testing.assert_close(
        agent._values.mean(target), batch.reward - batch.discount * log_prob, atol=1e-4, rtol=0
    )
    assert ((target > 1e-6).sum(1) <= 2).all()


def test_td3_smooths_its_target_and_takes_the_lower_twin():
    agent = small("TD3", "Pendulum-v1").learn(80)
    batch, noise = batch_of(agent), 3 * torch.randn(16, 1)
    action = (agent.target_actor(batch.next_obs).tanh() + (0.2 * noise).clamp(-0.5, 0.5)).clamp(
        -1, 1
    )
    target = batch.reward + batch.discount * agent.target_critic(batch.next_obs, action).amin(0)
    expected = (agent.critic(batch.obs, batch.action / 2) - target).square().mean()
    torch.testing.assert_close(agent._critic_loss(noise, *batch)[0], expected)


@pytest.mark.parametrize("name", ["DQN", *CONTINUOUS])
def test_a_target_moves_once_in_each_period_and_an_actor_in_its_own(name):
    options = {"train_every": 1, "target_every": 3} | ({} if name == "DQN" else {"actor_every": 2})
    agent = small(name, "CartPole-v1" if name == "DQN" else "Pendulum-v1", **options).learn(50)
    watched = {
        key: part for key, part in agent._parts().items() if "target" in key or key == "actor"
    }
    moves = {key: [] for key in watched}
    for update in range(1, 8):
        before = {key: part.mlp.weights.clone() for key, part in watched.items()}
        agent.learn(1)
        for key, part in watched.items():
            moves[key] += [update] * (not torch.equal(part.mlp.weights, before[key]))
    assert moves == {key: [2, 4, 6] if key == "actor" else [3, 6] for key in watched}


@pytest.mark.parametrize("name", ["DQN", "TD3", "SACv1"])
def test_importance_weights_reach_the_loss(name):
    agent = small(name, "CartPole-v1" if name == "DQN" else "Pendulum-v1", prioritized=True).learn(
        20
    )
    critic = agent.network if name == "DQN" else agent.critic
    before = critic.mlp.weights.clone()
    loss, error = agent.update(batch_of(agent)._replace(weight=torch.zeros(16)), 0)
    assert (loss, error.shape) == (0, (16,))
    assert error.min() > 0
    assert torch.equal(critic.mlp.weights, before)


def test_lap_has_a_least_priority_the_larger_twins_error_and_no_weights():
    agent = small("TD3", "Pendulum-v1", lap=True, huber_threshold=2).learn(200)
    out, target = torch.tensor([[0.0, 5], [1, -7]]), torch.zeros(2)
    loss, priority = agent._td_loss(out, target, torch.zeros(2))
    assert priority.tolist() == [2, 7]
    assert loss == losses.huber(out, target.expand(2, 2), 2).mean()
    assert agent.buffer.alpha == 0.4


def test_ppos_targets_stay_fixed_for_all_epochs_and_its_first_ratio_is_one():
    agent = small("PPO", "Pendulum-v1", batch_size=48, epochs=3, normalize_observations=True).learn(
        48
    )
    seen, descend = [], agent._descend

    def spy(progress, obs, action, advantage, value_target, old, clip):
        now = agent.policy.surprisal(agent.actor(torch.from_numpy(obs)), torch.from_numpy(action))
        seen.append((sorted(value_target), np.allclose(now.detach(), old)))
        return descend(progress, obs, action, advantage, value_target, old, clip)

    agent._descend = spy
    agent.learn(48)
    assert [(targets == seen[0][0], unmoved) for targets, unmoved in seen] == [
        (True, True),
        (True, False),
        (True, False),
    ]


def test_a_rollout_is_cut_where_an_evaluation_took_the_environment():
    agent = small("A2C", gym.make("Pendulum-v1"), rollout_steps=6).learn(2)
    agent.evaluate(1)
    seen, agent.update = [], lambda segment, progress: seen.append(segment)
    agent.learn(4)
    assert seen[0].truncated.tolist() == [False, True, False, False, False, False]


def test_unbounded_controls_are_for_the_policy_gradient_agents():
    env = Aim(True)
    env.action_space = spaces.Box(-np.inf, np.inf, (2, 1))
    assert small("PPO", env).learn(50).predict([1]).shape == (2, 1)
    with pytest.raises(ValueError, match="SAC needs finite action bounds"):
        small("SAC", env)
