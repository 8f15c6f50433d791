"""Extrinsics from /tf_static, over DDS."""

import ctypes
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from known import CAMERA, Corner, pose
from nodes import image_message, start

from coreMatch_ros.geometry.transforms import to_quaternion

# isort: split
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
from sensor_msgs.msg import CameraInfo, Imu, PointCloud2
from std_msgs.msg import Header

from coreMatch_ros.ros.sensors import LATCHED

RIGHT_TO_LEFT = pose(turn=(0, -0.03, 0), position=(0.2, 0, 0))
LEFT_TO_BASE = pose(turn=(-1.2, 1.2, -1.2), position=(0.3, 0.1, 0.5))


@pytest.fixture
def tf_message_type(tmp_path, monkeypatch):
    """The ROS wheels lack tf2_msgs, so there its message type is generated for this process and the node."""
    if not importlib.util.find_spec("tf2_msgs"):
        source, build, prefix = Path(__file__).with_name("tf2_msgs_fallback"), tmp_path / "build", tmp_path / "install"
        options = [f"-DCMAKE_INSTALL_PREFIX={prefix}", f"-DCMAKE_INSTALL_RPATH={prefix}/lib", "-DBUILD_TESTING=OFF"]
        subprocess.run(["cmake", "-S", source, "-B", build, *options], check=True)
        subprocess.run(["cmake", "--build", build, "--target", "install"], check=True)
        for library in prefix.glob("lib/*typesupport*.so"):  # this process has read LD_LIBRARY_PATH already
            ctypes.CDLL(str(library))
        packages = next(prefix.glob("**/tf2_msgs/__init__.py")).parents[1]
        monkeypatch.syspath_prepend(packages)
        monkeypatch.setenv("PYTHONPATH", str(packages), prepend=os.pathsep)
        monkeypatch.setenv("LD_LIBRARY_PATH", str(prefix / "lib"), prepend=os.pathsep)
        yield importlib.import_module("tf2_msgs.msg").TFMessage
        for name in [name for name in sys.modules if name.startswith("tf2_msgs")]:
            del sys.modules[name]
    else:
        yield importlib.import_module("tf2_msgs.msg").TFMessage


def create_transform(parent, child, child_to_parent):
    x, y, z, qx, qy, qz, qw = to_quaternion(child_to_parent).tolist()
    transform = Transform(translation=Vector3(x=x, y=y, z=z), rotation=Quaternion(x=qx, y=qy, z=qz, w=qw))
    return TransformStamped(header=Header(frame_id=parent), child_frame_id=child, transform=transform)


def test_node_takes_camera_and_imu_poses_from_latched_publishers(tf_message_type):
    with start(mode="stereo_track") as client:
        poses = {"left": LEFT_TO_BASE, "right": LEFT_TO_BASE @ RIGHT_TO_LEFT, "imu": np.eye(4)}
        for child, child_to_base in poses.items():  # before the node subscribes, from one publisher each
            message = tf_message_type(transforms=[create_transform("base_link", child, child_to_base)])
            client.node.create_publisher(tf_message_type, "/tf_static", LATCHED).publish(message)
        client.ready().until(lambda: client.count("static_transforms") == 3)
        for camera in (0, 1):
            client.publish(f"camera_info{camera}", CameraInfo(width=320, height=256, k=CAMERA.matrix.ravel()))
        client.publish("imu", Imu(header=image_message(np.zeros((16, 16), np.uint8), 1, "imu").header))
        client.until(lambda: all(map(client.count, ("camera_info0", "camera_info1", "imu"))))
        clouds, scene = client.listen(PointCloud2, "coreMatch/points"), Corner()
        client.exchange(
            image_message(scene.render(np.eye(4)), 1, "left"), image_message(scene.render(RIGHT_TO_LEFT), 1, "right")
        )
        client.until(lambda: clouds and client.diagnostics["imu_pose"] == "tf_static")
    points = np.frombuffer(clouds[0].data, np.float32).reshape(clouds[0].width, -1)[:, :3]
    expected = scene.hit(np.eye(4), points[:, :2] / points[:, 2:])
    assert len(points) > 30
    assert np.median(np.abs(points[:, 2] / expected[:, 2] - 1)) < 0.02
