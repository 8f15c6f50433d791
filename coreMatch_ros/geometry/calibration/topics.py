"""Which camera of a rig took the images on a topic, and whether its calibration can be of those images."""

import re
from collections.abc import Sequence

import numpy as np

from coreMatch_ros.config.topics import base_topic, is_rectified
from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.camera import Camera

PROBE_RAY = np.array([[0.5, 0.3]])
RESIDUAL_BEND = 0.01  # the share by which a lens that was fitted to rectified images may still bend that ray
CAMERA_WORD = re.compile(r"left|right|(cam|camera|infra|fisheye)_?\d+")  # what sets the cameras of one rig apart


def words(topic: str) -> set[str]:
    """With a number joined to the word before it, so that cam_0 is cam0."""
    return {word.replace("_", "").lower() for word in re.findall(r"[A-Z]?[a-z]+(?:_?\d+)?|[A-Z]+\d*|\d+", topic)}


def base(topic: str) -> str:
    return base_topic(topic.strip().strip("/"))


def listing(rig: Sequence[Camera]) -> str:
    return ", ".join(f"{camera.name} on {camera.topic}" if camera.topic else camera.name or "one" for camera in rig)


def camera_named(rig: Sequence[Camera], name: str) -> Camera:
    for camera in rig:
        if name.strip().lower() == camera.name.lower() or (camera.topic and base(name) == base(camera.topic)):
            return camera
    raise InputError(f"the calibration has no camera {name!r}: it has {listing(rig)}")


def camera_on(rig: Sequence[Camera], topic: str) -> Camera | None:
    """The camera with this topic, or else the only one whose own words, such as left or cam1, are all in it.

    A camera with no topic has the words of its name.
    """
    found = [camera for camera in rig if camera.topic and base(camera.topic) == base(topic)]
    if not found:
        labels = [words(camera.topic or camera.name) for camera in rig]
        own_words = [label - set.intersection(*labels) for label in labels]
        found = [camera for camera, own in zip(rig, own_words, strict=True) if own and own <= words(topic)]
    return found[0] if len(found) == 1 else None


def choose_cameras(rig: Sequence[Camera], topics: Sequence[str], names: Sequence[str]) -> list[Camera | None]:
    """The camera of each of one or two streams: the one named, or the one on its topic, or else the next in order.

    A topic or a name is empty where it is not known. A rig of one camera leaves the other stream with None.
    """
    chosen = [
        camera_named(rig, name) if name else camera_on(rig, topic) for topic, name in zip(topics, names, strict=True)
    ]
    in_order = [*rig, None][: len(chosen)]
    if all(camera in (None, usual) for camera, usual in zip(chosen, in_order, strict=True)):
        return in_order
    if len(chosen) == 2 and chosen[0] is chosen[1]:
        problem = "both images would get the same camera"
    elif None not in chosen or len(rig) == 1:
        return chosen
    elif len(rig) == 2 and any(names):
        return [rig[1], rig[0]]
    else:
        problem = f"it is not clear which camera image{chosen.index(None)} is from"
    streams = f" The images are on {' and '.join(topics)}." if all(topics) else ""
    raise InputError(f"{problem}: the calibration has {listing(rig)}.{streams} Set camera0 and camera1")


def is_of_another_camera(camera: Camera, topic: str) -> bool:
    """As a calibration made on /cam0/image_raw is, for /cam1/image_raw."""
    stated, given = base(camera.topic), base(topic)
    return stated != given and CAMERA_WORD.sub("*", stated) == CAMERA_WORD.sub("*", given)


def describes_raw_images(camera: Camera) -> bool:
    """For a file that has only one model of each camera: that of whichever images it was calibrated on."""
    if camera.topic:
        return not is_rectified(camera.topic)
    return not np.allclose(camera.lens.bend(PROBE_RAY) / camera.lens.gain, PROBE_RAY, rtol=RESIDUAL_BEND)


def is_of_rectified_twin(camera: Camera, topic: str) -> bool:
    """As a calibration made on /left/image_rect is, for /left/image_raw."""
    namespace = base(topic).rpartition("/")[0]
    is_beside = bool(namespace) and namespace == base(camera.topic).rpartition("/")[0]
    return is_beside and is_rectified(camera.topic) and not is_rectified(topic)
