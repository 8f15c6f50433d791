"""A recording is a stream of events in time order. Videos, folders of images and sequences become one here."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.io.folders import folder_streams
from coreMatch_ros.io.sequences import read_sequence
from coreMatch_ros.io.videos import video_frames, why_cut
from coreMatch_ros.pipeline.frames import NANOSECONDS, Frame


class Event(NamedTuple):
    kind: Literal["image", "camera_info", "imu", "tf_static", "corrupt"]
    camera: int
    data: Any  # a Frame, a message, or why the message cannot be read


@dataclass
class Recording:
    events: Iterator[Event]
    names: list[str]  # of its image streams
    length: int | None  # images in all
    cameras: list[Camera] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was left out or assumed; reading may add more
    damage: str | None = None  # why it ends before it should
    topics: list[str] = field(default_factory=list)  # its names, if it is a bag
    period: float | None = None  # seconds between the frames of its fastest folder
    warnings: list[str] = field(default_factory=list)  # the notes that may make results wrong, to show before the run
    static_transforms: list[Any] = field(default_factory=list)  # all of a bag's /tf_static messages, in order
    imu_frame: str | None = None  # the frame_id of its first IMU reading, if it has static transforms


def merged(streams: list[Any], offset: int = 0) -> Iterator[Event]:
    def events(camera: int) -> Iterator[Event]:
        return (Event("image", camera, frame) for frame in streams[camera])

    return heapq.merge(*map(events, range(len(streams))), key=lambda event: event.data.stamp + offset * event.camera)


def shortest_period(streams: Iterable[list[Frame]]) -> float | None:
    periods = [np.median(np.diff([frame.stamp for frame in frames])) for frames in streams if len(frames) > 1]
    return float(min(periods)) / NANOSECONDS if periods else None


class MissingFrames:
    """Gives each frame that a video lacks a `corrupt` event, and keeps each video's total in one note."""

    def __init__(self, paths: list[Path], notes: list[str]) -> None:
        self._paths, self._notes = paths, notes
        self._totals = [0] * len(paths)
        self._note_indices: dict[int, int] = {}
        self._pending: list[Event] = []

    def add_frames(self, camera: int, count: int, seconds: float) -> None:
        path = self._paths[camera]
        self._pending += [Event("corrupt", camera, f"{path} has damaged or missing frames at {seconds:.2f} s")] * count
        self._totals[camera] += count
        index = self._note_indices.setdefault(camera, len(self._notes))
        self._notes[index : index + 1] = [f"{self._totals[camera]} frames of {path} are damaged or missing"]

    def insert_events(self, events: Iterator[Event]) -> Iterator[Event]:
        for event in events:
            yield from self._take_pending()
            yield event
        yield from self._take_pending()

    def _take_pending(self) -> list[Event]:
        pending, self._pending = self._pending, []
        return pending


def open_files(paths: list[Path], fps: float, time_offset: float) -> Recording:
    """One video or folder for each camera."""
    notes: list[str] = []
    warnings: list[str] = []
    folders = folder_streams([path for path in paths if path.is_dir()], fps, notes.append, warnings.append)
    notes += warnings
    period, missing = shortest_period(folders), MissingFrames(paths, notes)
    streams: list[Iterable[Frame]] = []
    length, damage = 0, None
    for camera, path in enumerate(paths):
        if path.is_dir():
            streams.append(listed := folders.pop(0))
            length += len(listed)
        else:
            frames, count = video_frames(path, notes.append, partial(missing.add_frames, camera))
            streams.append(frames)
            length, damage = length + count, damage or why_cut(path)
    events = missing.insert_events(merged(streams, round(time_offset * NANOSECONDS)))
    names = list(map(str, paths))
    return Recording(events, names, length or None, notes=notes, damage=damage, period=period, warnings=warnings)


def open_sequence(folder: Path, cameras: int | None) -> Recording:
    sequence = read_sequence(folder, require_calibration=False)
    used = range(len(sequence.files[0]))[:cameras]
    stamps = [round(stamp * NANOSECONDS) for stamp in sequence.stamps.tolist()]
    streams = [[Frame(x[c], stamp, f"cam{c}") for x, stamp in zip(sequence.files, stamps, strict=True)] for c in used]
    notes = [f"the sequence's calibration is incomplete: {reason}"] if (reason := sequence.missing_calibration) else []
    return Recording(merged(streams), [f"cam{c}" for c in used], len(used) * len(stamps), sequence.cameras, notes)
