"""Checks a stereo stream's input: its calibration, its timing, and what camera 1 delivers."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from coreMatch_ros.geometry.camera import Camera, relative_pose
from coreMatch_ros.geometry.rig_check import RigCheck
from coreMatch_ros.geometry.rig_faults import Finding, examine
from coreMatch_ros.imaging.arrays import ImageLike, as_image
from coreMatch_ros.imaging.grey import single_channel
from coreMatch_ros.tracking.camera_lag import LagDetector
from coreMatch_ros.tracking.frame_context import FrameContext
from coreMatch_ros.tracking.pair_validation import find_unambiguous_pairs
from coreMatch_ros.tracking.table import StereoPairs, TrackTable

STEREO_FAULTS = frozenset({"baseline", "camera_lag", "depth_image", "identical_images", "rig"})
MAX_EXAMINED_PAIRS = 256
MIN_BASELINE_M, MAX_BASELINE_M = 0.002, 10.0  # below an endoscope's, and above a vehicle's
# Fitted on the depth images of tum_fr3_cabinet and the thermal images of roadscene.
MAX_DEPTH_IMAGE_PAIR_RATIO = 0.3  # of the tracks: an image that gives more valid pairs is not examined
MIN_HOLE_RATIO = 0.005  # of the pixels in the image's centre
MIN_NEAR_RATIO = 0.05  # of the lowest valid values to the median. Clipped shadows have values down to zero
MIN_DEPTH_RANGE = 1.2  # the ratio of high to low values. A thermal camera's counts have a large offset
MAX_CURVATURE = 5e-4  # the median second difference of a rendered depth image, relative to its value


class StereoMonitor:
    def __init__(self) -> None:
        self.is_examined = False  # whether the last frame was compared with the rig
        self.finding: Finding | None = None  # of the last frame that was
        self._rig_check = RigCheck()
        self._lag_detector = LagDetector()
        self._is_depth_image = False

    def check_frame(
        self, frame: FrameContext, table: TrackTable, pairs: StereoPairs, raw_image1: ImageLike, is_uncorrelated: bool
    ) -> dict[str, str]:
        """Returns the faults that hold, as `Tracks.faults` has them. `is_uncorrelated` is `SpectrumEstimator`'s."""
        (image0, image1), (camera0, camera1) = frame.images, frame.cameras
        is_seen = np.isfinite(pairs.points[:, 0])
        points0, points1 = table.points[is_seen], pairs.points[is_seen]
        canvas_pairs = np.hstack([image0.to_canvas(points0), image1.to_canvas(points1)])
        self._lag_detector.add_frame(frame.stamp, table.ids[is_seen], canvas_pairs)
        pose, is_due = relative_pose(camera0, camera1), self._rig_check.is_due(frame.stamp)
        if not is_uncorrelated and pairs.found.sum() > MAX_DEPTH_IMAGE_PAIR_RATIO * len(table):
            self._is_depth_image = False
        elif is_due:
            self._is_depth_image = is_depth_image(single_channel(as_image(raw_image1)))

        faults = {}
        if self._is_depth_image:
            faults["depth_image"] = "image1 is a depth image. It must be the second camera's intensity image"
        if not image0.is_blank and all(np.array_equal(image0.read(x), image1.read(x)) for x in ("statistics", "noise")):
            faults["identical_images"] = "image0 and image1 are identical: both inputs carry the same camera"
        self.is_examined, self.finding = is_due and pose is not None and not faults, None
        if self.is_examined and camera0 and camera1:
            pixel_sizes = [image.view.pixel_size for image in frame.images]
            tolerance = get_tolerance((camera0, camera1), pixel_sizes, frame.matcher_settings.inlier_threshold_px)
            self.finding = examine_pairs(
                (points0, points1),
                (camera0, camera1),
                tolerance,
                None if self._rig_check.is_faulty else lambda: [image.view.picture.grey for image in frame.images],
            )
        if is_due:
            self._rig_check.add(frame.stamp, self.finding)
            self._lag_detector.update_decision()

        if pose is not None and not MIN_BASELINE_M <= (baseline := np.linalg.norm(pose[:3, 3])) <= MAX_BASELINE_M:
            faults["baseline"] = (
                f"the baseline is {baseline:.3g} m, which is outside {MIN_BASELINE_M:g} to {MAX_BASELINE_M:g} m. "
                "Translations must be in metres, and a projection matrix's Tx must be -fx * baseline"
            )
        if lag := self._lag_detector.lag_seconds:
            faults["camera_lag"] = (
                f"image{int(lag > 0)} lags image{int(lag < 0)} by {1000 * abs(lag):.0f} ms, although their timestamps "
                "pair them. Check the cameras' trigger and the driver's buffering"
            )
        if self._rig_check.is_faulty:
            faults["rig"] = f"wrong rig: {self._rig_check.verdict}"
        return faults


def get_tolerance(rig: Sequence[Camera], pixel_sizes: Sequence[float], threshold_px: float) -> float:
    """`threshold_px` working pixels as radians from the epipolar plane, to which each camera contributes."""
    return threshold_px * math.hypot(*(size / camera.focal for size, camera in zip(pixel_sizes, rig, strict=True)))


def examine_pairs(
    points: tuple[np.ndarray, np.ndarray],
    rig: tuple[Camera, Camera],
    tolerance: float,
    get_images: Callable[[], list[np.ndarray]] | None,
) -> Finding | None:
    """Compares (N, 2) pixels of each camera with `rig`. With `get_images`, only unambiguous pairs can show a fault."""
    stride = max(1, math.ceil(len(points[0]) / MAX_EXAMINED_PAIRS))
    points0, points1 = points[0][::stride], points[1][::stride]
    finding = examine(points0, points1, rig, tolerance)
    if finding and finding.fault and get_images:
        is_unambiguous = find_unambiguous_pairs(get_images(), points0, points1)
        finding = examine(points0[is_unambiguous], points1[is_unambiguous], rig, tolerance)
    return finding


def is_depth_image(image: np.ndarray) -> bool:
    """Whether (H, W) has over 8 bits, and either a depth sensor's holes or a rendered depth image's smoothness."""
    if image.dtype == np.uint8:
        return False
    height, width = image.shape
    centre = image[height // 8 : -height // 8 : 8, width // 8 : -width // 8].astype(np.float32)
    is_valid = np.isfinite(centre) & (centre > 0)
    if not is_valid.any() or (centre < 0).any():
        return False
    low, median, high = np.percentile(centre[is_valid], (1, 50, 99))
    if low < MIN_NEAR_RATIO * median or high < MIN_DEPTH_RANGE * low:
        return False
    return bool(1 - is_valid.mean() > MIN_HOLE_RATIO or np.median(np.abs(np.diff(centre, 2))) < MAX_CURVATURE * median)
