"""A fixed rig's homography: learned from its matches or loaded from a file, and used to warp without matches."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.geometry.verification import Model
from coreMatch_ros.matching.alignment import RigAligner
from coreMatch_ros.matching.result import Matches, Status, Warp
from coreMatch_ros.pipeline.alignment_file import (
    StoredAlignment,
    check_output_path,
    create_alignment,
    is_valid_homography,
    read_alignment,
    write_alignment,
)
from coreMatch_ros.pipeline.statistics import Statistics

# A homography extrapolates badly, so its inliers must be this many, and span this ratio of either image.
MIN_INLIER_COUNT, MIN_SPAN_RATIO = 12, 0.1
MIN_DENSE_COVERAGE = 0.25  # of the area that the homography covers: a sparser dense warp is replaced
COVERAGE_GRID_SIZE = 16
LIVE_SAVE_PERIOD = 5.0  # seconds
Size = tuple[int, int]
Masks = Sequence[np.ndarray | None]


class RigAlignment:
    def __init__(self, settings: PipelineSettings, statistics: Statistics, live: bool) -> None:
        """Unless `live`, every update is saved."""
        self._statistics, self._save_period = statistics, LIVE_SAVE_PERIOD if live else 0.0
        load_path, self._save_path = resolve_path(settings.load_alignment), resolve_path(settings.save_alignment)
        self.is_fixed = load_path is not None and self._save_path is None  # then the network does not run
        if self._save_path:
            check_output_path(self._save_path)
        is_first_run = load_path is not None and load_path == self._save_path and not load_path.exists()
        self._loaded = read_alignment(load_path) if load_path and not is_first_run else None
        self._current = self._saved = self._loaded
        self._aligner, self._update_count, self._save_time = RigAligner(), 0, -math.inf
        self._cached_map: tuple[StoredAlignment, np.ndarray, np.ndarray] | None = None

    def __str__(self) -> str:
        return "none" if self._current is None else "loaded" if self._current is self._loaded else "learned"

    def reset(self) -> None:
        """Discards the alignment, unless it is fixed."""
        if not self.is_fixed:
            self._aligner, self._update_count = RigAligner(), 0
            self._current = self._loaded = None

    def update(self, matches: Matches, sizes: list[Size]) -> Matches | None:
        """Learns from one pair. Returns the alignment to publish; None if the pair adds nothing."""
        accumulated = self._aligner.add(matches, sizes)
        if accumulated is not None and is_well_supported(accumulated, sizes):
            self._update_count += 1
            # A loaded alignment is an average over many frames, which the first few here would make worse.
            is_loaded = self._current is self._loaded and self.is_available(sizes)
            if not is_loaded or self._update_count >= RigAligner.FRAMES_KEPT:
                self._current = create_alignment(accumulated.matrix, sizes)
                if time.monotonic() - self._save_time >= self._save_period:
                    self.save()
        return self.create_matches(sizes) if self._current is self._loaded and self.is_available(sizes) else accumulated

    def save(self) -> None:
        """Writes `save_alignment` if it is set and out of date. A failure is a warning."""
        if self._save_path is None or self._current is None or self._current is self._saved:
            return
        self._save_time = time.monotonic()
        try:
            write_alignment(self._save_path, self._current)
        except OSError as error:
            problem = f"cannot save the alignment to {self._save_path}: {error.strerror}"
            self._statistics.report("save_alignment", problem, lasting=True)
        else:
            self._saved = self._current
            self._statistics.clear("save_alignment")

    def is_available(self, sizes: list[Size]) -> bool:
        return self._current is not None and [self._current.size0, self._current.size1] == sizes

    def create_matches(self, sizes: list[Size]) -> Matches:
        """The homography, with no points. Raises InputError if it is for other image sizes."""
        assert self._current
        if not self.is_available(sizes):
            expected, actual = format_sizes([self._current.size0, self._current.size1]), format_sizes(sizes)
            raise InputError(f"load_alignment is for images of {expected}, but they are {actual}")
        return replace(Matches.empty(Status.OK), model=Model.HOMOGRAPHY, matrix=np.array(self._current.homography))

    def is_warp_sparse(self, warp: Warp, masks: Masks) -> bool:
        """True if the dense `warp` covers little of what the homography would."""
        assert self._current
        steps = (np.arange(COVERAGE_GRID_SIZE) + 0.5) / COVERAGE_GRID_SIZE
        x, y = np.meshgrid(*((steps * side).astype(int) for side in self._current.size0))
        points1 = transform(np.array(self._current.homography), np.column_stack([x.ravel(), y.ravel()]))
        masks = [None if masks[0] is None else masks[0][y, x], masks[1]]
        covered = compute_validity(points1.reshape(*x.shape, 2).astype(np.float32), self._current.size1, masks)
        return bool(warp.valid[y, x].sum() < MIN_DENSE_COVERAGE * covered.sum())

    def create_warp(self, image1: np.ndarray, matches: Matches, masks: Masks) -> Warp:
        """Warps `image1` by the homography. `masks` must be the same in every call."""
        alignment = self._current
        assert alignment
        if self._cached_map is None or self._cached_map[0] is not alignment:
            points0 = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in alignment.size0)))
            points1 = cv2.perspectiveTransform(points0, np.array(alignment.homography))
            self._cached_map = alignment, points1, compute_validity(points1, alignment.size1, masks)
        _, points1, valid = self._cached_map
        warp = Warp(image1, valid, points1, alignment.size1, matches)
        return replace(warp, image=warp.draw(image1))


def resolve_path(text: str) -> Path | None:
    return Path(text).expanduser().resolve() if text else None


def format_sizes(sizes: list[Size]) -> str:
    return " and ".join(f"{width}x{height}" for width, height in sizes)


def is_well_supported(accumulated: Matches, sizes: list[Size]) -> bool:
    if accumulated.inliers.sum() < MIN_INLIER_COUNT or not is_valid_homography(accumulated.matrix, sizes[0]):
        return False
    hulls = (cv2.convexHull(points[accumulated.inliers]) for points in (accumulated.points0, accumulated.points1))
    ratios = (cv2.contourArea(hull) / math.prod(size) for hull, size in zip(hulls, sizes, strict=True))
    return max(ratios) >= MIN_SPAN_RATIO


def compute_validity(points1: np.ndarray, size1: Size, masks: Masks) -> np.ndarray:
    """(H, W) whether each of (H, W, 2) float32 `points1` is inside image 1, and unmasked in both images."""
    valid = cv2.inRange(points1, (-0.5, -0.5), (size1[0] - 0.5, size1[1] - 0.5)) > 0
    if masks[0] is not None:
        valid &= masks[0] != 0
    if masks[1] is not None:
        valid &= cv2.remap((masks[1] == 0).astype(np.float32), points1, None, cv2.INTER_LINEAR) == 0
    return valid
