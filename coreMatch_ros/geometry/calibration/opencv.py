"""The FileStorage files that OpenCV's calibration samples and its interactive calibration tool write."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from coreMatch_ros.config.yaml_files import MAX_BYTES, Loader
from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.calibration.distortion import opencv_distortion
from coreMatch_ros.geometry.calibration.fields import Section, image_size, number, numbers, refuse_unknown, stated_size
from coreMatch_ros.geometry.camera import Camera

# Keys that describe the target, the solver's options and its residuals. None changes a ray.
REPORT_KEYS = (
    *("calibration_time", "nframes", "nr_of_frames", "framesCount", "calibrationDate", "flags"),
    *("board_width", "board_height", "square_size", "marker_size", "aspectRatio", "fix_aspect_ratio"),
    *("extrinsic_parameters", "image_points", "grid_points"),
    *("cameraMatrix_std_dev", "camera_matrix_std_dev", "dist_coeffs_std_dev", "distortion_coefficients_std_dev"),
)
MATRIX_KEYS = ("camera_matrix", "cameraMatrix")
DISTORTION_KEYS = ("distortion_coefficients", "dist_coeffs", "distCoeffs")
OTHER_KEYS = ("image_width", "image_height", "cameraResolution", "fisheye_model")
ROS_KEYS = ("distortion_model", "camera_model", "rectification_matrix", "projection_matrix")

yaml.add_constructor("tag:yaml.org,2002:opencv-nd-matrix", Loader.construct_yaml_map, Loader)


def read_opencv_xml(path: Path) -> Section | None:
    """The file's top-level nodes as the YAML form would give them; None if it is not XML."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if b"<opencv_storage>" not in data:
        return None
    if len(data) > MAX_BYTES:
        raise InputError(f"cannot read {path}: it is over the limit of {MAX_BYTES} bytes")
    try:
        return {node.tag: convert_xml_node(node) for node in ElementTree.fromstring(data)}
    except (ElementTree.ParseError, RecursionError) as error:
        raise InputError(f"cannot read {path} as XML: {error}") from error


def convert_xml_node(node: ElementTree.Element) -> Any:
    if len(node):
        return {child.tag: convert_xml_node(child) for child in node}
    text = (node.text or "").strip()
    return text.strip('"') if text.startswith('"') or len(text.split()) < 2 else text.split()


def is_opencv_calibration(content: Section) -> bool:
    """ROS's files have the same required keys, so one without any key of OpenCV's own is read as ROS's."""
    if not any(key in content for key in MATRIX_KEYS) or any(key in content for key in ROS_KEYS):
        return False
    own_keys = (*REPORT_KEYS, *MATRIX_KEYS[1:], *DISTORTION_KEYS[1:], "cameraResolution", "fisheye_model")
    return any(key in content for key in own_keys)


def drop_report_keys(content: Section) -> Section:
    return {key: value for key, value in content.items() if key not in REPORT_KEYS}


def parse_opencv_camera(content: Section) -> Camera:
    matrix_key, distortion_key = (
        next((key for key in keys if key in content), keys[0]) for keys in (MATRIX_KEYS, DISTORTION_KEYS)
    )
    refuse_unknown(drop_report_keys(content), (matrix_key, distortion_key, *OTHER_KEYS))
    if "cameraResolution" in content:
        size = image_size(numbers(content, "cameraResolution", 2))
    else:
        size = stated_size(content)
    fisheye = content.get("fisheye_model", 0)
    is_fisheye = fisheye if isinstance(fisheye, bool) else number(content, "fisheye_model", 0) != 0
    matrix = numbers(content, matrix_key, 9).reshape(3, 3)
    model = "equidistant" if is_fisheye else "plumb_bob"
    return Camera(matrix, *opencv_distortion(model, numbers(content, distortion_key)), size=size)
