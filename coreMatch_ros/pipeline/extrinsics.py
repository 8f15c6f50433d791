"""Completes a calibration with the poses of /tf_static: between the cameras, and from the IMU to camera 0."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from coreMatch_ros.geometry.camera import Camera, relative_pose
from coreMatch_ros.pipeline.transform_tree import StaticTransformTree

RIG_FRAME = "tf_static"
MIN_BASELINE = 1e-9  # metres, as in `relative_pose`


class StaticExtrinsics:
    """A pose that the calibration states always takes precedence."""

    def __init__(self) -> None:
        self.tree = StaticTransformTree()
        self.imu_frame: str | None = None  # of the newest reading; any thread may set it
        self.camera_frames: list[str] = []  # as looked up for the last frame
        self.imu_pose: np.ndarray | None = None  # (4, 4) from the IMU to camera 0, for the last frame
        self._inputs: Any = None
        self._cameras: list[Camera | None] = []

    def complete_cameras(self, cameras: list[Camera | None], frame_ids: list[list[str]]) -> list[Camera | None]:
        """`frame_ids` has each camera's candidates in order of preference. Equal poses give identical objects."""
        inputs = cameras, frame_ids, self.imu_frame, self.tree.version
        if inputs != self._inputs:
            self.camera_frames = [self._choose_frame(candidates) for candidates in frame_ids]
            self.imu_pose = self._lookup_imu_pose()
            self._inputs, self._cameras = inputs, self._add_imu_pose(self._add_rig_pose(cameras))
        return self._cameras

    def get_imu_lookup_error(self) -> str | None:
        """None unless the frames of both the IMU and camera 0 are known, and not connected."""
        if self.imu_frame is None or not self.camera_frames or self._lookup_imu_pose() is not None:
            return None
        return f"/tf_static does not connect {self.imu_frame!r} to {self.camera_frames[0]!r}"

    def _lookup_imu_pose(self) -> np.ndarray | None:
        if not (self.camera_frames and self.imu_frame and self.imu_frame in self.tree):
            return None
        return self.tree.lookup_transform(self.camera_frames[0], self.imu_frame)

    def _choose_frame(self, candidates: Sequence[str]) -> str:
        return self.tree.find_optical_frame(next((frame for frame in candidates if frame in self.tree), candidates[0]))

    def _add_rig_pose(self, cameras: list[Camera | None]) -> list[Camera | None]:
        first, second = [*cameras, None][:2]
        if first is None or second is None or relative_pose(first, second) is not None:
            return cameras
        pose = self.tree.lookup_transform(self.camera_frames[1], self.camera_frames[0])
        if pose is None or np.linalg.norm(pose[:3, 3]) <= MIN_BASELINE:
            return cameras
        return [with_rig_pose(first, np.eye(4).tobytes()), with_rig_pose(second, pose.tobytes())]

    def _add_imu_pose(self, cameras: list[Camera | None]) -> list[Camera | None]:
        first, pose = cameras[0], self.imu_pose
        if first is None or first.from_imu is not None or pose is None:
            return cameras
        return [with_imu_pose(first, pose.tobytes()), *cameras[1:]]


# Cached, because the rig check starts again whenever a camera is a new object.
@lru_cache(maxsize=8)
def with_rig_pose(camera: Camera, pose: bytes) -> Camera:
    return replace(camera, from_rig=np.frombuffer(pose).reshape(4, 4).copy(), rig_frame=RIG_FRAME, side_known=True)


@lru_cache(maxsize=8)
def with_imu_pose(camera: Camera, pose: bytes) -> Camera:
    return replace(camera, from_imu=np.frombuffer(pose).reshape(4, 4).copy())
