"""Alignments. An alignment is a (3, 3) map from image 0 to image 1 that lays one picture over the other.

It is fitted to a pair's rough matches, or gathered over a fixed rig's frames.
"""

from dataclasses import replace

import cv2
import numpy as np

from coreMatch_ros.geometry.transforms import local_scale, transform, translation
from coreMatch_ros.geometry.verification import Model, fit
from coreMatch_ros.imaging.view import CELL, Picture, Size, View, grid_points, warped_view
from coreMatch_ros.matching import thresholds
from coreMatch_ros.matching.result import Candidates, Matches, Status


def rough_alignment(candidates: Candidates, picture1: Picture) -> np.ndarray | None:
    """The alignment that most of the better half of the candidates agree on, unless it is absurd.

    It is a homography where they fit one whose horizon is far outside the image, and affine otherwise.
    """
    likely = candidates[candidates.confidence > 0]  # the others end off the image
    if len(likely) < thresholds.ALIGNMENT_SUPPORT:
        return None
    likely = likely.best_first()[: max(thresholds.ALIGNMENT_MATCHES, len(likely) // 2)]

    tolerance = thresholds.ALIGNMENT_TOLERANCE * float(np.hypot(*picture1.size))
    affine, inliers = cv2.estimateAffine2D(likely.points0, likely.points1, ransacReprojThreshold=tolerance)
    if affine is None or inliers.sum() < thresholds.ALIGNMENT_SUPPORT or is_absurd(affine):
        return None

    plane = fit(Model.HOMOGRAPHY, likely.points0, likely.points1, tolerance / thresholds.PLANE_TIGHTENING)
    is_planar = plane.inliers.sum() >= max(thresholds.PLANE_SUPPORT, thresholds.PLANE_SHARE * len(likely))
    if is_planar and horizon_is_far(plane.matrix, picture1.size):
        return plane.matrix
    return np.vstack([affine, [0, 0, 1]])


def off_planes(candidates: Candidates, alignments: list[np.ndarray], view1: View) -> Candidates:
    """Those that none of the alignments explains."""
    tolerance = thresholds.ALIGNMENT_TOLERANCE * float(np.hypot(*view1.picture.size))
    for alignment in alignments:
        distance = np.linalg.norm(transform(alignment, candidates.points0) - candidates.points1, axis=1)
        candidates = candidates[distance > tolerance]
    return candidates


def is_absurd(affine: np.ndarray) -> bool:
    """Whether a (2, 3) map mirrors the picture, or squashes it more than a change of viewpoint does."""
    if not np.isfinite(affine).all():
        return True
    longest, shortest = np.linalg.svd(affine[:, :2], compute_uv=False)
    mirrored = np.linalg.det(affine[:, :2]) <= 0
    return bool(mirrored or longest > thresholds.MAX_TILT * shortest)


def horizon_is_far(homography: np.ndarray, size1: Size) -> bool:
    """Whether all corners of image 1 lie on one side of the plane's horizon, and at comparable depths."""
    width, height = size1
    corners = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]])
    depths = corners @ np.linalg.inv(homography)[2]
    on_one_side = depths.min() * depths.max() > 0
    return bool(on_one_side and np.abs(depths).max() < thresholds.MAX_PERSPECTIVE * np.abs(depths).min())


def aligned_views(view0: View, view1: View, alignment: np.ndarray) -> list[View] | None:
    """Two views in which the shared part fills the canvas, shaped as the closer picture sees it; None if it is tiny."""
    between_canvases = view1.to_canvas @ alignment @ view0.to_original
    shared = shared_cells(view0, view1, alignment)
    first_is_closer = len(shared) > 0 and np.median(local_scale(between_canvases, shared)) <= 1
    if first_is_closer:
        return framed(view0, view1, alignment)
    swapped = framed(view1, view0, np.linalg.inv(alignment))
    return None if swapped is None else swapped[::-1]


def shared_cells(view: View, other: View, to_other: np.ndarray) -> np.ndarray:
    """(M, 2) centres, on its canvas, of the view's cells that the other picture shows."""
    cells = grid_points(view.canvas_size, CELL)[view.usable_cells.ravel()]
    return cells[other.picture.contains(transform(to_other @ view.to_original, cells))]


def framed(close: View, wide: View, close_to_wide: np.ndarray) -> list[View] | None:
    """The close view zoomed in on what both show, and the wide one warped onto it."""
    shared = shared_cells(close, wide, close_to_wide)
    if len(shared) < thresholds.ALIGNMENT_SUPPORT:
        return None
    low, high = shared.min(0) - CELL / 2, shared.max(0) + CELL / 2
    size = np.array(close.canvas_size)
    zoom = min((size / (high - low)).min(), thresholds.MAX_MAGNIFICATION * close.pixel_size)
    if zoom > thresholds.MIN_ZOOM:
        zoom_in = translation(*(size - 1) / 2) @ np.diag([zoom, zoom, 1]) @ translation(*-(low + high) / 2)
        close = warped_view(close.picture, zoom_in @ close.to_canvas, close.canvas_size)
    return [close, warped_view(wide.picture, close.to_canvas @ np.linalg.inv(close_to_wide), close.canvas_size)]


class RigAligner:
    """Gathers a fixed rig's matches over many frames into one steady alignment, as for laying thermal over colour.

    Each frame gives its best match in each cell of a grid, so that parts of the view that seldom match still count.
    """

    GRID = 12  # cells along each side of image 0
    FRAMES_KEPT = 24  # in each cell, so that a rig that was knocked is followed within this many frames
    TOLERANCE = 0.005  # of image 1's diagonal: room for parallax, and for edges that differ between the bands
    RECORD = np.dtype([("point0", "f4", 2), ("point1", "f4", 2), ("confidence", "f4"), ("sigma", "f4")])

    def __init__(self) -> None:
        self._sizes: list[Size] = []
        self._records = np.full((self.GRID * self.GRID, self.FRAMES_KEPT), np.nan, self.RECORD)  # newest first

    def add(self, matches: Matches, sizes: list[Size]) -> Matches | None:
        """The gathered matches with their homography; None if this frame adds nothing."""
        if sizes != self._sizes:
            self._sizes = sizes
            self._records[:] = np.nan
        if matches.status != Status.OK or not matches.inliers.any():
            return None
        self._keep_best_in_each_cell(matches)

        gathered = self._records[np.isfinite(self._records["confidence"])]
        gathered = gathered[np.argsort(-gathered["confidence"])]
        points0, points1 = gathered["point0"].copy(), gathered["point1"].copy()
        inliers = fit(Model.HOMOGRAPHY, points0, points1, self.TOLERANCE * float(np.hypot(*sizes[1]))).inliers
        if inliers.sum() < 4:
            return None
        alignment, _ = cv2.findHomography(points0[inliers], points1[inliers])  # least squares, which is steadier
        if alignment is None:
            return None
        return replace(
            matches,
            points0=points0,
            points1=points1,
            confidence=gathered["confidence"].copy(),
            sigma=gathered["sigma"].copy(),
            inliers=inliers,
            model=Model.HOMOGRAPHY,
            matrix=alignment,
        )

    def _keep_best_in_each_cell(self, matches: Matches) -> None:
        inliers = np.flatnonzero(matches.inliers)
        column, row = (matches.points0[inliers] * self.GRID / self._sizes[0]).astype(int).T
        cells, first_in_cell = np.unique(row * self.GRID + column, return_index=True)
        best = inliers[first_in_cell]  # matches come with the most confident first
        self._records[cells, 1:] = self._records[cells, :-1]
        newest = self._records[:, 0]
        newest["point0"][cells] = matches.points0[best]
        newest["point1"][cells] = matches.points1[best]
        newest["confidence"][cells] = matches.confidence[best]
        newest["sigma"][cells] = matches.sigma[best]
