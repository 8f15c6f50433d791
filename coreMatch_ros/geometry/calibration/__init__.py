"""Cameras from CameraInfo messages and from the calibration files of other tools: one module for each format."""

from coreMatch_ros.geometry.calibration.fields import image_size, numbers
from coreMatch_ros.geometry.calibration.files import read_calibration
from coreMatch_ros.geometry.calibration.ros import from_camera_info

__all__ = ["from_camera_info", "image_size", "numbers", "read_calibration"]
