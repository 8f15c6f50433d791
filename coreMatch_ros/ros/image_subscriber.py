"""One camera's image subscription, which follows its publishers' message type and reliability."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import CompressedImage, Image

from coreMatch_ros.pipeline.frames import stamp_of

try:
    from rclpy.event_handler import SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import SubscriptionEventCallbacks

COMPRESSED_SUFFIX = "/compressed"
QUEUE_DEPTH = 5
DISCOVERY_PERIOD = 0.05  # seconds between graph queries while the topic has no publisher
HANDOVER_TIMEOUT = 2.0  # seconds that DDS gets to match a new subscription on both sides


@dataclass
class Handover:
    """DDS cannot change a subscription's reliability. The old subscription stays until the new one delivers."""

    subscription: Any  # the old one; None once it is destroyed
    deadline: float  # on time.monotonic()
    last_message: Any = None  # the newest that the old subscription delivered


class ImageSubscriber:
    """Reliable if every publisher is, because best effort loses a large image when any one fragment is lost.

    Otherwise best effort, which is compatible with every publisher. With no publisher yet it is reliable, so that a
    reliable one delivers from its first image. A `qos_overrides` parameter takes precedence.
    """

    def __init__(self, node: Node, name: str, callback: Callable[[Any], None]) -> None:
        self._node, self._callback = node, callback
        self._name, self._base_topic = name, node.resolve_topic_name(name)
        self._handover: Handover | None = None
        default_type = CompressedImage if self._base_topic.endswith(COMPRESSED_SUFFIX) else Image
        self._subscription = self._subscribe(*(self._find_published_transport() or (default_type, self._base_topic)))
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._discovery_timer = node.create_timer(DISCOVERY_PERIOD, self.follow_publishers, clock=steady_clock)

    @property
    def topic(self) -> str:
        return self._subscription.topic_name

    @property
    def reliability(self) -> ReliabilityPolicy:
        return self._subscription.qos_profile.reliability

    def destroy(self) -> None:
        self._node.destroy_timer(self._discovery_timer)
        self._destroy_subscriptions()

    def follow_publishers(self) -> None:
        """Resubscribes if the publishers have changed. The node calls this periodically."""
        if self._handover and time.monotonic() > self._handover.deadline:
            self._retire_old_subscription(self._handover)
            self._handover = None
        message_type = self._subscription.msg_type
        if publishers := self._get_publishers(message_type, self.topic):
            self._discovery_timer.cancel()
            if self._choose_reliability(publishers) != self.reliability and not self._has_override(self.topic):
                self._begin_handover()
        elif transport := self._find_published_transport():
            self._destroy_subscriptions()  # subscribing to both transports would make a driver compress for nothing
            self._subscription = self._subscribe(*transport)
        elif self._discovery_timer.is_canceled():
            self._discovery_timer.reset()

    def get_silence_reason(self) -> str:
        publishers = self._get_publishers(self._subscription.msg_type, self.topic)
        if not publishers:
            return f"no images on {self.topic}: nothing publishes images there"
        is_incompatible = all(info.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT for info in publishers)
        if is_incompatible and self.reliability == ReliabilityPolicy.RELIABLE:
            return f"no images on {self.topic}: its publisher is best effort, and qos_overrides asks for reliable"
        return f"no images on {self.topic}: it has a publisher, which is idle or whose large messages DDS loses"

    def _get_publishers(self, message_type: type, topic: str) -> list[Any]:
        publishers = self._node.get_publishers_info_by_topic(topic)
        return [info for info in publishers if info.topic_type == f"sensor_msgs/msg/{message_type.__name__}"]

    def _find_published_transport(self) -> tuple[type, str] | None:
        """The message type and topic that have a publisher. Raw images are preferred."""
        topic = self._base_topic
        transports = (Image, topic), (CompressedImage, topic), (CompressedImage, topic + COMPRESSED_SUFFIX)
        return next((transport for transport in transports if self._get_publishers(*transport)), None)

    @staticmethod
    def _choose_reliability(publishers: list[Any]) -> ReliabilityPolicy:
        reliabilities = {info.qos_profile.reliability for info in publishers}
        is_reliable = reliabilities <= {ReliabilityPolicy.RELIABLE}
        return ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT

    def _has_override(self, topic: str) -> bool:
        return f"qos_overrides.{topic}.subscription.reliability" in self._node._parameter_overrides

    def _subscribe(self, message_type: type, topic: str) -> Any:
        # rclpy declares each overridable policy as a read-only parameter, which would fix the first reliability.
        policies = [QoSPolicyKind.HISTORY, QoSPolicyKind.DEPTH]
        if self._has_override(topic):
            policies.append(QoSPolicyKind.RELIABILITY)
        reliability = self._choose_reliability(self._get_publishers(message_type, topic))
        subscription: Any = self._node.create_subscription(
            message_type,
            self._name if topic == self._base_topic else topic,  # a resolved name would be remapped a second time
            lambda message: self._on_message(subscription, message),
            QoSProfile(depth=QUEUE_DEPTH, reliability=reliability),
            # The default callback warns of an incompatible publisher, which `follow_publishers` then adapts to.
            event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
            qos_overriding_options=QoSOverridingOptions(policies),
        )
        return subscription

    def _destroy_subscriptions(self) -> None:
        if self._handover and self._handover.subscription:
            self._node.destroy_subscription(self._handover.subscription)
        self._handover = None
        self._node.destroy_subscription(self._subscription)

    def _begin_handover(self) -> None:
        if self._handover:
            self._retire_old_subscription(self._handover)
        self._handover = Handover(self._subscription, time.monotonic() + HANDOVER_TIMEOUT)
        self._subscription = self._subscribe(self._subscription.msg_type, self.topic)

    def _retire_old_subscription(self, handover: Handover) -> None:
        """Delivers what is in its queue, then destroys it."""
        subscription, handover.subscription = handover.subscription, None
        if subscription is None:
            return
        with subscription.handle:
            while taken := subscription.handle.take_message(subscription.msg_type, False):
                self._on_message(subscription, taken[0])
        self._node.destroy_subscription(subscription)

    def _on_message(self, subscription: Any, message: Any) -> None:
        if handover := self._handover:
            if subscription is not self._subscription:
                handover.last_message = message
            else:
                self._retire_old_subscription(handover)
                last = handover.last_message
                if last is not None and (stamp_of(message) < stamp_of(last) or message == last):
                    return  # both subscriptions received it
                self._handover = None
        self._callback(message)
