"""Where every pixel of image 0 lies in image 1, for a pair that has matched."""

from dataclasses import replace

import cv2
import numpy as np

from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.canvas import upsample_cells
from coreMatch_ros.geometry.transforms import transform, translation
from coreMatch_ros.geometry.verification import Model, fit
from coreMatch_ros.imaging.view import CELL, Picture
from coreMatch_ros.matching import thresholds
from coreMatch_ros.matching.coarse_flow import CoarseFlow
from coreMatch_ros.matching.result import Candidates

FAR_PX = 1e5  # a place near an alignment's horizon has no bound


def dense_map(
    engine: Engine, fields: list[tuple[CoarseFlow, CoarseFlow]], found: Candidates
) -> tuple[np.ndarray, np.ndarray]:
    """(H, W, 2) float32 pixels of image 1, and (H, W) whether each is valid. Each is from the best look that has it."""
    tolerance = thresholds.FLAT_SIGMAS * float(np.median(found.sigma1))
    plane = main_plane(found, tolerance)
    maps = (
        at_pixels(engine, field, back, flattened(corrected(field, found), plane, tolerance)) for field, back in fields
    )
    points1, valid = next(maps)
    for other_points1, other_valid in maps:
        cv2.copyTo(other_points1, (other_valid & ~valid).view(np.uint8), points1)
        valid |= other_valid
    return points1, valid


def corrected(field: CoarseFlow, found: Candidates) -> Candidates:
    """The cells, less the field's error at the matches around them. That varies slowly, and they are more precise."""
    starts = transform(field.source.to_canvas, found.points0)
    errors = transform(field.target.to_canvas, found.points1) - field.moved(starts)
    rows, columns = field.flow.shape[:2]
    column, row = np.floor((starts + 0.5) / CELL).T
    usable = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
    usable &= np.linalg.norm(errors, axis=1) < thresholds.SLOW_ERROR_PX

    sums = np.zeros((rows, columns, 3))  # of the weighted errors, and of the weights
    weighted = np.column_stack([errors, np.ones(len(found))]) * found.confidence[:, None]
    np.add.at(sums, (row[usable].astype(int), column[usable].astype(int)), weighted[usable])
    sums = cv2.GaussianBlur(sums, (0, 0), thresholds.SLOW_ERROR_CELLS).reshape(-1, 3)
    targets = field.targets + sums[:, :2] / (sums[:, 2:] + thresholds.FIELD_WEIGHT)
    return replace(field.cells, points1=transform(field.target.to_original, targets))


def main_plane(found: Candidates, tolerance: float) -> np.ndarray | None:
    """The homography that most of the matches fit, if there is one."""
    inliers = fit(Model.HOMOGRAPHY, found.points0, found.points1, tolerance).inliers
    if inliers.mean() < thresholds.FLAT_SHARE:
        return None
    return cv2.findHomography(found.points0[inliers], found.points1[inliers])[0]  # least squares, which is more precise


def flattened(cells: Candidates, plane: np.ndarray | None, tolerance: float) -> np.ndarray:
    """(N, 2) the cells' places in image 1. Those within noise of the plane move onto it, as it averages that out."""
    if plane is None:
        return cells.points1
    to_plane = transform(plane, cells.points0) - cells.points1
    pull = 1 / (1 + (np.linalg.norm(to_plane, axis=1, keepdims=True) / tolerance) ** 4)
    pull[cells.confidence < thresholds.VALID_CONFIDENCE] = 1  # or these would drag the valid pixels beside them astray
    return cells.points1 + np.nan_to_num(pull * to_plane)


def at_pixels(
    engine: Engine, field: CoarseFlow, back: CoarseFlow, cell_points1: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `dense_map`, for one look. The field's confidence falls to nothing where image 1 hides the place."""
    rows, columns = field.flow.shape[:2]
    picture0, picture1 = field.source.picture, field.target.picture
    to_grown = translation(CELL, CELL) @ field.source.to_canvas

    def spread(values: np.ndarray, zero_outside: bool) -> np.ndarray:
        """From cells to image 0's pixels. One more cell all round carries each slope on to the canvas's edge."""
        cells = np.nan_to_num(values).clip(-FAR_PX, FAR_PX).astype(np.float32).reshape(rows, columns, -1)
        grown = np.pad(cells, ((1, 1), (1, 1), (0, 0)), "reflect", reflect_type="odd")
        return upsample_cells(engine, grown, to_grown, picture0.size, zero_outside)

    agreement = 2 - back.return_misses(field.cells) / thresholds.CELL_AGREEMENT_PX
    trust = np.minimum(field.confidence / thresholds.VALID_CONFIDENCE, agreement).clip(0, 2)  # 1 at either limit
    points1 = spread(cell_points1, zero_outside=False)
    valid = (spread(trust, zero_outside=True) > 1) & shows(picture1, points1)
    return points1, valid if picture0.mask is None else valid & (picture0.mask != 0)


def shows(picture: Picture, points: np.ndarray) -> np.ndarray:
    """(H, W) whether each of (H, W, 2) is on the picture, and takes nothing from a masked pixel."""
    width, height = picture.size
    inside = cv2.inRange(points, (-0.5, -0.5), (width - 0.5, height - 0.5)) > 0
    if picture.mask is None:
        return inside
    masked = (picture.mask == 0).astype(np.float32)
    return inside & (cv2.remap(masked, points, None, cv2.INTER_LINEAR) == 0)
