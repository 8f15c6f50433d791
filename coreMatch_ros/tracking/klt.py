"""Rough motion between two canvases by pyramidal Lucas-Kanade, on the host."""

from dataclasses import dataclass

import cv2
import numpy as np

from coreMatch_ros.engines.track_runner import TrackRunner
from coreMatch_ros.tracking.frame_context import CameraFrame

WINDOW_SIZE = (16, 16)  # OpenCV's vector code takes whole multiples of 8
PYRAMID_LEVELS = 3
TERMINATION = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.03)  # template alignment does the rest
MIN_EIGENVALUE = 1e-5  # a tenth of OpenCV's default, as template alignment judges faint windows
MAX_CYCLE_ERROR_PX = 1.0
MAX_PREDICTION_ERROR_PX = 3.0  # a point this far from its prediction may have slipped by a period of bricks or tiles
MAX_RESIDUAL_RATIO = 1.5  # so it takes a position near the prediction, unless its residual is this much larger there


@dataclass(frozen=True)
class KltResult:
    points: np.ndarray  # (N, 2); where one is not `found`, its neighbours' prediction
    found: np.ndarray  # (N,) bool
    zoom: float  # the ratio by which most points' surroundings grew, less 1


def track_points(
    runner: TrackRunner, source: CameraFrame, target: CameraFrame, points: np.ndarray, predictions: np.ndarray
) -> KltResult:
    """Tracks (N, 2) canvas points from their `predictions`. Of positions that look alike, the predicted one wins."""
    images = normalise_images(source, target)
    moved, residuals = run_lucas_kanade(*images, points, predictions, PYRAMID_LEVELS)

    def retry_near(expected: np.ndarray, is_eligible: np.ndarray) -> None:
        is_far = np.linalg.norm(moved - expected, axis=1) > MAX_PREDICTION_ERROR_PX
        rows = np.flatnonzero(is_eligible & (np.isinf(residuals) | is_far))
        if len(rows):
            retried, retried_residuals = run_lucas_kanade(*images, points[rows], expected[rows], 0)
            is_better = retried_residuals < MAX_RESIDUAL_RATIO * residuals[rows]
            moved[rows[is_better]], residuals[rows[is_better]] = retried[is_better], retried_residuals[is_better]

    found = np.isfinite(residuals)
    if not found.any():
        return KltResult(predictions, found, 0.0)
    retry_near(predictions, found)
    from_neighbours, affines = runner.fit_local_motion(points, moved, found)
    retry_near(from_neighbours, np.ones_like(found))
    found = np.isfinite(residuals)
    zoom = float(np.median(affines[:, 0, 0] + affines[:, 1, 1])) / 2 - 1
    return KltResult(np.where(found[:, None], moved, from_neighbours), found, zoom)


def normalise_images(source: CameraFrame, target: CameraFrame) -> tuple[np.ndarray, np.ndarray]:
    """Both canvases less their local mean, and at one contrast: Lucas-Kanade takes either change for motion."""
    gain = float(target.read("statistics")[1]) / max(float(source.read("statistics")[1]), 1e-3)
    return (
        cv2.addWeighted(source.canvas, gain, source.local_mean, -gain, 128),
        cv2.addWeighted(target.canvas, 1, target.local_mean, -1, 128),
    )


def run_lucas_kanade(
    image0: np.ndarray, image1: np.ndarray, points: np.ndarray, predictions: np.ndarray, levels: int
) -> tuple[np.ndarray, np.ndarray]:
    """Where (N, 2) points go, and (N,) their windows' residuals, which are infinite unless cycle-consistent."""

    def run_one_way(*images_and_points: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
        first, second, starts, ends = images_and_points
        moved, status, residuals = cv2.calcOpticalFlowPyrLK(
            first, second, starts.astype(np.float32), ends.astype(np.float32), winSize=WINDOW_SIZE, maxLevel=levels,
            criteria=TERMINATION, flags=cv2.OPTFLOW_USE_INITIAL_FLOW, minEigThreshold=MIN_EIGENVALUE,
        )  # fmt: skip
        return moved.astype(float), np.where(status, residuals, np.inf).ravel()

    moved, forward = run_one_way(image0, image1, points, predictions, levels=levels)
    returned, backward = run_one_way(image1, image0, moved, points, levels=min(levels, 1))
    is_consistent = np.isfinite(backward) & (np.linalg.norm(returned - points, axis=1) < MAX_CYCLE_ERROR_PX)
    return moved, np.where(is_consistent, forward, np.inf)
