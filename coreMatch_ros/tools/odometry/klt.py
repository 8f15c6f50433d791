"""The KLT front end that VIO systems use, with the tracker's interface, to compare against."""

import math
import time
from dataclasses import replace

import cv2
import numpy as np

from coreMatch_ros.config.settings import TrackerSettings
from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.consistency import consistent, fits_rig
from coreMatch_ros.imaging.grey import to_grey
from coreMatch_ros.imaging.view import Picture
from coreMatch_ros.tracking.result import Tracks
from coreMatch_ros.tracking.table import StereoPairs, TrackTable, report

# As in VINS-Fusion's own tracker.
WINDOW, LEVELS, ROUND_TRIP_PX, CORNER_QUALITY, INLIER_PX = (21, 21), 3, 0.5, 0.01, 1.0


def klt(image0: np.ndarray, image1: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where (N, 2) points go, and (N,) which of them come back to their start."""
    if not len(points):
        return points, np.zeros(0, bool)
    points = points.astype(np.float32)
    moved, there, _ = cv2.calcOpticalFlowPyrLK(image0, image1, points, None, winSize=WINDOW, maxLevel=LEVELS)
    returned, back, _ = cv2.calcOpticalFlowPyrLK(
        image1, image0, moved, points.copy(), winSize=WINDOW, maxLevel=1, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    found = (there & back).ravel().astype(bool) & (np.linalg.norm(returned - points, axis=1) < ROUND_TRIP_PX)
    return moved.astype(float), found & Picture(image1).contains(moved, 1)


def corners(image: np.ndarray, count: int, distance: float, taken: np.ndarray) -> np.ndarray:
    free = np.ones_like(image)
    for centre in np.rint(taken).astype(int).tolist():
        cv2.circle(free, centre, int(distance), 0, -1)
    found = cv2.goodFeaturesToTrack(image, count, CORNER_QUALITY, distance, mask=free) if count > 0 else None
    return np.zeros((0, 2)) if found is None else found[:, 0].astype(float)


class KltTracker:
    """It has the same geometric checks as `Tracker`, so that only the way of following points differs."""

    def __init__(self, cameras: list[Camera], settings: TrackerSettings) -> None:
        self.cameras: list[Camera | None] = [*cameras, None, None][:2]
        self.settings = settings
        self._table, self._next_id = TrackTable.empty(), 0
        self._previous: tuple[np.ndarray, float] | None = None

    def update(self, image: np.ndarray, stamp: float, image1: np.ndarray | None = None) -> Tracks:
        start, image, table, seconds = time.perf_counter(), to_grey(image), self._table, math.inf
        if self._previous:
            moved, found = klt(self._previous[0], image, table.points)
            found[found] = consistent(table.points[found], moved[found], (self.cameras[0], self.cameras[0]), INLIER_PX)
            table, seconds = table.moved(moved)[found], stamp - self._previous[1]
        new = corners(image, self.settings.max_tracks - len(table), self.settings.min_distance_px, table.points)
        table, second = table.with_new(self._next_id, new, ROUND_TRIP_PX), None
        self._next_id, self._previous = self._next_id + len(new), (image, stamp)
        if image1 is not None:
            moved, found = klt(image, to_grey(image1), table.points)
            seen = np.where(found[:, None], moved, np.nan)
            found[found] = fits_rig(table.points[found], moved[found], (self.cameras[0], self.cameras[1]), INLIER_PX)
            second = StereoPairs.from_unscored(seen, found)
        self._table, tracks = report(table, second, self.cameras, seconds)
        return replace(tracks, milliseconds=1000 * (time.perf_counter() - start))
