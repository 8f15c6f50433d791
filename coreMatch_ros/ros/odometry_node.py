"""An example consumer: turns /coreMatch/tracks into poses. It needs the `odometry` extra."""

from pathlib import Path
from typing import Any

import numpy as np
from corematch_msgs.msg import Tracks
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.camera import relative_pose
from coreMatch_ros.geometry.transforms import tum_line
from coreMatch_ros.pipeline.calibrations import cameras_from_files
from coreMatch_ros.pipeline.frames import NANOSECONDS, stamp_of
from coreMatch_ros.ros.odometry_output import OdometryOutput
from coreMatch_ros.ros.spinning import run_node
from coreMatch_ros.tools.odometry.estimator import NO_STEREO, ONE_CAMERA, Odometry, by_id

SETTINGS = PipelineSettings.describe()
PARAMETERS = {
    "calibration": "The coreMatch node's calibration file. Stereo tracks need it for the true scale.",
    **{name: SETTINGS[name].description for name in ("calibration1", "camera0", "camera1", "rectified")},
    "trajectory": "A new file to write the poses to, in TUM format.",
}


class OdometryNode(Node):
    fatal = None

    def __init__(self) -> None:
        super().__init__("odometry")
        given = {name: self._declare(name, text) for name, text in PARAMETERS.items()}
        trajectory = given.pop("trajectory")
        # It reads no images, but with the coreMatch node's remappings it chooses the same cameras.
        topics = [self.resolve_topic_name(name) for name in ("image0", "image1")]
        self._rig = relative_pose(*cameras_from_files(PipelineSettings.parse(given), topics))
        try:
            self._file = Path(trajectory).expanduser().open("x", buffering=1) if trajectory else None
        except OSError as error:
            raise InputError(f"cannot create the trajectory {trajectory}: {error.strerror}") from error
        self._odometry: Odometry | None = None
        self._shortfall: str | None = None
        self._output = OdometryOutput(self)
        self.create_subscription(Tracks, "coreMatch/tracks", self._on_tracks, 100)

    def _declare(self, name: str, description: str) -> Any:
        default = SETTINGS[name].default if name in SETTINGS else ""
        return self.declare_parameter(name, default, ParameterDescriptor(description=description, read_only=True)).value

    def _on_tracks(self, tracks: Any) -> None:
        if tracks.restart:
            self._odometry = None
            self._output.restart()
        ids, points, rays = np.array(tracks.ids), np.reshape(tracks.points, (-1, 2)), np.reshape(tracks.rays, (-1, 2))
        if len(rays) < 2:
            if len(ids) >= 2:
                self._announce("no poses: the tracks have no rays, because the coreMatch node has no calibration")
            return
        if self._odometry is None:
            focal = float(points.std(0).sum() / rays.std(0).sum())
            # By found1, since rays1 stays empty until camera 1's calibration arrives. The node knows more of why a
            # camera is of no use, so it does the warning.
            self._odometry = Odometry(focal, self._rig if tracks.found1 else None, warn=lambda _: None)
        found = np.array(tracks.found1, bool)
        rays1 = by_id(ids[found], np.reshape(tracks.rays1, (-1, 2))[found]) if tracks.rays1 else None
        self._odometry.add(by_id(ids, rays), rays1)
        cause = None if self._odometry.has_scale else self._why_one_camera(tracks)
        self._announce(cause and f"{ONE_CAMERA}: {cause}")
        if self._odometry.located[-1]:
            self._publish(tracks, self._odometry.pose)
        self._odometry.forget_past()

    def _why_one_camera(self, tracks: Any) -> str | None:
        """None where nobody expects two."""
        if not tracks.found1:
            return None if self._rig is None else "the tracks are of one camera. Run coreMatch in mode stereo_track"
        if self._rig is None:
            return "the tracks are stereo, but this node's calibration parameter gives no pose between the cameras"
        return NO_STEREO if tracks.rays1 else "the coreMatch node has no calibration for camera 1"

    def _announce(self, shortfall: str | None) -> None:
        """Logs each change."""
        if shortfall != self._shortfall:
            if shortfall:
                self.get_logger().warning(shortfall)
            else:
                self.get_logger().info(f"no longer true: {self._shortfall}")
            self._shortfall = shortfall

    def _publish(self, tracks: Any, camera_to_world: np.ndarray) -> None:
        if self._file:
            self._file.write(tum_line(stamp_of(tracks) / NANOSECONDS, camera_to_world))
        self._output.publish(tracks.header, camera_to_world)


def main() -> None:
    run_node(OdometryNode)
