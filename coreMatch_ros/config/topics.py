"""What ROS's conventions let an image topic's name say, for the node and for bags alike."""

import re

TRANSPORTS = ("compressed", "compressedDepth", "theora", "zstd", "ffmpeg")
RECTIFIED_WORDS = {"rect", "rectified"}


def base_topic(image_topic: str) -> str:
    """The topic without the suffix that image_transport adds: /cam/image_raw for /cam/image_raw/compressed."""
    base, _, last = image_topic.rpartition("/")
    return base if base and last in TRANSPORTS else image_topic


def camera_info_topic(image_topic: str) -> str:
    """The CameraInfo topic beside an image topic. It is relative if that is."""
    return re.sub(r"[^/]*$", "camera_info", base_topic(image_topic), count=1)


def is_rectified(image_topic: str) -> bool:
    """True of image_rect, image_rect_color, RealSense's image_rect_raw and ZED's rect/image."""
    *namespaces, name = base_topic(image_topic).lower().split("/")
    words = set(name.split("_"))
    if namespaces and "raw" not in words:
        words.add(namespaces[-1])
    return bool(words & RECTIFIED_WORDS) and not words & {"not", "non", "un"}
