"""The QoS of small sensor messages, and pairing by message_filters where it is installed."""

from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from rclpy.clock import ClockType
from rclpy.duration import Duration
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.time import Time

from coreMatch_ros.pipeline.frames import Frame
from coreMatch_ros.pipeline.intake import Pairer, StampPairer

ORIGIN = 2**62  # rclpy has no negative times, which a time offset can make


def sensor_qos(depth: int) -> dict[str, Any]:
    """Best effort hears both best-effort and reliable publishers."""
    return {
        "qos_profile": QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT),
        "qos_overriding_options": QoSOverridingOptions.with_default_policies(),
    }


class FilterPairer:
    """A `Pairer` made of message_filters' synchroniser."""

    def __init__(self, tolerance: int, queue_length: int) -> None:
        from message_filters import ApproximateTimeSynchronizer, SimpleFilter

        self._inputs = [SimpleFilter(), SimpleFilter()]
        synchroniser = ApproximateTimeSynchronizer(self._inputs, queue_length, 0)
        synchroniser.slop = Duration(nanoseconds=tolerance + 1)  # it compares strictly
        synchroniser.registerCallback(lambda first, second: self._pairs.append((first.frame, second.frame)))
        self._synchroniser = synchroniser
        self._pairs: list[tuple[Frame, Frame]] = []

    def add(self, camera: int, stamp: int, frame: Frame) -> tuple[Frame, Frame] | None:
        header = SimpleNamespace(stamp=Time(nanoseconds=ORIGIN + stamp, clock_type=ClockType.ROS_TIME))
        self._inputs[camera].signalMessage(SimpleNamespace(header=header, frame=frame))
        return self._pairs.pop() if self._pairs else None

    def waiting(self, camera: int) -> int:
        return len(self._synchroniser.queues[camera])

    def clear(self, camera: int) -> None:
        self._synchroniser.queues[camera].clear()


def make_pairer(tolerance: int, queue_length: int) -> Pairer:
    if find_spec("message_filters"):
        return FilterPairer(tolerance, queue_length)
    return StampPairer(tolerance, queue_length)
