"""Finds the frames whose chunks an AVI file has lost.

AVI stores no timestamps. FFmpeg skips a lost chunk without an error, and numbers the later frames too early.
"""

import struct
from pathlib import Path

CHUNK_HEADER = struct.Struct("<4sI")  # FourCC and size
INDEX_ENTRY = struct.Struct("<4sIII")  # of the idx1 chunk: FourCC, flags, offset and size
VIDEO_CHUNK_TYPES = (b"dc", b"db")  # compressed and uncompressed, after two digits of stream number


def find_lost_frames(path: Path) -> set[int]:
    """The numbers of the frames whose chunk header differs from the index. Empty unless `path` is an indexed AVI."""
    with path.open("rb") as file:
        if (start := file.read(12))[:4] != b"RIFF" or start[8:] != b"AVI ":
            return set()
        position, movi_position, index = 12, 0, b""
        while not index and len(header := file.read(12)) == 12:
            name, size = CHUNK_HEADER.unpack_from(header)
            if name == b"LIST" and header[8:] == b"movi":
                movi_position = position + CHUNK_HEADER.size
            elif name == b"idx1":
                index = (header[8:] + file.read(min(size, path.stat().st_size)))[:size]
            elif not size:
                break
            position = file.seek(position + CHUNK_HEADER.size + size + size % 2)
        entries = list(INDEX_ENTRY.iter_unpack(index[: len(index) - len(index) % INDEX_ENTRY.size]))
        if not (video_entries := [entry for entry in entries if entry[0][2:] in VIDEO_CHUNK_TYPES]):
            return set()
        base = movi_position if entries[0][2] < movi_position else 0  # writers count from the list or from the file
        first_stream = [entry for entry in video_entries if entry[0][:2] == video_entries[0][0][:2]]
        lost = set()
        for number, (name, _, offset, size) in enumerate(first_stream):
            file.seek(base + offset)
            if file.read(CHUNK_HEADER.size) != CHUNK_HEADER.pack(name, size):
                lost.add(number)
    return lost if len(lost) < len(first_stream) else set()  # if none matches, the index is what is wrong
