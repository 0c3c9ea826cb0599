"""A run's settings: flags over a config file over the environment's preset over the defaults."""

import argparse
import dataclasses
import tomllib
from pathlib import Path
from typing import Any

from pyrl.training.options import Options, widths


def add_option_flags(
    parser: argparse.ArgumentParser, config_class: type[Options], title: str
) -> None:
    """One flag for each field. Values stay text; the config's own checks read them."""
    group = parser.add_argument_group(title)
    for field in dataclasses.fields(config_class):
        spellings = dict.fromkeys([f"--{field.name.replace('_', '-')}", f"--{field.name}"])
        shape: dict[str, Any] = {"metavar": "X"}
        if isinstance(field.default, bool):
            shape = {"action": argparse.BooleanOptionalAction}
        elif field.metadata["check"] is widths:
            shape |= {"nargs": "+", "action": _JoinWords}
        default = "" if field.default is None else f" [{field.default}]"
        first, *others = spellings
        group.add_argument(first, help=field.metadata["help"] + default, **shape)
        for other in others:
            group.add_argument(other, help=argparse.SUPPRESS, **shape)


class _JoinWords(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, " ".join(values))


def read_config_file(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.expanduser().read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: save the file as UTF-8 ({error})") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path}: not valid TOML: {error}") from None
    settings: dict[str, Any] = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        if name in settings:
            raise ValueError(f"{path}: {name} is set twice")
        settings[name] = value
    return settings
