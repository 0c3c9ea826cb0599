"""The `pyrl` command. Subcommands are imported on use, so that `pyrl --help` needs no torch."""

import argparse
import importlib
import sys
from collections.abc import Sequence

import pyrl

_COMMANDS = {
    "train": "train an agent and leave a run folder",
    "resume": "continue a run from its checkpoint",
    "eval": "play a trained agent, and perhaps record a video",
    "plot": "draw runs' learning curves",
    "info": "show versions and the kernels in use",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="pyrl",
        description=pyrl.__doc__,
        epilog="commands:\n" + "\n".join(f"  {name:8}{text}" for name, text in _COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"pyrl {pyrl.__version__}")
    parser.add_argument("command", type=str.lower, choices=_COMMANDS)
    words = list(sys.argv[1:] if argv is None else argv)
    command = parser.parse_args(words[:1] or ["--help"]).command
    try:
        importlib.import_module(f"pyrl.cli.{command}").main(words[1:])
    except (ValueError, TypeError, OSError, FloatingPointError, MemoryError, ImportError) as error:
        print(f"pyrl {command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
