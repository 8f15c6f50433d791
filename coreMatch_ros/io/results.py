"""What a run writes: arrays, warped images, a video, and a summary of rates, track lengths and weak stretches."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from coreMatch_ros.errors import SetupError
from coreMatch_ros.imaging.overlay import colour_overlay
from coreMatch_ros.io import checksums
from coreMatch_ros.io.drawing import write_picture
from coreMatch_ros.io.files import has_keys
from coreMatch_ros.io.painter import Painter
from coreMatch_ros.matching.result import Matches, Status
from coreMatch_ros.pipeline.frames import NANOSECONDS, Result, message_fields
from coreMatch_ros.tracking.result import Effort, Tracks

FORMAT_VERSION = 1
PAIRED_FIELDS = ("points", "rays", "velocities")
WEAK_POINTS = 30  # inliers, or tracks that went on from the last frame
STRETCHES_KEPT = 1000
# What a run writes into its output folder, and the names of all that it writes into those that are folders.
OUTPUTS = {
    "bag": r"metadata\.yaml(\.tmp)?|bag\.mcap|bag\.db3(-journal)?",
    "arrays": r"\d{8}\.npz|\.partial",
    "warp": r"\d{8}_(image\.png|image\.tiff|valid\.png|overlay\.jpg)|\.partial\.\w+",
    "overlay.mp4": "",
    "summary.json": "",
}
UNLISTED_OUTPUTS = ("bag", "arrays", "overlay.mp4", "summary.json")  # of release 0.1.0, whose summary lists none
UNFINISHED = "the run is in progress, or was killed"  # `stopped` in the summary, until the run ends
FRAGMENTED_MP4_START = b"ftypisml"  # at byte 4


def written_by_a_run(path: Path) -> bool:
    """Whether this is one of the `OUTPUTS` of an earlier run, and holds nothing else."""
    summary = path.with_name("summary.json")
    if not has_keys(summary, "format_version", "weak_stretches"):
        return False
    content = json.loads(summary.read_bytes())
    if path.name not in OUTPUTS or path.name not in content.get("outputs", UNLISTED_OUTPUTS):
        return False
    if path.name == "overlay.mp4" and path.is_file() and not checksums.has_checksums(path):
        return is_overlay_video(path, content)
    if not OUTPUTS[path.name]:
        return path.is_file()
    return path.is_dir() and all(re.fullmatch(OUTPUTS[path.name], file.name) for file in path.iterdir())


def is_overlay_video(path: Path, summary: dict[str, Any]) -> bool:
    """For the video of a killed run or of an earlier release, which has no checksum."""
    with path.open("rb") as file:
        if file.read(12)[4:] in (FRAGMENTED_MP4_START, b""):
            return True
    video = cv2.VideoCapture(str(path.absolute()))
    return bool(video.isOpened() and video.get(cv2.CAP_PROP_FRAME_COUNT) == summary.get("results"))


def is_unmodified_result(path: Path) -> bool:
    """As `written_by_a_run`, and with the recorded checksums, if the run ended and recorded any."""
    return written_by_a_run(path) and (not checksums.has_checksums(path) or checksums.matches_checksums(path))


class ArrayWriter:
    """One .npz for each result, with the fields of its message. Each file appears whole or not at all."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder, self._count = folder, 0

    def write(self, result: Result) -> None:
        arrays = {"format_version": np.array(FORMAT_VERSION)}
        for name, value in message_fields(result, header=lambda frame: frame.stamp).items():
            if name.startswith(PAIRED_FIELDS):
                arrays[name] = np.reshape(value, (-1, 2))
            elif name == "matrix":
                arrays[name] = np.reshape(value, (3, 3))
            else:
                arrays[name.replace("header", "stamp")] = np.asarray(value)
        if isinstance(result.output, Tracks):
            arrays["effort"] = np.array(result.output.effort.name.lower())
        with (self._folder / ".partial").open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type, unused-ignore]
        (self._folder / ".partial").rename(self._folder / f"{self._count:08}.npz")
        self._count += 1

    def close(self) -> None:
        (self._folder / ".partial").unlink(missing_ok=True)


class WarpWriter:
    """The warped image, its validity and their overlay, numbered as the results are."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder, self._count = folder, 0

    def write(self, result: Result) -> None:
        if warp := result.warp:
            pictures = {
                "image.png" if warp.image.dtype.kind == "u" else "image.tiff": warp.image,
                "valid.png": warp.valid * np.uint8(255),
                "overlay.jpg": colour_overlay(result.images[0], warp.image, warp.valid),
            }
            for name, picture in pictures.items():
                partial = self._folder / f".partial{Path(name).suffix}"
                write_picture(partial, picture)
                partial.rename(self._folder / f"{self._count:08}_{name}")
        self._count += 1

    def close(self) -> None:
        for partial in self._folder.glob(".partial.*"):
            partial.unlink()


class VideoWriter:
    """Its frame rate is that of the first two results, and its size that of the first."""

    def __init__(self, path: Path) -> None:
        self._path, self._painter = path, Painter()
        self._first: tuple[np.ndarray, int] | None = None  # its picture and stamp
        self._video: cv2.VideoWriter | None = None

    def write(self, result: Result) -> None:
        picture, stamp = self._painter.draw(result), result.newest.stamp
        if self._first is None:
            self._first = picture, stamp
            return
        if self._video is None:
            self._start(self._first[0], NANOSECONDS / max(1, stamp - self._first[1]))
        self._add(picture)

    def _start(self, first: np.ndarray, fps: float) -> None:
        height, width, _ = first.shape
        self._size = width + width % 2, height + height % 2  # the codec needs even sides
        codec = cv2.VideoWriter_fourcc(*"mp4v")
        # A plain MP4 has its index at the end, and does not open after a kill. The .ismv suffix is the only way to
        # make OpenCV's FFmpeg backend write a fragmented one. Other backends write a plain one.
        for suffix in (".ismv", ".mp4"):
            initial = self._path.absolute().parent / checksums.STATE_DIRECTORY / f"overlay{suffix}"
            initial.parent.mkdir(exist_ok=True)
            self._video = cv2.VideoWriter(str(initial), codec, round(min(max(fps, 1), 120), 2), self._size)
            if self._video.isOpened():
                initial.rename(self._path)
                self._add(first)
                return
        raise SetupError(f"this OpenCV cannot write {self._path}: pass --no-video")

    def _add(self, picture: np.ndarray) -> None:
        assert self._video is not None
        self._video.write(cv2.resize(picture, self._size))

    def close(self) -> None:
        if self._first and self._video is None:
            self._start(self._first[0], 1)
        if self._video:
            self._video.release()


class Summary:
    def __init__(self) -> None:
        self.results = self._points = self._weak = self._span = 0
        self._milliseconds = 0.0
        self._stamp: int | None = None
        self._ages: dict[int, int] = {}
        self._lengths: Counter[int] = Counter()
        self._efforts: Counter[Effort] = Counter()
        self._stereo_points: int | None = None
        self._stretches: list[dict[str, float]] = []
        self._was_weak = False
        self._alignment: list[list[float]] | None = None

    def add(self, result: Result) -> None:
        output, stamp = result.output, result.newest.stamp
        if isinstance(output, Matches):
            weak = output.inliers.sum() < WEAK_POINTS
        else:
            weak = self.results > 0 and (output.ages > 1).sum() < WEAK_POINTS
            if output.status != Status.FROZEN:
                ages = dict(zip(output.ids.tolist(), output.ages.tolist(), strict=True))
                self._lengths.update(age for track, age in self._ages.items() if track not in ages)
                self._ages = ages
                self._efforts[output.effort] += 1
            if output.second:
                self._stereo_points = (self._stereo_points or 0) + int(output.second.found.sum())
        if result.alignment:
            self._alignment = result.alignment.matrix.tolist()
        self._note_weakness(bool(weak), stamp / NANOSECONDS)
        self._span += 0 if self._stamp is None else max(0, stamp - self._stamp)
        self._stamp, self.results = stamp, self.results + 1
        self._points, self._milliseconds = self._points + len(output), self._milliseconds + output.milliseconds

    def _note_weakness(self, weak: bool, seconds: float) -> None:
        self._weak += weak
        begins = weak and not self._was_weak and len(self._stretches) < STRETCHES_KEPT
        if begins:
            self._stretches.append({"from": seconds, "to": seconds, "frames": 0})
        self._was_weak = begins or (weak and self._was_weak)
        if self._was_weak:
            self._stretches[-1].update(to=seconds, frames=self._stretches[-1]["frames"] + 1)

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {
            "results": self.results,
            "input_hz": round((self.results - 1) * NANOSECONDS / self._span, 2) if self._span else None,
            "processing_hz": round(1000 * self.results / self._milliseconds, 2) if self._milliseconds else None,
            "mean_points": round(self._points / max(1, self.results), 1),
            "alignment": self._alignment,
            "weak_frames": self._weak,
            "weak_stretches": self._stretches,
        }
        if self._stereo_points is not None:
            facts["mean_stereo_points"] = round(self._stereo_points / self.results, 1)
        if tracked := self._efforts.total():
            facts["efforts"] = {effort.name.lower(): round(self._efforts[effort] / tracked, 3) for effort in Effort}
        if lengths := self._lengths + Counter(self._ages.values()):
            values, counts = np.array(sorted(lengths.items())).T
            median = int(values[np.searchsorted(counts.cumsum(), counts.sum() / 2)])
            mean = round(float(np.average(values, weights=counts)), 1)
            facts |= {
                "tracks": int(counts.sum()),
                "track_length": {"median": median, "mean": mean, "longest": int(values[-1])},
            }
        return facts
