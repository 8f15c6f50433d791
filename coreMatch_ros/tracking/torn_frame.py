"""Finds the rows of a torn frame that were not overwritten, and so still show an earlier frame."""

import numpy as np

from coreMatch_ros.geometry.verification import MIN_POINTS

# In working pixels. Fitted on torn frames of euroc_mh01 and kitti_turn.
SAME_POSITION_PX = 0.3
MIN_JUMP_PX = 1.0  # between that position and the one that the track's last step predicts
MARGIN_PX = 12.0  # a template that spans the tear is localised in neither part
MIN_STALE_COUNT = 4
MIN_AGREEMENT = 0.8  # of the tracks in the stale rows must have returned, and of the others must not


def find_stale_rows(trails: np.ndarray, points: np.ndarray, pixel_size: float) -> tuple[float, float] | None:
    """The range of y in which (N, 2) moving `points` are back where one frame of their (N, K, 2) `trails` had them."""
    offsets = trails - points[:, None]
    distances = np.hypot(offsets[..., 0], offsets[..., 1]) / pixel_size  # (N, K); NaN before a track's creation
    has_returned = distances < SAME_POSITION_PX
    jumps = np.hypot(*(2 * offsets[:, 0] - offsets[:, 1]).T) / pixel_size
    is_stale = has_returned & (jumps > MIN_JUMP_PX)[:, None]
    index = int(is_stale.sum(0).argmax())
    if is_stale[:, index].sum() < MIN_STALE_COUNT:
        return None

    # The stale rows reach the top or the bottom. The tear is the split that misclassifies the fewest tracks.
    known = np.flatnonzero(np.isfinite(distances[:, index]))
    for sign in (1, -1):
        order = known[np.argsort(sign * points[known, 1])]
        count = int(np.cumsum(np.where(has_returned[order, index], 1, -1)).argmax()) + 1
        stale, fresh = order[:count], order[count:]
        if (
            len(fresh) >= MIN_POINTS
            and is_stale[stale, index].sum() >= max(MIN_STALE_COUNT, count / 2)
            and has_returned[stale, index].mean() >= MIN_AGREEMENT
            and (distances[fresh, index] > MIN_JUMP_PX).mean() >= MIN_AGREEMENT
        ):
            limit = float(points[fresh[0], 1]) + sign * MARGIN_PX * pixel_size
            return (-np.inf, limit) if sign > 0 else (limit, np.inf)
    return None


def is_in_rows(points: np.ndarray, rows: tuple[float, float]) -> np.ndarray:
    """(N,) for (N, 2) pixels."""
    return (points[:, 1] > rows[0]) & (points[:, 1] < rows[1])
