"""Publishes the example odometry's poses in the standard types."""

from importlib.util import find_spec

import cv2
import numpy as np
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, Transform, TransformStamped, Twist, Vector3
from nav_msgs.msg import Odometry, Path
from rclpy.node import Node
from std_msgs.msg import Header

from coreMatch_ros.geometry.transforms import to_quaternion
from coreMatch_ros.pipeline.frames import NANOSECONDS, stamp_of

WORLD = "first_camera"
PATH_POSES = 500  # the whole path is sent with each pose


def pose_message(matrix: np.ndarray) -> Pose:
    x, y, z, qx, qy, qz, qw = to_quaternion(matrix).tolist()
    return Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(x=qx, y=qy, z=qz, w=qw))


def vector_message(vector: np.ndarray) -> Vector3:
    x, y, z = vector.ravel().tolist()
    return Vector3(x=x, y=y, z=z)


def twist_message(before: np.ndarray, now: np.ndarray, seconds: float) -> Twist:
    """Between two (4, 4) poses, in the camera's frame, as nav_msgs/Odometry asks."""
    back = np.linalg.inv(now) @ before
    turn = cv2.Rodrigues(back[:3, :3])[0]
    return Twist(linear=vector_message(-back[:3, 3] / seconds), angular=vector_message(-turn / seconds))


class OdometryOutput:
    def __init__(self, node: Node) -> None:
        self._poses = node.create_publisher(PoseStamped, "~/pose", 10)
        self._odometries = node.create_publisher(Odometry, "~/odometry", 10)
        self._paths = node.create_publisher(Path, "~/path", 1)
        self._transforms = None
        if find_spec("tf2_msgs"):  # the ROS wheels lack it
            from tf2_msgs.msg import TFMessage

            self._transforms = node.create_publisher(TFMessage, "/tf", 100)
        self.restart()

    def restart(self) -> None:
        self._path: list[PoseStamped] = []
        self._spacing = 1  # poses to each one of the path
        self._count = 0
        self._last: tuple[int, np.ndarray] | None = None

    def publish(self, camera: Header, camera_to_world: np.ndarray) -> None:
        """`camera` is the header of the image that the (4, 4) pose is of."""
        pose = PoseStamped(header=Header(stamp=camera.stamp, frame_id=WORLD), pose=pose_message(camera_to_world))
        self._poses.publish(pose)

        odometry, stamp = Odometry(header=pose.header, child_frame_id=camera.frame_id), stamp_of(pose)
        odometry.pose.pose = pose.pose
        if self._last and stamp > self._last[0]:
            odometry.twist.twist = twist_message(self._last[1], camera_to_world, (stamp - self._last[0]) / NANOSECONDS)
        self._last = stamp, camera_to_world
        self._odometries.publish(odometry)

        if self._paths.get_subscription_count():
            self._paths.publish(Path(header=pose.header, poses=[*self._path, pose]))
        self._extend_path(pose)

        if self._transforms and camera.frame_id:
            # The world is the child, because a frame has one parent, and a robot's camera has one already.
            world = np.linalg.inv(camera_to_world)
            transform = Transform(translation=vector_message(world[:3, 3]), rotation=pose_message(world).orientation)
            stamped = TransformStamped(header=camera, child_frame_id=WORLD, transform=transform)
            self._transforms.publish(self._transforms.msg_type(transforms=[stamped]))

    def _extend_path(self, pose: PoseStamped) -> None:
        """A path that is full keeps every second pose, so that it always leads from the start."""
        if self._count % self._spacing == 0:
            self._path.append(pose)
        self._count += 1
        if len(self._path) == PATH_POSES:
            self._path, self._spacing = self._path[::2], 2 * self._spacing
