import argparse
import contextlib
from pathlib import Path

from pyrl.agents import agent_class, load
from pyrl.cli.run import RunOptions, finish
from pyrl.cli.settings import add_option_flags, read_config_file
from pyrl.training.environments import named_in_file
from pyrl.training.options import is_none
from pyrl.training.run_folder import CONFIG, RunFolder


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "pyrl resume",
        description="Continue a run from its last checkpoint. A larger --steps extends it.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--env", help="needed again for an id that names a module")
    parser.add_argument("--device", help="[the run's own]")
    add_option_flags(parser, RunOptions, "the run's options, in place of its own")
    flags = vars(parser.parse_args(words))
    path = flags.pop("folder").expanduser()
    if not (path / CONFIG).is_file():
        raise FileNotFoundError(f"{path} is not a run folder: it has no {CONFIG}")

    with RunFolder(path) as folder:
        options = read_config_file(path / CONFIG)
        algorithm, saved_env = options.pop("algorithm", None), options.pop("env", None)
        env = flags.pop("env", None) or named_in_file(saved_env)
        options |= flags
        run = RunOptions.taken_from(options)
        if folder.checkpoint.exists():
            disk = options.get("buffer_directory")
            agent = load(
                folder.checkpoint,
                env,
                device=options.get("device", "cpu"),
                buffer_directory=None if is_none(disk) else disk,
            )
        else:
            agent = agent_class(algorithm)(env, **options)
        with contextlib.closing(agent):
            if run.steps < agent.steps and "steps" in flags:
                raise ValueError(
                    f"steps: it is the run's whole length, and {agent.steps:,} are done"
                )
            print(f"{type(agent).__name__} on {env}, from step {agent.steps:,} of {run.steps:,}")
            finish(agent, run, folder)
