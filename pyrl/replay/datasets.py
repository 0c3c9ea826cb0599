"""Offline data from Minari."""

import os
from pathlib import Path
from typing import Any

from pyrl._extras import import_extra


def minari_dataset(source: Any) -> Any:
    """From a dataset, its folder, or its id in Minari's local store. Never downloads."""
    minari = import_extra("minari", "minari")
    if isinstance(source, minari.MinariDataset):
        return source
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"dataset: expected a MinariDataset, a folder or an id, got {source!r}")
    path = Path(source).expanduser()
    for folder in (path / "data", path):
        if (folder / "metadata.json").is_file():
            return minari.MinariDataset(folder)
    try:
        return minari.load_dataset(os.fspath(source), download=False)
    except FileNotFoundError:
        raise FileNotFoundError(
            f"dataset: {source} is neither a dataset's folder nor an id in Minari's local store; "
            "'minari download ID' fetches one"
        ) from None
