"""Records the checksums of a command's outputs, so that --overwrite detects a file that was replaced or edited."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

STATE_DIRECTORY = ".corematch"  # in each output directory
READ_BLOCK_BYTES = 2**20


def get_record_path(output: Path) -> Path:
    return output.parent / STATE_DIRECTORY / f"{output.name}.sha256"


def compute_checksums(output: Path) -> set[bytes]:
    """One line in sha256sum's format for a file, or for each file under a directory."""
    lines = set()
    for path in filter(Path.is_file, output.rglob("*") if output.is_dir() else [output]):
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(READ_BLOCK_BYTES):
                digest.update(block)
        lines.add(f"{digest.hexdigest()}  ".encode() + os.fsencode(path.relative_to(output.parent)))
    return lines


def read_checksums(output: Path) -> set[bytes]:
    record = get_record_path(output)
    return set(record.read_bytes().splitlines()) if record.exists() else set()


def write_checksums(output: Path, lines: Iterable[bytes]) -> None:
    record = get_record_path(output)
    record.parent.mkdir(exist_ok=True)
    write_atomically(record, b"".join(line + b"\n" for line in sorted(lines)))


def record_checksums(outputs: list[Path]) -> None:
    """For outputs that were written in place. Hashing is slow, so it ends before the first record is written."""
    for output, lines in {output: compute_checksums(output) for output in outputs if output.exists()}.items():
        write_checksums(output, lines)


def has_checksums(output: Path) -> bool:
    return get_record_path(output).exists()


def matches_checksums(output: Path) -> bool:
    """Whether every file of `output` is as recorded. Files that were deleted from a directory do not count."""
    return has_checksums(output) and compute_checksums(output) <= read_checksums(output)


def write_atomically(path: Path, data: bytes) -> None:
    """After a kill or a full disk, `path` has its previous contents or all of `data`."""
    temporary = path.with_name(f".{path.name}.tmp")
    try:
        temporary.write_bytes(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
