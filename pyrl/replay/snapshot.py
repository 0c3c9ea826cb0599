"""A buffer as an archive: its settings in the header, then the core's stream."""

from typing import BinaryIO

from pyrl import _archive, _checks, _core
from pyrl.replay.settings import Settings

FORMAT = _archive.Format("replay snapshot", b"PYRLSNAP", version=1)


def write(file: BinaryIO, settings: Settings, beta: float, core: _core.Replay) -> None:
    writer = _archive.Writer(file, FORMAT, {"settings": settings.to_json(), "beta": beta})
    core.save(writer.write_block)
    writer.end_section()


def read(file: BinaryIO, *, allow_same_array: bool = False) -> tuple[Settings, float, _core.Replay]:
    reader = _archive.Reader(file, FORMAT)
    settings = Settings.from_json(reader.header["settings"])
    beta = _checks.fraction("beta", reader.header["beta"])
    core = settings.new_core(seed=0, allow_same_array=allow_same_array)
    core.load(reader.read_block, reader.bytes_at_most)
    return settings, beta, core
