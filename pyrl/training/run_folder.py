"""The folder that one training run leaves behind."""

import csv
import dataclasses
import fcntl
import io
import itertools
import json
import os
import re
from pathlib import Path
from typing import Any, Self

import tomli_w

from pyrl import _archive
from pyrl.training.monitor import Report

CHECKPOINT, CONFIG, METRICS, RESULT = "checkpoint.pyrl", "config.toml", "metrics.csv", "result.json"
SHARDS = "shards"
COLUMNS = (
    "steps",
    "episodes",
    "return_mean",
    "length_mean",
    "loss_mean",
    "seconds",
    "eval_return_mean",
)


def read_metrics(folder: Path) -> list[dict[str, str]]:
    """The whole rows. A killed run may have left half of one."""
    if not (folder / METRICS).exists():
        return []
    lines = (folder / METRICS).read_text(encoding="utf-8-sig").splitlines(keepends=True)
    return list(csv.DictReader(line for line in lines if line.endswith("\n")))


class RunFolder:
    """Held by one process at a time, until the end of its `with` block."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / CHECKPOINT
        self._lock = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise BlockingIOError(f"{path} is in use by a run that is still going") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    @classmethod
    def new(cls, path: Path) -> Self:
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise FileExistsError(
                f"{path} is not empty, and a run is never overwritten; pyrl resume continues one"
            )
        return cls(path)

    @classmethod
    def numbered(cls, parent: Path, name: str) -> Self:
        """The first of name-1, name-2, ... that does not exist."""
        parent.mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"[^\w.-]", "_", name)
        for number in itertools.count(1):
            try:
                (path := parent / f"{stem}-{number}").mkdir()
            except FileExistsError:
                continue
            break
        return cls(path)

    def write_config(self, settings: dict[str, Any]) -> None:
        """An unset option is written too, or a preset would fill it in when the file is reused."""
        with _archive.replacing(self.path / CONFIG) as file:
            tomli_w.dump({k: "none" if v is None else v for k, v in settings.items()}, file)

    def go_back_to(self, steps: int) -> float:
        """Drops what a killed run left after its checkpoint. Returns the seconds until then."""
        rows = [row for row in read_metrics(self.path) if int(row["steps"]) <= steps]
        writer = csv.DictWriter(text := io.StringIO(), COLUMNS, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
        with _archive.replacing(self.path / METRICS) as file:
            file.write(text.getvalue().encode())
        for unfinished in self.path.rglob(".*.pyrl.*.partial"):
            unfinished.unlink()
        return float(rows[-1]["seconds"]) if rows else 0.0

    def log(self, report: Report, seconds: float) -> None:
        with (self.path / METRICS).open("a", newline="") as file:
            row = dataclasses.asdict(report) | {"seconds": round(seconds, 3)}
            csv.DictWriter(file, COLUMNS).writerow(row)

    def write_result(self, result: dict[str, Any]) -> None:
        with _archive.replacing(self.path / RESULT) as file:
            file.write(json.dumps(result, indent=2).encode() + b"\n")
