"""A pass's coarse flow, downloaded: roughly where each cell of one view lies in the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from coreMatch_ros.engines.stage_runner import DeviceFlow
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.imaging.view import CELL, View, grid_points
from coreMatch_ros.matching.result import Candidates

MAX_REMAP_SIDE = 30000  # OpenCV takes maps of under 32767 pixels a side


@dataclass(frozen=True)
class CoarseFlow:
    """Arrays of N hold the source's cells, row by row."""

    source: View
    target: View
    flow: np.ndarray  # (H/8, W/8, 2) float32, in canvas pixels
    confidence: np.ndarray  # (N,)
    correlation: np.ndarray  # (N,) of edge directions, between each cell's surroundings and its target's
    textured: np.ndarray  # (N,) bool: usable, and with a corner
    on_device: DeviceFlow  # for the refiner

    @classmethod
    def from_outputs(
        cls, source: View, target: View, outputs: Sequence[np.ndarray], on_device: DeviceFlow
    ) -> "CoarseFlow":
        """`outputs` are the flow (1, 2, H/8, W/8), and the logit, correlation and textured mask (1, 1, H/8, W/8)."""
        flow, logit, correlation, textured = outputs
        confidence = (1 + np.tanh(logit.ravel() / 2)) / 2
        flow, correlation = (x if np.isfinite(x).all() else np.nan_to_num(x) for x in (flow[0], correlation.ravel()))
        textured = textured.ravel() & source.usable_cells.ravel()
        return cls(source, target, cv2.merge(list(flow)), confidence, correlation, textured, on_device)

    @cached_property
    def centres(self) -> np.ndarray:
        """(N, 2) on the source's canvas."""
        return grid_points(self.source.canvas_size, CELL)

    @cached_property
    def targets(self) -> np.ndarray:
        """(N, 2) on the target's canvas."""
        return self.centres + self.flow.reshape(-1, 2)

    @cached_property
    def cells(self) -> Candidates:
        """Every cell as a rough match, in original pixels."""
        points0 = transform(self.source.to_original, self.centres)
        points1 = transform(self.target.to_original, self.targets)
        sigma = np.full(len(points0), CELL / 2)
        return Candidates(
            points0, points1, self.confidence, sigma * self.source.pixel_size, sigma * self.target.pixel_size
        )

    @cached_property
    def lands(self) -> np.ndarray:
        """(N,) whether a cell is usable, and is taken to a usable place."""
        (x, y), (height, width) = self.targets.T, self.target.canvas_size[::-1]
        lands = self.source.usable_cells.ravel() & (x >= 0) & (y >= 0) & (x < width) & (y < height)
        if not self.target.usable_cells.all():
            lands[lands] = self.target.usable_cells[y[lands].astype(int) // CELL, x[lands].astype(int) // CELL]
        return lands

    def moved(self, points: np.ndarray) -> np.ndarray:
        """Where the field takes (K, 2) points of the source's canvas, K being over 0."""
        return points + self._sampled(self.flow, points)

    def cells_under(self, points: np.ndarray) -> np.ndarray:
        """(K,) the numbers of the cells that are nearest to (K, 2) original pixels of the source."""
        column, row = (np.nan_to_num(transform(self.source.to_canvas, points) + 0.5) // CELL).astype(int).T
        return np.ravel_multi_index((row, column), self.flow.shape[:2], mode="clip")

    def at(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """(K,) the cells' (N,) `values` at (K, 2) original pixels of the source, K being over 0."""
        by_cell = values.reshape(self.flow.shape[:2]).astype(np.float32)
        return self._sampled(by_cell, transform(self.source.to_canvas, points))

    def return_misses(self, matches: Candidates) -> np.ndarray:
        """(K,) how far from their start this field leads the other direction's matches back, in canvas pixels."""
        returned = self.moved(transform(self.source.to_canvas, matches.points1))
        return np.linalg.norm(returned - transform(self.target.to_canvas, matches.points0), axis=1)

    @staticmethod
    def _sampled(by_cell: np.ndarray, points: np.ndarray) -> np.ndarray:
        in_cells = ((points - (CELL - 1) / 2) / CELL).astype(np.float32)
        parts = (in_cells[start : start + MAX_REMAP_SIDE] for start in range(0, len(points), MAX_REMAP_SIDE))
        values = [cv2.remap(by_cell, x[None], None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for x in parts]
        return np.hstack(values)[0]
