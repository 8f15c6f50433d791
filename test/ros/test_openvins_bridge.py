"""Feeds the bridge a known motion. It needs a workspace in which OpenVINS and the bridge are built."""

from pathlib import Path

import numpy as np
import pytest
from known import pose
from nodes import NodeClient

# isort: split
from ament_index_python.packages import get_packages_with_prefixes
from corematch_msgs.msg import Tracks
from geometry_msgs.msg import PoseWithCovarianceStamped, Vector3
from sensor_msgs.msg import Imu

from coreMatch_ros import read_calibration
from coreMatch_ros.pipeline.frames import NANOSECONDS, Frame
from coreMatch_ros.ros.messages import header_of

PACKAGES = get_packages_with_prefixes()
if "corematch_openvins" not in PACKAGES:
    pytest.skip("needs OpenVINS, and examples/openvins_bridge built against it", allow_module_level=True)

CONFIG = Path(PACKAGES["ov_msckf"], "share/ov_msckf/config/euroc_mav")
CAMERAS = read_calibration(CONFIG / "kalibr_imucam_chain.yaml")
POINTS = np.random.default_rng(0).uniform((-1, -1, 3), (1, 1, 5), (60, 3))  # in the IMU's frame at rest
TILT = pose(turn=(0.5, -0.3, 0))[:3, :3]  # IMU to world
REACH, PACE = np.array([0.2, 0.15, 0.1]), np.array([4.0, 5.0, 3.0])  # metres and rad/s, along the IMU's axes
START, MOVES, END = 100.0, 103.0, 108.0  # seconds: OpenVINS's default config starts from rest
LATE = 0.5  # seconds by which the tracks trail the IMU


def header(time):
    return header_of(Frame(None, round(time * NANOSECONDS)))


def position(time):
    return REACH * (1 - np.cos(PACE * max(time - MOVES, 0)))


def reading(time):
    acceleration = REACH * PACE**2 * np.cos(PACE * (time - MOVES)) * (time > MOVES)
    x, y, z = (acceleration + TILT.T @ (0, 0, 9.81)).tolist()
    return Imu(header=header(time), linear_acceleration=Vector3(x=x, y=y, z=z))


def tracks(time):
    seen = [(POINTS - position(time)) @ camera.from_imu[:3, :3].T + camera.from_imu[:3, 3] for camera in CAMERAS]
    points, points1 = (camera.project(x[:, :2] / x[:, 2:]) for camera, x in zip(CAMERAS, seen, strict=True))
    found1 = np.arange(len(POINTS)) % 3 > 0
    return Tracks(
        header=header(time),
        ids=list(range(len(POINTS))),
        points=points.ravel().tolist(),
        found1=found1.astype(int).tolist(),
        points1=(points1 * found1[:, None]).ravel().tolist(),
        **{"width": 752, "height": 480, "width1": 752, "height1": 480},
    )


def bridge():
    program = f"{PACKAGES['corematch_openvins']}/lib/corematch_openvins/bridge"
    as_the_node = ("--ros-args", "-r", "__node:=coreMatch", "--")  # the name by which NodeClient knows its process
    return NodeClient((program, *as_the_node), config_path=str(CONFIG / "estimator_config.yaml"))


def seconds(message):
    return message.header.stamp.sec + message.header.stamp.nanosec / NANOSECONDS


def play(client, poses):
    for step, time in enumerate(np.arange(START, END + LATE, 0.005)):
        client.publish("/imu0", reading(time), 2000)
        if step % 10 == 0 and time - LATE > START:
            client.publish("coreMatch/tracks", tracks(time - LATE), 200)
        if step % 100 == 0:
            client.handshake()  # so that the bridge keeps up
    client.until(lambda: poses and seconds(poses[-1]) > END - 0.07, "last pose")


def test_late_tracks_give_the_true_path_and_do_so_again_when_time_goes_back():
    with bridge() as client:
        poses = client.listen(PoseWithCovarianceStamped, "poseimu")
        for _ in range(2):
            poses.clear()
            play(client, poses)
            found = np.array([(p.x, p.y, p.z) for p in (message.pose.pose.position for message in poses)])
            true = np.array([TILT @ position(seconds(message)) for message in poses])
            assert len(poses) > 80 and np.diff([seconds(message) for message in poses]).max() < 0.06
            # The heading is free, so heights and distances are compared.
            assert np.abs(found[:, 2] - true[:, 2]).max() < 0.02
            assert np.abs(np.linalg.norm(found, axis=1) - np.linalg.norm(true, axis=1)).max() < 0.02
            q = poses[-1].pose.pose.orientation
            up_in_imu = 2 * (q.x * q.z - q.w * q.y), 2 * (q.y * q.z + q.w * q.x), 1 - 2 * (q.x**2 + q.y**2)
            assert up_in_imu == pytest.approx(TILT[2], abs=0.01)
        assert client.stop() == 0


def test_a_missing_imu_and_a_missing_camera_are_named():
    with bridge() as client:
        for time in START + 0.05 * np.arange(210):
            client.publish("coreMatch/tracks", tracks(time), 200)
            client.handshake()
        client.until(lambda: "no reading on /imu0" in client.log, "warning")
        client.publish("coreMatch/tracks", Tracks(header=header(END), width=752, height=480))
        assert client.process.wait(120) == 1
        assert "cam1 is 752x480 in OpenVINS's config, but 0x0" in client.log
