"""Basalt's calibration JSON."""

import numpy as np

from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.calibration.fields import (
    ROTATION_TOLERANCE,
    Section,
    camera_matrix,
    entry,
    image_size,
    named_numbers,
    number,
    numbers,
    one_of,
    refuse_misspelt,
    within,
)
from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.transforms import from_quaternion

# Each camera_type's name here, and its coefficients.
CAMERA_TYPES = {
    "pinhole": ("plumb_bob", ""),
    "kb4": ("equidistant", "k1 k2 k3 k4"),
    "ds": ("double_sphere", "xi alpha"),
    "eucm": ("eucm", "alpha beta"),
}
KEYS = ("intrinsics", "T_imu_cam", "resolution")  # each lists every camera


def basalt_cameras(content: Section) -> list[Camera]:
    lists = [entry(content, key) for key in KEYS]
    if not all(isinstance(listed, list) and listed and len(listed) == len(lists[0]) for listed in lists):
        raise InputError(f"{', '.join(KEYS)} must each list every camera")
    refuse_misspelt(content, [*KEYS, "cam_time_offset_ns", "mocap_time_offset_ns"])
    shift = number(content, "cam_time_offset_ns", 0) / 1e9
    cameras = []
    for index, parts in enumerate(zip(*lists, strict=True)):
        with within(f"cam{index}"):
            cameras.append(basalt_camera(dict(zip(KEYS, parts, strict=True)), f"cam{index}", shift))
    return cameras


def basalt_camera(section: Section, name: str, shift: float) -> Camera:
    model, coefficients = CAMERA_TYPES[one_of(section["intrinsics"], "camera_type", CAMERA_TYPES)]
    values = named_numbers(section["intrinsics"], "intrinsics", f"fx fy cx cy {coefficients}")
    pose = named_numbers(section, "T_imu_cam", "px py pz qx qy qz qw")
    if abs(np.linalg.norm(pose[3:]) - 1) > ROTATION_TOLERANCE:
        raise InputError("T_imu_cam's quaternion is not of unit length")
    from_imu = np.linalg.inv(from_quaternion(pose[None])[0])
    distortion, size = values[4:] if coefficients else np.zeros(5), image_size(numbers(section, "resolution", 2))
    return Camera(camera_matrix(values[:4]), distortion, model, size, from_imu, from_imu, shift, name, rig_frame="imu")
