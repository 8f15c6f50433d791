"""Opens a bag's storage files with rosbags, whatever their paths, their compression and the state of metadata.yaml."""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path, PurePath
from typing import Any

import yaml
from rosbags.highlevel import AnyReader, AnyReaderError
from rosbags.typesys import Stores, get_typestore

from coreMatch_ros.errors import InputError, extra
from coreMatch_ros.io.files import COMPRESSED_SUFFIX, bag_files
from coreMatch_ros.io.unclosed_mcap import UnclosedMcap, is_unclosed

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # a CDR message starts with a zero byte


def import_zstd() -> Any:
    with extra("bags"):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd  # a dependency of rosbags
    return zstd


class BagReader(AnyReader):
    """Decompresses messages, which rosbags does only under a metadata.yaml. Closing it removes `scratch`."""

    def __init__(self, sources: list[Any], scratch: tempfile.TemporaryDirectory) -> None:
        super().__init__(sources, default_typestore=get_typestore(Stores.ROS2_HUMBLE))
        self._scratch = scratch

    def deserialize(self, rawdata: bytes, typ: str) -> object:
        if self.is2 and rawdata[:4] == ZSTD_MAGIC:
            zstd = import_zstd()
            try:
                rawdata = zstd.decompress(rawdata)
            except zstd.ZstdError as error:
                raise AnyReaderError(str(error)) from error
        return super().deserialize(rawdata, typ)

    def close(self) -> None:
        super().close()
        self._scratch.cleanup()


def list_storage_files(directory: Path) -> list[Path]:
    """The files that metadata.yaml lists; those in the directory if it is unreadable or all of them were renamed."""
    try:
        metadata = yaml.safe_load((directory / "metadata.yaml").read_bytes())["rosbag2_bagfile_information"]
        listed = [directory / PurePath(name).name for name in metadata["relative_file_paths"]]
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        listed = []
    missing = [file.name for file in listed if not file.exists()]
    if 0 < len(missing) < len(listed):
        raise InputError(f"metadata.yaml lists files that are missing: {', '.join(missing)}")
    if not (files := bag_files(directory) if len(missing) == len(listed) else listed):
        raise InputError("it has no .db3 or .mcap file")
    return files


def prepare_storage_file(file: Path, scratch_stem: Path) -> Path:
    """The file under a path that rosbags opens: decompressed, or linked if SQLite would misread its path as a URI."""
    if file.suffix == COMPRESSED_SUFFIX:
        decompressed = scratch_stem.with_suffix(Path(file.stem).suffix)
        with import_zstd().open(file) as source, decompressed.open("wb") as target:
            shutil.copyfileobj(source, target)
        return decompressed
    if file.suffix == ".db3" and set(str(file)) & set("#?%"):
        scratch_stem.with_suffix(".db3").symlink_to(file.resolve())
        return scratch_stem.with_suffix(".db3")
    return file


def require_empty_wal(file: Path) -> None:
    """rosbags would ignore the messages in SQLite's write-ahead log."""
    log = Path(f"{file}-wal")
    if log.exists() and log.stat().st_size:
        raise InputError(
            f"it was not closed: `sqlite3 {shlex.quote(str(file))} vacuum` recovers the messages in {log.name}"
        )


def open_reader(path: Path) -> tuple[AnyReader, str | None]:
    """The open reader of a bag's directory or file, and a description of its truncation, if any."""
    scratch = tempfile.TemporaryDirectory(prefix="corematch-bag-")
    sources: list[Any] = []
    truncated = []
    try:
        files = list_storage_files(path) if path.is_dir() else [path]
        for index, file in enumerate(files):
            require_empty_wal(file)
            if not file.stat().st_size and len(files) > 1:  # the recorder was killed just after it created the file
                truncated.append(file)
            elif is_unclosed(source := prepare_storage_file(file, Path(scratch.name, str(index)))):
                truncated.append(file)
                sources.append(UnclosedMcap(source))
            else:
                sources.append(source)
        reader = BagReader(sources, scratch)
        reader.open()
    except Exception as error:  # a damaged bag raises whatever its storage does
        scratch.cleanup()
        raise InputError(f"cannot read the bag {path}: {error}") from error
    return reader, f"the bag's file {truncated[0]} is cut short: all that is whole was read" if truncated else None
