"""What one `Tracker.update` works on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from coreMatch_ros.config.settings import MatcherSettings, TrackerSettings
from coreMatch_ros.engines.track_runner import TrackRunner
from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.imaging.view import View
from coreMatch_ros.matching.budget import LatencyBudget
from coreMatch_ros.network.frame_stages import TEXTURE_BLOCK_PX
from coreMatch_ros.tracking.result import Effort

EDGE_PX = 2  # working pixels: nearer the edge, half of a track's window is missing
LOCAL_MEAN_SIZE = (21, 21)  # working pixels
MIN_CONTRAST = 1.5  # grey levels between blocks, from which a cell is textured
MIN_SIGNAL_TO_NOISE = 2.5  # and the ratio to the contrast that noise alone would give


def estimate_noise(samples: np.ndarray) -> float:
    """The noise's deviation, from (S,) samples of `sample_noise`. A scene's edges are too few to move the quartiles."""
    interquartile = np.sort(np.abs(samples))[len(samples) // 4 : 3 * len(samples) // 4 + 1]
    return float(interquartile.mean()) / (2 * 0.7)  # a mean, as grey levels are whole


class CameraFrame:
    """One camera's image, in a slot on the device. What is derived from it is computed at first use."""

    def __init__(self, view: View, runner: TrackRunner, slot: str) -> None:
        self.view, self.slot, self._runner = view, slot, runner
        runner.load_frame(slot, view)

    def read(self, name: str) -> np.ndarray:
        """See `TrackRunner.read_frame`."""
        return self._runner.read_frame(self.slot, name)

    @cached_property
    def canvas(self) -> np.ndarray:
        """(H, W) uint8 on the host, without hot pixels. Only Lucas-Kanade needs it."""
        return self.read("canvas")[0, 0]

    @cached_property
    def local_mean(self) -> np.ndarray:
        """(H, W) uint8"""
        return cv2.blur(self.canvas, LOCAL_MEAN_SIZE)

    @cached_property
    def textured_cells(self) -> np.ndarray:
        """(H/8, W/8) the usable cells whose surroundings hold more than noise and a sensor's stripes would."""
        block_noise = estimate_noise(self.read("noise")) / max(1.0, TEXTURE_BLOCK_PX * self.view.pixel_size)
        min_deviation = max(MIN_CONTRAST, MIN_SIGNAL_TO_NOISE * block_noise)
        return (self.read("texture")[0, 0] > min_deviation**2) & self.view.usable_cells

    @property
    def is_blank(self) -> bool:
        return self.view.is_blank(self.read("statistics"))

    @property
    def is_featureless(self) -> bool:
        return self.is_blank or not self.textured_cells.any()

    def to_canvas(self, points: np.ndarray) -> np.ndarray:
        return transform(self.view.to_canvas, points)

    def to_original(self, points: np.ndarray) -> np.ndarray:
        return transform(self.view.to_original, points)

    def is_visible(self, points: np.ndarray) -> np.ndarray:
        """(N,) whether a track may lie at each of (N, 2) original pixels."""
        return self.view.picture.contains(points, margin=EDGE_PX * self.view.pixel_size)


@dataclass
class FrameContext:
    """The images and settings, and the effort that they have taken so far."""

    images: list[CameraFrame]  # camera 0's, and camera 1's if there is one
    cameras: tuple[Camera | None, Camera | None]
    stamp: float
    previous_stamp: float
    matcher_settings: MatcherSettings  # with the iterations that fit the budget
    tracker_settings: TrackerSettings
    use_klt: bool  # `light_first`, with auto resolved
    capacity: int  # rows of the templates on the device
    budget: LatencyBudget
    search_budget: LatencyBudget  # for recovery, which a live stream bounds further
    live_interval: float  # seconds between the camera's frames, if they do not wait; else infinite
    before_download: Callable[[], None] | None = None  # queues more work behind camera 0's first pass
    effort: Effort = Effort.LIGHT
    iterations: int = 0  # that ran in the last pass
    passes: int = 0

    def count_pass(self, effort: Effort, iterations: int) -> None:
        self.effort = max(self.effort, effort)
        self.iterations = iterations
        self.passes += 1

    @property
    def step_count(self) -> int:
        """The camera's intervals since the previous frame: more than one where a live stream's frames were dropped."""
        return max(1, round((self.stamp - self.previous_stamp) / self.live_interval))

    def get_inlier_threshold(self, image: CameraFrame) -> float:
        """The largest epipolar error, in the image's original pixels."""
        return self.matcher_settings.inlier_threshold_px * image.view.pixel_size
