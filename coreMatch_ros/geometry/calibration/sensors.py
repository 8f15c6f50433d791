"""EuRoC's sensor.yaml files, and Kimera's camera files, which have the same keys."""

from pathlib import Path

import numpy as np

from coreMatch_ros.config.yaml_files import read_yaml
from coreMatch_ros.geometry.calibration.distortion import opencv_distortion
from coreMatch_ros.geometry.calibration.fields import (
    Section,
    camera_matrix,
    entry,
    image_size,
    number,
    numbers,
    one_of,
    refuse_unknown,
    rigid_motion,
    text,
    within,
)
from coreMatch_ros.geometry.camera import Camera

KEYS = ("T_BS", "resolution", "camera_model", "intrinsics", "distortion_model", "distortion_coefficients", "rostopic")
DEPTH_KEYS = ("virtual_baseline", "depth_to_meters", "min_depth", "max_depth", "is_registered")  # Kimera's, for RGB-D


def sensor_files(folder: Path) -> list[Path]:
    """The camera files of an EuRoC sequence or of a Kimera parameter folder, in order."""
    patterns = "cam[0-9]/sensor.yaml", "mav0/cam[0-9]/sensor.yaml", "LeftCameraParams.yaml", "RightCameraParams.yaml"
    return [file for pattern in patterns for file in sorted(folder.glob(pattern))]


def sensor_camera(content: Section, path: Path) -> Camera:
    one_of(content, "camera_model", ["pinhole"])  # Kimera's omni is Scaramuzza's polynomial, and not Mei's model
    refuse_unknown(content, KEYS + DEPTH_KEYS)
    from_body = np.linalg.inv(rigid_motion(content, "T_BS"))
    imu_to_body, shift = imu_beside(path)
    return Camera(
        camera_matrix(numbers(content, "intrinsics", 4)),
        *opencv_distortion(entry(content, "distortion_model"), numbers(content, "distortion_coefficients")),
        size=image_size(numbers(content, "resolution", 2)),
        from_rig=from_body,
        from_imu=from_body @ imu_to_body,
        imu_time_shift=shift,
        name=text(content, "camera_id") or (path.parent.name if path.stem == "sensor" else path.stem),
        topic=text(content, "rostopic"),
        rig_frame="body",
    )


def imu_beside(path: Path) -> tuple[np.ndarray, float]:
    """The IMU's (4, 4) pose in the body and its time shift, from its own file. Without one, it is the body."""
    file = path.parent.parent / "imu0" / "sensor.yaml" if path.stem == "sensor" else path.parent / "ImuParams.yaml"
    content = read_yaml(file) if file.exists() else {}
    with within(file):
        return rigid_motion(content, "T_BS") if "T_BS" in content else np.eye(4), number(content, "imu_time_shift", 0)
