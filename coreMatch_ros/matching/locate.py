"""Finds the caller's own points in a pair that has matched.

Matches lie where matching is easiest. These points lie anywhere, and may be hidden, so each one is checked on its own.
"""

import numpy as np

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.imaging.view import View
from coreMatch_ros.matching import thresholds
from coreMatch_ros.matching.inference import Inference
from coreMatch_ros.matching.overlap import Overlap
from coreMatch_ros.matching.result import FoundPoints, Matches


def locate(
    inference: Inference, matches: Matches, overlap: Overlap | None, points0: np.ndarray, settings: MatcherSettings
) -> FoundPoints:
    """Each of (N, 2) original pixels is taken from the best look that is sure of it."""
    result = FoundPoints.nothing(len(points0), matches)
    if overlap is None or not len(points0):
        return result
    usual = float(np.median(overlap.found.confidence))
    needed = max(thresholds.FOUND_CONFIDENCE, thresholds.FOUND_OF_USUAL * usual**2, settings.min_confidence)

    for field, back in overlap.fields(inference, settings):
        rows = np.flatnonzero(~result.found & is_shown(field.source, points0))
        if len(rows):  # refining is the dear part, and never raises a confidence
            rows = rows[field.at(field.confidence, points0[rows]) > needed]
        if not len(rows):
            continue
        there = inference.refine_points(field, points0[rows])
        sure = (there.confidence > needed) & (back.return_misses(there) < thresholds.FOUND_RETURN_PX)
        is_alike = field.at(field.correlation, there.points0) > thresholds.FOUND_ALIKE
        sure &= is_alike | (there.confidence > thresholds.FOUND_UNSEEN)
        sure &= overlap.errors(there) < thresholds.FOUND_SLACK * settings.inlier_threshold_px
        rows, there = rows[sure], there[sure]
        result.found[rows], result.points1[rows] = True, there.points1
        result.confidence[rows], result.sigma[rows] = there.confidence, thresholds.CHOSEN_SIGMA_SCALE * there.sigma1
    return result


def is_shown(view: View, points: np.ndarray) -> np.ndarray:
    """(N,) whether each original pixel is on the picture and on the canvas, which may hold only a part of it."""
    shown = view.picture.contains(points)
    shown[shown] = view.is_on_canvas(transform(view.to_canvas, points[shown]), margin=-0.5)
    return shown
