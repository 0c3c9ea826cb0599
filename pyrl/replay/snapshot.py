"""A buffer as an archive: its settings in the header, then the core's stream."""

from collections.abc import Callable
from typing import BinaryIO, TypeVar

from pyrl import _archive, _checks, _core
from pyrl.replay.settings import Settings

FORMAT = _archive.Format("replay snapshot", b"PYRLSNAP", version=1)

Core = TypeVar("Core", bound="_core._ReplayCalls")


def write(file: BinaryIO, settings: Settings, beta: float, core: "_core._ReplayCalls") -> None:
    writer = _archive.Writer(file, FORMAT, {"settings": settings.to_json(), "beta": beta})
    core.save(writer.write_block)
    writer.end_section()


def read(file: BinaryIO, new_core: Callable[[Settings], Core]) -> tuple[Settings, float, Core]:
    reader = _archive.Reader(file, FORMAT)
    try:
        settings = Settings.from_json(reader.header["settings"])
        beta = _checks.fraction("beta", reader.header["beta"])
    except (TypeError, LookupError, RecursionError) as error:
        raise ValueError(f"the snapshot's header is malformed: {error!r}") from error
    core = new_core(settings)
    core.load(reader.read_block, reader.bytes_at_most)
    return settings, beta, core
