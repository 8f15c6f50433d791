"""Which files a command reads from a folder, and which it may write."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from coreMatch_ros.errors import InputError
from coreMatch_ros.io import checksums
from coreMatch_ros.io.disk_space import report_full_disk
from coreMatch_ros.io.unfinished import UNFINISHED_PREFIX, list_outputs, lock_directory, remove_unfinished

SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".webp"}
COMPRESSED_SUFFIX = ".zstd"  # of a bag's storage file
STAGING_PREFIX = "staging-"


def natural_order(path: Path) -> list[Any]:
    """Puts frame2 before frame10, and 1.25 before 1.5."""
    parts = re.split(r"(\d+(?:\.\d+)?)", str(path))
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]


def image_files(folder: Path, recursive: bool = False) -> list[Path]:
    found = (path for path in folder.glob("**/*" if recursive else "*") if path.suffix.lower() in SUFFIXES)
    files = sorted((path for path in found if not path.name.startswith(".")), key=natural_order)
    if not files:
        raise InputError(f"{folder} has no images ({', '.join(sorted(SUFFIXES))})")
    return files


def bag_files(folder: Path) -> list[Path]:
    """The storage files in a ROS 2 bag's folder, in the order that they were recorded."""
    files = {path for suffix in ("db3", "mcap") for path in folder.glob(f"[!.]*.{suffix}")}
    for suffix in ("db3", "mcap"):  # beside its original, a compressed file may be incomplete
        files |= {x for x in folder.glob(f"[!.]*.{suffix}{COMPRESSED_SUFFIX}") if x.with_suffix("") not in files}
    return sorted(files, key=natural_order)


def claim(paths: list[Path], overwrite: bool, is_ours: Callable[[Path], bool], inputs: Sequence[Path] = ()) -> None:
    """Makes sure, before any work is done, that `paths` may be written, and prunes old unfinished copies of them.

    What is there already must be an earlier result of the same command, by `is_ours`, and neither be nor hold an input.
    If any of it has recorded checksums, all of it must match them. Outputs of earlier releases have none.
    """
    existing = list(filter(Path.exists, paths))
    is_recorded = any(map(checksums.has_checksums, existing))
    for path in existing:
        for source in inputs:
            if source.resolve().is_relative_to(path.resolve()):
                raise InputError(f"writing {path} would replace the input {source}: choose another output folder")
        if not is_ours(path) or (is_recorded and not checksums.matches_checksums(path)):
            raise InputError(
                f"{path} was not written by this command, or was modified since, so it is never replaced: "
                "move it, or choose another output"
            )
    for path in paths:
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists: choose another name, or pass --overwrite")
        path.parent.mkdir(parents=True, exist_ok=True)
    if overwrite:
        for directory in {path.parent for path in paths}:
            remove_unfinished(directory, lambda x: is_ours(x) and checksums.matches_checksums(x), 1, inputs)


def has_keys(path: Path, *keys: str) -> bool:
    """Whether this is a JSON file of an object with these keys, or of a list that starts with one."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return False
    first = content[0] if isinstance(content, list) and content else content
    return isinstance(first, dict) and set(keys) <= first.keys()


@contextmanager
def replacing(output: Path, with_checksums: bool = True) -> Iterator[Path]:
    """A directory to write into. Its files replace those in `output` if the block succeeds, and are dropped if not.

    Pass `with_checksums=False` for a file that other programs modify in normal use.
    """
    state_directory = output / checksums.STATE_DIRECTORY
    try:
        with lock_directory(output, exclusive=True) as is_idle:
            for stale in state_directory.glob(f"{STAGING_PREFIX}*") if is_idle else ():  # of a killed command
                shutil.rmtree(stale)
        with lock_directory(output):
            with report_full_disk(output):
                state_directory.mkdir(exist_ok=True)
                staging = tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=state_directory)
            with staging as name, report_full_disk(output):  # the free space is checked before the files are dropped
                yield Path(name)
                move_outputs(list_outputs(Path(name)), output, with_checksums)
    finally:
        with lock_directory(output, exclusive=True) as is_idle, suppress(OSError):
            if is_idle:
                state_directory.rmdir()  # only if it is empty


def move_outputs(sources: list[Path], output_directory: Path, with_checksums: bool = True) -> None:
    """Until all have moved, the records accept both versions, so that a kill leaves nothing that `claim` rejects."""
    recorded = {}
    for source in sources if with_checksums else ():
        target = output_directory / source.name
        recorded[target] = checksums.read_checksums(source) or checksums.compute_checksums(source)
        previous = checksums.read_checksums(target) or checksums.compute_checksums(target)
        checksums.write_checksums(target, recorded[target] | previous)
    for source in sources:
        source.replace(output_directory / source.name)
    for target, lines in recorded.items():
        checksums.write_checksums(target, lines)


def remove_output(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
    checksums.get_record_path(path).unlink(missing_ok=True)


class Replacement:
    """As `replacing`, for results that are worth keeping even if unfinished. `old` ones stay until `complete`."""

    def __init__(self, output: Path, old: list[Path], index_name: str) -> None:
        """`index_name` is the file by which the other outputs are recognised."""
        self._output, self._old, self._index_name = output, old, index_name
        self.folder = Path(tempfile.mkdtemp(prefix=UNFINISHED_PREFIX, dir=output)) if old else output  # to write into

    def complete(self) -> None:
        if self.folder == self._output:
            return
        # In this order, each index describes the outputs beside it whenever the process is killed.
        for path in self._old:
            if path.name != self._index_name:
                remove_output(path)
        move_outputs(sorted(list_outputs(self.folder), key=lambda path: path.name != self._index_name), self._output)
        shutil.rmtree(self.folder)
        self.folder = self._output
