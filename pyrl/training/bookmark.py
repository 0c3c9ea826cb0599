"""The running episodes in a form that a checkpoint can hold, and the way back into them."""

import hashlib
import itertools
from typing import Any, NamedTuple

import numpy as np

from pyrl._nested import fields
from pyrl.training.collector import Collector
from pyrl.training.local_envs import History, LocalEnvs


class Bookmark(NamedTuple):
    facts: dict[str, Any]
    """Plain JSON."""
    actions: Any
    """All environments' actions since their resets, one environment after another."""


def _digest(obs: Any) -> str:
    return hashlib.sha256(b"".join(field.tobytes() for field in fields(obs))).hexdigest()


def take(collector: Collector) -> Bookmark | None:
    envs = collector.envs
    if collector.obs is None or not isinstance(envs, LocalEnvs):
        return None
    if not all(history.whole for history in envs.histories):
        return None
    facts = {
        "seeds": [history.seed for history in envs.histories],
        "generators": [history.generator for history in envs.histories],
        "lengths": collector.lengths.tolist(),
        "rewards": collector.rewards.tolist(),
        "obs_sha256": _digest(collector.obs),
    }
    actions = [action for history in envs.histories for action in history.actions]
    return Bookmark(facts, np.array(actions))


def return_to(bookmark: Bookmark, collector: Collector) -> bool:
    """Replays the actions, and returns whether that gave the saved observations."""
    envs, facts, actions = collector.envs, bookmark.facts, iter(bookmark.actions)
    if not isinstance(envs, LocalEnvs):
        return False
    starts = zip(facts["seeds"], facts["generators"], facts["lengths"], strict=True)
    obs = envs.replay(
        [History(seed, state, list(itertools.islice(actions, n))) for seed, state, n in starts]
    )
    if obs is None or _digest(obs) != facts["obs_sha256"]:
        return False
    collector.go_on_from(obs, facts["rewards"], facts["lengths"])
    return True
