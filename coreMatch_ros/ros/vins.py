"""Publishes tracks in the layouts that VINS-Mono and VINS-Fusion read. docs/vins.md has their rules."""

import math

import numpy as np
from geometry_msgs.msg import Point32
from rclpy.node import Node
from sensor_msgs.msg import ChannelFloat32, PointCloud
from std_msgs.msg import Bool, Header

from coreMatch_ros.pipeline.frames import NANOSECONDS
from coreMatch_ros.ros.messages import as_sequence
from coreMatch_ros.tracking.result import Tracks

FEATURE_TOPIC = "feature_tracker/feature"
RESTART_TOPICS = {"mono": "feature_tracker/restart", "fusion": "vins_restart"}
# Fusion reads the last three, a true position for simulations, whenever there are more than five.
CHANNELS = {
    "mono": ("id", "u", "v", "vx", "vy"),
    "fusion": ("id", "camera", "u", "v", "vx", "vy", "gx", "gy", "gz"),
}
ID_LIMIT = 2**24  # ids travel as float32
QUEUE = 100
EARLY = 0.3  # of a period: a frame that comes no earlier than this before it is due is sent


def feature_cloud(header: Header, tracks: Tracks, layout: str) -> PointCloud:
    """`tracks` must have rays."""
    assert tracks.rays is not None and tracks.velocities is not None
    ids = tracks.ids % ID_LIMIT
    rows = np.column_stack([tracks.rays, ids, np.zeros(len(ids)), tracks.points, tracks.velocities])
    second = tracks.second
    if layout == "mono":
        rows = rows[tracks.ages > 1]  # as its own tracker does
    elif second and second.rays is not None and second.velocities is not None:
        rows1 = np.column_stack([second.rays, ids, np.ones(len(ids)), second.points, second.velocities])
        rows = np.concatenate([rows, rows1[second.found]])
    columns = dict(zip(CHANNELS["fusion"], rows[:, 2:].T.astype(np.float32), strict=False))
    zeros = np.zeros(len(rows), np.float32)
    return PointCloud(
        header=header,
        points=[Point32(x=x, y=y, z=1.0) for x, y in rows[:, :2].tolist()],
        channels=[ChannelFloat32(name=name, values=as_sequence(columns.get(name, zeros))) for name in CHANNELS[layout]],
    )


class Thinner:
    """Lets through `rate` frames a second of their stamps, or all of them if that is 0."""

    def __init__(self, rate: float) -> None:
        self._period = 1 / rate if rate else 0.0
        self.reset()

    def reset(self) -> None:
        self._due = -math.inf

    def takes(self, stamp: float) -> bool:
        if stamp < self._due - EARLY * self._period:
            return False
        # It keeps to its beat, but does not make up for a pause.
        self._due = (self._due if stamp < self._due + self._period / 2 else stamp) + self._period
        return True


class VinsOutput:
    """Like VINS's own trackers, it sends only some frames, with velocities from the camera's frame before each."""

    def __init__(self, node: Node, layout: str, rate: float) -> None:
        self._layout, self._thinner = layout, Thinner(rate)
        self._features = node.create_publisher(PointCloud, FEATURE_TOPIC, QUEUE)
        self._restarts = node.create_publisher(Bool, RESTART_TOPICS[layout], QUEUE)
        self.reset_ids()

    def reset_ids(self) -> None:
        """For a new tracker, whose ids start at 0."""
        self._id_round = 0

    def publish(self, header: Header, tracks: Tracks) -> None:
        id_round = max(self._id_round, int(tracks.ids.max(initial=0)) // ID_LIMIT)
        if tracks.restart or id_round > self._id_round:  # ids that wrap would be taken for old ones
            self._restarts.publish(Bool(data=True))
            self._thinner.reset()
        self._id_round = id_round
        if tracks.rays is not None and self._thinner.takes(header.stamp.sec + header.stamp.nanosec / NANOSECONDS):
            self._features.publish(feature_cloud(header, tracks, self._layout))
