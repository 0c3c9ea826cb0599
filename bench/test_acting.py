"""Acting.

`predict` of an untrained agent, against SB3's with the same layers.
"""

import functools

import numpy as np
import pytest
import stable_baselines3 as sb3

import pyrl
from pyrl.training.environments import make_from_id, registered_id

AGENTS = {
    "DQN 64 x 64": ("DQN", "CartPole-v1", [64, 64]),
    "SAC 256 x 256": ("SAC", "Pendulum-v1", [256, 256]),
    "DQN on Pong": ("DQN", "PongNoFrameskip-v4", [512]),
}


@pytest.mark.parametrize("name", ["pyrl", "SB3"])
@pytest.mark.parametrize("count", [1, 256])
@pytest.mark.parametrize("row", AGENTS)
def test_predict(timed, row, count, name):
    algorithm, env_id, widths = AGENTS[row]
    env = make_from_id(registered_id(env_id), preprocess=True)
    obs = np.array([env.observation_space.sample() for _ in range(count)])
    obs = obs if count > 1 else obs[0]
    if name == "pyrl":
        predict = getattr(pyrl, algorithm)(env, hidden=widths, buffer_size=9).predict
    else:
        policy = ("CnnPolicy", {}) if "Pong" in row else ("MlpPolicy", {"net_arch": widths})
        model = getattr(sb3, algorithm)(policy[0], env, policy_kwargs=policy[1], buffer_size=9)
        predict = functools.partial(model.predict, deterministic=True)
    timed(f"{row}, {count} at once", name, lambda: predict(obs))
