import contextlib

import calibration_files as rig
import cv2
import numpy as np
import pytest
import yaml
from calibration_files import write
from hypothesis import given
from hypothesis import strategies as st

from coreMatch_ros import InputError, read_calibration
from coreMatch_ros.geometry.camera import relative_pose
from coreMatch_ros.tracking.motion import Gyro

pytestmark = pytest.mark.quick

STEREO_FORMATS = [rig.kalibr, rig.open_vins, rig.vins_fusion, rig.euroc, rig.kimera, rig.basalt]
MONO_IMU_FORMATS = [rig.kalibr, rig.open_vins, rig.vins_fusion, rig.vins_mono, rig.kimera, rig.basalt]


def read(folder, content):
    return read_calibration(write(folder / "camera.yaml", content))


def intrinsics(camera):
    return camera.matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()


@pytest.mark.parametrize("describe", STEREO_FORMATS)
def test_every_format_gives_the_same_rig(tmp_path, describe):
    cameras = read_calibration(describe(tmp_path))
    np.testing.assert_allclose(relative_pose(*cameras), rig.STEREO, atol=1e-9)
    for index, camera in enumerate(cameras):
        assert intrinsics(camera) == rig.INTRINSICS[index] and camera.size == (752, 480)
        assert camera.distortion[:4].tolist() == ([0] * 4 if describe is rig.basalt else rig.RADTAN[index])
        assert camera.imu_time_shift == (0 if describe is rig.euroc else rig.SHIFT)
        np.testing.assert_allclose(camera.from_imu, rig.FROM_IMU[index], atol=1e-9)


@pytest.mark.parametrize("describe", MONO_IMU_FORMATS)
def test_the_files_pose_and_time_shift_turn_the_gyro_into_the_cameras_motion(tmp_path, describe):
    """The camera turns only between its stamps 1.00 and 1.05, so a lost or reversed shift misses most of the turn."""
    turn, gyro = np.array([0.02, -0.06, 0.03]), Gyro()
    for moment in np.arange(0.8005, 1.3, 0.001):
        gyro.add(moment + rig.SHIFT, rig.TO_IMU[0][:3, :3] @ turn / 0.05 * (1 < moment < 1.05))
    found = gyro.rotation(read_calibration(describe(tmp_path))[0], 1.0, 1.05)
    np.testing.assert_allclose(cv2.Rodrigues(found)[0].ravel(), -turn, atol=5e-4)


def test_vins_states_topics_and_when_it_has_no_pose(tmp_path):
    cameras = read_calibration(rig.vins_fusion(tmp_path))
    assert [(camera.topic, camera.imu_topic) for camera in cameras] == [(topic, "/rig/imu") for topic in rig.TOPICS]
    assert len(read_calibration(rig.vins_fusion(tmp_path, num_of_cam=1))) == 1
    assert read_calibration(rig.vins_mono(tmp_path, estimate_extrinsic=2))[0].from_imu is None
    bodies = {"body_T_cam0": rig.matrix(np.eye(4)), "body_T_cam1": rig.matrix(np.linalg.inv(rig.STEREO))}
    cameras = read_calibration(rig.vins_fusion(tmp_path, imu=0, **bodies))
    assert cameras[0].from_imu is None and np.allclose(relative_pose(*cameras), rig.STEREO)


def test_wide_lenses_have_their_coefficients_in_one_order_whatever_the_file(tmp_path):
    plain, none = rig.INTRINSICS[0], {"distortion_model": "none", "distortion_coeffs": []}

    def kalibr(model, first, **more):
        return read(tmp_path, {"cam0": rig.kalibr_camera(0, camera_model=model, intrinsics=first + plain, **more)})

    mei = rig.vins_camera(0) | {"model_type": "MEI", "mirror_parameters": {"xi": 1.4}}
    mei["projection_parameters"] = rig.named("gamma1 gamma2 u0 v0", plain)
    fisheye = {"model_type": "KANNALA_BRANDT", "image_width": 752, "image_height": 480}
    fisheye["projection_parameters"] = rig.named("k2 k3 k4 k5 mu mv u0 v0", [0.1, 0.2, 0.3, 0.4, *plain])
    for cameras, model, coefficients in (
        (kalibr("omni", [1.4]), "omni", [1.4, *rig.RADTAN[0]]),
        (read(tmp_path, mei), "omni", [1.4, *rig.RADTAN[0]]),
        (kalibr("ds", [-0.2, 0.58], **none), "double_sphere", [-0.2, 0.58]),
        (read_calibration(rig.basalt(tmp_path, "ds", alpha=0.58, xi=-0.2)), "double_sphere", [-0.2, 0.58]),
        (kalibr("eucm", [0.62, 1.05], **none), "eucm", [0.62, 1.05]),
        (read_calibration(rig.basalt(tmp_path, "eucm", alpha=0.62, beta=1.05)), "eucm", [0.62, 1.05]),
        (read(tmp_path, fisheye), "equidistant", [0.1, 0.2, 0.3, 0.4]),
    ):
        assert (cameras[0].model, cameras[0].distortion.tolist(), intrinsics(cameras[0])) == (
            model,
            coefficients,
            plain,
        )


def test_a_ros_file_may_name_its_model_otherwise_or_pad_it(tmp_path):
    fisheye = rig.ros_camera(0, camera_model="fisheye", distortion_coefficients=rig.matrix(rig.RADTAN[0]))
    with pytest.raises(InputError, match="fisheye contradicts distortion_model plumb_bob"):
        read(tmp_path, fisheye)
    del fisheye["distortion_model"]
    assert read(tmp_path, fisheye)[0].model == "equidistant"
    (padded,) = read(tmp_path, rig.ros_camera(0, distortion_coefficients=rig.matrix(rig.RADTAN[0] + [0] * 4)))
    assert (padded.model, padded.distortion.tolist()) == ("plumb_bob", [*rig.RADTAN[0], 0])


@pytest.mark.parametrize("keys", ["d k r p", "D K R P"])
def test_an_echo_of_several_messages_reads_though_the_last_is_cut(tmp_path, keys):
    file = rig.ros_camera(0)
    arrays = "distortion_coefficients", "camera_matrix", "rectification_matrix", "projection_matrix"
    message = {"height": 480, "width": 752, "distortion_model": "plumb_bob"}
    message |= rig.named(keys, [file[name]["data"] for name in arrays])
    messages = [{"header": {"stamp": {"sec": second}}, **message} for second in range(2)]
    (tmp_path / "echo").write_text(yaml.safe_dump_all([*messages, {"header": {}, "height": 480}], sort_keys=False))
    assert intrinsics(read_calibration(tmp_path / "echo")[0]) == rig.INTRINSICS[0]
    (tmp_path / "echo").write_text(yaml.safe_dump_all([messages[0], messages[1] | {"width": 640}]))
    with pytest.raises(InputError, match="different calibrations"):
        read_calibration(tmp_path / "echo")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"cam0": rig.kalibr_camera(0, T_cam_body=np.eye(4).tolist())}, "cam0: T_cam_body is not understood"),
        ({"cam0": rig.kalibr_camera(0, time_shift_cam_imu=0.1)}, "the nearest key is timeshift_cam_imu"),
        ({"cam0": rig.kalibr_camera(0, T_cam_imu=rig.MOUNTING.tolist(), T_imu_cam=rig.MOUNTING.tolist())}, "differ by"),
        ({"cam0": rig.kalibr_camera(0), "cam2": rig.kalibr_camera(1)}, "cam1 is missing"),
        (
            {"cam0": rig.kalibr_camera(0, camera_model="omni", intrinsics=[1, 2, 3, 4, 5], distortion_model="equi")},
            "takes",
        ),
        (rig.vins_camera(0) | {"model_type": "scaramuzza"}, "model_type scaramuzza is not one of"),
        (
            rig.vins_camera(0) | {"distortion_parameters": rig.named("k1 k2 p1 p2 k3", [0.1] * 5)},
            "k3 is not understood",
        ),
        (rig.sensor(0, np.eye(4)) | {"camera_model": "omni"}, "camera_model omni is not one of pinhole"),
        (rig.ros_camera(0, distortion_model="inverse_brown_conrady"), "only if its coefficients are all zero"),
        ({"cam0": rig.kalibr_camera(0, distortion_coeffs=[0, 28, 0.07, 0, 0.001])}, "must have 4 values, not 5"),
        ({"Camera.type": "PinHole", "Camera.fx": 400}, "ORB-SLAM"),
        ({"relative_config_imucam": "chain.yaml"}, "give the file in its relative_config_imucam"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


def test_a_pasted_no_break_space_is_a_space(tmp_path):
    path = rig.vins_mono(tmp_path)
    path.write_text(path.read_text().replace("td: ", "td:\N{NO-BREAK SPACE}"), "utf-8")
    assert read_calibration(path)[0].imu_time_shift == rig.SHIFT


def test_a_missing_camera_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cam1_calib: cannot read .*gone\.yaml"):
        read_calibration(rig.vins_fusion(tmp_path, cam1_calib="gone.yaml"))


@given(st.sampled_from([rig.open_vins, rig.vins_fusion, rig.vins_mono, rig.basalt]), st.data())
def test_a_damaged_line_gives_cameras_or_a_clear_error(tmp_path, describe, data):
    path = describe(tmp_path)
    lines = path.read_text().splitlines()
    index = data.draw(st.integers(0, len(lines) - 1))
    value = data.draw(st.sampled_from(["", "x", "[]", "{}", "[1]", "0", "-1", "true", "null", ".nan", "1e999"]))
    key = lines[index].rpartition(" ")[0]
    lines[index] = data.draw(st.sampled_from(["", f"{key} {value}", f"{key} {value},"]))
    path.write_text("\n".join(lines))
    with contextlib.suppress(InputError):
        assert all(np.isfinite(camera.matrix).all() and camera.focal > 0 for camera in read_calibration(path))


@pytest.fixture
def published(data):
    if not (folder := data.parent / "calibrations").is_dir():
        pytest.skip(f"other projects' calibration files are not in {folder}")
    return folder


def test_other_projects_own_files_are_read(published):
    for path in [*published.rglob("*.yaml"), *published.rglob("*.json")]:
        if "orbslam" in path.name:
            with pytest.raises(InputError, match="ORB-SLAM"):
                read_calibration(path)
            continue
        cameras = read_calibration(path)
        for camera in cameras:
            pixels = np.array([[0.3, 0.6]]) * camera.size
            np.testing.assert_allclose(camera.project(camera.rays(pixels)), pixels, atol=1e-3)
        if len(cameras) == 2:
            assert -0.12 < relative_pose(*cameras)[0, 3] < -0.1 and cameras[1].from_imu is not None, path


@pytest.mark.parametrize(
    ("name", "degrees"),  # VINS and Basalt calibrated the lenses anew, and VINS's principal points are 6 pixels away
    [
        ("open_vins/euroc_mav.yaml", 1e-6),
        ("vins_fusion/euroc/euroc_stereo_imu_config.yaml", 0.8),
        ("basalt/euroc_ds_calib.json", 0.2),
        ("basalt/euroc_eucm_calib.json", 0.2),
    ],
)
def test_the_descriptions_of_eurocs_rig_agree(published, name, degrees):
    def directions(camera):
        """(N, 3) in the IMU's frame."""
        rays = camera.rays(np.mgrid[20:740:20, 20:470:20].reshape(2, -1).T)
        points = np.column_stack([rays, np.ones(len(rays))])
        return points @ camera.from_imu[:3, :3] / np.linalg.norm(points, axis=1, keepdims=True)

    own, other = read_calibration(published / "euroc"), read_calibration(published / name)
    np.testing.assert_allclose(relative_pose(*other), relative_pose(*own), atol=0.002)
    for first, second in zip(own, other, strict=True):
        assert np.degrees(np.median(np.linalg.norm(directions(first) - directions(second), axis=1))) < degrees
