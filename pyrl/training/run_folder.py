"""The folder that one training run leaves behind."""

import csv
import dataclasses
import itertools
import json
import re
from pathlib import Path
from typing import Any

import tomli_w

from pyrl import _archive
from pyrl.training.off_policy import Report

CHECKPOINT = "checkpoint.pyrl"


class RunFolder:
    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        """Claims `path`, which must be new or empty, by writing its config."""
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise FileExistsError(f"{path} is not empty, and a run is never overwritten")
        with (path / "config.toml").open("xb") as file:
            tomli_w.dump({key: value for key, value in settings.items() if value is not None}, file)
        self.path = path
        self.checkpoint = path / CHECKPOINT
        self._append([*(field.name for field in dataclasses.fields(Report)), "seconds"])

    @classmethod
    def numbered(cls, parent: Path, name: str, settings: dict[str, Any]) -> "RunFolder":
        """The first of name-1, name-2, ... that does not exist."""
        parent.mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"[^\w.-]", "_", name)
        for number in itertools.count(1):
            try:
                (path := parent / f"{stem}-{number}").mkdir()
            except FileExistsError:
                continue
            break
        return cls(path, settings)

    def _append(self, row: list[Any]) -> None:
        with (self.path / "metrics.csv").open("a", newline="") as file:
            csv.writer(file).writerow(row)

    def log(self, report: Report, seconds: float) -> None:
        self._append([*dataclasses.astuple(report), round(seconds, 3)])

    def write_result(self, result: dict[str, Any]) -> None:
        with _archive.replacing(self.path / "result.json") as file:
            file.write(json.dumps(result, indent=2).encode() + b"\n")
