import argparse
import contextlib
import itertools
from pathlib import Path
from typing import Any

from pyrl import _checks, presets
from pyrl.agents import ALGORITHMS, agent_class
from pyrl.cli.run import RunOptions, finish
from pyrl.cli.settings import add_option_flags, read_config_file
from pyrl.distributed.apex import check_suits
from pyrl.training.environments import family, registered_id
from pyrl.training.run_folder import RunFolder


def _algorithm(word: str) -> str:
    return word.lower().replace("-", "").replace("_", "")


def _parse(words: list[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser(
        "pyrl train",
        description="Train an agent. 'pyrl train ALGORITHM --help' lists that agent's options.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("algorithm", type=_algorithm, choices=ALGORITHMS)
    parser.add_argument("env", help="a Gymnasium id, such as CartPole-v1")
    parser.add_argument("--out", metavar="DIR", type=Path, help="[a new folder under runs/]")
    parser.add_argument("--config", metavar="FILE.toml", type=Path, help="flags override it")
    parser.add_argument("--no-preset", action="store_true", help="ignore the tuned settings")
    add_option_flags(parser, RunOptions, "the run's options")
    values = {after for flag, after in itertools.pairwise(words) if flag in ("--out", "--config")}
    named = [word for word in words if _algorithm(word) in ALGORITHMS]
    if named := sorted(named, key=values.__contains__):
        add_option_flags(parser, agent_class(named[0]).config_class, "the agent's options")
    return vars(parser.parse_args(words))


def main(words: list[str]) -> None:
    flags = _parse(words)
    algorithm, env_id = flags.pop("algorithm"), registered_id(flags.pop("env"))
    out = flags.pop("out", None)
    preset = (
        None if flags.pop("no_preset", False) else presets.find(algorithm, env_id, family(env_id))
    )
    from_file = read_config_file(flags.pop("config")) if "config" in flags else {}
    # A run's own config.toml names both; it can be reused on another environment.
    _checks.choice(
        "the config file's algorithm", from_file.pop("algorithm", algorithm), [algorithm]
    )
    from_file.pop("env", None)

    options = (preset or {}) | from_file | flags
    run = RunOptions.taken_from(options)
    if run.actors:
        check_suits(agent_class(algorithm))
        if not _checks.flag("pal", options.get("pal", False)):
            options.setdefault("prioritized", True)
    with contextlib.closing(agent_class(algorithm)(env_id, **options)) as agent:
        if out is None:
            folder = RunFolder.numbered(Path("runs"), f"{algorithm}-{env_id}")
        else:
            folder = RunFolder.new(out.expanduser())
        source = "its preset" if preset else "the defaults"
        print(f"{type(agent).__name__} on {env_id}, from {source}, seed {agent.config.seed}")
        with folder:
            finish(agent, run, folder)
