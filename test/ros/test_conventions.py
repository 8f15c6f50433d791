"""What works by ROS's conventions alone, and what the node says of a set-up that cannot work."""

import json
import re
import shlex
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from known import CAMERA, Corner, panned, pose, walk
from nodes import PROGRAMS, SMALL, NodeClient, image_message, remapped, start

from coreMatch_ros.config.launch_arguments import parameters, refuse_unknown_arguments, remappings

# isort: split
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CameraInfo, Imu

from coreMatch_ros.ros.sensors import LATCHED

README = (Path(__file__).parents[2] / "README.md").read_text()
README_WORDS = shlex.split(re.search(r"^ros2 launch (.*)$", README, re.MULTILINE)[1], comments=True)
BASELINE, POSES = pose(position=(0.2, 0, 0)), walk(8, 0.5)
# The real `ros2 launch`, in the namespace and with the diagnostics topic that NodeClient gives a node.
ROS2_LAUNCH = """
import sys
from ros2cli.cli import main

ours = sys.argv.index("--ros-args")
namespace = next(word for word in sys.argv if word.startswith("__ns:=")).removeprefix("__ns:=")
sys.argv[ours:] = [f"namespace:={namespace}"]
sys.exit(main(argv=["launch", "--noninteractive", *sys.argv[1:]]))
"""


def camera_info(camera, focal=260, distortion=0.0):
    """`focal` and `distortion` are the raw image's. The rectified one is always CAMERA's."""
    projection = np.column_stack([CAMERA.matrix, [-260 * 0.2 * camera, 0, 0]])
    raw = CAMERA.matrix * [focal / 260, focal / 260, 1]
    fields = {"k": raw.ravel(), "d": [distortion, 0.0, 0.0, 0.0, 0.0], "r": np.eye(3).ravel(), "p": projection.ravel()}
    return CameraInfo(width=320, height=256, distortion_model="plumb_bob", **fields)


def play(client, topics, infos, count, offsets=(np.eye(4), BASELINE)):  # noqa: B008
    """As a stereo driver does, at 5 Hz. Returns the last result."""
    for topic, info in zip(topics, infos, strict=True):
        client.publish(topic.rpartition("/")[0] + "/camera_info", info)
    client.until(lambda: client.count("camera_info0") and client.count("camera_info1"))
    for index in range(count):
        for topic, offset in zip(topics, offsets, strict=True):
            client.publish(topic, image_message(Corner().render(POSES[index] @ offset), 1 + index / 5))
        client.until(lambda index=index: len(client.results) > index)
    return client.results[-1]


def assert_calibrated(result):
    if hasattr(result, "model"):
        assert result.model == result.MODEL_ESSENTIAL and sum(result.inliers) > 200
        return
    found = np.array(result.found1, bool)
    assert found.mean() > 0.7 and len(found) > 80
    for points, rays in ((result.points, result.rays), (result.points1, result.rays1)):
        wrong = CAMERA.project(np.reshape(rays, (-1, 2))) - np.reshape(points, (-1, 2))
        assert np.abs(wrong[found]).max() < 0.01


@pytest.mark.parametrize("launcher", ["its arguments", "ros2 launch"])
@pytest.mark.parametrize("mode", ["pair", "stereo_track"])
def test_the_readmes_launch_line_is_calibrated_by_the_camera_info_beside_its_images(launcher, mode):
    words = [*README_WORDS, f"mode:={mode}", *(f"{name}:={value}" for name, value in SMALL.items())]
    given = dict(word.split(":=") for word in words[2:])
    if launcher == "ros2 launch":
        pytest.importorskip("ros2launch")
        client = NodeClient((sys.executable, "-c", ROS2_LAUNCH, *words), mode=mode)
        client.node.create_subscription(DiagnosticArray, "/diagnostics", client._on_diagnostics, 1)
    else:
        refuse_unknown_arguments(words[2:])
        client = NodeClient(remapped(**dict(remappings(given))), **parameters(given))
    with client:
        assert_calibrated(play(client.ready(), [given["image0"], given["image1"]], map(camera_info, (0, 1)), 5))
        client.until(lambda: client.diagnostics["rig"] == "as stated")
        assert client.stop() == 0 and "ERROR" not in client.log and "Traceback" not in client.log


def test_rectified_topics_take_the_projection_matrix():
    topics = {"image0": "left/image_rect", "image1": "right/image_rect"}
    with NodeClient(remapped(**topics), mode="stereo_track", **SMALL) as client:
        tracks = play(client.ready(), topics.values(), [camera_info(camera, 290, -0.3) for camera in (0, 1)], 2)
        assert_calibrated(tracks)
        client.until(lambda: client.count("stereo_points") == sum(tracks.found1))


def test_swapped_cameras_are_an_error_in_the_diagnostics_and_once_in_the_log():
    topics = {"image0": "left/image_raw", "image1": "right/image_raw"}
    with NodeClient(remapped(**topics), mode="stereo_track", **SMALL) as client:
        play(client.ready(), topics.values(), map(camera_info, (0, 1)), 7, offsets=(BASELINE, np.eye(4)))
        client.until(lambda: client.diagnostics["level"] == 2)
        assert "swapped" in client.diagnostics["message"] and "180°" in client.diagnostics["message"]
        assert len(re.findall(r"\[ERROR\].*swapped", client.log)) == 1


def test_a_latched_camera_info_is_heard_and_the_nodes_own_topic_outranks_it():
    with NodeClient(remapped(image0="camera/image_raw"), mode="mono_track", **SMALL) as client:
        client.node.create_publisher(CameraInfo, "camera/camera_info", LATCHED).publish(camera_info(0))
        client.ready().until(lambda: client.count("camera_info0"))
        for step, focal in enumerate((260, 300)):
            client.publish("camera/image_raw", image_message(panned(step), 1 + step / 10))
            client.until(lambda step=step: len(client.results) > step)
            tracks, heard = client.results[-1], client.count("camera_info0")
            assert np.std(tracks.points[::2]) / np.std(tracks.rays[::2]) == pytest.approx(focal, abs=0.1)
            client.publish("camera_info0", camera_info(0, 300))
            client.until(lambda heard=heard: client.count("camera_info0") > heard)
        assert tracks.restart and "restart 1: the calibration changed" in client.log


def test_topics_that_cannot_be_used_say_why():
    topics = {"image0": "rig/left", "image1": "rig/right", "imu": "rig/imu"}
    with NodeClient(remapped(**topics), mode="stereo_track", **SMALL) as client:
        client.node.create_publisher(CameraInfo, "rig/camera_info", 1)
        for cause in ("camera_info is not used, because it could be of either", "imu is not used: only a calibration"):
            client.until(lambda cause=cause: cause in client.diagnostics.get("message", ""))
        assert client.diagnostics["level"] == 1


def test_the_imu_is_read_from_the_calibrations_topic_and_another_clock_is_named(tmp_path):
    def matrix(values):
        return "!!opencv-matrix " + json.dumps({"rows": 3, "cols": len(values) // 3, "dt": "d", "data": values})

    lines = {
        "imu_topic": "/imu0",
        "image_topic": "/cam0/image_raw",
        "model_type": "PINHOLE",
        "image_width": 320,
        "image_height": 256,
        "distortion_parameters": dict.fromkeys(("k1", "k2", "p1", "p2"), 0),
        "projection_parameters": {"fx": 260, "fy": 260, "cx": 159.5, "cy": 127.5},
        "estimate_extrinsic": 0,
        "extrinsicRotation": matrix([0, -1, 0, 1, 0, 0, 0, 0, 1]),
        "extrinsicTranslation": matrix([0, 0, 0]),
    }
    (tmp_path / "vins.yaml").write_text("\n".join(f"{key}: {value}" for key, value in lines.items()))
    with start(mode="mono_track", calibration=str(tmp_path / "vins.yaml")) as client:
        client.ready().publish("imu0", Imu(header=image_message(panned(0), 1000).header))
        client.until(lambda: client.count("imu"))
        for step in range(2):
            client.exchange(image_message(panned(step), 1 + step / 10))
        assert "its last stamp is +999.0 s from the image's" in client.log


@pytest.mark.parametrize("program", ["matcher_node", "odometry_node"])
def test_ctrl_c_during_the_imports_is_quiet(program):
    with NodeClient((str(PROGRAMS / program),)) as client:
        client.until(lambda: "_rclpy" in Path(f"/proc/{client.process.pid}/maps").read_text())  # torch comes later
        assert client.stop(signal.SIGINT) == 0 and "Traceback" not in client.log
