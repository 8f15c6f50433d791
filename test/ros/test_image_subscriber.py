"""The image subscription's QoS, over DDS. Most tests run it in this process, without a matcher."""

import itertools
import time
from array import array

import numpy as np
import pytest
from nodes import image_message, start

# isort: split
import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

from coreMatch_ros.ros.image_subscriber import ImageSubscriber

RELIABLE, BEST_EFFORT = ReliabilityPolicy.RELIABLE, ReliabilityPolicy.BEST_EFFORT
TIMEOUT = 60.0
namespace_indices = itertools.count()


class CameraGraph:
    """A driver's node and a subscriber's node, in a namespace of their own."""

    def __init__(self, context, override=None):
        namespace = f"/camera{next(namespace_indices)}"
        name = f"qos_overrides.{namespace}/image.subscription.reliability"
        overrides = [Parameter(name, value=override)] if override else []
        self.driver = rclpy.create_node("driver", context=context, namespace=namespace)
        self.node = rclpy.create_node("subscriber", context=context, namespace=namespace, parameter_overrides=overrides)
        self.executor = SingleThreadedExecutor(context=context)
        self.executor.add_node(self.node)
        self.received = []

    def subscribe(self):
        self.subscriber = ImageSubscriber(self.node, "image", self.received.append)
        self.node.create_timer(0.05, self.subscriber.follow_publishers)

    def advertise(self, reliability, message_type=Image, topic="image"):
        publisher = self.driver.create_publisher(message_type, topic, QoSProfile(depth=10, reliability=reliability))
        wait_until(lambda: self.node.count_publishers(publisher.topic_name))
        return publisher

    def spin_until(self, condition):
        wait_until(condition, lambda: self.executor.spin_once(0.01))

    def publish_until_received(self, publisher, message):
        self.spin_until(lambda: message in self.received or publisher.publish(message))


def wait_until(condition, poll=lambda: time.sleep(0.01)):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        poll()


def create_image(stamp, value=0):
    return image_message(np.full((16, 16), value, np.uint8), stamp)


def create_context():
    context = rclpy.Context()
    context.init()
    return context


@pytest.fixture(scope="module")
def context():
    context = create_context()
    yield context
    context.shutdown()


@pytest.mark.parametrize("reliability", [RELIABLE, BEST_EFFORT])
def test_subscriber_starts_with_an_existing_publishers_reliability(context, reliability):
    graph = CameraGraph(context)
    graph.advertise(reliability)
    graph.subscribe()
    assert graph.subscriber.reliability == reliability


def test_subscriber_follows_late_and_replaced_publishers(context):
    graph = CameraGraph(context)
    graph.subscribe()
    for stamp, reliability in enumerate([BEST_EFFORT, RELIABLE, BEST_EFFORT], 1):
        publisher = graph.advertise(reliability)
        graph.spin_until(lambda expected=reliability: graph.subscriber.reliability == expected)
        graph.publish_until_received(publisher, create_image(stamp))
        graph.spin_until(lambda: graph.node.count_subscribers(graph.subscriber.topic) == 1)
        graph.driver.destroy_publisher(publisher)


def test_subscriber_receives_from_publishers_of_mixed_reliability(context):
    graph = CameraGraph(context)
    reliable = graph.advertise(RELIABLE)
    graph.subscribe()
    for stamp, publisher in enumerate([graph.advertise(BEST_EFFORT), reliable], 1):
        graph.publish_until_received(publisher, create_image(stamp))
    assert graph.subscriber.reliability == BEST_EFFORT


@pytest.mark.parametrize("topic", ["image", "image/compressed"])
def test_subscriber_follows_a_reliable_compressed_publisher(context, topic, request):
    graph = CameraGraph(context)
    graph.subscribe()
    driver_context = create_context()  # one DDS participant cannot hold two types on one topic
    request.addfinalizer(driver_context.shutdown)
    graph.driver = rclpy.create_node("remote_driver", context=driver_context, namespace=graph.node.get_namespace())
    publisher = graph.advertise(RELIABLE, CompressedImage, topic)
    graph.publish_until_received(publisher, CompressedImage(format="png", data=array("B", b"png")))
    assert graph.subscriber.reliability == RELIABLE


@pytest.mark.parametrize(("offered", "override"), [(RELIABLE, BEST_EFFORT), (BEST_EFFORT, RELIABLE)])
def test_subscriber_keeps_an_explicit_override(context, offered, override):
    graph = CameraGraph(context, override.name.lower())
    graph.subscribe()
    graph.advertise(offered)
    graph.subscriber.follow_publishers()
    assert graph.subscriber.reliability == override


@pytest.mark.parametrize("stamp_step", [1, 0])
def test_subscriber_delivers_each_image_once_and_in_order_across_a_handover(context, stamp_step):
    graph = CameraGraph(context)
    replaced = graph.advertise(BEST_EFFORT)
    graph.subscribe()
    graph.driver.destroy_publisher(replaced)
    wait_until(lambda: not graph.node.count_publishers(graph.subscriber.topic))
    publisher = graph.advertise(RELIABLE)
    images = [create_image(index * stamp_step, index) for index in range(5)]
    wait_until(publisher.get_subscription_count)
    for image in images[:3]:  # queued in the best-effort subscription only
        publisher.publish(image)
    graph.subscriber.follow_publishers()
    wait_until(lambda: publisher.get_subscription_count() == 2)
    publisher.publish(images[3])  # queued in both
    graph.spin_until(lambda: publisher.get_subscription_count() == 1)
    publisher.publish(images[4])
    graph.spin_until(lambda: images[4] in graph.received)
    assert graph.received == images


def test_node_loses_no_large_image_with_the_default_dds_profile(monkeypatch):
    monkeypatch.delenv("FASTRTPS_DEFAULT_PROFILES_FILE", raising=False)
    image = np.zeros((1080, 1920, 3), np.uint8)
    with start(mode="pair") as client:  # image1 is silent, so nothing is matched
        client.ready()
        for index in range(5):
            client.publish("image0", image_message(image, 1 + index))
        client.until(lambda: client.count("received0") >= 5)
        assert client.diagnostics["reliability0"] == "reliable"
