"""The subscriptions that go with the images: each camera's CameraInfo, the IMU and /tf_static."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, Imu

from coreMatch_ros.config.topics import base_topic, camera_info_topic
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.ros.subscriptions import sensor_qos

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
STATIC_TRANSFORM_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)  # as tf2's listener


def subscribe_static_transforms(node: Node, callback: Callable[[Any], None]) -> Any:
    """Returns the subscription, or None without tf2_msgs, which the ROS wheels lack."""
    if not find_spec("tf2_msgs"):
        return None
    from tf2_msgs.msg import TFMessage

    return node.create_subscription(TFMessage, "/tf_static", callback, STATIC_TRANSFORM_QOS)


def is_remapped(node: Node, name: str) -> bool:
    return bool(node.resolve_topic_name(name) != node.resolve_topic_name(name, only_expand=True))


class CameraInfoTopic:
    """Reads camera_info0 or camera_info1, and until that is remapped or heard from, the topic beside the images."""

    def __init__(self, node: Node, camera: int, images: Sequence[str], callback: Callable[[Any], None]) -> None:
        self._node, self._callback, self._camera = node, callback, camera
        name, siblings = f"camera_info{camera}", [camera_info_topic(topic) for topic in images]
        self.topic = node.resolve_topic_name(name)
        self._heard = self._heard_own = self._latched = False
        self._shared = ""
        self._subscriptions = [node.create_subscription(CameraInfo, name, self._on_own, **sensor_qos(1))]
        if is_remapped(node, name):
            return
        if siblings.count(siblings[camera]) > 1:
            self._shared = siblings[camera]
        else:
            self.topic = siblings[camera]
            self._subscriptions.append(
                node.create_subscription(CameraInfo, self.topic, self._on_other, **sensor_qos(1))
            )

    def destroy(self) -> None:
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)

    def _on_own(self, message: Any) -> None:
        self._heard = self._heard_own = True
        self._callback(message)

    def _on_other(self, message: Any) -> None:
        if not self._heard_own:
            self._heard = True
            self._callback(message)

    def follow_publishers(self) -> None:
        """Some drivers publish it once, latched, which only a latched subscription gets afterwards."""
        if self._heard or self._latched:
            return
        publishers = self._node.get_publishers_info_by_topic(self.topic)
        if any(publisher.qos_profile.durability == LATCHED.durability for publisher in publishers):
            self._subscriptions.append(self._node.create_subscription(CameraInfo, self.topic, self._on_other, LATCHED))
            self._latched = True

    def problem(self) -> str | None:
        if self._heard:
            return None
        name = f"camera_info{self._camera}"
        if self._shared and self._node.count_publishers(self._shared):
            return f"{self._shared} is not used, because it could be of either camera: give {name}"
        return f"no CameraInfo on {self.topic}" if is_remapped(self._node, name) else None


class ImuTopic:
    """Reads imu, and unless that is remapped, the topic that the calibration states."""

    def __init__(self, node: Node, pipeline: Pipeline) -> None:
        self._node, self._pipeline = node, pipeline
        self._is_given, self._has_told = is_remapped(node, "imu"), False
        self._topics = [node.resolve_topic_name("imu")]
        calibration = pipeline.inputs[0].calibration
        if calibration and calibration.imu_topic and not self._is_given:
            # Unless the images too are where the file says, robots that share the file would all read one IMU.
            as_stated = base_topic(node.resolve_topic_name("image0")) == calibration.topic
            topic = calibration.imu_topic.strip()
            self._topics.insert(0, node.resolve_topic_name(topic if as_stated else topic.lstrip("/")))
        self._subscription: Any = None
        self.follow_publishers()

    def destroy(self) -> None:
        if self._subscription:
            self._node.destroy_subscription(self._subscription)

    def _subscribe(self, topic: str) -> Any:
        return self._node.create_subscription(Imu, topic, self._pipeline.add_imu, **sensor_qos(200))

    def follow_publishers(self) -> None:
        if self._subscription is None and self._pipeline.uses_imu:  # /tf_static may arrive at any time
            self._subscription = self._subscribe(self._topics[0])
        published = [topic for topic in self._topics if self._node.count_publishers(topic)]
        if self._subscription and published and self._subscription.topic_name not in published:
            self._node.destroy_subscription(self._subscription)
            self._subscription = self._subscribe(published[0])

    def problem(self) -> str | None:
        """It lasts if the topic was asked for. One that only happens to be published is mentioned once."""
        topic, settings = self._topics[-1], self._pipeline.settings
        if why := self._pipeline.why_no_imu():
            is_news = settings.tracking and not self._has_told and self._node.count_publishers(topic)
            self._has_told = self._has_told or bool(is_news)
            return f"the IMU on {topic} is not used: {why}" if self._is_given or is_news else None
        if self._is_given and not self._pipeline.statistics.rate("imu"):
            cause = "no reading arrives" if self._node.count_publishers(topic) else "nothing publishes there"
            return f"the IMU on {topic} is not used: {cause}"
        return None
