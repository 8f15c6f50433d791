"""Finds tracks on something that is fixed to the camera: a sensor's pattern, a ghost, a projector's dots, a bonnet.

Such a pattern cancels in the difference of two frames, and the scene behind it does not. So the pixels around a track
on it change in a way that its motion does not explain, where those of a camera at rest change only by noise.
"""

import numpy as np

from coreMatch_ros.engines.track_runner import PatchResiduals
from coreMatch_ros.network.filters import SMOOTHING_SIGMA_PX
from coreMatch_ros.tracking.frame_context import CameraFrame, estimate_noise
from coreMatch_ros.tracking.outlier_rejection import view_shares

# In working pixels. The constants were fitted on the synthetic faults of test/test_tracker_trust.py.
STILL_PX = 0.5  # in a step
RIGID_PX = 0.3  # a track that never moves further, while most tracks move by CLEAR_MOTION_PX, is fixed to the camera
CLEAR_MOTION_PX = 1.5
MAX_AFFECTED_STEP_PX = 8.0  # a pattern can stop a track or shorten its step, but not one that is longer than this
MAX_ERROR_PX = 1.0

# The residual variance that a track's motion may leave, as ratios to these variances.
CHANGE_RATIO = 0.15
NOISE_RATIO = 2.0
CONTRAST_RATIO = 0.01  # for compression, and for errors of interpolation
# Demosaicing and compression blur noise, so that more of it outlasts smoothing. The lowest residuals show how much.
LOW_QUANTILE, LOW_TO_MEDIAN, MAX_NOISE_OVER_WHITE = 0.1, 1.2, 10.0
STATIC_DETAIL_RATIO = 0.2  # with this much of a window's fine detail in both frames, the detail is not noise
FULL_VIEW_RATIO = 0.3  # with more of the tracks in doubt, a pattern lies over the whole view


def find_pattern_tracks(residuals: PatchResiduals, steps: np.ndarray, white: float) -> np.ndarray:
    """(N,) which of the `steps` (N,), in working pixels, a fixed pattern has stopped or deflected.

    `white` is from `estimate_difference_noise`.
    """
    moved = residuals.moved_variance
    low_residual = np.sort(moved)[int(LOW_QUANTILE * (len(moved) - 1))]
    noise = min(max(LOW_TO_MEDIAN * low_residual, white), MAX_NOISE_OVER_WHITE * white)
    explained = CHANGE_RATIO * residuals.static_variance
    is_unexplained = moved > explained + NOISE_RATIO * noise + CONTRAST_RATIO * residuals.contrast

    # Smoothing hides a fine pattern. It shows as detail that stays in place while the track moves on.
    min_detail = np.maximum(residuals.moved_detail, STATIC_DETAIL_RATIO * residuals.detail_energy)
    has_static_detail = (steps > STILL_PX) & (residuals.static_detail > min_detail)

    is_short = steps < MAX_AFFECTED_STEP_PX
    if (is_short & (is_unexplained | has_static_detail)).mean() <= FULL_VIEW_RATIO:
        return is_unexplained & (steps < STILL_PX)
    # Under a pattern, a step counts only if it explains the change, and leaves too little to hide an error in.
    return is_short & ((moved >= explained) | (moved >= MAX_ERROR_PX**2 * residuals.min_shift_variance))


def find_rigid_tracks(trails: np.ndarray, points: np.ndarray, pixel_size: float) -> np.ndarray:
    """(N,) which tracks stood still through their (N, K, 2) `trails`, while most others moved, as on a bonnet."""
    offsets = trails - points[:, None]
    distances = np.hypot(offsets[..., 0], offsets[..., 1]) / pixel_size  # (N, K); NaN before a track's creation
    is_still = ~(distances > RIGID_PX).any(1)
    if not is_still.any():
        return is_still
    # By area, as an object that passes a camera at rest may hold most of the tracks.
    areas, is_known = view_shares(points), np.isfinite(distances)
    has_view_moved = areas @ (distances > CLEAR_MOTION_PX) > areas @ is_known / 2  # (K,)
    return is_still & (is_known & has_view_moved).any(1)


def estimate_difference_noise(previous: CameraFrame, current: CameraFrame) -> float:
    """The variance that white noise would leave between two smoothed canvases."""
    deviation = estimate_noise(previous.read("noise") - current.read("noise"))
    pixels_averaged = 4 * np.pi * (SMOOTHING_SIGMA_PX * current.view.pixel_size) ** 2
    return max(deviation, 1.0) ** 2 / max(pixels_averaged, 1.0)
