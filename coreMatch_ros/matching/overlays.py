"""Finds what two pictures share at the same pixels though their scenes differ: captions, logos, bars and borders.

The network matches those with confidence, and carries the match on into the scene. So they are no evidence of overlap.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.imaging.view import CELL, View, downsample
from coreMatch_ros.matching.result import Candidates

# All are for halved canvases.
EDGE_SLOPE = 30.0  # of Sobel's filter
SAME_DIRECTION = 0.97  # the cosine between the two pictures' slopes
SAME_LEVEL = 4  # grey levels, which leaves room for JPEG
SAME_STEP = 0.8  # the weaker slope over the stronger
MIN_EDGE_PIXELS = 60  # chance gives shorter pieces
FLAT_SIDE = 7
MIN_SCENE = 0.2  # the share of the cells that overlays leave free
AT_REST = 0.9  # the correlation of the two pictures beside their overlays


@dataclass(frozen=True)
class Overlays:
    """They are looked for at first use, which an easy pair never comes to."""

    view0: View
    view1: View

    @cached_property
    def cells(self) -> np.ndarray:
        """(H/8, W/8) on or next to an overlay, in both views."""
        halves = self.view0.half, self.view1.half
        shared = shared_edges(*halves) | equal_areas(*halves)
        cells = cv2.dilate(downsample(shared * np.uint8(255), CELL // 2), np.ones((3, 3), np.uint8)) > 0
        return cells & (not at_rest(self.view0, self.view1, ~cells))

    def cover(self, matches: Candidates) -> np.ndarray:
        """(N,) whether either end of a match is on an overlay."""
        covered = np.zeros(len(matches), bool)
        for view, points in zip((self.view0, self.view1), (matches.points0, matches.points1), strict=True):
            cells = np.nan_to_num(transform(view.to_canvas, points) + 0.5) // CELL
            column, row = cells.clip(0, np.array(self.cells.shape[::-1]) - 1).astype(int).T
            covered |= self.cells[row, column]
        return covered


def shared_edges(half0: np.ndarray, half1: np.ndarray) -> np.ndarray:
    """Long edges that lie at the same pixels in both. An opaque overlay makes one side equal, a faint one the step."""
    (x0, y0), (x1, y1) = ((cv2.Sobel(x, cv2.CV_32F, 1, 0), cv2.Sobel(x, cv2.CV_32F, 0, 1)) for x in (half0, half1))
    slope0, slope1 = cv2.magnitude(x0, y0), cv2.magnitude(x1, y1)
    weaker, stronger = np.minimum(slope0, slope1), np.maximum(slope0, slope1)
    parallel = (weaker > EDGE_SLOPE) & (np.abs(x0 * x1 + y0 * y1) > SAME_DIRECTION * slope0 * slope1)
    equal_nearby = cv2.erode(cv2.absdiff(half0, half1), np.ones((3, 3), np.uint8)) <= SAME_LEVEL
    edges = (parallel & (equal_nearby | (weaker > SAME_STEP * stronger))).astype(np.uint8)
    _, piece, statistics, _ = cv2.connectedComponentsWithStats(cv2.dilate(edges, np.ones((2, 2), np.uint8)))
    is_long = statistics[:, cv2.CC_STAT_AREA] >= MIN_EDGE_PIXELS
    is_long[0] = False  # the background
    return is_long[piece]


def equal_areas(half0: np.ndarray, half1: np.ndarray) -> np.ndarray:
    """Patches whose pixels are all the same in both."""
    equal = (cv2.absdiff(half0, half1) <= 1).astype(np.uint8)
    return cv2.morphologyEx(equal, cv2.MORPH_OPEN, np.ones((FLAT_SIDE, FLAT_SIDE), np.uint8)) > 0


def at_rest(view0: View, view1: View, rest: np.ndarray) -> bool:
    """Whether the `rest` (H/8, W/8) of the cells agree too. Then the camera stood still, and all of it is scene."""
    if rest.mean() < MIN_SCENE:
        return True
    means = [downsample(view.half, CELL // 2)[rest].astype(float) for view in (view0, view1)]
    first, second = (x - x.mean() for x in means)
    return bool(abs(first @ second) >= AT_REST * np.linalg.norm(first) * np.linalg.norm(second))
