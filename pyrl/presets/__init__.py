"""Settings tuned for particular environments: one TOML file for each algorithm."""

import tomllib
from importlib import resources
from typing import Any


def find(algorithm: str, env_id: str, family: str | None) -> dict[str, Any] | None:
    """An agent's options and the `steps` that they suit, for the id or else for its family."""
    file = resources.files(__name__) / f"{algorithm}.toml"
    tables: dict[Any, dict[str, Any]] = tomllib.loads(file.read_text(encoding="utf-8"))
    return tables.get(env_id, tables.get(family))
