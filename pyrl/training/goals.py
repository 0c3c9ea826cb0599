"""Hindsight as an agent's option."""

import dataclasses
import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pyrl import _checks
from pyrl._nested import map_fields
from pyrl.replay import schema
from pyrl.replay.hindsight import STRATEGIES, Hindsight, Judge, check_goals
from pyrl.training.collector import Step
from pyrl.training.config import Config
from pyrl.training.environments import Envs
from pyrl.training.options import option

_log = logging.getLogger("pyrl")


def _strategy(name: str, value: Any) -> str | None:
    try:
        return "future" if _checks.flag(name, value) else None
    except ValueError:
        return _checks.choice(name, value, STRATEGIES)


def _shaped_reward(config: Config, compute_reward: Judge, *arguments: Any) -> Any:
    return config.shaped(compute_reward(*arguments))


@dataclass(frozen=True, kw_only=True)
class HindsightOptions(Config):
    hindsight: str | None = option(
        None, _strategy, "replay with goals that were reached: future, final or episode"
    )
    hindsight_share: float = option(0.8, _checks.fraction, "the part of a batch that gets them")

    def hindsight_for(self, envs: Envs) -> Hindsight | None:
        """Its rewards are transformed as stored ones are."""
        if self.hindsight is None:
            return None
        plain = Hindsight.from_env(envs, strategy=self.hindsight, share=self.hindsight_share)
        check_goals(schema.from_space("observation_space", envs.single_observation_space))
        return dataclasses.replace(
            plain, compute_reward=partial(_shaped_reward, self, plain.compute_reward)
        )


def warn_if_rewards_differ(hindsight: Hindsight, stored: Step) -> None:
    """A wrapper that changes rewards would have the agent learn from two kinds at once."""
    achieved, desired = map_fields(
        np.array, (stored.next_obs["achieved_goal"], stored.obs["desired_goal"])
    )
    computed = np.ravel(hindsight._rewards(achieved, desired, len(stored.reward)))
    ended = np.logical_or(stored.terminated, stored.truncated)  # next_obs may be a reset's
    if not (np.isclose(computed, stored.reward, rtol=1e-3, atol=1e-4) | ended).all():
        _log.warning(
            "hindsight: compute_reward gives %s where the environment paid %s, so real and "
            "relabelled rewards disagree",
            computed,
            stored.reward,
        )
