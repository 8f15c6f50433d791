"""The example odometry node says why, whenever it runs on fewer cameras than it was given."""

import json

import nodes  # noqa: F401
import numpy as np
import pytest
from known import pose

pytest.importorskip("gtsam")

import rclpy
from corematch_msgs.msg import Tracks
from nav_msgs.msg import Path
from rclpy.executors import SingleThreadedExecutor
from std_msgs.msg import Header

from coreMatch_ros.geometry.transforms import from_quaternion
from coreMatch_ros.ros.odometry_node import OdometryNode
from coreMatch_ros.ros.odometry_output import PATH_POSES, OdometryOutput

POINTS = np.random.default_rng(0).uniform((-2, -2, 3), (2, 2, 6), (50, 3))


def rays_from(x):
    return ((POINTS[:, :2] - (x, 0)) / POINTS[:, 2:]).ravel().tolist()


def write_rig(path):
    lens = {"camera_model": "pinhole", "distortion_model": "none", "intrinsics": [260, 260, 160, 128]}
    lens["resolution"] = [320, 256]
    path.write_text(json.dumps({"cam0": lens, "cam1": {**lens, "T_cn_cnm1": pose(position=(-0.2, 0, 0)).tolist()}}))
    return path


STEREO = {"rays": rays_from(0), "found1": [1] * 50, "rays1": rays_from(0.2)}


def warnings_for(fields, arguments, capfd):
    rclpy.init(args=["--ros-args", *arguments])
    try:
        node, executor, heard = OdometryNode(), SingleThreadedExecutor(), []
        executor.add_node(node)
        node.create_subscription(Tracks, "coreMatch/tracks", heard.append, 10)
        publisher = node.create_publisher(Tracks, "coreMatch/tracks", 10)
        while len(heard) < 4:  # the node's own subscription is the older, so it has heard at least as many
            publisher.publish(Tracks(ids=list(range(50)), points=[260 * x for x in rays_from(0)], **fields))
            executor.spin_once(0.1)
        node.destroy_node()
    finally:
        rclpy.shutdown()
    return [line for line in capfd.readouterr().err.splitlines() if "[WARN]" in line]


@pytest.mark.parametrize(
    ("calibrated", "fields", "cause"),
    [
        (True, STEREO, None),
        (False, {"rays": rays_from(0)}, None),
        (False, STEREO, "calibration parameter gives no pose"),
        (True, {"rays": rays_from(0)}, "mode stereo_track"),
        (True, {**STEREO, "rays1": []}, "no calibration for camera 1"),
        (True, {**STEREO, "rays1": rays_from(-0.2)}, "order of the cameras"),
        (True, {}, "no rays"),
    ],
)
def test_each_cause_is_logged_once(tmp_path, capfd, calibrated, fields, cause):
    arguments = ["-p", f"calibration:={write_rig(tmp_path / 'rig.yaml')}"] if calibrated else []
    assert [cause in line for line in warnings_for(fields, arguments, capfd)] == ([True] if cause else [])


@pytest.mark.parametrize(
    "choice", ["-p camera0:=cam1 -p camera1:=cam0", "-r image0:=/cam1/image -r image1:=/cam0/image"]
)
def test_the_cameras_are_chosen_as_for_the_corematch_node(tmp_path, capfd, choice):
    arguments = ["-p", f"calibration:={write_rig(tmp_path / 'rig.yaml')}", *choice.split()]
    assert not warnings_for({**STEREO, "rays1": rays_from(-0.2)}, arguments, capfd)
    assert "order of the cameras" in warnings_for(STEREO, arguments, capfd)[0]


@pytest.fixture
def node():
    rclpy.init()
    node = rclpy.create_node("odometry")
    yield node
    node.destroy_node()
    rclpy.shutdown()


def heard_after(node, kind, topic, publish):
    heard, executor = [], SingleThreadedExecutor()
    executor.add_node(node)
    subscription = node.create_subscription(kind, topic, heard.append, 1)
    while not heard:
        publish()
        executor.spin_once(0.5)
    node.destroy_subscription(subscription)
    return heard[0]


def test_a_long_path_is_thinned_evenly_and_a_restart_clears_it(node):
    output = OdometryOutput(node)
    for step in range(3 * PATH_POSES):
        output.publish(Header(), pose(position=(step, 0, 0)))
    path = heard_after(node, Path, "~/path", lambda: output.publish(Header(), pose(position=(-1, 0, 0))))
    places = [stamped.pose.position.x for stamped in path.poses]
    assert places[-1] == -1 and [x for x in places if x >= 0] == list(range(0, 3 * PATH_POSES, 4))
    output.restart()
    path = heard_after(node, Path, "~/path", lambda: output.publish(Header(), pose()))
    assert {stamped.pose.position.x for stamped in path.poses} == {0}


def test_the_transform_hangs_the_world_below_the_camera(node):
    messages = pytest.importorskip("tf2_msgs.msg", reason="the ROS wheels have no tf2_msgs")
    output, to_world = OdometryOutput(node), pose((0.1, 0.5, 0.2), (1, 2, 3))
    heard = heard_after(node, messages.TFMessage, "/tf", lambda: output.publish(Header(frame_id="left"), to_world))
    (stamped,) = heard.transforms
    move, turn = stamped.transform.translation, stamped.transform.rotation
    child_to_parent = from_quaternion(np.array([[move.x, move.y, move.z, turn.x, turn.y, turn.z, turn.w]]))[0]
    assert (stamped.header.frame_id, stamped.child_frame_id) == ("left", "first_camera")
    assert np.allclose(child_to_parent @ to_world, np.eye(4))
