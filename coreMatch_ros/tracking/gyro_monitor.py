"""Compares a gyroscope's rotation with the images', to detect wrong units, axes or timestamps."""

from collections import deque

import cv2
import numpy as np

from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.verification import MIN_POINTS

MAX_BIAS = 0.15  # rad/s that an uncalibrated gyroscope may read at rest
MAX_SAMPLE_COUNT = 32  # tracks that measure the images' rotation
# Fitted on euroc_mh01, with its readings scaled, negated, permuted and delayed.
HISTORY_FRAMES = 20
EXCESS_RATIO, EXCESS_FRAMES = 8.0, 3  # a rate this many times the images', for this long, is no parallax
MIN_COMPARED_FRAMES = 10
MAX_RESIDUAL_RATIO = 1.2  # of the images' angular acceleration, after the gyroscope's is subtracted
RATE_NOISE = 0.01  # rad/s


class GyroMonitor:
    def __init__(self) -> None:
        self.fault: str | None = None  # while it is set, the gyroscope is not used
        self._rates: deque[np.ndarray] = deque(maxlen=HISTORY_FRAMES)  # (6,) rad/s: the images', then the gyroscope's
        self._excess_count = self._consistent_count = 0

    def add_step(
        self, camera: Camera, rotation: np.ndarray, seconds: float, before: np.ndarray, after: np.ndarray
    ) -> None:
        """`rotation` (3, 3) is the gyroscope's over `seconds`, in which tracks moved between (N, 2) pixels."""
        if len(before) < MIN_POINTS:
            return
        # A pinhole model is exact enough for the ratios below, and undistortion would be most of the work.
        pixels = np.stack([before, after])[:, :: len(before) // MAX_SAMPLE_COUNT + 1]
        rays = np.full((*pixels.shape[:2], 3), camera.focal)
        rays[..., :2] = pixels - camera.matrix[:2, 2]
        rays0, rays1 = rays / np.linalg.norm(rays, axis=2, keepdims=True)
        # The small rotation that best explains the steps. It includes the parallax of a translation.
        moments, normal = rays0.T @ rays1, len(rays0) * np.eye(3) - rays0.T @ rays0
        image_rate = np.linalg.solve(normal + 1e-9 * np.eye(3), (moments - moments.T)[(1, 2, 0), (2, 0, 1)]) / seconds
        gyro_rate = cv2.Rodrigues(rotation)[0].ravel() / seconds
        self._rates.append(np.concatenate([image_rate, gyro_rate]))

        image_speed, gyro_speed = np.linalg.norm(rays1 - rays0, axis=1).mean() / seconds, np.linalg.norm(gyro_rate)
        self._excess_count = self._excess_count + 1 if gyro_speed - MAX_BIAS > EXCESS_RATIO * image_speed else 0
        self._consistent_count += 1
        if self._excess_count >= EXCESS_FRAMES:
            self._consistent_count = 0
            self.fault = (
                f"the gyroscope turns the camera by {gyro_speed:.2f} rad/s, but the images move by {image_speed:.2f} "
                "rad/s. Its angular velocity must be in rad/s, not in degrees per second"
            )
        elif self._is_acceleration_inconsistent():
            self._consistent_count = 0
            self.fault = self.fault or (
                "the gyroscope's rotation contradicts the images. Check that it is in rad/s, and check the camera's "
                "pose to the IMU and the time shift"
            )
        elif self._consistent_count >= HISTORY_FRAMES:
            self.fault = None

    def _is_acceleration_inconsistent(self) -> bool:
        """Bias and parallax change slowly, so a correct gyroscope explains most changes of the images' rate."""
        if len(self._rates) < MIN_COMPARED_FRAMES:
            return False
        changes = np.diff(np.array(self._rates), axis=0)
        residual, total = np.linalg.norm([changes[:, :3] - changes[:, 3:], changes[:, :3]], axis=2).mean(1)
        return bool(residual > MAX_RESIDUAL_RATIO * total + RATE_NOISE)
