"""Reads an MCAP file whose recorder was killed. That leaves no footer, without which rosbags refuses it."""

import io
import os
import struct
from pathlib import Path
from typing import Any

MAGIC = b"\x89MCAP0\r\n"
RECORD_HEAD = struct.Struct("<BQ")  # the kind of record, and the length of the rest
FOOTER = RECORD_HEAD.pack(0x02, 20) + bytes(20) + MAGIC  # says that there is no index
DATA_END = 0x0F


def is_unclosed(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(len(MAGIC))
        file.seek(max(0, path.stat().st_size - len(MAGIC)))
        return start == MAGIC and file.read() != MAGIC


def whole_records_length(path: Path) -> int:
    size, end = path.stat().st_size, len(MAGIC)
    with path.open("rb") as file:
        while end + RECORD_HEAD.size <= size:
            file.seek(end)
            kind, length = RECORD_HEAD.unpack(file.read(RECORD_HEAD.size))
            if kind in (0, DATA_END) or end + RECORD_HEAD.size + length > size:  # a power cut can leave zeros
                break
            end += RECORD_HEAD.size + length
    return end


class WithFooter(io.FileIO):
    """Reads as the file's whole records and then a footer. The file is neither changed nor copied."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._end = whole_records_length(path)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            return super().seek(self._end + len(FOOTER) + offset)
        return super().seek(offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        start, length = self.tell(), self._end + len(FOOTER)
        stop = length if size is None or size < 0 else min(length, start + size)
        data = super().read(max(0, min(stop, self._end) - start))
        self.seek(max(start, stop))
        return data + FOOTER[max(0, start - self._end) : max(0, stop - self._end)]


class UnclosedMcap:
    """Stands in for the file's path, as rosbags allows."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._path, name)

    def open(self, mode: str = "rb") -> WithFooter:
        return WithFooter(self._path)
