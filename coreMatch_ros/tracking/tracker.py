"""Follows points through a camera's images, under ids that last."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from coreMatch_ros.config.settings import TrackerSettings
from coreMatch_ros.engines.track_runner import FRAME_SLOTS, SECOND_SLOT, TrackRunner, get_capacity
from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.imaging.arrays import ImageLike, as_mask
from coreMatch_ros.imaging.grey import Stretcher
from coreMatch_ros.imaging.view import Picture, Size
from coreMatch_ros.matching.budget import LatencyBudget
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.matching.result import Status
from coreMatch_ros.tracking.feature_detection import MIN_DISTANCE_RATIO, FeatureDetector, find_uncrowded
from coreMatch_ros.tracking.frame_context import CameraFrame, FrameContext
from coreMatch_ros.tracking.result import Tracks
from coreMatch_ros.tracking.stereo import StereoMatcher
from coreMatch_ros.tracking.stereo_monitor import StereoMonitor
from coreMatch_ros.tracking.table import StereoPairs, TrackTable, report
from coreMatch_ros.tracking.templates import SIGMA_FLOOR_PX, reset_stale_templates
from coreMatch_ros.tracking.temporal import TemporalTracker
from coreMatch_ros.tracking.torn_frame import is_in_rows
from coreMatch_ros.tracking.warm_up import make_noise_image, warm_up_tracking

NEVER = -math.inf  # the previous stamp of a first frame
SEARCH_FRAMES = 3  # on a live stream, a frame that needs recovery may take this many of the camera's intervals
INTERVALS_KEPT = 10  # the shortest of them is the camera's own, whatever frames were dropped
CALIBRATION = ("matrix", "distortion", "model", "from_rig", "from_imu", "imu_time_shift")  # what a camera states
TORN_FRAME = "image0 is torn: a part of it repeats an earlier frame, and the tracks in that part have ended"


class Tracker:
    """Each track is measured against a template from an earlier frame, so errors do not add up from frame to frame.

    Keywords are the tracker's settings; the network's come from `matcher`. A mask is zero where no track may lie.
    `live` says that frames do not wait, so that a long search for lost tracks would cost more than it finds.
    """

    def __init__(
        self,
        matcher: Matcher | None = None,
        camera: Camera | None = None,
        camera1: Camera | None = None,
        mask: ImageLike | None = None,
        mask1: ImageLike | None = None,
        *,
        live: bool = False,
        **settings: Any,
    ) -> None:
        self.settings = TrackerSettings.parse(settings)
        self.matcher = matcher or Matcher()
        self.cameras = [camera, camera1]
        self.masks = [as_mask(mask), as_mask(mask1)]
        self.live = live
        self.stereo_monitor = StereoMonitor()
        self._budget = LatencyBudget()
        self._runner = TrackRunner(self.matcher.engine)
        self._temporal = TemporalTracker(self.matcher.inference, self._runner)
        self._stereo = StereoMatcher(self._runner)
        self._detector = FeatureDetector()
        self._is_klt_faster = True
        self._capacity = 0  # of the templates on the device
        self._warmed_up_sizes: list[Size] = []
        self._stretchers = Stretcher(), Stretcher()
        self._table = TrackTable.empty()
        self._previous: CameraFrame | None = None
        self._next_id = 0
        self._previous_stamp = self._last_heard = NEVER
        self._intervals: deque[float] = deque(maxlen=INTERVALS_KEPT)
        self._sizes: list[Size] = []
        self._calibrations: list[Camera | None] = [None, None]  # the last that each camera had
        self._restarted = False

    def update(
        self,
        image: ImageLike,
        stamp: float,
        image1: ImageLike | None = None,
        *,
        mask: ImageLike | None = None,
        mask1: ImageLike | None = None,
        raw_image1: ImageLike | None = None,
    ) -> Tracks:
        """The tracks in the frame taken at `stamp` seconds, and in the second camera's `image1` if it is given.

        The masks hold for this frame only, beside the tracker's own. If it raises, the next frame goes on from the last
        one that did not. A caller that has converted `image1` to 8 bits passes the original as `raw_image1`, so that a
        depth image is recognised.
        """
        images = [image] if image1 is None else [image, image1]
        frame = self._begin_frame(images, [as_mask(mask), as_mask(mask1)], stamp)
        current, motion, settings = frame.images[0], self._temporal.motion, self.settings
        table = reset_stale_templates(self._table, frame.capacity, self._capacity)

        # Find the tracks again: by Lucas-Kanade, by the network from the prior or the global match, or by recovery.
        is_stereo_prefetched, stale_rows = False, None
        if self._previous and len(table):
            if image1 is not None and not frame.use_klt:
                frame.before_download = partial(self._stereo.prefetch, frame)
            state = self._temporal.track(frame, self._previous, table)
            is_stereo_prefetched = not frame.use_klt and state.measurement_count == 1
            rows, stale_rows = np.flatnonzero(state.found), state.stale_rows
            distance = MIN_DISTANCE_RATIO * settings.min_distance_px
            rows = rows[find_uncrowded(current.to_canvas(state.moved.points[rows]), distance)]
            table = state.moved[rows[: settings.max_tracks]]  # the youngest end first
            self._detector.exclude_points(state.get_outliers(), motion.predict)
        lost_all = len(self._table) > 0 and len(table) == 0

        # At a keyframe, new tracks fill the gaps. The next frame extracts their templates.
        is_keyframe = self._detector.is_keyframe_due(len(table), settings)
        if is_keyframe:
            points = self._detector.detect(current, table.points, motion.predict, settings)
            if stale_rows:
                points = points[~is_in_rows(points, stale_rows)]
            table = table.with_new(self._next_id, points, SIGMA_FLOOR_PX * current.view.pixel_size)
            self._next_id += len(points)
            is_stereo_prefetched &= len(points) == 0

        # Find every track in the second camera: from its last disparity, or by the network.
        pairs, faults = None, {}
        if image1 is not None:
            pairs = self._stereo.match(frame, table, is_stereo_prefetched)
            faults = self.stereo_monitor.check_frame(
                frame, table, pairs, image1 if raw_image1 is None else raw_image1, self._stereo.spectrum.is_uncorrelated
            )
            if faults:
                pairs = replace(pairs, found=np.zeros(len(table), bool))
        if stale_rows:
            faults["torn_frame"] = TORN_FRAME
        if motion.gyro_monitor.fault:
            faults["gyro"] = f"the IMU is not used: {motion.gyro_monitor.fault}"
        return self._end_frame(frame, table, pairs, is_keyframe, lost_all, faults)

    def hold(self, stamp: float) -> None:
        """Says that the camera sent a frame with nothing new, as a frozen one does. That time is then no gap."""
        if 0 < stamp - self._last_heard <= self.settings.max_gap:
            self._intervals.append(stamp - self._last_heard)
            self._last_heard = stamp

    def configure(self, **changes: Any) -> None:
        """Changes settings, such as `max_tracks`, from the next frame on."""
        self.settings = self.settings.changed(changes)

    def warm_up(self, size: Size, size1: Size | None = None) -> None:
        """Prepares for images of this width and height. The first `update` does it otherwise."""
        sizes = [size, size1] if size1 else [size]
        self._budget.step_ms = self.matcher.warm_up(size, size1, tracking=True) * len(sizes)
        if sizes == self._warmed_up_sizes:
            return
        rotations = self.matcher.settings.rotation0, self.matcher.settings.rotation1
        pictures = [
            Picture(make_noise_image(each), None, turn // 90) for each, turn in zip(sizes, rotations, strict=False)
        ]
        self._is_klt_faster = warm_up_tracking(self._runner, self.matcher.views(pictures), self.matcher.settings)
        self._warmed_up_sizes = sizes
        if self._previous:  # its slot was overwritten
            self._reload_previous(self._previous, self._sizes)

    def add_gyro(self, stamp: float, angular_velocity: Sequence[float]) -> None:
        """A reading in rad/s, in the IMU's frame and time. It is used if the camera has `from_imu`."""
        self._temporal.motion.gyro.add(stamp, angular_velocity)

    def reset_stereo_checks(self) -> None:
        """Discards what the images have shown about the rig. A new calibration does so too, but a restart does not."""
        self.stereo_monitor = StereoMonitor()

    def restart(self) -> None:
        """Drops all tracks, and the motion that was learned from the stream. Their ids are not used again."""
        self._restarted = self._restarted or self._previous is not None
        self._table, self._previous = TrackTable.empty(), None
        self._previous_stamp = self._last_heard = NEVER
        self._intervals.clear()
        self._temporal.restart()
        self._stereo.restart()
        self._detector = FeatureDetector()
        for stretcher in self._stretchers:
            stretcher.reset()

    def _begin_frame(self, images: list[ImageLike], masks: list[np.ndarray | None], stamp: float) -> FrameContext:
        """Restarts after a jump, and starts the budget's clock. Bad input raises before any track has changed."""
        if not math.isfinite(stamp) or stamp == self._previous_stamp:
            raise InputError(f"the stamp must be finite and differ from the last frame's, but it is {stamp}")
        self._runner.discard_requests()
        pictures = self._checked_pictures(images, masks)
        sizes = [picture.size for picture in pictures]
        if any(map(differ, self.cameras, self._calibrations)):
            self.reset_stereo_checks()
        if self._jumped(sizes, stamp):
            self.restart()
            pictures = self._checked_pictures(images, masks)  # stretched by their own range, not by the old stream's
        if sizes != self._sizes[: len(sizes)]:  # a frame that lacks camera 1 is no change of size
            self._adopt(sizes)
        self._calibrations = [now or last for now, last in zip(self.cameras, self._calibrations, strict=True)]

        settings = self.matcher.settings
        live_interval = min([stamp - self._previous_stamp, *self._intervals]) if self.live else math.inf
        iterations = self._budget.begin(settings)
        light_first, views = self.settings.light_first, self.matcher.views(pictures, self._sizes)
        slots = FRAME_SLOTS[bool(self._previous and self._previous.slot == FRAME_SLOTS[0])], SECOND_SLOT
        return FrameContext(
            images=[CameraFrame(view, self._runner, slot) for view, slot in zip(views, slots, strict=False)],
            use_klt=self._is_klt_faster if light_first == "auto" else bool(light_first),
            capacity=get_capacity(max(self.settings.max_tracks, len(self._table))),
            budget=self._budget,
            search_budget=self._search_budget(live_interval),
            live_interval=live_interval,
            cameras=(self.cameras[0], self.cameras[1]),
            stamp=stamp,
            previous_stamp=self._previous_stamp,
            matcher_settings=settings.with_iterations(iterations),
            tracker_settings=self.settings,
        )

    def _checked_pictures(self, images: list[ImageLike], masks: list[np.ndarray | None]) -> list[Picture]:
        rotations = self.matcher.settings.rotation0, self.matcher.settings.rotation1
        pictures = []
        for index, image in enumerate(images):
            both_masks = [self.masks[index], masks[index]]
            picture = self.matcher.load_picture(image, both_masks, rotations[index], self._stretchers[index])
            if camera := self.cameras[index]:
                camera.check_size(picture.size)
            if isinstance(picture.pixels, np.ndarray):  # the caller may reuse its buffer
                picture = replace(picture, pixels=picture.pixels.copy())
            pictures.append(picture)
        return pictures

    def _jumped(self, sizes: list[Size], stamp: float) -> bool:
        """A jump is a new image size or calibration, or a stamp that is earlier or much later than the last."""
        resized = any(now != last for now, last in zip(sizes, self._sizes, strict=False))
        recalibrated = any(map(differ, self.cameras, self._calibrations))
        in_time = self._previous_stamp < stamp <= self._last_heard + self.settings.max_gap
        return resized or recalibrated or not in_time

    def _adopt(self, sizes: list[Size]) -> None:
        """A second camera that joins may change the canvas."""
        self.warm_up(*sizes)
        if self._previous:
            self._reload_previous(self._previous, sizes)
        self._sizes = sizes

    def _reload_previous(self, previous: CameraFrame, sizes: list[Size]) -> None:
        """Draws the previous frame on the canvas of `sizes`. On another canvas, the tracks need new templates."""
        (view,) = self.matcher.views([previous.view.picture], sizes)
        if view.resizing != previous.view.resizing:
            self._table = replace(self._table, is_stale=np.ones(len(self._table), bool))
        self._stereo.restart()
        self._previous = CameraFrame(view, self._runner, previous.slot)
        self._previous.read("statistics")

    def _search_budget(self, live_interval: float) -> LatencyBudget:
        if live_interval == math.inf:
            return self._budget
        settings, budget = self.matcher.settings, LatencyBudget()
        limit_ms = min(1000 * SEARCH_FRAMES * live_interval, settings.latency_budget_ms or math.inf)
        budget.begin(settings.model_copy(update={"latency_budget_ms": limit_ms}))
        return budget

    def _end_frame(
        self,
        frame: FrameContext,
        table: TrackTable,
        pairs: StereoPairs | None,
        is_keyframe: bool,
        lost_all: bool,
        faults: dict[str, str],
    ) -> Tracks:
        """Only here does the frame become the tracker's state."""
        seconds = frame.stamp - frame.previous_stamp
        table, tracks = report(table, pairs, self.cameras, seconds)
        if self._previous and 0 < frame.passes <= len(frame.images):  # what a frame costs that needs the network once
            self._budget.learn(frame.iterations)
        tracks = replace(
            tracks,
            keyframe=is_keyframe,
            restart=self._restarted,
            status=Status.NO_OVERLAP if lost_all or len(tracks) == 0 else Status.OK,
            effort=frame.effort,
            faults=faults,
            iterations=frame.iterations,
            passes=frame.passes,
            milliseconds=self._budget.elapsed_ms(),
        )
        self._table, self._previous, self._capacity = table, frame.images[0], frame.capacity
        self._previous_stamp = self._last_heard = frame.stamp
        self._intervals.append(seconds)
        self._restarted = False
        return tracks


def differ(current: Camera | None, previous: Camera | None) -> bool:
    """Whether both are known, and `current` changes or removes a value of `previous`.

    A driver sends an equal calibration with every frame, and a pose from TF may arrive after the first frame.
    """
    if current is None or previous is None or current is previous:
        return False
    values = ((getattr(current, name), getattr(previous, name)) for name in CALIBRATION)
    return any(old is not None and not np.array_equal(new, old) for new, old in values)
