"""The publishers of the node's results."""

from dataclasses import replace

from corematch_msgs import msg
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from rclpy.qos_overriding_options import QoSOverridingOptions
from std_msgs.msg import Header

from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.matching.result import Status
from coreMatch_ros.pipeline.frames import Result
from coreMatch_ros.ros.messages import effort_message, result_message
from coreMatch_ros.ros.sensors import LATCHED
from coreMatch_ros.ros.views import Views
from coreMatch_ros.ros.vins import VinsOutput
from coreMatch_ros.tracking.result import Tracks


class ResultPublisher:
    def __init__(self, node: Node, settings: PipelineSettings) -> None:
        message_type, topic = (msg.Tracks, "~/tracks") if settings.tracking else (msg.Matches, "~/matches")
        overridable = QoSOverridingOptions.with_default_policies()
        self._output = node.create_publisher(message_type, topic, 10, qos_overriding_options=overridable)
        self.views = Views(node, settings.mode)
        if settings.mode == "pair":
            self._alignment = node.create_publisher(msg.Matches, "~/alignment", LATCHED)
        if settings.tracking:
            self._effort = node.create_publisher(DiagnosticArray, "~/effort", 10)
        self._vins = VinsOutput(node, settings.vins, settings.vins_rate) if settings.vins != "none" else None
        self._has_published_tracks = self._is_restart_pending = False

    def get_subscription_count(self) -> int:
        return self._output.get_subscription_count()

    def begin_stream(self) -> None:
        """A new tracker numbers its tracks from 0, so its first result is a restart for existing consumers."""
        self._is_restart_pending = self._has_published_tracks
        if self._vins:
            self._vins.reset_ids()

    def publish(self, result: Result) -> Header:
        """Publishes everything but `views`, and returns the result's header."""
        if isinstance(result.output, Tracks) and self._is_restart_pending:
            result, self._is_restart_pending = replace(result, output=replace(result.output, restart=True)), False
        message = result_message(result)
        self._output.publish(message)
        if isinstance(result.output, Tracks):
            self._publish_track_topics(message.header, result.output)
        if result.alignment is not None:
            self._alignment.publish(result_message(replace(result, output=result.alignment)))
        return message.header

    def _publish_track_topics(self, header: Header, tracks: Tracks) -> None:
        self._has_published_tracks = True
        if self._vins:
            self._vins.publish(header, tracks)
        if self._effort.get_subscription_count() and tracks.status != Status.FROZEN:
            self._effort.publish(effort_message(header, tracks.effort))
