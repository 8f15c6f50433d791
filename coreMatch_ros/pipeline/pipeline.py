"""Does one job: decodes its frames, applies the rules on restarts and frozen images, and matches or tracks."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from coreMatch_ros.config.settings import MatcherSettings, PipelineSettings, TrackerSettings
from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.camera import Camera, relative_pose
from coreMatch_ros.imaging.view import Size
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.matching.result import Matches, Status, Warp
from coreMatch_ros.pipeline import imu
from coreMatch_ros.pipeline.backoff import RecoveryBackoff
from coreMatch_ros.pipeline.cloud import POINT, stereo_cloud
from coreMatch_ros.pipeline.extrinsics import StaticExtrinsics
from coreMatch_ros.pipeline.frames import NANOSECONDS, Decoded, Job, Result, stamp_of
from coreMatch_ros.pipeline.inputs import camera_inputs, looks_inverted, pixels_of
from coreMatch_ros.pipeline.rig import RigWatch, working_pixel
from coreMatch_ros.pipeline.rig_alignment import RigAlignment
from coreMatch_ros.pipeline.statistics import Statistics
from coreMatch_ros.tracking.result import SecondView, Tracks
from coreMatch_ros.tracking.stereo_monitor import STEREO_FAULTS
from coreMatch_ros.tracking.tracker import Tracker

FEW_STEREO, FEW_STEREO_FRAMES = 0.1, 20  # this share of the tracks in camera 1, for this long, is worth a warning
DEFAULT_WARM_UP_SIZE = PipelineSettings().warm_up_width, PipelineSettings().warm_up_height
Found = TypeVar("Found", Matches, Warp)


class Pipeline:
    def __init__(
        self,
        settings: PipelineSettings,
        statistics: Statistics,
        cameras: list[Camera] | None = None,
        topics: Sequence[str] = (),
        live: bool = False,
    ) -> None:
        """`topics` are the images', if they have any. `live` says that frames do not wait for a slow one."""
        self.settings, self.statistics = settings, statistics
        self.inputs = camera_inputs(settings, cameras, topics)
        self.alignment = RigAlignment(settings, statistics, live)
        self.matcher = Matcher(**settings.only(MatcherSettings))
        self.tracker = Tracker(self.matcher, live=live, **settings.only(TrackerSettings))
        self.rig = RigWatch(statistics)
        self.extrinsics = StaticExtrinsics()
        self.warping = False  # in pair mode, whether results get a `warp`
        self._applied, self._live = settings, live
        self._backoff = RecoveryBackoff()
        self._epoch = self._reset_count = self._without_stereo = 0
        self._previous: Decoded | None = None
        self._warm_sizes: list[Size] = []
        self._imu_stamp: float | None = None
        self._last_stamp: int | None = None
        self._seconds = 0.0
        self._restart_cause = ""  # of the restart that the next tracks will show, if it is known
        for index, camera in enumerate(self.inputs):
            if camera.mask is not None and looks_inverted(camera.mask):
                problem = f"it leaves {camera.mask.mean():.0%} of the image. It must be black where no point may lie"
                statistics.report(f"mask{index}", f"mask{index} looks inverted: {problem}", lasting=True)

    def configure(self, changes: Mapping[str, Any]) -> None:
        """Any thread may call this. The changes apply together, from the next job on."""
        self.settings = self.settings.changed(changes)

    @property
    def uses_imu(self) -> bool:
        return self.why_no_imu() is None

    def why_no_imu(self) -> str | None:
        return imu.why_unusable(self.settings, self.inputs[0].calibration, self.extrinsics)

    def get_imu_pose_source(self) -> str:
        calibration = self.inputs[0].calibration
        if calibration and calibration.from_imu is not None:
            return "calibration"
        return "none" if self.extrinsics.imu_pose is None else "tf_static"

    def add_static_transforms(self, message: Any) -> None:
        """Takes a tf2_msgs/TFMessage of /tf_static, from any one thread."""
        if invalid_frames := self.extrinsics.tree.add_transforms(message.transforms):
            self.statistics.report("tf_static", f"ignoring invalid transforms on /tf_static: {invalid_frames}")

    def add_imu(self, message: Any) -> None:
        """Takes a sensor_msgs/Imu, from any thread."""
        self.statistics.count("imu")
        if not imu.has_gyroscope(message):
            self.statistics.report("imu", "the IMU is not used: its messages say that they hold no angular velocity")
            return
        self.extrinsics.imu_frame = getattr(message.header, "frame_id", "")
        rate, self._imu_stamp = message.angular_velocity, stamp_of(message) / NANOSECONDS
        self.tracker.add_gyro(self._imu_stamp, (rate.x, rate.y, rate.z))

    def start(self) -> None:
        """Warms up before the first frame. An engine that takes minutes for a size is not set to work on a guess."""
        asked = self.settings.warm_up_width, self.settings.warm_up_height
        if self.alignment.is_fixed or asked != DEFAULT_WARM_UP_SIZE or not self.matcher.engine.slow_to_compile:
            self.warm_up([asked] * self.settings.cameras)
        else:
            self.statistics.record("warm_up_ms", 0.0)

    def warm_up(self, sizes: list[Size]) -> None:
        if sizes != self._warm_sizes:
            start = time.perf_counter()
            if not self.alignment.is_fixed:
                (self.tracker if self.settings.tracking else self.matcher).warm_up(*sizes)
            self.statistics.record("warm_up_ms", 1000 * (time.perf_counter() - start))
            self._warm_sizes = sizes

    def restart(self, cause: str) -> None:
        self._previous, self._restart_cause = None, cause
        if not self.settings.tracking:
            self._count_restart()
        self.tracker.restart()
        self._backoff.reset()
        for camera in self.inputs:
            camera.reset()

    def recover(self) -> None:
        """After a failure: forgets what it may have left half done, and frees GPU memory."""
        self.restart("inference failed")
        self.matcher.inference.clear_cache()
        self.matcher.engine.release_memory()

    def process(self, job: Job) -> Result | None:
        """None for a bad frame, which is reported, and for the first frame in mono mode."""
        settings = self._apply_settings()
        if job.epoch != self._epoch:
            self._epoch = job.epoch
            self.restart(job.epoch_cause)
        if job.reset_count != self._reset_count:
            self._reset_count = job.reset_count
            self._reset_rig()
        self._hear([*job.passed_over, job.frames[0].stamp])
        try:
            inputs = [camera.read(frame, settings) for camera, frame in zip(self.inputs, job.frames, strict=True)]
            sizes = [(decoded.image.shape[1], decoded.image.shape[0]) for decoded in inputs]
            if sizes != self._warm_sizes:
                self._restart_cause = "the image size changed"
            self.warm_up(sizes)
            result = self._result(inputs)
        except InputError as error:
            self.statistics.count("rejected")
            self.statistics.report("frame", f"skipped a frame: {error}")
            return None
        self.statistics.count("processed")
        if result and result.output.status != Status.OK:
            self.statistics.count(result.output.status.name.lower())
        return result

    def cloud(self, result: Result) -> np.ndarray | None:
        """The points of the last stereo tracks. None without the pose between the cameras; empty while it is wrong."""
        first, second = result.cameras
        if not (isinstance(result.output, Tracks) and first and second) or relative_pose(first, second) is None:
            return None
        if self.rig.is_wrong:
            return np.zeros(0, POINT)
        return stereo_cloud(
            result.output, result.images, (first, second), working_pixel(result.inputs[1], self._applied)
        )

    def _reset_rig(self) -> None:
        self.statistics.clear("rig")
        self.rig = RigWatch(self.statistics)
        self.tracker.reset_stereo_checks()
        self.alignment.reset()

    def _hear(self, stamps: list[int]) -> None:
        """A frame that was dropped, or is bad or frozen, still shows that the camera's stamps have no gap."""
        for stamp in stamps:
            seconds = 0.0 if self._last_stamp is None else (stamp - self._last_stamp) / NANOSECONDS
            self._last_stamp, self._seconds = stamp, self._seconds + max(0.0, seconds)
            if seconds > self._applied.max_gap:
                self._restart_cause = f"the stamps have a gap of {seconds:.2f} s, which is over max_gap"
            self.tracker.hold(stamp / NANOSECONDS)

    def _count_restart(self) -> None:
        self.statistics.count("restarts")
        cause = self._restart_cause or "the calibration changed"
        self.statistics.tell("restart", f"restart {self.statistics.total('restarts')}: {cause}")

    def _apply_settings(self) -> PipelineSettings:
        settings = self.settings
        if settings is not self._applied:
            self.matcher.configure(**settings.only(MatcherSettings))
            self.tracker.configure(**settings.only(TrackerSettings))
            self._applied = settings
        return settings

    def _result(self, inputs: list[Decoded]) -> Result | None:
        calibrated = [self._camera(index, decoded.image) for index, decoded in enumerate(inputs)]
        frame_ids = [camera.get_frame_ids(decoded.frame) for camera, decoded in zip(self.inputs, inputs, strict=True)]
        cameras = self.rig.cameras(self.extrinsics.complete_cameras(calibrated, frame_ids))
        masks = [camera.mask for camera in self.inputs]
        result: Result | None
        if self.settings.tracking:
            result = Result(inputs, self._track(inputs, cameras, masks), inputs[0].frame)
        elif self.alignment.is_fixed:
            result = self._apply_fixed_alignment(inputs, masks)
        elif self.settings.mode == "pair":
            result = self._match_cameras(inputs, cameras, masks)
        else:
            result = self._match_with_previous(inputs[0], cameras[0], masks[0])
        return replace(result, cameras=cameras, seconds=self._seconds) if result else None

    def _match_cameras(
        self, inputs: list[Decoded], cameras: list[Camera | None], masks: list[np.ndarray | None]
    ) -> Result:
        first, second = inputs
        if self.warping and first.frozen == second.frozen:
            warp = self._search(self.matcher.warp, [first.image, second.image], masks=masks, cameras=cameras)
            matches = warp.matches
        else:
            warp = None
            matches = self._search(self.matcher.match, [first.image, second.image], masks=masks, cameras=cameras)
        if first.frozen != second.frozen:  # the matches are true of the images, but those show different moments
            matches = replace(matches, status=Status.FROZEN)
        else:
            self.rig.see(inputs, matches.points0[matches.inliers], matches.points1[matches.inliers], self._applied)
        is_learning = self._applied.steady_alignment or bool(self._applied.save_alignment)
        alignment = self.alignment.update(matches, self._warm_sizes) if is_learning else None
        needs_alignment = False
        if self.warping and is_learning and not second.frozen and self.alignment.is_available(self._warm_sizes):
            # A black image repeats exactly, so a camera in darkness may count as frozen.
            is_dark = first.frozen and len(matches) == 0
            needs_alignment = is_dark if warp is None else self.alignment.is_warp_sparse(warp, masks)
        if needs_alignment:
            warp = self._warp_by_alignment(second, matches, masks)
        elif warp is not None:
            warp = replace(warp, image=warp.draw(pixels_of(second.frame, colour=True)))
        return Result(inputs, matches, first.frame, alignment, warp)

    def _apply_fixed_alignment(self, inputs: list[Decoded], masks: list[np.ndarray | None]) -> Result:
        first, second = inputs
        matches = alignment = self.alignment.create_matches(self._warm_sizes)
        if second.frozen and (not first.frozen or np.ptp(first.image) == 0):  # a black image repeats by itself
            return Result(inputs, replace(matches, status=Status.FROZEN), first.frame, alignment)
        warp = self._warp_by_alignment(second, matches, masks) if self.warping else None
        return Result(inputs, matches, first.frame, alignment, warp)

    def _warp_by_alignment(self, second: Decoded, matches: Matches, masks: list[np.ndarray | None]) -> Warp:
        self.statistics.count("alignment_warps")
        return self.alignment.create_warp(pixels_of(second.frame, colour=True), matches, masks)

    def _match_with_previous(self, current: Decoded, camera: Camera | None, mask: np.ndarray | None) -> Result | None:
        previous, self._previous = self._previous, current
        if previous is None or previous.image.shape != current.image.shape:
            return None
        if current.frozen:
            self._previous = previous  # its stamp is when the picture was really taken
            matches = Matches.empty(Status.FROZEN)
        else:
            images, turns = [previous.image, current.image], (self.settings.rotation0, self.settings.rotation0)
            matches = self._search(
                self.matcher.match, images, masks=(mask, mask), cameras=(camera, camera), rotations=turns
            )
        return Result([previous, current], matches, current.frame)

    def _search(self, method: Callable[..., Found], images: list[np.ndarray], **options: Any) -> Found:
        """Calls `method`, with a single inference pass while recovery is backed off."""
        self.matcher.configure(max_passes=self._applied.max_passes if self._backoff.is_due else 1)
        found = method(*images, **options)
        matches = found if isinstance(found, Matches) else found.matches
        if matches.status == Status.NO_OVERLAP and matches.passes:
            self._backoff.record_failure()
        else:  # a blank image runs no pass, so it needs no backoff
            self._backoff.reset()
        return found

    def _track(self, inputs: list[Decoded], cameras: list[Camera | None], masks: list[np.ndarray | None]) -> Tracks:
        first = inputs[0]
        if first.frozen:
            return Tracks.empty(Status.FROZEN)
        if self.tracker.cameras != [*cameras, None][:2]:  # as `self.rig` does
            self.tracker.reset_stereo_checks()
        self.tracker.cameras, self.tracker.masks = [*cameras, None][:2], [*masks, None][:2]
        # Said once, unless it is why VINS gets nothing.
        if None in cameras and (self.settings.vins != "none" or not self.statistics.total("uncalibrated")):
            self.statistics.count("uncalibrated")
            self.statistics.report(
                "uncalibrated",
                f"image{cameras.index(None)} has no calibration yet: its pixels are published, but its rays, "
                "velocities and VINS output are withheld. Publish its CameraInfo, or set the calibration parameter",
            )
        stamp = first.frame.stamp / NANOSECONDS
        self._check_imu(stamp, cameras[0])
        has_second = len(inputs) == 2 and not inputs[1].frozen
        image1, raw_image1 = (inputs[1].image, inputs[1].raw_image) if has_second else (None, None)
        tracks = self.tracker.update(first.image, stamp, image1, raw_image1=raw_image1)
        self._report_faults(tracks.faults)
        if tracks.restart:
            self._count_restart()
        self._restart_cause = ""
        self.statistics.record("effort", tracks.effort)
        if tracks.second:
            if self.tracker.stereo_monitor.is_examined:
                self.rig.add_finding(stamp, self.tracker.stereo_monitor.finding)
            self._count_stereo(tracks.second.found, is_withheld=bool(tracks.faults.keys() & STEREO_FAULTS))
        elif len(inputs) == 2:
            self.statistics.count("frozen")
            # Consumers of a stereo rig read a row of camera 1 for every track.
            return replace(tracks, second=SecondView.none_found(len(tracks), calibrated=cameras[1] is not None))
        return tracks

    def _report_faults(self, faults: dict[str, str]) -> None:
        for name, message in faults.items():
            if name != "rig":  # `self.rig` reports it, as an error
                self.statistics.report(name, f"no stereo output: {message}" if name in STEREO_FAULTS else message)

    def _check_imu(self, stamp: float, camera: Camera | None) -> None:
        if camera is None or self._imu_stamp is None:
            return
        if camera.from_imu is not None:
            why = imu.why_out_of_step(self._imu_stamp, stamp, camera)
            if why and not self._restart_cause:  # across a jump in time, one of the two is first
                self.statistics.report("imu", f"the IMU is not used: {why}")
        elif len(self.extrinsics.tree) and not self._live and (why := self.why_no_imu()):
            self.statistics.report("imu", f"the IMU is not used: {why}")  # the node reports it with the topic

    def _count_stereo(self, found: np.ndarray, is_withheld: bool) -> None:
        is_sparse = not is_withheld and found.sum() < FEW_STEREO * len(found)
        self._without_stereo = self._without_stereo + 1 if is_sparse else 0
        if self._without_stereo >= FEW_STEREO_FRAMES:
            self.statistics.report("stereo", f"only {found.sum()} of {len(found)} tracks are found in camera 1")

    def _camera(self, index: int, image: np.ndarray) -> Camera | None:
        try:
            return self.inputs[index].camera(image)
        except InputError as error:  # pixels are still right without it
            self.statistics.report(f"calibration{index}", f"calibration not used: {error}")
            return None
