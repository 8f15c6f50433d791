"""Reports a full disk as such, whichever library fails on it."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MIB = 2**20
FULL_BELOW_BYTES = MIB  # a write that fails with less space than this is attributed to the disk


def require_free_space(directory: Path, required_bytes: int) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < required_bytes:
        raise OSError(
            f"the disk is full: {directory} has {free_bytes / MIB:.1f} MiB free, and {required_bytes / MIB:.1f} MiB "
            "are required. Free some space or choose another output, then run the command again"
        )


@contextmanager
def report_full_disk(directory: Path) -> Iterator[None]:
    """COLMAP, SQLite, HDF5 and safetensors raise their own exception types, most without the cause."""
    try:
        yield
    except Exception as error:
        has_no_space = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        if has_no_space or shutil.disk_usage(directory).free < FULL_BELOW_BYTES:
            raise OSError(f"the disk is full: cannot write to {directory}: {error}") from error
        raise
