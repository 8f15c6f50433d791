"""CameraInfo: as a message, as the camera_calibration package's YAML file, and as `ros2 topic echo` prints it."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.calibration.distortion import EQUIDISTANT, opencv_distortion
from coreMatch_ros.geometry.calibration.fields import (
    Section,
    is_rotation,
    model_name,
    number,
    numbers,
    refuse_unknown,
    stated_size,
    text,
    within,
)
from coreMatch_ros.geometry.camera import Camera

# The keys for width, height, K, D, R and P.
FILE_KEYS = (
    "image_width",
    "image_height",
    "camera_matrix",
    "distortion_coefficients",
    "rectification_matrix",
    "projection_matrix",
)
ECHO_KEYS = ("width", "height", "k", "d", "r", "p")
ROS1_ECHO_KEYS = ("width", "height", "K", "D", "R", "P")
OTHER_KEYS = ("distortion_model", "camera_model", "binning_x", "binning_y", "roi", "header")
RECTIFIED_FRAME = "rectified"  # the rig_frame of every camera from ROS
ROI_KEYS = ("x_offset", "y_offset", "width", "height")


def from_camera_info(info: Any, rectified: bool = False) -> Camera | None:
    """The camera of the raw or `rectified` images that come with a sensor_msgs/CameraInfo; None if uncalibrated."""
    raw, projection = np.array(info.k, float).reshape(3, 3), np.array(info.p, float).reshape(3, 4)
    coefficients = np.array(info.d, float)
    if rectified and projection[0, 0]:
        matrix, distortion, model = projection[:, :3].copy(), np.zeros(5), "plumb_bob"
    elif raw[0, 0]:
        matrix, (distortion, model) = raw, opencv_distortion(info.distortion_model, coefficients)
        if rectified and (distortion.any() or model != "plumb_bob"):
            raise InputError("the images are rectified, but the projection matrix P, which describes those, is not set")
    else:
        return None
    roi, binning = info.roi, np.array([max(1, info.binning_x), max(1, info.binning_y)])
    matrix[:2, 2] -= roi.x_offset, roi.y_offset
    matrix[:2] /= binning[:, None]
    size = int((roi.width or info.width) // binning[0]), int((roi.height or info.height) // binning[1])
    return Camera(
        matrix,
        distortion,
        model,
        size if all(size) else None,
        from_rectified_frame(np.eye(3) if rectified else np.array(info.r, float).reshape(3, 3), projection),
        rig_frame=RECTIFIED_FRAME,
        # By ROS's rule Tx is never positive. RealSense and OAK drivers have made it so for a right camera, by mistake,
        # and OAK's also for a left camera, rightly.
        side_known=not projection[0, 3] > 0,
    )


def from_rectified_frame(rectification: np.ndarray, projection: np.ndarray) -> np.ndarray | None:
    """(4, 4) from the rectified frame of a stereo pair's first camera; None if R or P is not set."""
    if not (rectification.any() and projection[0, 0]):
        return None
    if not is_rotation(rectification):
        raise InputError("the rectification matrix R is not a rotation")
    pose = np.eye(4)
    pose[:3, :3] = rectification.T
    if not projection[:, 3].any():  # so the rest of P, which some drivers fill only in part, does not matter
        return pose
    if not np.isfinite(projection).all() or np.tril(projection, -1).any() or (projection.diagonal() <= 0).any():
        raise InputError(f"the projection matrix P must be [fx s cx Tx; 0 fy cy Ty; 0 0 1 0]: {projection.tolist()}")
    pose[:3, 3] = rectification.T @ np.linalg.solve(projection[:, :3], projection[:, 3])
    return pose


def ros_keys(content: Section) -> tuple[str, ...] | None:
    """The keys of the form that the file has, if it is ROS's."""
    return next((keys for keys in (FILE_KEYS, ECHO_KEYS, ROS1_ECHO_KEYS) if keys[2] in content), None)


def ros_camera(content: Section, keys: tuple[str, ...], rectified: bool) -> Camera:
    refuse_unknown(content, keys + OTHER_KEYS)
    width, height = stated_size(content, *keys[:2])
    k, d, r, p = keys[2:]
    roi = content.get("roi", dict.fromkeys(ROI_KEYS, 0))
    with within("roi"):
        refuse_unknown(roi, (*ROI_KEYS, "do_rectify"))
        region = SimpleNamespace(**{key: number(roi, key) for key in ROI_KEYS})
    info = SimpleNamespace(
        width=width,
        height=height,
        k=numbers(content, k, 9),
        d=numbers(content, d),
        r=numbers(content, r, 9) if p in content else np.eye(3),
        p=numbers(content, p, 12) if p in content else np.zeros(12),
        distortion_model=distortion_model(content),
        binning_x=number(content, "binning_x", 0),
        binning_y=number(content, "binning_y", 0),
        roi=region,
    )
    camera = from_camera_info(info, rectified)
    if camera is None:
        raise InputError("the focal length is 0: the camera is not calibrated")
    return camera


def distortion_model(content: Section) -> str:
    """Some versions of the calibrator write it as camera_model. With neither, ROS's parser takes plumb_bob."""
    distortion, camera = text(content, "distortion_model"), text(content, "camera_model")
    if model_name(camera) in ("", "pinhole"):
        return distortion or "plumb_bob"
    names = {model_name(camera), model_name(distortion or camera)}
    if len(names) > 1 and not names <= set(EQUIDISTANT):
        raise InputError(f"camera_model {camera} contradicts distortion_model {distortion}")
    return camera
