"""Writes results as a ROS 2 bag. It needs the `bags` extra, and no ROS."""

import copy
import math
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rosbags.rosbag2 import CompressionMode, StoragePlugin, Writer
from rosbags.rosbag2.storage_mcap import McapWriter
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from coreMatch_ros.io.unclosed_mcap import DATA_END, FOOTER, RECORD_HEAD
from coreMatch_ros.pipeline.frames import NANOSECONDS, Frame, Result, message_fields

CHECKPOINT_INTERVAL_S = 0.5
# Below the 1 MiB at which rosbags writes an MCAP chunk, and the 2 MB at which SQLite spills its cache: either would
# leave the file invalid until the next checkpoint.
CHECKPOINT_BYTES = 2**19


class Sqlite3Storage(Sqlite3Writer):
    """rosbags opens the path as an unescaped URI, which `#`, `?` and `%` corrupt, and commits only when it closes."""

    def __init__(self, path: Path, _compression: CompressionMode) -> None:
        self.path = path / f"{path.name}.db3"
        self.conn = sqlite3.connect(self.path.absolute())
        self.conn.executescript(f"BEGIN; {self.SQLITE_SCHEMA}; COMMIT;")
        self.cursor = self.conn.cursor()

    def write_checkpoint(self) -> None:
        self.conn.commit()


class McapStorage(McapWriter):
    def write_checkpoint(self) -> None:
        """Ends the file with a provisional footer, which the next chunk overwrites."""
        if self.chunk.bio.tell():
            self.close_chunk()
        data_end = self.bio.tell()
        self.bio.write(RECORD_HEAD.pack(DATA_END, 4) + bytes(4) + FOOTER)
        self.bio.flush()
        self.bio.seek(data_end)


class CheckpointWriter(Writer):
    STORAGE_PLUGINS: Any = {StoragePlugin.SQLITE3: Sqlite3Storage, StoragePlugin.MCAP: McapStorage}  # noqa: RUF012

    def write_checkpoint(self) -> None:
        """Makes the bag on disk valid as it stands, so that it opens if the process is killed."""
        storage: Any = self.storage
        storage.write_checkpoint()
        # Only close() writes metadata.yaml, so a copy that is detached from the storage file is closed.
        detached: Any = copy.copy(self)
        detached.storage = SimpleNamespace(path=storage.path, close=lambda *_: None)
        detached.close()


class BagWriter:
    """Writes results as the bag that recording the node would give."""

    def __init__(self, path: Path, storage: str, tracking: bool) -> None:
        name = "Tracks" if tracking else "Matches"
        self._type, self._store = f"corematch_msgs/msg/{name}", get_typestore(Stores.ROS2_HUMBLE)
        definition = files("coreMatch_ros").joinpath(f"io/msg/{name}.msg").read_text()
        self._store.register(get_types_from_msg(definition, self._type))
        plugin = StoragePlugin[storage.upper()]
        self._bag = CheckpointWriter(path, version=8, storage_plugin=plugin)  # Humble reads no later version
        with self._convert_sqlite_errors():
            self._bag.open()
            topic = f"/coreMatch/{name.lower()}"
            self._connection = self._bag.add_connection(topic, self._type, typestore=self._store)
            self._bag.write_checkpoint()
        self._last_time = self._shift = self._pending_bytes = 0
        self._checkpoint_time = -math.inf

    @contextmanager
    def _convert_sqlite_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise OSError(f"cannot write {self._bag.path}: {error}") from error

    def _header(self, frame: Frame) -> Any:
        stamp = self._store.types["builtin_interfaces/msg/Time"](*divmod(frame.stamp, NANOSECONDS))
        return self._store.types["std_msgs/msg/Header"](stamp, frame.frame_id)

    def write(self, result: Result) -> None:
        fields = message_fields(result, self._header)
        # A bag plays in the order of these times, so they keep rising where the stamps loop.
        self._shift = max(self._shift, self._last_time - result.newest.stamp)
        self._last_time = result.newest.stamp + self._shift + 1
        data = self._store.serialize_cdr(self._store.types[self._type](**fields), self._type)
        self._pending_bytes += len(data)
        is_due = time.monotonic() - self._checkpoint_time >= CHECKPOINT_INTERVAL_S
        with self._convert_sqlite_errors():
            self._bag.write(self._connection, self._last_time - 1, data)
            if is_due or self._pending_bytes >= CHECKPOINT_BYTES:
                self._bag.write_checkpoint()
                self._checkpoint_time, self._pending_bytes = time.monotonic(), 0

    def close(self) -> None:
        with self._convert_sqlite_errors():
            self._bag.close()
