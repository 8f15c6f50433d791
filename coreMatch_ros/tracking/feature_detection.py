"""Chooses new tracks where the image has none, from the strongest corner of each cell."""

from collections import deque
from collections.abc import Callable

import cv2
import numpy as np

from coreMatch_ros.config.settings import TrackerSettings
from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.track_runner import FRAME_SLOTS, TrackRunner
from coreMatch_ros.imaging.view import View
from coreMatch_ros.tracking.frame_context import CameraFrame

Motion = Callable[[np.ndarray], np.ndarray]  # where (N, 2) original pixels are expected a frame later

KEYFRAME_RATIO = 0.97  # of the last keyframe's tracks, below which a frame becomes the next keyframe
SPARSE_KEYFRAME_INTERVAL = 5  # frames between searches of an image with too few tracks
EXCLUSION_FRAMES = 20  # for which no track is created where one has just failed
MIN_DISTANCE_RATIO = 0.25  # of min_distance_px: the younger of two tracks this close ends

BORDER_PX = 6  # working pixels: a window must fit inside the image
MIN_STEPS_IN_VIEW = 4  # a track that would leave the image sooner is of little use
MAX_MARGIN_RATIO = 0.1  # of the image's shorter side, at most, is left empty for that
CORNER_QUALITY = 0.01  # of the strongest corner
FAINT_CORNER_QUALITY = 1e-6
MIN_CORNER_RATIO = 0.9  # of max_tracks: a scene with fewer corners gets tracks in its plain parts too


class FeatureDetector:
    """Decides which frames are keyframes, at which tracks are created, and where."""

    def __init__(self) -> None:
        self._tracks_at_keyframe = 0
        self._max_tracks_at_keyframe = 0
        self._frames_since_keyframe = 0
        self._excluded = np.zeros((0, 2))
        self._excluded_counts: deque[int] = deque(maxlen=EXCLUSION_FRAMES - 1)  # for each frame, the oldest first

    def exclude_points(self, points: np.ndarray, motion: Motion) -> None:
        """Keeps new tracks away from (K, 2) positions for some frames. `motion` carries the earlier ones along."""
        earlier = self._excluded[len(self._excluded) - sum(self._excluded_counts) :]
        self._excluded = np.concatenate([motion(earlier), points]) if len(earlier) else points
        self._excluded_counts.append(len(points))

    def is_keyframe_due(self, track_count: int, settings: TrackerSettings) -> bool:
        """Call once for each frame, with the number of tracks that continued."""
        self._frames_since_keyframe += 1
        many_ended = track_count <= KEYFRAME_RATIO * self._tracks_at_keyframe
        limit_changed = settings.max_tracks != self._max_tracks_at_keyframe
        was_sparse = self._tracks_at_keyframe < KEYFRAME_RATIO * self._max_tracks_at_keyframe
        return many_ended or limit_changed or (was_sparse and self._frames_since_keyframe >= SPARSE_KEYFRAME_INTERVAL)

    def detect(self, image: CameraFrame, tracks: np.ndarray, motion: Motion, settings: TrackerSettings) -> np.ndarray:
        """(K, 2) original pixels that fill the gaps between the (N, 2) `tracks`."""
        excluded = self._excluded if len(tracks) else tracks
        free = make_free_mask(image)
        clear_discs(free, image.to_canvas(tracks), settings.min_distance_px)
        clear_discs(free, image.to_canvas(excluded[image.is_visible(excluded)]), settings.min_distance_px / 2)

        def stays_in_view(points: np.ndarray) -> np.ndarray:
            limit = MAX_MARGIN_RATIO * min(image.view.canvas_size)
            steps = image.to_canvas(motion(image.to_original(points))) - points
            return image.view.is_on_canvas(points + (MIN_STEPS_IN_VIEW * steps).clip(-limit, limit))

        counts = MIN_CORNER_RATIO * settings.max_tracks - len(tracks), settings.max_tracks - len(tracks)
        points = image.to_original(select_corners(image, free, counts, settings.min_distance_px, stays_in_view))
        points = points[image.is_visible(points)]
        self._tracks_at_keyframe = len(tracks) + len(points)
        self._max_tracks_at_keyframe = settings.max_tracks
        self._frames_since_keyframe = 0
        return points


def detect_features(engine: Engine, view: View, max_count: int, distance: float) -> np.ndarray:
    """Up to `max_count` (K, 2) original pixels of a single resized view, `distance` working pixels apart."""
    image = CameraFrame(view, TrackRunner(engine), FRAME_SLOTS[0])
    counts = MIN_CORNER_RATIO * max_count, max_count
    points = image.to_original(select_corners(image, make_free_mask(image), counts, distance, view.is_on_canvas))
    return points[view.picture.contains(points)]


def select_corners(
    image: CameraFrame,
    free: np.ndarray,
    counts: tuple[float, int],
    distance: float,
    is_eligible: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """(K, 2) canvas corners in the (H, W) `free` mask: up to `counts[1]`, and faint ones too below `counts[0]`."""
    cells = image.textured_cells
    if not image.view.usable_cells.all():
        cells = cells & cv2.erode(image.view.usable_cells.astype(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    selected = np.zeros((0, 2))
    for name, quality in (("corners", CORNER_QUALITY), ("faint_corners", FAINT_CORNER_QUALITY)):
        strengths, indices = (values[cells] for values in image.read(name)[0])
        rows = np.flatnonzero(free.ravel()[indices.astype(int)] & (strengths > 0))
        points = np.column_stack(np.divmod(indices[rows].astype(int), free.shape[1])[::-1]).astype(float)
        eligible = is_eligible(points)
        points, strengths = points[eligible], strengths[rows[eligible]]
        order = np.argsort(-strengths)[: (strengths > quality * strengths.max(initial=0)).sum()]
        chosen = suppress_neighbours(points[order], counts[1] - len(selected), distance)
        selected = np.concatenate([selected, chosen])
        if len(selected) >= counts[0]:
            break
        clear_discs(free, chosen, distance)
    return selected


def suppress_neighbours(points: np.ndarray, max_count: int, distance: float) -> np.ndarray:
    """Up to `max_count` of (N, 2), taken in order, each at least `distance` from those before it."""
    remaining = points[:, 0] + 1j * points[:, 1]
    chosen: list[tuple[float, float]] = []
    while len(remaining) and len(chosen) < max_count:
        chosen.append((remaining[0].real, remaining[0].imag))
        remaining = remaining[np.abs(remaining - remaining[0]) >= max(distance, 1)]
    return np.array(chosen, float).reshape(-1, 2)


def find_uncrowded(points: np.ndarray, distance: float) -> np.ndarray:
    """(N,) which of (N, 2) to keep so that none is within `distance` of an earlier one that is kept."""
    x, y = points.astype(np.float32).T
    is_close = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2 < distance**2  # (N, N)
    keep = np.ones(len(points), bool)
    for index in np.flatnonzero(is_close.sum(1) > 1):
        keep[index] = not (is_close[index, :index] & keep[:index]).any()
    return keep


def make_free_mask(image: CameraFrame) -> np.ndarray:
    """(H, W) uint8, 1 where a track may start."""
    free = np.zeros(image.view.canvas_size[::-1], np.uint8)
    free[BORDER_PX:-BORDER_PX, BORDER_PX:-BORDER_PX] = 1
    return free


def clear_discs(free: np.ndarray, points: np.ndarray, distance: float) -> None:
    """Clears a disc around each of (N, 2) in the (H, W) mask."""
    for centre in np.rint(points).astype(int).tolist():
        cv2.circle(free, centre, int(distance) + 1, 0, -1)
