"""Settings tuned for particular environments: one TOML file for each algorithm."""

import tomllib
from importlib import resources
from typing import Any


def tables(algorithm: str) -> dict[Any, dict[str, Any]]:
    file = resources.files(__name__) / f"{algorithm}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))


def find(algorithm: str, env_id: str, family: str | None) -> dict[str, Any] | None:
    """An agent's options and the `steps` that they suit, for the id or else for its family."""
    known = tables(algorithm)
    return known.get(env_id, known.get(family))
