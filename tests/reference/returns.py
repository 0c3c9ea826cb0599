"""Returns and advantages straight from their definitions, in float64, for arrays (T, N)."""

import numpy as np


def n_step_returns(reward, next_value, terminated, truncated, n_step, gamma):
    returns = np.zeros(reward.shape)
    for start, env in np.ndindex(reward.shape):
        for t in range(start, min(start + n_step, len(reward))):
            returns[start, env] += gamma ** (t - start) * float(reward[t, env])
            if terminated[t, env] or truncated[t, env]:
                break
        if not terminated[t, env]:
            returns[start, env] += gamma ** (t - start + 1) * float(next_value[t, env])
    return returns


def advantages(reward, value, next_value, terminated, truncated, gamma, lam):
    delta = reward + gamma * np.where(terminated, 0, next_value.astype(float)) - value
    result = np.zeros(reward.shape)
    for start, env in np.ndindex(reward.shape):
        for t in range(start, len(reward)):
            result[start, env] += (gamma * lam) ** (t - start) * delta[t, env]
            if terminated[t, env] or truncated[t, env]:
                break
    return result
