"""The bags that librealsense and the RealSense Viewer record, which keep their calibration in a layout of their own.

A .bag holds ROS 1 messages. The .db3 of later versions holds the same values as text.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.calibration import from_camera_info
from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.transforms import from_quaternion
from coreMatch_ros.io.tables import reading

IMAGE_TOPIC = re.compile(r"(/device_\d+/sensor_\d+/\w+)/image/data(/compressed)?")
GYRO_TOPIC = re.compile(r"/device_\d+/sensor_\d+/Gyro_\d+/imu/data")
DEPTH_UNITS_BYTES = 4  # a float after the pixels of each Image, which the .bag's own definition leaves out
# librealsense projects "inverse" and "modified" forwards, as plumb_bob but for the product of the radial and the
# tangential terms. Its ROS driver publishes both as plumb_bob.
MODELS = {
    "None": "plumb_bob",
    "Brown Conrady": "plumb_bob",
    "Modified Brown Conrady": "plumb_bob",
    "Inverse Brown Conrady": "plumb_bob",
    "Kannala Brandt4": "equidistant",
}


def realsense_cameras(images: list[str], topics: list[str], first_message: Callable[[str], Any]) -> list[Camera]:
    """The cameras of the `images` topics, with the pose between them if the bag states it."""
    cameras, references = [], set()
    for image in images:
        stream = image.partition("/image/data")[0]
        with reading(stream):
            infos = [topic for topic in (f"{stream}/info/camera_info", f"{stream}/camera_info") if topic in topics]
            if not infos:
                raise InputError("it has no camera_info")
            camera = camera_of(first_message(infos[0]))
            if poses := [topic for topic in topics if topic.startswith(f"{stream}/tf/")]:
                camera = replace(camera, from_rig=pose_of(first_message(poses[0])))
                references.add((stream.split("/")[1], poses[0].rpartition("/")[2]))
        cameras.append(camera)
    # Poses compare only within one device, and from one reference.
    return cameras if len(references) == 1 else [replace(camera, from_rig=None) for camera in cameras]


def values_in(text: str) -> dict[str, str]:
    return dict(re.findall(r"([^;=]+)=([^;]*)", text))


def camera_of(message: Any) -> Camera:
    if hasattr(message, "data"):
        values = values_in(message.data)
        width, height, model = int(values["width"]), int(values["height"]), values["model"]
        matrix = np.array([values["fx"], 0, values["ppx"], 0, values["fy"], values["ppy"], 0, 0, 1], float)
        coefficients = np.array(values["coeffs"].split(","), float)
    else:
        width, height, model = message.width, message.height, message.distortion_model
        matrix, coefficients = message.k, message.d
    if model not in MODELS:
        raise InputError(f"the distortion model {model!r} is not one of {', '.join(MODELS)}")
    info = SimpleNamespace(
        width=width,
        height=height,
        k=matrix,
        d=np.zeros(5) if model == "None" else coefficients,
        r=np.eye(3),
        p=np.zeros(12),
        distortion_model=MODELS[model],
        binning_x=0,
        binning_y=0,
        roi=SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
    )
    if (camera := from_camera_info(info)) is None:
        raise InputError("the stream is not calibrated")
    return camera


def pose_of(message: Any) -> np.ndarray:
    """(4, 4) from the device's reference stream to this one."""
    if hasattr(message, "data"):
        values, pose = values_in(message.data), np.eye(4)
        pose[:3, :3] = np.array(values["rotation"].split(","), float).reshape(3, 3).T  # stored by columns
        pose[:3, 3] = np.array(values["translation"].split(","), float)
        return pose
    move, turn = message.translation, message.rotation
    return from_quaternion(np.array([[move.x, move.y, move.z, turn.x, turn.y, turn.z, turn.w]]))[0]
