"""Says why an IMU's readings are of no use."""

from typing import Any

from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.pipeline.extrinsics import StaticExtrinsics

# Seconds. Readings run ahead of a frame for as long as that waits and is worked on.
MOST_BEHIND, MOST_AHEAD = 0.5, 5.0


def why_unusable(settings: PipelineSettings, camera: Camera | None, extrinsics: StaticExtrinsics) -> str | None:
    """None if a gyroscope can help, or may once its frame is known. `camera` is from camera 0's calibration file."""
    if not settings.tracking:
        return f"mode {settings.mode} does not track"
    if camera and camera.from_imu is not None:
        return None
    if len(extrinsics.tree):
        return extrinsics.get_imu_lookup_error()
    if camera is None:
        return "only a calibration file or /tf_static states the camera's pose to the IMU, and there is neither"
    return "the calibration has no pose to the IMU, such as Kalibr's T_cam_imu, and there is no /tf_static"


def has_gyroscope(message: Any) -> bool:
    """By sensor_msgs/Imu's rule, a covariance that starts with -1 marks what was not measured."""
    return bool(message.angular_velocity_covariance[0] != -1)


def why_out_of_step(reading: float, frame: float, camera: Camera) -> str | None:
    """For the stamps of the newest reading and of a frame."""
    ahead = reading - frame - camera.imu_time_shift
    if -MOST_BEHIND <= ahead <= MOST_AHEAD:
        return None
    return f"its last stamp is {ahead:+.1f} s from the image's: it has stopped, or runs on another clock"
