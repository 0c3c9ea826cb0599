"""Settings tuned for particular environments: one TOML file for each algorithm."""

import tomllib
from importlib import resources
from typing import Any


def find(algorithm: str, env_id: str) -> dict[str, Any] | None:
    """An agent's options, and the `steps` that they were tuned for."""
    file = resources.files(__name__) / f"{algorithm}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8")).get(env_id)
