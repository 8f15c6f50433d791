"""Tracks in, camera poses out: PoseLib locates each frame against the local map."""

import logging
from collections.abc import Callable

import numpy as np
import poselib

from coreMatch_ros.geometry.camera import UNIT_CAMERA
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.tools.odometry.mapping import Keyframe, LocalMap

MIN_INLIERS = 12
INLIER_PX = 2.0
START_PARALLAX_PX = 8.0  # one camera needs this much, rotation aside, before it can map
KEYFRAME_FLOW_PX = 15.0
KEYFRAME_SHARE = 0.7  # of the last keyframe's tracks
ONE_CAMERA = "using camera 0 alone, so poses may not be in metres"
NO_STEREO = (
    "too few points of camera 1 give a depth. Check its images, the order of the cameras and the pose between them"
)
NO_POSE = "there are rays of camera 1, but no pose between the cameras"

log = logging.getLogger(__name__)

Rays = dict[int, np.ndarray]


def by_id(ids: np.ndarray, rays: np.ndarray) -> Rays:
    return dict(zip(ids.tolist(), np.asarray(rays, float), strict=True))


def shared(first: Rays, second: Rays) -> tuple[np.ndarray, np.ndarray]:
    ids = [track for track in first if track in second]
    return np.array([first[track] for track in ids]), np.array([second[track] for track in ids])


def matrix_of(pose: poselib.CameraPose) -> np.ndarray:
    return np.vstack([pose.Rt, [0, 0, 0, 1]])


class Odometry:
    """With one camera the scale is arbitrary. When the tracks run out, a new map starts from the last pose.

    `warn` hears each time that a second camera was given, but stops giving the scale.
    """

    def __init__(
        self, focal: float, camera1_from_camera0: np.ndarray | None = None, warn: Callable[[str], None] = log.warning
    ) -> None:
        self._focal, self._warn, self._fell_back = focal, warn, False
        self._rig = [np.eye(4)] if camera1_from_camera0 is None else [np.eye(4), np.linalg.inv(camera1_from_camera0)]
        self._map = LocalMap(focal, self._rig)
        self._waiting: list[tuple[int, Rays]] = []  # frames from before the map had depth
        self._depth = 1.0  # a new map takes the last one's median depth, so that the scale roughly carries over
        self._frames: list[tuple[Keyframe, np.ndarray]] = []  # poses relative to keyframes, which move when adjusted
        self.located: list[bool] = []
        self.breaks = 0
        self.unscaled_frames = 0

    @property
    def trajectory(self) -> np.ndarray:
        """(N, 4, 4) camera 0 to world. A frame that is not `located` repeats an earlier pose."""
        return np.array([keyframe.pose @ relative for keyframe, relative in self._frames])

    @property
    def pose(self) -> np.ndarray:
        return self._frames[-1][0].pose @ self._frames[-1][1]

    @property
    def has_scale(self) -> bool:
        """Whether camera 1 gives the latest pose its true scale. If not, the odometry runs on camera 0 alone."""
        return self._map.stereo_landmarks >= MIN_INLIERS

    def add(self, rays: Rays, rays1: Rays | None = None) -> None:
        """One frame's rays in each camera, by track id."""
        stereo = len(self._rig) == 2
        self._follow([rays, rays1 or {}] if stereo else [rays])
        self.unscaled_frames += not self.has_scale
        fell_back = (stereo or rays1 is not None) and not self.has_scale
        if fell_back and not self._fell_back:
            self._warn(f"{ONE_CAMERA}: {NO_STEREO if stereo else NO_POSE}")
        self._fell_back = fell_back

    def _follow(self, seen: list[Rays]) -> None:
        rays = seen[0]
        if not self._map.keyframes:
            return self._start_map(seen, np.eye(4))
        last = self._map.keyframes[-1]
        before, now = shared(last.rays[0], rays)
        pose = self._locate(rays) if self._map.landmarks else self._first_motion(before, now)
        if pose is None and not self._map.landmarks and len(now) >= 2 * MIN_INLIERS and len(self._rig) == 1:
            self._waiting.append((len(self._frames), rays))
            return self._record(last.pose, located=False)
        if pose is None and (pose := self._bridge(before, now)) is None:
            self.breaks += 1
            return self._start_map(seen, self.pose)
        moved = len(now) < KEYFRAME_SHARE * len(last.rays[0]) or self._flow_px(before, now) > KEYFRAME_FLOW_PX
        if moved or not self._map.landmarks:
            self._map.add(Keyframe(pose, seen))
            pose = self._map.keyframes[-1].pose
            self._after_keyframe()
        return self._record(pose, located=True)

    def forget_past(self) -> None:
        """Keeps only the latest pose, so that a live run's memory stays level."""
        self._frames, self.located, self._waiting = self._frames[-1:], self.located[-1:], []

    def _record(self, pose: np.ndarray, located: bool) -> None:
        keyframe = self._map.keyframes[-1]
        self._frames.append((keyframe, np.linalg.inv(keyframe.pose) @ pose))
        self.located.append(located)

    def _start_map(self, seen: list[Rays], pose: np.ndarray) -> None:
        self._map, self._waiting = LocalMap(self._focal, self._rig), []
        self._map.add(Keyframe(pose, seen))
        self._record(pose, located=not self._frames)

    def _flow_px(self, before: np.ndarray, now: np.ndarray) -> float:
        return float(np.median(np.linalg.norm(now - before, axis=1))) * self._focal

    def _locate(self, rays: Rays) -> np.ndarray | None:
        seen, points = shared(rays, self._map.landmarks)
        if len(seen) < MIN_INLIERS:
            return None
        options = {"max_reproj_error": INLIER_PX / self._focal}
        pose, info = poselib.estimate_absolute_pose(seen, points, UNIT_CAMERA, options)
        return np.linalg.inv(matrix_of(pose)) if info["num_inliers"] >= MIN_INLIERS else None

    def _relative(self, before: np.ndarray, now: np.ndarray) -> tuple[np.ndarray, float] | None:
        """This frame's pose from two views, scaled to the last known depth, and the parallax in pixels."""
        if len(now) < MIN_INLIERS:
            return None
        options = {"max_epipolar_error": INLIER_PX / 2 / self._focal}
        found, info = poselib.estimate_relative_pose(before, now, UNIT_CAMERA, UNIT_CAMERA, options)
        inliers = np.array(info["inliers"], bool)
        if inliers.sum() < MIN_INLIERS:
            return None
        motion, turned = matrix_of(found), transform(found.R, before[inliers])
        parallax = np.linalg.norm(now[inliers] - turned, axis=1)
        per_inverse_depth = np.linalg.norm(found.t[:2] - now[inliers] * found.t[2], axis=1)
        motion[:3, 3] *= self._depth * np.median(parallax / per_inverse_depth)
        return self._map.keyframes[-1].pose @ np.linalg.inv(motion), float(np.median(parallax)) * self._focal

    def _first_motion(self, before: np.ndarray, now: np.ndarray) -> np.ndarray | None:
        relative = self._relative(before, now)
        return relative[0] if relative and relative[1] > START_PARALLAX_PX else None

    def _bridge(self, before: np.ndarray, now: np.ndarray) -> np.ndarray | None:
        """Where too few tracks have landmarks, as in a pure turn, the two views still give a pose."""
        relative = self._relative(before, now)
        return relative[0] if relative else None

    def _after_keyframe(self) -> None:
        if not self._map.landmarks:
            return
        keyframe = self._map.keyframes[-1]
        _, points = shared(keyframe.rays[0], self._map.landmarks)
        if len(points):
            self._depth = float(np.median((points - keyframe.pose[:3, 3]) @ keyframe.pose[:3, 2]))
        for index, rays in self._waiting:
            if (pose := self._locate(rays)) is not None:
                self._frames[index], self.located[index] = (keyframe, np.linalg.inv(keyframe.pose) @ pose), True
        self._waiting = []
