"""Removes the directories that interrupted commands leave, but none that a running command writes to."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from coreMatch_ros.io.checksums import STATE_DIRECTORY

UNFINISHED_PREFIX = "unfinished-"


@contextmanager
def lock_directory(directory: Path, exclusive: bool = False) -> Iterator[bool]:
    """An advisory lock, which the kernel releases if the process is killed. Yields False if another process has it.

    Only a shared lock waits. A file system or a platform without locks yields True.
    """
    with ExitStack() as stack:
        is_available = True
        try:
            import fcntl

            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
        except (ImportError, OSError) as error:
            is_available = not isinstance(error, BlockingIOError)
        yield is_available


def list_outputs(directory: Path) -> list[Path]:
    return [path for path in directory.iterdir() if path.name != STATE_DIRECTORY]


def remove_unfinished(
    output_directory: Path, is_own_output: Callable[[Path], bool], keep_count: int, inputs: Sequence[Path] = ()
) -> None:
    """Removes all but the newest `keep_count` of the `unfinished-*` directories that hold only own outputs."""
    removable = []
    for directory in output_directory.glob(f"{UNFINISHED_PREFIX}*"):
        if directory.is_symlink() or not directory.is_dir():
            continue
        if any(source.resolve().is_relative_to(directory.resolve()) for source in inputs):
            continue
        if (outputs := list_outputs(directory)) and all(map(is_own_output, outputs)):
            removable.append(directory)
    for directory in sorted(removable, key=lambda path: path.stat().st_mtime_ns, reverse=True)[keep_count:]:
        with lock_directory(directory, exclusive=True) as is_idle:
            if is_idle:
                shutil.rmtree(directory)
