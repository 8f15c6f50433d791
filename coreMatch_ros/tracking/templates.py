"""The bookkeeping of the tracks' templates, which stay on the device.

A track is measured against its template at every effort, so errors do not add up from frame to frame. The rough
position from Lucas-Kanade or the network enters that measurement as a prior. Along an edge or on a plain surface the
prior's variance therefore carries over to the next frame, and `sigma` grows with it.
"""

from dataclasses import replace

import numpy as np

from coreMatch_ros.engines.track_runner import TrackMeasurements
from coreMatch_ros.tracking.frame_context import CameraFrame
from coreMatch_ros.tracking.table import TrackTable

# In working pixels. Fitted on the sequences of docs/tracking.md.
SIGMA_FLOOR_PX = 0.1  # no position is known better, not even a new track's
HALF_CONFIDENCE_ERROR_PX = 0.8
# A template is replaced before it fails, but never for a track that stays in place, which has nothing new to show.
STALE_ZNCC = 0.98
STALE_RESIDUAL_RATIO = 1.5  # of its residual to the previous frame's, as noise alone is no reason
MIN_SIGNAL_TO_NOISE = 50.0  # of a window's variance, for a change of its appearance to count
STALE_DEFORMATION = 0.2
MIN_TRAVEL_PX = 2.0
LONG_STEP_PX = 20.0  # changes the view so much that the previous frame is always the better template


def get_prior_variance(table: TrackTable, image: CameraFrame) -> np.ndarray:
    """(N,) squared working pixels: how well each track's last position is known, relative to its template."""
    return np.maximum((table.sigma**2 - table.inherited**2) / image.view.pixel_size**2 - SIGMA_FLOOR_PX**2, 0)


def apply_measurements(
    table: TrackTable,
    image: CameraFrame,
    measured: TrackMeasurements,
    confidence: np.ndarray,
    step_sigma: np.ndarray,
    noise_variance: float,
) -> tuple[TrackTable, np.ndarray, np.ndarray]:
    """The tracks one frame on; (N,) which their template or the network's step localised; (N,) which are faint.

    `confidence` (N,) is the network's, and zero where it has not found the track. `step_sigma` (N,) is its error.
    `noise_variance` is what noise leaves between two smoothed frames.
    """
    alignments, residuals, pixel_size = measured.alignments, measured.residuals, image.view.pixel_size
    is_aligned, points = alignments.is_accepted, image.to_original(alignments.points)
    zncc = alignments.zncc.max(1).clip(0, 1)
    # On a plain surface the network errs the same way in every frame, so its errors add, and not their squares.
    error = np.where(is_aligned, alignments.error, np.sqrt(get_prior_variance(table, image)) + step_sigma / pixel_size)

    # A new template of a faint window would be no better than the old one, and would make the drift permanent.
    is_short_step = ((points - table.points) ** 2).sum(1) < (LONG_STEP_PX * pixel_size) ** 2
    is_faint = is_short_step & (residuals.contrast < MIN_SIGNAL_TO_NOISE * noise_variance)
    step_residual = residuals.moved_variance / (2 * residuals.contrast + 1e-3)  # 1 - ZNCC with the previous frame
    has_changed = 1 - zncc > np.maximum(1 - STALE_ZNCC, STALE_RESIDUAL_RATIO * step_residual)
    is_deformed = ((measured.affines - np.eye(2)) ** 2).sum((1, 2)) > STALE_DEFORMATION**2
    has_travelled = ((points - table.template_points) ** 2).sum(1) > (MIN_TRAVEL_PX * pixel_size) ** 2
    is_stale = (
        (has_travelled & is_deformed) | ~is_short_step | (~is_faint & (~is_aligned | (has_travelled & has_changed)))
    )
    certainty = 1 / (1 + (error / HALF_CONFIDENCE_ERROR_PX) ** 4)
    moved = replace(
        table.moved(points),
        affines=measured.affines,
        confidence=np.maximum(is_aligned * zncc * certainty, np.where(is_stale, confidence, confidence * certainty)),
        sigma=np.hypot(table.inherited, np.hypot(error, SIGMA_FLOOR_PX) * pixel_size),
        is_stale=is_stale,
    )
    return moved, is_aligned | (confidence > 0), is_faint


def reset_stale_templates(table: TrackTable, capacity: int, previous_capacity: int) -> TrackTable:
    """The table for a frame that first extracts the stale templates from the previous one.

    Each track gets one of the device's `capacity` rows. The error that it has gathered stays with it.
    """
    is_stale, rows = table.is_stale, table.template_rows.copy()
    if capacity != previous_capacity:
        is_stale, rows = np.ones(len(table), bool), np.arange(len(table))
    is_free = np.ones(capacity, bool)
    is_free[rows[rows >= 0]] = False
    rows[rows < 0] = np.flatnonzero(is_free)[: (rows < 0).sum()]
    return replace(
        table,
        template_rows=rows,
        is_stale=is_stale,
        template_points=np.where(is_stale[:, None], table.points, table.template_points),
        affines=np.where(is_stale[:, None, None], np.eye(2), table.affines),
        inherited=np.where(is_stale & (table.ages > 1), table.sigma, table.inherited),  # a new track's pixel defines it
    )
