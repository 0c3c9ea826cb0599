"""The agents, one file for each algorithm. `import pyrl` comes here, so imports wait for use."""

import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyrl.agents.base import Agent

# Each algorithm's module, which is also its name on the command line, and class.
ALGORITHMS = {
    name.lower(): name
    for name in ("DQN", "Rainbow", "DDPG", "TD3", "SAC", "SACv1", "A2C", "PPO", "AsyncQ", "NEC")
}


def agent_class(algorithm: str) -> "type[Agent[Any]]":
    from pyrl import _checks

    name = _checks.choice("algorithm", algorithm, ALGORITHMS)
    module = importlib.import_module(f"pyrl.agents.{name}")
    return getattr(module, ALGORITHMS[name])  # type: ignore[no-any-return]


def load(
    path: str | os.PathLike[str],
    env: Any = None,
    *,
    device: Any = "cpu",
    buffer_directory: str | os.PathLike[str] | None = None,
    **networks: Any,
) -> "Agent[Any]":
    """The agent in a checkpoint or a run folder.

    An agent that was built from your own environment or modules needs them again. A buffer that
    was on disk goes to its old folder if that exists here, unless `buffer_directory` is given.
    """
    from pyrl import _archive
    from pyrl.training import checkpoint, run_folder

    path = Path(path).expanduser()
    with _archive.reading(path / run_folder.CHECKPOINT if path.is_dir() else path) as file:
        header, tensors = checkpoint.read(file)
        placement = {"device": device}
        saved_folder = header["config"].pop("buffer_directory", None)
        if buffer_directory is not None or (saved_folder and os.access(saved_folder, os.W_OK)):
            placement["buffer_directory"] = buffer_directory or saved_folder
        agent = agent_class(header["algorithm"])._rebuilt(header, env, placement, networks)
        agent._restore(header, tensors, file)
    return agent
