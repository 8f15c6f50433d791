"""Detects a stereo camera whose images are older than their timestamps say.

Its image motion then repeats the other camera's after a delay. That shows whenever the motion changes, and needs no
calibration. At a constant velocity a delay cannot be told from an error in the extrinsics.
"""

from collections import deque

import numpy as np

from coreMatch_ros.geometry.verification import MIN_POINTS

# Fitted on euroc_mh01, with either camera delayed by 0 to 3 frames.
MAX_LAG_FRAMES = 4
LAGS_FRAMES = np.arange(1, 4 * MAX_LAG_FRAMES + 1) / 4
MIN_STEP_COUNT, MAX_STEP_COUNT = 8, 20  # that are compared, after MAX_LAG_FRAMES of history
MAX_RESIDUAL_RATIO = 0.5  # of the better hypothesis to the other, for the decision to change
MIN_RESIDUAL_PX = 0.1  # working pixels that the rejected hypothesis must leave unexplained


class LagDetector:
    def __init__(self) -> None:
        self.lag_seconds = 0.0  # positive if camera 1 lags, and negative if camera 0 does
        self._steps: deque[np.ndarray] = deque(maxlen=MAX_STEP_COUNT + MAX_LAG_FRAMES)  # seconds, x0, y0, x1, y1
        self._previous = np.zeros(0, np.int64), np.zeros((0, 4)), 0.0

    def add_frame(self, stamp: float, ids: np.ndarray, pairs: np.ndarray) -> None:
        """`pairs` (N, 4) are canvas pixels in both cameras, for ascending `ids` (N,)."""
        (previous_ids, previous_pairs, previous_stamp), self._previous = self._previous, (ids, pairs, stamp)
        _, old, new = np.intersect1d(previous_ids, ids, assume_unique=True, return_indices=True)
        if len(new) < MIN_POINTS:
            self._steps.clear()
            return
        # The interquartile mean, ranked by the change of disparity, so that both cameras average the same tracks.
        steps = pairs[new] - previous_pairs[old]
        order = np.argsort(steps[:, 2:] - steps[:, :2], axis=0)[len(new) // 4 : -(len(new) // 4)]
        mean_steps = steps[np.tile(order, 2), np.arange(4)].mean(0)
        self._steps.append(np.append(stamp - previous_stamp, mean_steps))

    def update_decision(self) -> None:
        """`lag_seconds` keeps its value while the motion is too uniform to decide."""
        if len(self._steps) < MIN_STEP_COUNT + MAX_LAG_FRAMES:
            return
        history = np.cumsum([np.zeros(5), *self._steps], 0)
        times, paths = history[:, 0], (history[:, 1:3], history[:, 3:])
        lags = np.append(0, LAGS_FRAMES) * np.diff(times).min()
        residuals = np.concatenate([compute_residuals(times, *ordered, lags) for ordered in (paths, paths[::-1])])
        signed_lags = np.concatenate([lags, -lags])
        best, current = residuals.argmin(), np.abs(signed_lags - self.lag_seconds).argmin()
        if residuals[current] > max(MIN_RESIDUAL_PX, residuals[best] / MAX_RESIDUAL_RATIO):
            self.lag_seconds = float(signed_lags[best])


def compute_residuals(times: np.ndarray, leading: np.ndarray, lagging: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """(L,) mean distance between the steps of the (T, 2) paths, with `leading` delayed by each of `lags` (L,)."""
    delayed_times = times[MAX_LAG_FRAMES:] - lags[:, None]
    delayed = np.stack([np.interp(delayed_times, times, axis) for axis in leading.T], 2)
    differences = np.diff(lagging[MAX_LAG_FRAMES:] - delayed, axis=1)
    return np.linalg.norm(differences - differences.mean(1, keepdims=True), axis=2).mean(1)
