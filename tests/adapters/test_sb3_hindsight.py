import copy
import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces

from tests.replay.helpers import assert_same_batch, box

sb3 = pytest.importorskip("stable_baselines3")
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.envs import BitFlippingEnv  # noqa: E402
from stable_baselines3.common.vec_env import VecNormalize  # noqa: E402

from pyrl.adapters import sb3 as ours  # noqa: E402


class Judge:
    def env_method(self, name, achieved, desired, infos, indices):
        assert (name, indices, achieved.ndim) == ("compute_reward", [0], 2)
        return [-abs(achieved - desired).sum(1) + [info.get("bonus", 0) for info in infos]]


@pytest.mark.parametrize("seed", range(18))
def test_random_operations_give_the_stock_buffers_batches(seed):
    rng = np.random.default_rng(seed)
    envs, rows, chance = (int(rng.integers(1, 5)), *rng.choice([[7, 0.1], [30, 0.3], [60, 0.1]]))
    goal = spaces.Discrete(50) if seed % 2 else box(2)
    space = spaces.Dict(observation=box(3), achieved_goal=goal, desired_goal=goal)
    space.seed(seed)
    options = {
        "goal_selection_strategy": ["future", "final", "EPISODE"][seed % 3],
        "n_sampled_goal": int(rng.choice([1, 4])),
        "copy_info_dict": seed % 4 == 0,
    }
    pair = [
        module.HerReplayBuffer(int(rows) * envs, space, box(1), Judge(), "cpu", envs, **options)
        for module in (sb3, ours)
    ]

    def observed():
        return {key: np.array([space[key].sample() for _ in range(envs)]) for key in space}

    compared = 0
    for turn in range(200):
        done = rng.random(envs) < chance
        infos = [{"TimeLimit.truncated": each and turn % 2, "bonus": turn} for each in done]
        step = observed(), observed(), rng.random((envs, 1)), rng.random(envs), done, infos
        batches = []
        for buffer in pair:
            buffer.add(*copy.deepcopy(step))
            np.random.seed(turn)  # noqa: NPY002
            if pair[0].ep_length.any():
                batches.append(buffer.sample(11)[:5])
            else:
                with pytest.raises(RuntimeError, match="end of the first episode"):
                    buffer.sample(11)
        if batches:
            assert_same_batch(*batches)
            compared += 1
        if turn % 70 == 69:
            pair[1] = pickle.loads(pickle.dumps(pair[1]))
            pair[1].set_env(Judge())
    assert compared > 30


@pytest.mark.filterwarnings("ignore:The last trajectory")
@pytest.mark.parametrize("algorithm", ["DQN", "SAC"])
def test_a_seeded_run_ends_as_the_stock_one_through_a_saved_buffer(algorithm, tmp_path):
    def weights(module):
        task = {"n_bits": 4, "continuous": algorithm == "SAC"}
        env = make_vec_env(BitFlippingEnv, 3, seed=0, env_kwargs=task)
        model = getattr(sb3, algorithm)(
            "MultiInputPolicy",
            VecNormalize(env, norm_obs=False),
            replay_buffer_class=module.HerReplayBuffer,
            buffer_size=90,
            learning_starts=30,
            batch_size=16,
            policy_kwargs={"net_arch": [8]},
            seed=0,
        ).learn(100)
        model.save_replay_buffer(tmp_path / "buffer")
        model.load_replay_buffer(tmp_path / "buffer")
        assert type(model.replay_buffer) is module.HerReplayBuffer
        return torch.nn.utils.parameters_to_vector(model.learn(50).policy.parameters())

    assert torch.equal(weights(ours), weights(sb3))
