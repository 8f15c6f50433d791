"""VINS-Fusion's main configs and the camera files that they name, and VINS-Mono's configs, which are both in one."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from coreMatch_ros.config.yaml_files import read_yaml
from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.calibration.fields import (
    Section,
    camera_matrix,
    entry,
    is_rotation,
    named_numbers,
    number,
    numbers,
    one_of,
    refuse_misspelt,
    refuse_unknown,
    rigid_motion,
    stated_size,
    text,
    within,
)
from coreMatch_ros.geometry.camera import Camera

# Each model_type's name here, and the keys of its sections. The last four values are fx, fy, cx and cy.
MODEL_TYPES = {
    "pinhole": ("plumb_bob", {"distortion_parameters": "k1 k2 p1 p2", "projection_parameters": "fx fy cx cy"}),
    "pinhole_full": (
        "rational_polynomial",
        {"distortion_parameters": "k1 k2 p1 p2 k3 k4 k5 k6", "projection_parameters": "fx fy cx cy"},
    ),
    "kannala_brandt": ("equidistant", {"projection_parameters": "k2 k3 k4 k5 mu mv u0 v0"}),
    "mei": (
        "omni",
        {
            "mirror_parameters": "xi",
            "distortion_parameters": "k1 k2 p1 p2",
            "projection_parameters": "gamma1 gamma2 u0 v0",
        },
    ),
}
SECTIONS = ("mirror_parameters", "distortion_parameters", "projection_parameters")
CAMERA_KEYS = ("model_type", "image_width", "image_height", *SECTIONS)
IMU_KEYS = ("imu", "imu_topic", "td", "estimate_extrinsic")
MONO_KEYS = ("image_topic", "extrinsicRotation", "extrinsicTranslation")
FUSION_KEYS = ("num_of_cam", "cam0_calib", "cam1_calib", "image0_topic", "image1_topic", "body_T_cam0", "body_T_cam1")
POSE_UNKNOWN = 2  # the estimate_extrinsic with which VINS takes no pose from the file


def fusion_cameras(content: Section, path: Path) -> list[Camera]:
    refuse_unread_geometry(content, FUSION_KEYS + IMU_KEYS)
    count = number(content, "num_of_cam")
    if count not in (1, 2):
        raise InputError(f"num_of_cam must be 1 or 2, not {count:g}")
    cameras = []
    for index in range(int(count)):
        with within(f"cam{index}_calib"):
            file = path.parent / str(entry(content, f"cam{index}_calib")).strip()
            section = read_yaml(file)
            with within(file):
                camera = camera_file(section)
        from_body = np.linalg.inv(rigid_motion(content, f"body_T_cam{index}")) if states_poses(content) else None
        topic = text(content, f"image{index}_topic")
        cameras.append(replace(camera, name=f"cam{index}", topic=topic, from_rig=from_body, rig_frame=str(path)))
    if number(content, "imu", 1):
        return [with_imu(camera, content, camera.from_rig) for camera in cameras]
    # The IMU is switched off. If the body is turned as camera 0 is, it is only a name for that camera.
    has_imu = cameras[0].from_rig is not None and not np.allclose(cameras[0].from_rig[:3, :3], np.eye(3))
    return [replace(with_imu(x, content, x.from_rig if has_imu else None), imu_topic="") for x in cameras]


def single_camera(content: Section, path: Path) -> Camera:
    """Of a camera file, or of VINS-Mono's config."""
    if not any(key in content for key in MONO_KEYS + IMU_KEYS):
        return replace(camera_file(content), name=path.stem)  # its camera_name is always "camera"
    refuse_unread_geometry(content, CAMERA_KEYS + MONO_KEYS + IMU_KEYS)
    from_imu = None
    if states_poses(content):
        to_imu = np.eye(4)
        to_imu[:3, :3] = numbers(content, "extrinsicRotation", 9).reshape(3, 3)
        to_imu[:3, 3] = numbers(content, "extrinsicTranslation", 3)
        if not is_rotation(to_imu[:3, :3]):
            raise InputError("extrinsicRotation is not a rotation")
        from_imu = np.linalg.inv(to_imu)
    return with_imu(replace(lens_of(content), topic=text(content, "image_topic")), content, from_imu)


def camera_file(content: Section) -> Camera:
    camera = lens_of(content)
    refuse_unknown(content, CAMERA_KEYS)
    return camera


def lens_of(content: Section) -> Camera:
    model, sections = MODEL_TYPES[one_of(content, "model_type", MODEL_TYPES)]
    for key in SECTIONS:
        if key in content and key not in sections:
            raise InputError(f"model_type {content['model_type']} has no {key}")
    values = np.concatenate([named_numbers(content, key, names) for key, names in sections.items()])
    return Camera(camera_matrix(values[-4:]), values[:-4], model, stated_size(content), name="cam0")


def states_poses(content: Section) -> bool:
    return number(content, "estimate_extrinsic", 0) != POSE_UNKNOWN


def with_imu(camera: Camera, content: Section, from_imu: np.ndarray | None) -> Camera:
    shift, topic = number(content, "td", 0), text(content, "imu_topic")
    return replace(camera, from_imu=from_imu, imu_time_shift=shift, imu_topic=topic)


def refuse_unread_geometry(content: Section, known: tuple[str, ...]) -> None:
    """A main config has any number of the estimator's own settings, but those are single values."""
    refuse_misspelt(content, known)
    refuse_unknown({key: value for key, value in content.items() if isinstance(value, dict | list)}, known)
