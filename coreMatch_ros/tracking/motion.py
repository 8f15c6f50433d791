"""The prior: a prediction of where pixels move, from a gyroscope and the last step, and whether to trust it."""

import math
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.least_squares import estimate_homography
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.geometry.verification import MIN_POINTS
from coreMatch_ros.tracking.gyro_monitor import MAX_BIAS, GyroMonitor

READINGS_KEPT = 4096
MAX_HOLE = 0.05  # seconds without a reading that may be bridged, as when the newest ones are still on their way

MAX_EXTRAPOLATION = 4  # times the last interval
MIN_DEPTH = 0.2  # a ray turned further than this towards the image plane has left any lens

NEAR_PX = 5.0  # working pixels: from further off, the update still finds most points, but less precisely
NEAR_SHARE = 0.8  # of the tracks must have been predicted that near, for the prior to be trusted
YIELD_KEPT = 0.9  # a pass from the prior must find this share of what the last global pass found


class Gyro:
    """Keeps recent readings, which may come from another thread, and integrates them between two frames."""

    def __init__(self) -> None:
        self._readings: deque[tuple[float, ...]] = deque(maxlen=READINGS_KEPT)  # stamp, then the x, y and z rates
        self._lock = threading.Lock()

    def add(self, stamp: float, rate: Sequence[float]) -> None:
        reading = (stamp, *rate)
        if not all(map(math.isfinite, reading)):
            return
        with self._lock:
            if self._readings and stamp < self._readings[-1][0]:  # time went back, as when a bag loops
                self._readings.clear()
            self._readings.append(reading)

    def rotation(self, camera: Camera | None, start: float, end: float) -> np.ndarray | None:
        """(3, 3) taking rays at `start` to rays at `end`, both in camera time; None if readings do not cover that."""
        if camera is None or camera.from_imu is None:
            return None
        start, end = start + camera.imu_time_shift, end + camera.imu_time_shift
        with self._lock:
            nearby = [reading for reading in self._readings if start - MAX_HOLE <= reading[0] <= end + MAX_HOLE]
        if not nearby:
            return None
        stamps, *axes = np.array(nearby).T
        edges = np.concatenate([[start], stamps[(stamps > start) & (stamps < end)], [end]])
        durations = np.diff(edges)
        if durations.max() > MAX_HOLE:
            return None
        middles = (edges[:-1] + edges[1:]) / 2
        rates = np.stack([np.interp(middles, stamps, axis) for axis in axes], 1)  # (intervals, 3)
        turned = np.eye(3)
        for turn in rates * durations[:, None]:
            turned = turned @ cv2.Rodrigues(turn)[0]
        mounting = camera.from_imu[:3, :3]
        return mounting @ turned.T @ mounting.T


@dataclass(frozen=True)
class Residual:
    """The part of a step that the gyroscope did not explain: all of it, if there was no reading."""

    homography: np.ndarray  # (3, 3)
    seconds: float
    had_gyro: bool


class MotionModel:
    """The gyroscope's rotation, where there is one, and then the rest of the last step at the same speed."""

    def __init__(self) -> None:
        self.gyro = Gyro()
        self.gyro_monitor = GyroMonitor()
        self._measured_rotation: np.ndarray | None = None  # the gyroscope's, even while it is not used
        self._residual: Residual | None = None
        self._rotation: np.ndarray | None = None
        self._camera: Camera | None = None
        self._seconds = 0.0

    def reset(self) -> None:
        self._residual = self._rotation = None
        self.gyro_monitor = GyroMonitor()

    def advance(self, camera: Camera | None, start: float, end: float) -> None:
        """Sets the interval that `predict` and `learn` speak of."""
        self._measured_rotation = self.gyro.rotation(camera, start, end)
        self._rotation = None if self.gyro_monitor.fault else self._measured_rotation
        self._camera = camera
        self._seconds = end - start

    def predict(self, points: np.ndarray) -> np.ndarray:
        """(N, 2) pixels at the end of the interval, of (N, 2) at its start."""
        points = self._rotated(points)
        has_gyro = self._rotation is not None
        if self._residual is None or self._residual.had_gyro != has_gyro:
            return points
        moves = transform(self._residual.homography, points) - points
        return points + moves * min(MAX_EXTRAPOLATION, self._seconds / self._residual.seconds)

    def least_turn_px(self, points: np.ndarray) -> np.ndarray:
        """(N,) how far the camera's turn must have moved (N, 2) pixels, whatever the gyroscope's bias."""
        if self._rotation is None or self._camera is None:
            return np.zeros(len(points))
        rays = np.column_stack([self._camera.rays(points), np.ones(len(points))])
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        angles = np.linalg.norm(rays @ self._rotation.T - rays, axis=1)
        return (angles - MAX_BIAS * self._seconds) * self._camera.focal

    def check_gyro(self, before: np.ndarray, after: np.ndarray) -> None:
        """Compares the interval's readings with (N, 2) tracks that were selected without them."""
        if self._measured_rotation is not None and self._camera is not None:
            self.gyro_monitor.add_step(self._camera, self._measured_rotation, self._seconds, before, after)

    def learn(self, before: np.ndarray, after: np.ndarray) -> None:
        """From the (N, 2) tracks that went through the interval."""
        self._residual = None
        if len(before) < MIN_POINTS:
            return
        homography = estimate_homography(self._rotated(before), after, min_scale=1.0, iterations=1)
        if np.isfinite(homography).all():
            self._residual = Residual(homography, self._seconds, had_gyro=self._rotation is not None)

    def _rotated(self, points: np.ndarray) -> np.ndarray:
        if self._rotation is None or self._camera is None:
            return points
        rays = np.column_stack([self._camera.rays(points), np.ones(len(points))]) @ self._rotation.T
        seen = rays[:, 2] > MIN_DEPTH  # false for NaN too
        rotated = points.copy()
        rotated[seen] = self._camera.project(rays[seen, :2] / rays[seen, 2:])
        return rotated


class PriorJudge:
    """Decides when a prior can stand in for the global match, so that a frame seldom pays for both."""

    def __init__(self) -> None:
        self.trusted = False
        self._global_yield = 1.0  # the share of the visible tracks that the last global pass found

    def learn(self, misses: np.ndarray, visible: int) -> None:
        """From a global pass, which found K of `visible` tracks, (K,) working pixels from where the prior had them."""
        self.trusted = len(misses) > 0 and bool((misses < NEAR_PX).mean() >= NEAR_SHARE)
        self._global_yield = len(misses) / max(visible, 1)

    def accepts(self, found: np.ndarray, visible: np.ndarray) -> bool:
        """Whether a pass from the prior did well enough. Both arrays are (N,) bool."""
        return bool(found.any() and found[visible].mean() >= YIELD_KEPT * self._global_yield)
