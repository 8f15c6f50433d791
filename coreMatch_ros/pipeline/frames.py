"""The forms that an image takes between a callback and a message.

A `Frame` has arrived, and a `Job` has one for each camera. Those that are not dropped get `Decoded`. A `Result` is what
was found in them.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.matching.result import Matches, Warp
from coreMatch_ros.tracking.result import Tracks

NANOSECONDS = 10**9
STAMPS_WENT_BACK = "the stamps went back"


def stamp_of(message: Any) -> int:
    return int(message.header.stamp.sec) * NANOSECONDS + int(message.header.stamp.nanosec)


@dataclass(frozen=True)
class Frame:
    data: Any  # an Image or CompressedImage message, a file's path or an array: decoded only if it gets processed
    stamp: int  # nanoseconds
    frame_id: str = ""
    arrived: float = field(default_factory=time.perf_counter)

    @classmethod
    def of(cls, message: Any, stamp: int | None = None) -> "Frame":
        return cls(message, stamp_of(message) if stamp is None else stamp, message.header.frame_id)


NO_FRAME = Frame(None, 0)  # gives an empty header


@dataclass(frozen=True)
class Job:
    frames: tuple[Frame, ...]  # one for each camera
    epoch: int  # counts the restarts of the stream, so that a restart survives dropped jobs
    passed_over: tuple[int, ...] = ()  # camera 0's stamps in the jobs that were dropped since the last one
    epoch_cause: str = STAMPS_WENT_BACK  # why this epoch began
    reset_count: int = 0  # counts the restarts that also discard what was learned about the rig


@dataclass(frozen=True)
class Decoded:
    frame: Frame
    image: np.ndarray  # (H, W) uint8, as matched
    frozen: bool  # it repeats its camera's last image exactly
    raw_image: np.ndarray | None = None  # (H, W) at its own bit depth


@dataclass(frozen=True)
class Result:
    inputs: list[Decoded]  # image 0 and, except for mono tracks, image 1
    output: Matches | Tracks
    newest: Frame  # camera 0's, which in mono mode is image 1
    alignment: Matches | None = None  # the rig's, with `steady_alignment` or an alignment file
    warp: Warp | None = None  # if the pipeline is `warping`
    cameras: Sequence[Camera | None] = ()  # as used, one for each stream
    seconds: float = 0.0  # since the stream's first frame

    @property
    def images(self) -> list[np.ndarray]:
        return [decoded.image for decoded in self.inputs]


def flat(values: np.ndarray | None, dtype: type = np.float32) -> np.ndarray:
    return np.zeros(0, dtype) if values is None else np.ascontiguousarray(values, dtype).ravel()


def message_fields(result: Result, header: Callable[[Frame], Any]) -> dict[str, Any]:
    """The fields of the result's corematch_msgs message, for the node and for files alike.

    Arrays are flat NumPy arrays of the field's type. `header` makes the value of each header field.
    """
    output, first = result.output, result.inputs[0]
    frame1, height1, width1 = NO_FRAME, 0, 0
    if len(result.inputs) == 2:
        frame1 = result.inputs[1].frame
        height1, width1 = result.inputs[1].image.shape
    common = {
        "header": header(result.newest),
        "header1": header(frame1),
        "width1": width1,
        "height1": height1,
        "confidence": flat(output.confidence),
        "sigma": flat(output.sigma),
        "status": int(output.status),
        "iterations": output.iterations,
        "passes": output.passes,
        "milliseconds": float(output.milliseconds),
    }
    height, width = first.image.shape
    if isinstance(output, Matches):
        return {**common, "header0": header(first.frame), "width0": width, "height0": height, **match_fields(output)}
    return {**common, "width": width, "height": height, **track_fields(output)}


def match_fields(matches: Matches) -> dict[str, Any]:
    return {
        "points0": flat(matches.points0),
        "points1": flat(matches.points1),
        "inliers": flat(matches.inliers, np.uint8),
        "model": int(matches.model),
        "matrix": flat(matches.matrix, np.float64),
    }


def track_fields(tracks: Tracks) -> dict[str, Any]:
    second = tracks.second
    return {
        "ids": flat(tracks.ids, np.uint64),
        "ages": flat(tracks.ages, np.uint32),
        "points": flat(tracks.points),
        "rays": flat(tracks.rays),
        "velocities": flat(tracks.velocities),
        "found1": flat(second.found if second else None, np.uint8),
        "points1": flat(second.points if second else None),
        "rays1": flat(second.rays if second else None),
        "velocities1": flat(second.velocities if second else None),
        "keyframe": tracks.keyframe,
        "restart": tracks.restart,
    }
