"""Files with the keys that OpenCV's calibration samples write, written by OpenCV."""

import cv2
import numpy as np
import pytest

from coreMatch_ros import InputError
from coreMatch_ros.geometry.calibration import read_calibration

pytestmark = pytest.mark.quick

MATRIX = np.array([[229.0, 0, 183], [0, 230, 124], [0, 0, 1]])
DISTORTION = np.array([[-0.28], [0.07], [0.001], [0.002]])
SAMPLE = {
    "calibration_time": "Mon Jan  5 10:00:00 2026",
    "nr_of_frames": 2,
    "image_width": 376,
    "image_height": 240,
    "board_width": 9,
    "square_size": 0.02,
    "flags": 6158,
    "camera_matrix": MATRIX,
    "distortion_coefficients": DISTORTION,
    "avg_reprojection_error": 0.2,
    "per_view_reprojection_errors": np.ones(2, np.float32),
    "extrinsic_parameters": np.ones((2, 6)),
    "image_points": np.ones((2, 54, 2), np.float32),
}


def write_storage(path, content):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in content.items():
        storage.write(key, value)
    storage.release()
    return path


@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
@pytest.mark.parametrize("is_fisheye", [0, 1])
def test_read_calibration_projects_as_opencv_sample(tmp_path, suffix, is_fisheye):
    (camera,) = read_calibration(write_storage(tmp_path / f"camera{suffix}", {**SAMPLE, "fisheye_model": is_fisheye}))
    project = cv2.fisheye.projectPoints if is_fisheye else cv2.projectPoints
    expected = project(np.array([[[0.4, -0.3, 1]]]), np.zeros(3), np.zeros(3), MATRIX, DISTORTION)[0].reshape(1, 2)
    np.testing.assert_allclose(camera.project(np.array([[0.4, -0.3]])), expected, atol=1e-4)
    assert camera.size == (376, 240)


def test_read_calibration_accepts_interactive_calibration_keys(tmp_path):
    content = {"framesCount": 9, "cameraMatrix": MATRIX, "dist_coeffs": DISTORTION, "dist_coeffs_std_dev": DISTORTION}
    path = write_storage(tmp_path / "cameraParameters.xml", content)
    path.write_text(
        path.read_text().replace("<framesCount>", "<cameraResolution>376 240</cameraResolution><framesCount>")
    )
    (camera,) = read_calibration(path)
    np.testing.assert_array_equal(camera.matrix, MATRIX)
    assert camera.size == (376, 240)


@pytest.mark.parametrize(
    ("content", "cause"),
    [({**SAMPLE, "xi": 1.2}, "xi is not understood"), ({"M1": MATRIX, "D1": DISTORTION}, "stereo_calib")],
)
def test_read_calibration_rejects_unsupported_opencv_file(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_calibration(write_storage(tmp_path / "camera.xml", content))
