from dataclasses import dataclass
from functools import partial

from pyrl._checks import flag, whole
from pyrl.training.options import Options, option, text


@dataclass(frozen=True, kw_only=True)
class ApeXOptions(Options):
    actors: int | None = option(
        None, partial(whole, most=4096), "collect in this many Ray processes (Ape-X)"
    )
    shards: int = option(1, partial(whole, most=256), "processes that share the replay")
    ray_address: str | None = option(None, text, "a cluster to join; if unset, a local Ray")
    chunk_steps: int = option(
        200, partial(whole, most=1 << 20), "steps of each environment that an actor sends at once"
    )
    publish_every: int = option(25, whole, "gradient steps between new weights for the actors")
    spread_epsilon: bool = option(
        True, flag, "give the actors last epsilons from 0.4 down to 0.0007, in place of epsilon_end"
    )
