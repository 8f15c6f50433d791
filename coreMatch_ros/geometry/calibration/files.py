"""Tells a calibration file's format by its keys."""

import re
from dataclasses import replace
from pathlib import Path

from coreMatch_ros.config.yaml_files import read_documents
from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.calibration.basalt import basalt_cameras
from coreMatch_ros.geometry.calibration.fields import Section, text, within
from coreMatch_ros.geometry.calibration.kalibr import kalibr_cameras
from coreMatch_ros.geometry.calibration.opencv import (
    drop_report_keys,
    is_opencv_calibration,
    parse_opencv_camera,
    read_opencv_xml,
)
from coreMatch_ros.geometry.calibration.ros import ros_camera, ros_keys
from coreMatch_ros.geometry.calibration.sensors import sensor_camera, sensor_files
from coreMatch_ros.geometry.calibration.vins import fusion_cameras, single_camera
from coreMatch_ros.geometry.camera import Camera

FORMATS = "Kalibr's, OpenVINS's, VINS's, EuRoC's, Kimera's, Basalt's, OpenCV's and ROS's"
# Files that are taken for calibrations that we read: a key of each, and what to say.
NOT_READ = {
    r"Camera\d?\..+": "ORB-SLAM's settings are not read: give the Kalibr or ROS file that they were made from",
    r"relative_config_imucam": "this is OpenVINS's estimator config: give the file in its relative_config_imucam",
    r"extrinsicRotation": "this VINS config has no model_type, so it describes no lens",
    r"M1|R1": "OpenCV's stereo_calib files state no image size and no unit of length: give a Kalibr or ROS file",
    r"imu0|gyroscope_noise_density": "it describes an IMU, and no camera",
}


def read_calibration(path: Path | str, rectified: bool = False) -> list[Camera]:
    """Every camera of a calibration file, or of a folder of EuRoC's or Kimera's, in the order that it has them.

    With `rectified`, a ROS file gives the camera of its rectified images.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        if not (files := sensor_files(path)):
            raise InputError(f"{path} is a folder with neither cam0/sensor.yaml nor LeftCameraParams.yaml in it")
        return [camera for file in files for camera in read_calibration(file, rectified)]
    xml_content = read_opencv_xml(path)
    documents = read_documents(path) if xml_content is None else [xml_content]
    with within(path):
        content = only_calibration(documents)
        if not is_opencv_calibration(content) and (keys := ros_keys(content)):
            return [replace(ros_camera(drop_report_keys(content), keys, rectified), name=text(content, "camera_name"))]
        cameras = estimator_cameras(content, path.absolute())
        if rectified:
            raise InputError("only ROS's files have a projection matrix for rectified images: set rectified to false")
        return cameras


def only_calibration(documents: list[Section]) -> Section:
    """An echo repeats one message under new headers, and may be cut off in the last."""
    first, *later = ({key: value for key, value in document.items() if key != "header"} for document in documents)
    if later and "header" in documents[0] and list(later[-1]) == list(first)[: len(later[-1])] != list(first):
        later.pop()
    if any(document != first for document in later):
        raise InputError("it holds different calibrations, with --- between them: keep one")
    return first


def estimator_cameras(content: Section, path: Path) -> list[Camera]:
    def has(pattern: str) -> bool:
        return any(re.fullmatch(pattern, str(key)) for key in content)

    if is_opencv_calibration(content):
        return [parse_opencv_camera(content)]
    if has(r"cam\d+"):
        return kalibr_cameras(content, str(path))
    if has("cam0_calib|num_of_cam"):
        return fusion_cameras(content, path)
    if has("model_type|projection_parameters"):
        return [single_camera(content, path)]
    if has("intrinsics") and has("T_BS|sensor_type"):
        return [sensor_camera(content, path)]
    if has("value0"):
        return basalt_cameras(content["value0"])
    for pattern, reason in NOT_READ.items():
        if has(pattern):
            raise InputError(reason)
    raise InputError(
        f"it has no cam0, cam0_calib, model_type, T_BS, camera_matrix or k. The formats that are read are {FORMATS}"
    )
