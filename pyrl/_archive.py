"""The container of snapshots and checkpoints: a JSON header and data, in checksummed blocks.

docs/formats.md gives the layout.
"""

import contextlib
import io
import json
import os
import shutil
import struct
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from zlib_ng.zlib_ng import crc32

FilePath = str | os.PathLike[str]

_BLOCK_BYTES = 1 << 20
_SEND_BYTES = 16 << 20
_PREAMBLE = struct.Struct("<8sI")  # magic, version
_BLOCK = struct.Struct("<II")  # length, CRC-32 of the preamble and all block data so far


@dataclass(frozen=True)
class Format:
    name: str
    magic: bytes
    version: int


class Writer:
    """Writes sections, each ended by an empty block. The header is the first."""

    def __init__(self, file: BinaryIO, format: Format, header: dict[str, Any]) -> None:
        preamble = _PREAMBLE.pack(format.magic, format.version)
        file.write(preamble)
        self._file = file
        self._checksum = crc32(preamble)
        self.write_section(json.dumps(header).encode())

    def write_block(self, data: bytes | memoryview) -> None:
        self._checksum = crc32(data, self._checksum)
        self._file.write(_BLOCK.pack(len(data), self._checksum))
        self._file.write(data)

    def end_section(self) -> None:
        self.write_block(b"")

    def write_section(self, data: bytes) -> None:
        for start in range(0, len(data), _BLOCK_BYTES):
            self.write_block(memoryview(data)[start : start + _BLOCK_BYTES])
        self.end_section()


class Reader:
    """Hands out only blocks whose checksum holds, and raises ValueError otherwise."""

    def __init__(self, file: BinaryIO, format: Format) -> None:
        self._file = file
        self._name = format.name
        start = file.tell()
        self.bytes_at_most = file.seek(0, os.SEEK_END) - start
        file.seek(start)

        preamble = self._read(_PREAMBLE.size)
        magic, version = _PREAMBLE.unpack(preamble)
        self.version: int = version
        if magic != format.magic:
            raise ValueError(f"not a pyrl {format.name}")
        if version > format.version:
            raise ValueError(
                f"the {format.name} has format version {version}, newer than this pyrl's "
                f"{format.version}; upgrade pyrl"
            )
        self._checksum = crc32(preamble)
        self.header: Any = json.loads(self.read_section())

    def _read(self, count: int) -> bytes:
        data = self._file.read(count)
        if len(data) < count:
            raise ValueError(f"the {self._name} is truncated: it ends early")
        return data

    def read_block(self) -> bytes:
        length, expected = _BLOCK.unpack(self._read(_BLOCK.size))
        if length > _BLOCK_BYTES:
            raise ValueError(f"the {self._name} is corrupt: a block claims {length:,} bytes")
        data = self._read(length)
        self._checksum = crc32(data, self._checksum)
        if self._checksum != expected:
            raise ValueError(f"the {self._name} is corrupt: a checksum does not match")
        return data

    def read_section(self) -> bytes:
        return b"".join(iter(self.read_block, b""))


@contextlib.contextmanager
def reading(path: FilePath) -> Iterator[BinaryIO]:
    """Opens a file that must be read to its end. Errors in its contents name it."""
    with Path(path).expanduser().open("rb") as file:
        try:
            yield file
            if file.read(1):
                raise ValueError("the file is corrupt: it has data after its end")
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from error


class _EagerFile(io.FileIO):
    """Has the disk start on what is written, so that the last sync has little left to wait for."""

    _unsent = 0

    def write(self, data: Any) -> int:
        count = super().write(data)
        self._unsent += count
        if self._unsent >= _SEND_BYTES and sys.platform == "linux":
            start = self.tell() - self._unsent
            os.posix_fadvise(self.fileno(), start, self._unsent, os.POSIX_FADV_DONTNEED)
            self._unsent = 0
        return count


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk, and not before."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"{os.fspath(path)} exists and is not a regular file")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.partial")
    try:
        with io.BufferedWriter(_EagerFile(partial, "x")) as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
