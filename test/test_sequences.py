import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known import pose, walk

from coreMatch_ros import InputError
from coreMatch_ros.geometry.camera import relative_pose
from coreMatch_ros.geometry.transforms import from_quaternion, to_quaternion
from coreMatch_ros.io.sequences import read_sequence

pytestmark = pytest.mark.quick

POSES = np.array(walk(3, 4))


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\r\n" for line in lines))


def words(values, separator=" "):
    return separator.join(map(str, np.ravel(values).tolist()))


@given(st.tuples(*[st.floats(-1.8, 1.8)] * 3))
def test_quaternions_round_trip(turn):
    np.testing.assert_allclose(
        from_quaternion(to_quaternion(pose(turn, (1, 2, 3)))[None])[0], pose(turn, (1, 2, 3)), atol=1e-4
    )


def test_w_comes_last():
    np.testing.assert_allclose(to_quaternion(pose((0, 0, np.pi / 2))), [0, 0, 0, 0, 0, 0.5**0.5, 0.5**0.5])


def test_euroc(tmp_path):
    to_body = [pose((0, 0, 1.5), (0, -0.06, 0)), pose((0, 0, 1.5), (0, -0.06, 0)) @ pose(position=(0.11, 0, 0))]
    stamps = [1403636579763555584 + k * 50_000_000 for k in range(3)]
    for camera in range(2):
        sensor = [
            "%YAML:1.0",
            "T_BS:",
            "  cols: 4",
            f"  data: [{words(to_body[camera].round(12), ', ')}]",
            "resolution: [752, 480]",
        ]
        sensor += [
            "camera_model: pinhole\ndistortion_model: radial-tangential\nintrinsics: [458.6, 457.3, 367.2, 248.4] #fu",
            "distortion_coefficients: [-0.28, 0.07, 0.0002, 1.7e-05]",
        ]
        write(tmp_path / f"mav0/cam{camera}/sensor.yaml", sensor)
        write(tmp_path / f"mav0/cam{camera}/data.csv", ["#timestamp [ns],filename", *(f"{t},{t}.png" for t in stamps)])
    bodies = [to_quaternion(x @ np.linalg.inv(to_body[0]))[[0, 1, 2, 6, 3, 4, 5]] for x in POSES]
    write(
        tmp_path / "mav0/state_groundtruth_estimate0/data.csv",
        (f"{t},{words(x, ',')},0,0" for t, x in zip(stamps, bodies, strict=True)),
    )
    sequence = read_sequence(tmp_path)
    assert sequence.files[1][1] == tmp_path / f"mav0/cam1/data/{stamps[1]}.png"
    np.testing.assert_allclose(sequence.truth, POSES, atol=1e-6)
    np.testing.assert_allclose(relative_pose(*sequence.cameras), pose(position=(-0.11, 0, 0)), atol=1e-9)


def test_tum_interpolates_the_truth_and_needs_the_cameras_name(tmp_path):
    folder = tmp_path / "rgbd_dataset_freiburg1_desk"
    write(folder / "rgb.txt", ["# color images", "10.05 rgb/a.png", "11.0 rgb/b.png"])
    write(
        folder / "groundtruth.txt", [f"10.0 {words(to_quaternion(POSES[0]))}", f"10.1 {words(to_quaternion(POSES[2]))}"]
    )
    sequence = read_sequence(folder)
    np.testing.assert_allclose(sequence.truth[0], POSES[1], atol=1e-6)
    assert np.isnan(sequence.truth[1]).all() and sequence.cameras[0].matrix[0, 0] == 517.3
    with pytest.raises(InputError, match="freiburg1"):
        read_sequence(folder.rename(tmp_path / "desk"))


def test_kitti(tmp_path):
    folder = tmp_path / "sequences/06"
    write(folder / "calib.txt", (f"P{k}: 707 0 601 {-707 * 0.54 * k} 0 707 183 0 0 0 1 0" for k in range(2)))
    write(folder / "times.txt", ["0.000000e+00", "1.0e-01", "2.0e-01"])
    write(tmp_path / "poses/06.txt", (words(x[:3]) for x in POSES))
    for camera in range(2):
        (folder / f"image_{camera}").mkdir()
    sequence = read_sequence(folder)
    assert sequence.files[2][1] == folder / "image_1/000002.png"
    np.testing.assert_allclose(sequence.truth, POSES)
    np.testing.assert_allclose(relative_pose(*sequence.cameras), pose(position=(-0.54, 0, 0)))
    write(tmp_path / "poses/06.txt", [words(POSES[0, :3])])
    with pytest.raises(InputError, match="3 frames, but 1 poses"):
        read_sequence(folder)


def test_tartanair_looks_north_when_its_pose_is_the_identity(tmp_path):
    write(tmp_path / "pose_left.txt", ["0 0 0 0 0 0 1", "1 0 0 0 0 0 1"])
    (tmp_path / "image_left").mkdir()
    for frame in range(2):
        cv2.imwrite(str(tmp_path / f"image_left/{frame:06}_left.png"), np.zeros((16, 16), np.uint8))
    first, second = read_sequence(tmp_path).truth
    np.testing.assert_allclose(np.linalg.inv(first) @ second, pose(position=(0, 0, 1)), atol=1e-12)
    np.testing.assert_allclose(first[:3, 1], [0, 0, 1], atol=1e-12)  # the image's down is the world's
