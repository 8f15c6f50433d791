"""The topics that cost nothing until something subscribes: the debug image, the cloud and the warp."""

import numpy as np
from rclpy.node import Node
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Header

from coreMatch_ros.imaging.overlay import colour_overlay
from coreMatch_ros.io.painter import Painter
from coreMatch_ros.matching.result import Status
from coreMatch_ros.pipeline.frames import Result
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.ros.messages import cloud_message, picture_message

WARP_TOPICS = ("warp/image", "warp/valid", "warp/overlay")
TOPICS_OF_MODE = {"pair": dict.fromkeys(WARP_TOPICS, Image), "stereo_track": {"points": PointCloud2}}
QUEUE = 5


class Views:
    def __init__(self, node: Node, mode: str) -> None:
        self._painter = Painter()
        overridable = QoSOverridingOptions.with_default_policies()
        self._publishers = {
            name: node.create_publisher(kind, f"~/{name}", QUEUE, qos_overriding_options=overridable)
            for name, kind in TOPICS_OF_MODE.get(mode, {}).items()
        }
        self._publishers["debug_image"] = node.create_publisher(
            Image, "~/debug_image", 1, qos_overriding_options=overridable
        )

    @property
    def wants_warp(self) -> bool:
        return any(map(self._is_wanted, WARP_TOPICS))

    def publish(self, header: Header, result: Result, pipeline: Pipeline) -> None:
        if self._is_wanted("points"):
            self._publish_cloud(header, result, pipeline)
        if warp := result.warp:
            if self._is_wanted("warp/image"):
                self._show("warp/image", header, warp.image)
            if self._is_wanted("warp/valid"):
                self._show("warp/valid", header, warp.valid * np.uint8(255))
            if self._is_wanted("warp/overlay"):
                self._show("warp/overlay", header, colour_overlay(result.images[0], warp.image, warp.valid))
        if self._is_wanted("debug_image"):
            self._show("debug_image", header, self._painter.draw(result))
        else:
            self._painter.forget()

    def _is_wanted(self, name: str) -> bool:
        return name in self._publishers and self._publishers[name].get_subscription_count() > 0

    def _show(self, name: str, header: Header, pixels: np.ndarray) -> None:
        self._publishers[name].publish(picture_message(header, pixels))

    def _publish_cloud(self, header: Header, result: Result, pipeline: Pipeline) -> None:
        publisher, cloud = self._publishers["points"], pipeline.cloud(result)
        if cloud is None:
            cause = "no calibration gives the pose between the cameras, nor does /tf_static"
            pipeline.statistics.report("points", f"nothing is published on {publisher.topic_name}: {cause}")
        elif result.output.status != Status.FROZEN:
            publisher.publish(cloud_message(header, cloud))
