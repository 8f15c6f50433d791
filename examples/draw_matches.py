"""Joins each message of the node's pair mode with the two images that it is about, and publishes them with its inliers.

python3 draw_matches.py --ros-args -r image0:=/left/image_raw -r image1:=/right/image_raw
"""

from contextlib import suppress

import cv2
import numpy as np
import rclpy
from corematch_msgs.msg import Matches
from cv_bridge import CvBridge
from message_filters import ApproximateTimeSynchronizer, Subscriber
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image

QUEUE = 60  # frames: an image must still be there when its matches come
SLOP = 0.006  # seconds: a little over the node's sync_tolerance, as the matches have camera 0's stamp
GREEN = (0, 255, 0)


class MatchDrawer(Node):
    def __init__(self) -> None:
        super().__init__("draw_matches")
        self._bridge = CvBridge()
        self._pictures = self.create_publisher(Image, "matches_image", 1)
        # Best effort hears reliable cameras too.
        images = [Subscriber(self, Image, f"image{camera}", qos_profile=qos_profile_sensor_data) for camera in (0, 1)]
        matches = Subscriber(self, Matches, "coreMatch/matches", qos_profile=10)
        self._synchroniser = ApproximateTimeSynchronizer([*images, matches], QUEUE, SLOP)
        self._synchroniser.registerCallback(self._draw)

    def _draw(self, image0: Image, image1: Image, matches: Matches) -> None:
        inliers = np.array(matches.inliers, bool)
        points0 = np.reshape(matches.points0, (-1, 2))[inliers]  # (N, 2) x, y in the original image
        points1 = np.reshape(matches.points1, (-1, 2))[inliers]

        left, right = (self._bridge.imgmsg_to_cv2(image, "bgr8") for image in (image0, image1))
        picture = np.zeros((max(image0.height, image1.height), image0.width + image1.width, 3), np.uint8)
        picture[: image0.height, : image0.width] = left
        picture[: image1.height, image0.width :] = right
        lines = np.stack([points0, points1 + np.array([image0.width, 0])], axis=1)  # (N, 2 ends, 2)
        cv2.polylines(picture, list(np.rint(lines).astype(np.int32)), False, GREEN)

        message = self._bridge.cv2_to_imgmsg(picture, "bgr8")
        message.header = matches.header
        self._pictures.publish(message)


if __name__ == "__main__":
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(MatchDrawer())
