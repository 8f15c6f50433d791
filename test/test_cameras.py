import contextlib
import copy
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from known import pose

from coreMatch_ros import Camera, InputError, read_calibration
from coreMatch_ros.geometry.calibration import from_camera_info
from coreMatch_ros.geometry.camera import on_measured_side, relative_pose

pytestmark = pytest.mark.quick

K = np.array([[460.0, 0, 370], [0, 455, 250], [0, 0, 1]])
DISTORTIONS = {
    "plumb_bob": [-0.283, 0.074, 0.0002, 0.00002, 0],
    "rational_polynomial": [0.5, -2.6, 0.0005, -0.0002, 1.5, 0.38, -2.4, 1.43],
    "equidistant": [-0.01, 0.04, -0.04, 0.007],
}
KALIBR_CAMERA = {
    "camera_model": "pinhole",
    "intrinsics": [460, 455, 370, 250],
    "distortion_model": "radtan",
    "distortion_coeffs": DISTORTIONS["plumb_bob"][:4],
    "resolution": [752, 480],
}
STEREO, MOUNTING = pose((0, 0.01, 0), (-0.11, 0, 0)), pose((0, 0, 1.5), (0.06, 0, 0))
CAMCHAIN = {
    "cam0": {**KALIBR_CAMERA, "T_cam_imu": MOUNTING.tolist(), "timeshift_cam_imu": -0.004},
    "cam1": {**KALIBR_CAMERA, "distortion_model": "equidistant", "T_cn_cnm1": STEREO.tolist()},
}
ROS_FILE = {
    "image_width": 752,
    "image_height": 480,
    "camera_matrix": {"rows": 3, "cols": 3, "data": K.ravel().tolist()},
    "distortion_model": "plumb_bob",
    "distortion_coefficients": {"rows": 1, "cols": 5, "data": DISTORTIONS["plumb_bob"]},
    "rectification_matrix": {"rows": 3, "cols": 3, "data": np.eye(3).ravel().tolist()},
    "projection_matrix": {"rows": 3, "cols": 4, "data": [400, 0, 360, 0, 0, 400, 240, 0, 0, 0, 1, 0]},
}


def info(**changes):
    fields = {
        "width": 752,
        "height": 480,
        "k": K.ravel(),
        "d": DISTORTIONS["plumb_bob"],
        "distortion_model": "plumb_bob",
        "r": np.eye(3).ravel(),
        "p": ROS_FILE["projection_matrix"]["data"],
        "binning_x": 0,
        "binning_y": 0,
        "roi": SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
    }
    return SimpleNamespace(**(fields | changes))


def read(folder, content, **options):
    (folder / "camera.yaml").write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    return read_calibration(folder / "camera.yaml", **options)


@given(st.sampled_from(sorted(DISTORTIONS)), st.floats(-1.05, 1.05), st.floats(-0.7, 0.7))
def test_rays_invert_opencvs_projection_out_to_the_corners(model, x, y):
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    pixel = project(np.array([[[x, y, 1.0]]]), np.zeros(3), np.zeros(3), K, np.array(DISTORTIONS[model]))[0][0]
    camera = Camera(K, DISTORTIONS[model], model)
    np.testing.assert_allclose(camera.rays(pixel), [[x, y]], atol=1e-5)
    np.testing.assert_allclose(camera.project(np.array([[x, y]])), pixel, atol=1e-6)


def test_pixels_that_no_ray_reaches_get_nan():
    for camera in (Camera(K, [-0.5, 0, 0, 0]), Camera(K, np.zeros(4), "equidistant")):
        assert np.isnan(camera.rays(np.array([[400, 260], [1200, 250], [np.nan, 0]]))[:, 0]).tolist() == [
            False,
            True,
            True,
        ]
        assert camera.rays(np.zeros((0, 2))).shape == (0, 2)


# Coefficients, and the pixels of WIDE_RAYS by OpenCV's omnidir module, the dscamera package and COLMAP, in that order.
WIDE_RAYS = np.array([[0.1, -0.05], [-0.8, 0.6], [3, 2]])
WIDE_LENSES = {
    "omni": ([1.4, -0.2, 0.1, 0.001, -0.002], [389.083091, 240.562167, 248.844774, 339.853121, 578.311704, 387.719611]),
    "double_sphere": ([-0.2, 0.58], [427.265912, 221.678272, 7.416812, 518.98155, 996.700543, 663.259053]),
    "eucm": ([0.62, 1.05], [415.814201, 227.34189, 79.711623, 465.349802, 871.258642, 580.540119]),
}


@pytest.mark.parametrize("model", WIDE_LENSES)
def test_wide_lenses_agree_with_other_implementations(model):
    coefficients, pixels = WIDE_LENSES[model]
    camera, pixels = Camera(K, coefficients, model), np.reshape(pixels, (-1, 2))
    np.testing.assert_allclose(camera.project(WIDE_RAYS), pixels, atol=1e-5)
    np.testing.assert_allclose(camera.rays(pixels), WIDE_RAYS, atol=1e-4)
    step = camera.project(np.array([[1e-6, 1e-6]])) - K[:2, 2]
    assert camera.focal == pytest.approx(step.mean() / 1e-6, rel=1e-4)  # thresholds in pixels rest on it


@given(st.sampled_from(sorted(WIDE_LENSES)), st.floats(-1500, 2500), st.floats(-1500, 2500))
def test_a_wide_lens_gives_a_pixel_its_own_ray_or_none(model, x, y):
    camera = Camera(K, WIDE_LENSES[model][0], model)
    ray = camera.rays(np.array([[x, y]]))
    assert np.isnan(ray).all() or np.allclose(camera.project(ray), [[x, y]], atol=0.05)


@pytest.mark.parametrize("size", [(376, 240), (1504, 960), (501, 320)])
def test_an_evenly_scaled_image_keeps_its_rays(size):
    camera = Camera(K, DISTORTIONS["plumb_bob"], size=(752, 480))
    positions = np.mgrid[:480, :752][::-1].transpose(1, 2, 0).astype(np.float32)
    origin = cv2.resize(positions, size)[30, 50]  # of the scaled image's pixel (50, 30)
    np.testing.assert_allclose(camera.fitted(size).rays([[50, 30]]), camera.rays([origin]), atol=1e-4)


def test_other_sizes_and_a_matrix_that_is_scaled_already_are_refused():
    for size in ((640, 480), (480, 752), (736, 470)):
        with pytest.raises(InputError, match="not an even scaling"):
            Camera(K, size=(752, 480)).fitted(size)
    with pytest.raises(InputError, match="scaled already"):
        Camera(K, size=(1504, 960)).fitted((752, 480))


def test_binning_and_roi_apply_once():
    roi = SimpleNamespace(x_offset=100, y_offset=40, width=600, height=400)
    camera = from_camera_info(info(binning_x=2, binning_y=2, roi=roi))
    np.testing.assert_allclose(camera.matrix, [[230, 0, 135], [0, 227.5, 105], [0, 0, 1]])
    camera.check_size((300, 200))
    with pytest.raises(InputError, match="for 300x200 images, but the image is 600x400"):
        camera.check_size((600, 400))


def test_uncalibrated_and_rectified_camera_info():
    assert from_camera_info(info(k=np.zeros(9), width=0, d=[], distortion_model="")) is None
    rectified = from_camera_info(info(), rectified=True)
    assert rectified.focal == 400 and not rectified.distortion.any()
    with pytest.raises(InputError, match="'fov' is not one of"):
        from_camera_info(info(distortion_model="fov"))


def test_stereo_camera_infos_give_the_pose_that_opencv_rectified():
    r0, r1, p0, p1, *_ = cv2.stereoRectify(K, np.zeros(5), K, np.zeros(5), (752, 480), STEREO[:3, :3], STEREO[:3, 3:])
    cameras = [from_camera_info(info(r=r.ravel(), p=p.ravel())) for r, p in ((r0, p0), (r1, p1))]
    np.testing.assert_allclose(relative_pose(*cameras), STEREO, atol=1e-9)
    assert relative_pose(from_camera_info(info()), from_camera_info(info())) is None  # each calibrated alone


@pytest.mark.parametrize("rectified", [False, True])
@pytest.mark.parametrize("shifts", [(0, -20), (0, 20), (20, 0)])
def test_a_tx_of_either_sign_puts_camera_1_on_the_right(shifts, rectified):
    cameras = [from_camera_info(info(p=[400, 0, 360, tx, 0, 400, 240, 0, 0, 0, 1, 0]), rectified) for tx in shifts]
    np.testing.assert_allclose(relative_pose(*cameras), pose(position=(-0.05, 0, 0)), atol=1e-12)
    # Images that show it on the left overrule our guess, but not a calibration that keeps ROS's rule.
    settled = on_measured_side(*cameras, np.array([1, 0, 0]))
    assert relative_pose(*settled)[0, 3] == pytest.approx(0.05 if max(shifts) else -0.05)


def test_a_projection_matrix_that_is_filled_in_part_matters_only_where_it_is_used():
    partial = [400, 0, 360, 0, 0, 400, 240, 0, 0, 0, 0, 0]
    assert np.array_equal(from_camera_info(info(p=partial)).matrix, K)
    with pytest.raises(InputError, match="matrix must be"):
        from_camera_info(info(p=partial), rectified=True)
    with pytest.raises(InputError, match="P, which describes those, is not set"):
        from_camera_info(info(p=np.zeros(12)), rectified=True)


def test_a_camchain_gives_cameras_extrinsics_and_time_shift(tmp_path):
    left, right = read(tmp_path, CAMCHAIN)
    assert (left.model, right.model, left.size, left.imu_time_shift) == ("plumb_bob", "equidistant", (752, 480), -0.004)
    for found, truth in ((left.matrix, K), (left.from_imu, MOUNTING), (relative_pose(left, right), STEREO)):
        np.testing.assert_allclose(found, truth)


@pytest.mark.parametrize("header", ["", "%YAML:1.0\n", "%YAML:1.0\n---\n", "\ufeff"])
def test_a_ros_camera_file_reads_in_opencvs_dialect_too(tmp_path, header):
    text = header + yaml.safe_dump(ROS_FILE).replace("camera_matrix:", "camera_matrix: !!opencv-matrix").replace(
        "2.0e-05", "2e-5"
    )
    (camera,) = read(tmp_path, text)
    assert np.array_equal(camera.matrix, K) and camera.distortion.tolist() == DISTORTIONS["plumb_bob"]
    assert read(tmp_path, text, rectified=True)[0].focal == 400


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"camera_model": "omni"}, "cam0: intrinsics must have 5 values"),
        ({"distortion_model": "fov"}, "'fov' is not one of"),
        ({"intrinsics": [460, 455, 370]}, "intrinsics must have 4 values"),
        ({"intrinsics": ["460,5", 455, 370, 250]}, "intrinsics must hold numbers"),
        ({"T_cam_imu": np.ones((4, 4)).tolist()}, "T_cam_imu is not a rotation"),
    ],
)
def test_a_bad_camchain_names_its_fault(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, {"cam0": KALIBR_CAMERA | changes})


junk = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=9) | st.dictionaries(st.just("data"), inner),
)


@given(st.data())
def test_any_damaged_calibration_gives_a_camera_or_a_clear_error(tmp_path, data):
    content = copy.deepcopy(data.draw(st.sampled_from([CAMCHAIN, ROS_FILE])))
    section = data.draw(st.sampled_from([content, *(part for part in content.values() if isinstance(part, dict))]))
    section[data.draw(st.sampled_from(sorted(section)))] = data.draw(junk)
    text = yaml.safe_dump(content)
    for damaged in (text, text[: data.draw(st.integers(0, len(text)))]):
        with contextlib.suppress(InputError):
            assert all(np.isfinite(camera.matrix).all() and camera.focal > 0 for camera in read(tmp_path, damaged))


def test_a_small_file_that_expands_hugely_is_refused(tmp_path):
    levels = "".join(f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 10)}]\n" for n in range(12))
    with pytest.raises(InputError, match="limit"):
        read(tmp_path, f"l0: &l0 1\n{levels}image_width: *l12\ncamera_matrix: 1")
