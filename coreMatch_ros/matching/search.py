"""Ways to an alignment for a pair in which the first pass found nothing.

A pass is dear, and most such pairs are unrelated. So turns are tried on the encoder's features alone, and SIFT is
asked, and only then are a few zooms and tilts guessed.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from coreMatch_ros.geometry.transforms import scaling, transform, translation
from coreMatch_ros.imaging.keypoints import sift
from coreMatch_ros.imaging.view import GLOBAL_CELL, MIN_WORKING_PIXELS, Picture, View, grid_points, warped_view
from coreMatch_ros.matching import thresholds
from coreMatch_ros.matching.alignment import is_absurd
from coreMatch_ros.matching.inference import Inference
from coreMatch_ros.matching.overlays import Overlays
from coreMatch_ros.matching.result import Candidates

GUESS_CANVAS = (320, 320)  # small, because a guess only has to show promise; square, because it may turn the picture
PLANE_PX = 13.0  # on a canvas: how far from a plane a rough match may lie
SAME = np.eye(2)
MIRRORS = [np.diag([1.0, -1.0]), np.diag([-1.0, 1.0])]  # by the axis of the upright array
QUARTER_TURN = np.array([[0.0, -1.0], [1.0, 0.0]])
TILT = 3**0.5
WIDER, NARROWER = np.diag([TILT, 1]), np.diag([1 / TILT, 1])
TALLER, SHORTER = np.diag([1, TILT]), np.diag([1, 1 / TILT])

# Linear maps for the two pictures. The network covers the range between one guess and the next.
ZOOMS = [(2.5 * SAME, SAME), (SAME, 2.5 * SAME)]
FAR_ZOOMS = [(3.5 * SAME, 0.8 * SAME), (0.8 * SAME, 3.5 * SAME)]
TILTS = [(WIDER, NARROWER), (NARROWER, WIDER), (TALLER, SHORTER), (SHORTER, TALLER)]


def turned_matches(inference: Inference, views: list[View], overlays: Overlays) -> Candidates:
    turns = [np.linalg.matrix_power(QUARTER_TURN, turn) for turn in (1, 2, 3)]
    best = max(feature_matches(inference, views, turns, overlays), key=len)
    return best if len(best) >= thresholds.FEATURE_MATCHES else Candidates.empty()


def feature_matches(
    inference: Inference, views: list[View], linears: list[np.ndarray], overlays: Overlays
) -> list[Candidates]:
    """For each (2, 2) map of picture 1: the cells on one plane whose encoder's features are each other's nearest."""
    small = [guessed_view(views[0].picture, SAME), *(guessed_view(views[1].picture, linear) for linear in linears)]
    cells, features = [], []
    for view, cell_features in zip(small, inference.cell_features(small), strict=True):
        usable = view.picture.contains(view.global_cells())
        if not usable.any():
            return [Candidates.empty() for _ in linears]
        centred = cell_features[usable] - cell_features[usable].mean(0)
        cells.append(grid_points(GUESS_CANVAS, GLOBAL_CELL)[usable])
        features.append(centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-6))

    found = []
    for view, other_cells, other_features in zip(small[1:], cells[1:], features[1:], strict=True):
        scores = features[0] @ other_features.T
        nearest = scores.argmax(1)
        mutual = scores.argmax(0)[nearest] == np.arange(len(nearest))
        found.append(on_one_plane([small[0], view], cells[0][mutual], other_cells[nearest[mutual]], overlays))
    return found


def sift_matches(views: list[View], overlays: Overlays, in_detail: bool) -> Candidates:
    """SIFT's matches on one plane. It sees the canvases `in_detail`, or else at a guess's area."""
    scale = 1.0 if in_detail else min(1.0, (MIN_WORKING_PIXELS / views[0].pixel_count) ** 0.5)
    found = sift(*(cv2.resize(view.canvas, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for view in views))
    # Many keypoints may choose one partner, and would all fit a map that shrinks the picture to a point.
    once = np.sort(np.unique(np.rint(found[1]), axis=0, return_index=True)[1])
    points0, points1 = (transform(scaling(1 / scale, 1 / scale), points[once]) for points in found)
    fitting = on_one_plane(views, points0, points1, overlays)
    return fitting if len(fitting) >= thresholds.SIFT_MATCHES else Candidates.empty()


def on_one_plane(views: list[View], points0: np.ndarray, points1: np.ndarray, overlays: Overlays) -> Candidates:
    """Those of the (N, 2) matches between the two canvases that are on no overlay, and fit one affine map."""
    ones = np.ones(len(points0))
    originals = transform(views[0].to_original, points0), transform(views[1].to_original, points1)
    matches = Candidates(*originals, ones, PLANE_PX * views[0].pixel_size * ones, PLANE_PX * views[1].pixel_size * ones)
    rows, best = np.flatnonzero(~overlays.cover(matches)), Candidates.empty()
    if len(rows) < thresholds.ALIGNMENT_SUPPORT:
        return best
    # A similarity needs only two right matches, so it is found where there are too few for an affine map.
    for estimate in (cv2.estimateAffinePartial2D, cv2.estimateAffine2D):
        affine, inliers = estimate(points0[rows], points1[rows], ransacReprojThreshold=PLANE_PX, maxIters=3000)
        if affine is not None and not is_absurd(affine) and inliers.sum() > len(best):
            best = matches[rows[inliers.ravel() > 0]]
    return best


def guesses(views: list[View], thorough: bool) -> Iterator[list[View]]:
    """The two pictures under each guess in turn, the likeliest first."""
    squeeze = np.log(upright_edge_ratio(views[0]) / upright_edge_ratio(views[1]))
    likely_tilt = 0 if squeeze > 0 else 1
    chosen = [TILTS[likely_tilt]] if thorough or abs(squeeze) > np.log(thresholds.SQUEEZED) else []
    chosen += ZOOMS
    if thorough:
        chosen += FAR_ZOOMS + TILTS[:likely_tilt] + TILTS[likely_tilt + 1 :]
    for linear0, linear1 in chosen:
        yield [guessed_view(views[0].picture, linear0), guessed_view(views[1].picture, linear1)]


def upright_edge_ratio(view: View) -> float:
    """Upright edges' strength over level ones'. It rises as a wall is seen more from the side."""
    along_x, along_y = (cv2.norm(cv2.Sobel(view.half, cv2.CV_32F, *order)) for order in ((1, 0), (0, 1)))
    return (along_x + 1) / (along_y + 1)


def guessed_view(picture: Picture, linear: np.ndarray) -> View:
    """The upright picture through the (2, 2) map, about its centre."""
    matrix = np.eye(3)
    scale = (MIN_WORKING_PIXELS / np.prod(picture.size)) ** 0.5
    matrix[:2, :2] = scale * linear @ np.linalg.matrix_power(QUARTER_TURN, picture.quarter_turns)
    from_picture_centre = translation(*(1 - np.array(picture.size)) / 2)
    to_canvas_centre = translation(*(np.array(GUESS_CANVAS) - 1) / 2)
    return warped_view(picture, to_canvas_centre @ matrix @ from_picture_centre, GUESS_CANVAS)
