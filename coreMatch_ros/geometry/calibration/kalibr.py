"""Kalibr's camera chains, and OpenVINS's dialect of them."""

import re
from dataclasses import replace

import cv2
import numpy as np

from coreMatch_ros.errors import InputError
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

# Each camera_model's name here, and how many of its intrinsics come before fu, fv, pu and pv.
PROJECTIONS = {"pinhole": ("", 0), "omni": ("omni", 1), "ds": ("double_sphere", 2), "eucm": ("eucm", 2)}
LENS_KEYS = ("camera_model", "intrinsics", "distortion_model", "distortion_coeffs", "resolution")
RIG_KEYS = ("T_cam_imu", "T_imu_cam", "T_cn_cnm1", "timeshift_cam_imu", "rostopic", "line_delay")
# Two statements of one pose may differ by their rounding.
SAME_DEGREES, SAME_METRES = 0.1, 0.002


def kalibr_cameras(content: Section, frame: str) -> list[Camera]:
    names = [f"cam{index}" for index in range(sum(bool(re.fullmatch(r"cam\d+", str(key))) for key in content))]
    sections = [entry(content, name) for name in names]
    refuse_unknown(content, [*names, "imu0", "T_imu_body"])  # neither says anything of a camera
    cameras: list[Camera] = []
    for name, section in zip(names, sections, strict=True):
        with within(name):
            refuse_unknown(section, LENS_KEYS + RIG_KEYS)
            if not cameras and len(names) > 1 and "T_cn_cnm1" in section:
                raise InputError("T_cn_cnm1 is the pose from the camera before, and there is none")
            camera = replace(lens_of(section), name=name, topic=text(section, "rostopic"), from_imu=from_imu(section))
            shift = number(section, "timeshift_cam_imu", cameras[0].imu_time_shift if cameras else 0)
            camera = replace(camera, imu_time_shift=shift, from_rig=np.eye(4), rig_frame=f"{frame}:{name}")
            cameras.append(chained(camera, cameras[-1], section) if cameras and "T_cn_cnm1" in section else camera)
    return [with_imu_of_rig(camera, cameras) for camera in cameras]


def lens_of(section: Section) -> Camera:
    wide_model, extra = PROJECTIONS[one_of(section, "camera_model", PROJECTIONS)]
    intrinsics = numbers(section, "intrinsics", extra + 4)
    stated = np.zeros(0) if section.get("distortion_coeffs") is None else numbers(section, "distortion_coeffs")
    name = text(section, "distortion_model") or entry(section, "distortion_model")
    if not len(stated) and str(name).lower() != "none":
        raise InputError("distortion_coeffs is missing")
    distortion, model = opencv_distortion(name, stated)
    if stated[4:].any():  # Kalibr has no such model, and a decimal comma makes two values of one
        raise InputError(f"distortion_coeffs must have 4 values, not {len(stated)}")
    if wide_model:
        kept = 4 if wide_model == "omni" else 0
        if model != "plumb_bob" or distortion[kept:].any():
            allowed = "radtan, with 4 coefficients, or none" if kept else "none"
            raise InputError(f"camera_model {section['camera_model']} takes distortion_model {allowed}")
        distortion, model = np.concatenate([intrinsics[:extra], distortion[:kept]]), wide_model
    return Camera(camera_matrix(intrinsics[extra:]), distortion, model, image_size(numbers(section, "resolution", 2)))


def from_imu(section: Section) -> np.ndarray | None:
    """Kalibr states T_cam_imu, and OpenVINS also its inverse."""
    poses = [rigid_motion(section, "T_cam_imu")] if "T_cam_imu" in section else []
    if "T_imu_cam" in section:
        poses.append(np.linalg.inv(rigid_motion(section, "T_imu_cam")))
    if len(poses) == 2:
        check_agree(poses[0], poses[1], "T_cam_imu and the inverse of T_imu_cam")
    return poses[0] if poses else None


def chained(camera: Camera, previous: Camera, section: Section) -> Camera:
    step = rigid_motion(section, "T_cn_cnm1")
    if camera.from_imu is not None and previous.from_imu is not None:
        check_agree(step, camera.from_imu @ np.linalg.inv(previous.from_imu), "T_cn_cnm1 and the poses to the IMU")
    assert previous.from_rig is not None
    return replace(camera, from_rig=step @ previous.from_rig, rig_frame=previous.rig_frame)


def with_imu_of_rig(camera: Camera, cameras: list[Camera]) -> Camera:
    """A camera with no pose to the IMU gets it through one that it is chained to."""
    for other in cameras:
        if camera.from_imu is None and other.from_imu is not None and other.rig_frame == camera.rig_frame:
            assert camera.from_rig is not None and other.from_rig is not None
            return replace(camera, from_imu=camera.from_rig @ np.linalg.inv(other.from_rig) @ other.from_imu)
    return camera


def check_agree(first: np.ndarray, second: np.ndarray, what: str) -> None:
    degrees = np.degrees(np.linalg.norm(cv2.Rodrigues(first[:3, :3] @ second[:3, :3].T)[0]))
    metres = np.linalg.norm(first[:3, 3] - second[:3, 3])
    if degrees > SAME_DEGREES or metres > SAME_METRES:
        raise InputError(f"{what} differ by {degrees:.2f} degrees and {metres:.3f} m: remove the one that is wrong")
