"""A CPU's shortcut for easy pairs: a pass at low resolution, whose flow then guides the alignment of corners at
the working size.

Any doubt leaves the pair to the full-size pass, so the cascade never rejects a pair itself.
"""

import cv2
import numpy as np

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.engines.queries import make_queries
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.imaging.view import CELL, GLOBAL_CELL, MIN_WORKING_PIXELS, Size, View, downsample, resized_views
from coreMatch_ros.matching import thresholds
from coreMatch_ros.matching.ambiguity import count_interpretations
from coreMatch_ros.matching.coarse_flow import CoarseFlow
from coreMatch_ros.matching.evidence import compute_coverage
from coreMatch_ros.matching.harvest import spread_rows
from coreMatch_ros.matching.inference import Corners, Inference, window_count
from coreMatch_ros.matching.result import Candidates
from coreMatch_ros.network.pair_checks import MIN_CORNER_RESPONSE
from coreMatch_ros.network.selection import CONFIDENT

AREA_RATIO = 4  # of the working size to the low resolution, which is never under MIN_WORKING_PIXELS
MIN_AREA_RATIO = 2.5  # under this, too little time would be saved
THUMBNAIL_MEAN_SIZE = (7, 7)  # thumbnail pixels over which the local mean is removed
THUMBNAIL_SHIFT_RATIO = 0.2  # of each side: the largest shift that is tried
BORDER_PX = 6  # a window must fit inside the canvas


def get_low_resolution(canvas_size: Size) -> int | None:
    """The low resolution's pixel count; None for a canvas that is too small to gain."""
    pixel_count = canvas_size[0] * canvas_size[1]
    low_count = max(MIN_WORKING_PIXELS, pixel_count // AREA_RATIO)
    return low_count if pixel_count >= MIN_AREA_RATIO * low_count else None


def get_low_resolution_views(views: list[View]) -> list[View] | None:
    pixel_count = get_low_resolution(views[0].canvas_size)
    return resized_views([view.picture for view in views], pixel_count) if pixel_count else None


def warm_up_cascade(inference: Inference, views: list[View], settings: MatcherSettings) -> None:
    if low_views := get_low_resolution_views(views):
        inference.warm_up_pairs(low_views, settings, views[0].canvas_size, refine=False)
        with inference.prepare(views[0].canvas_size):
            corners = inference.detect_corners(views[0])
            points = corners.points[:1]
            inference.align_corners(corners, views[1], make_queries(points, points))
        first = inference.match_windows(low_views[0], low_views[1], settings, refine=False)
        inference.count_repeats(first, points)


def match_at_low_resolution(
    inference: Inference, views: list[View], settings: MatcherSettings
) -> tuple[Candidates, int] | None:
    """The matches, and the iterations that ran. None unless the pair is plainly easy."""
    low_views, count = get_low_resolution_views(views), window_count(views[0], settings)
    if low_views is None or settings.iterations == 0 or settings.selection == "mutual":
        return None
    # Two cheap tests keep most pairs that would fail from paying for the low-resolution pass.
    if correlate_thumbnails(views) < thresholds.CASCADE_THUMBNAIL_ZNCC:
        return None
    corners = inference.detect_corners(views[0])
    if (corners.strengths > MIN_CORNER_RESPONSE * 255**2).sum() < thresholds.CASCADE_ALIGNED_RATIO * count:
        return None
    first = inference.match_windows(low_views[0], low_views[1], settings, refine=False)
    if first.mirror_scores.max() >= thresholds.MIRRORING_SUSPECTED:
        return None
    if compute_coverage(first.field) < max(thresholds.CASCADE_COVERAGE, settings.weak_below):
        return None
    matches = align_corners(inference, views, corners, first.field, count)
    if len(matches) < max(thresholds.OVERLAP_INLIERS, thresholds.CASCADE_ALIGNED_RATIO * count):
        return None
    return (matches, first.iterations) if count_interpretations(inference, first, matches.points1) == 1 else None


def correlate_thumbnails(views: list[View]) -> float:
    """The best ZNCC of the two canvases at 1/16 resolution, under a shift."""
    thumbnails = (downsample(view.canvas, GLOBAL_CELL).astype(np.float32) for view in views)
    first, second = (thumbnail - cv2.blur(thumbnail, THUMBNAIL_MEAN_SIZE) for thumbnail in thumbnails)
    rows, columns = (max(1, int(THUMBNAIL_SHIFT_RATIO * side)) for side in first.shape)
    return float(cv2.matchTemplate(second, first[rows:-rows, columns:-columns], cv2.TM_CCOEFF_NORMED).max())


def align_corners(
    inference: Inference, views: list[View], corners: Corners, field: CoarseFlow, count: int
) -> Candidates:
    """Up to `count` corners of the first view, whose windows align near the low-resolution flow's targets."""
    view0, view1 = views
    sources, strengths = corners.points, corners.strengths
    points0 = transform(view0.to_original, sources)
    cells = field.cells_under(points0)
    is_eligible = field.lands & (field.correlation > thresholds.ALIKE) & (field.confidence > CONFIDENT)
    rows = np.flatnonzero(is_eligible[cells] & (strengths > 0) & view0.is_on_canvas(sources, BORDER_PX))
    rows = rows[view0.picture.contains(points0[rows])]
    if not len(rows):
        return Candidates.empty()
    rows = np.sort(rows[spread_rows(sources[rows], strengths[rows], count)])

    targets, affines = predict_targets(views, field, sources[rows])
    queries = make_queries(sources[rows], targets, variance=thresholds.CASCADE_FLOW_VARIANCE, affines=affines)
    aligned = inference.align_corners(corners, view1, queries)
    points1, sigma = transform(view1.to_original, aligned.points), np.hypot(aligned.error, thresholds.SIGMA_FLOOR_PX)
    zncc = aligned.zncc[:, 0].clip(0, 1)
    confidence = field.confidence[cells[rows]] * zncc
    matches = Candidates(points0[rows], points1, confidence, sigma * view0.pixel_size, sigma * view1.pixel_size)
    is_aligned = aligned.is_accepted & (zncc > thresholds.CASCADE_ZNCC) & (aligned.error < thresholds.CASCADE_ERROR_PX)
    return matches[is_aligned & view1.picture.contains(points1)]


def predict_targets(views: list[View], field: CoarseFlow, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the low-resolution flow takes (N, 2) `sources`, and its (N, 2, 2) Jacobians, on the canvases of `views`."""
    to_low, from_low = field.source.to_canvas @ views[0].to_original, views[1].to_canvas @ field.target.to_original
    step = CELL * field.source.pixel_size / views[0].pixel_size
    points = sources[:, None] + step * np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
    moved = transform(from_low, field.moved(transform(to_low, points.reshape(-1, 2)))).reshape(points.shape)
    return moved[:, 0], (moved[:, 1:3] - moved[:, 3:]).transpose(0, 2, 1) / (2 * step)
