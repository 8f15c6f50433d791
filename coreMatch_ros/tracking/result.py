"""What the tracker returns for a frame."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from coreMatch_ros.matching.result import Status


class Effort(IntEnum):
    """The most expensive strategy that a frame needed, in either camera."""

    LIGHT = 0  # Lucas-Kanade and template alignment, with no network pass
    PRIOR = 1  # a pass that starts from the predicted motion
    GLOBAL = 2  # a pass with the global match
    RECOVERY = 3  # the matcher's search for an alignment


@dataclass(frozen=True)
class SecondView:
    """The tracks in camera 1, row for row. Rows that are not `found` are zero."""

    found: np.ndarray  # (N,) bool
    points: np.ndarray  # (N, 2) float32
    rays: np.ndarray | None  # (N, 2) float32; None without a calibration
    velocities: np.ndarray | None  # (N, 2) float32
    # (N, 2) float32 pixels as they were seen, before any check against the stated rig; NaN where none was seen
    unchecked: np.ndarray
    discontinuity: np.ndarray | None = None  # (N,) float32: near 0 on a smooth surface, and higher at a depth edge

    @classmethod
    def none_found(cls, count: int, calibrated: bool) -> "SecondView":
        zeros = np.zeros((count, 2), np.float32)
        rays = zeros if calibrated else None
        return cls(found=np.zeros(count, bool), points=zeros, rays=rays, velocities=rays, unchecked=zeros + np.nan)


@dataclass(frozen=True)
class Tracks:
    """Points are (x, y) in the original image, with pixel centres at integers. The oldest come first."""

    ids: np.ndarray  # (N,) int64; one that is lost never returns
    ages: np.ndarray  # (N,) int64 frames seen in, from 1
    points: np.ndarray  # (N, 2) float32
    confidence: np.ndarray  # (N,) float32 in 0..1
    sigma: np.ndarray  # (N,) float32 expected distance in pixels from the point at which the track was born; never 0
    rays: np.ndarray | None = None  # (N, 2) float32 undistorted x, y at z = 1; None without a calibration
    velocities: np.ndarray | None = None  # (N, 2) float32 change of the ray per second; 0 for a new track
    second: SecondView | None = None
    keyframe: bool = False
    restart: bool = False  # all earlier tracks were dropped because time jumped, or the size or calibration changed
    status: Status = Status.OK
    iterations: int = 0  # update steps of each pass
    passes: int = 0  # of the whole network; none at the light effort
    milliseconds: float = 0.0
    effort: Effort = Effort.LIGHT
    # What is wrong with the input, by the names of docs/validation.md, each with a message for the user
    faults: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def empty(cls, status: Status) -> "Tracks":
        whole, real = np.zeros(0, np.int64), np.zeros(0, np.float32)
        return cls(whole, whole, real.reshape(0, 2), real, real, status=status)


def effort_shares(frames: Sequence[Tracks]) -> str:
    """The share of the frames at each effort that ran, such as "light 98.5%, global 1.5%"."""
    counts = sorted(Counter(tracks.effort for tracks in frames).items())
    return ", ".join(f"{effort.name.lower()} {count / len(frames):.1%}" for effort, count in counts)
