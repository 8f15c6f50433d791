"""Reads ROS 1 and ROS 2 bags. It needs the `bags` extra, and no ROS."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rosbags.highlevel import AnyReader, AnyReaderError
from rosbags.serde import SerdeError

from coreMatch_ros.config.topics import base_topic, camera_info_topic
from coreMatch_ros.errors import InputError
from coreMatch_ros.io import realsense
from coreMatch_ros.io.bag_reader import open_reader
from coreMatch_ros.io.recordings import Event, Recording
from coreMatch_ros.pipeline.frames import Frame

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
IMAGE_PROC_TOPIC = re.compile(r"(.*/)image(_raw|_mono|_color|_rect|_rect_color)?$")  # all show one camera


def topics_of(reader: AnyReader, *types: str) -> list[str]:
    return sorted({c.topic for c in reader.connections if c.msgtype in types and c.msgcount})


def camera_topics(images: list[str], named: list[str], cameras: int | None) -> list[str]:
    """The `named` topics, or else the bag's only one or two cameras."""
    listing = "".join(f"\n  {topic}" for topic in images) or " none"
    if named:
        known = {topic.lstrip("/"): topic for topic in images}
        for topic in named:
            if topic.lstrip("/") not in known:
                raise InputError(f"the bag has no images on {topic}. Its image topics are:{listing}")
        return [known[topic.lstrip("/")] for topic in named]
    found = []
    for topic in images:
        is_copy = base_topic(topic) != topic and base_topic(topic) in images
        if not is_copy and "depth" not in topic.lower():
            found.append(topic)
    one_camera_twice = len({IMAGE_PROC_TOPIC.sub(r"\1", base_topic(topic)) for topic in found}) < len(found)
    if one_camera_twice or len(found) not in ((cameras,) if cameras else (1, 2)):
        wanted = {1: "--image0", 2: "--image0 and --image1", None: "--image0, and --image1 for stereo"}[cameras]
        raise InputError(f"choose among the bag's image topics with {wanted}:{listing}")
    # A thermal camera comes second.
    return sorted(found, key=lambda topic: bool(re.search("thermal|lwir|flir|boson", topic.lower())))


def deserialized(reader: AnyReader, connection: Any, data: bytes) -> Any:
    try:
        message = reader.deserialize(data, connection.msgtype)
    except (AnyReaderError, SerdeError):
        if not realsense.IMAGE_TOPIC.fullmatch(connection.topic):
            raise
        message = reader.deserialize(data[: -realsense.DEPTH_UNITS_BYTES], connection.msgtype)
    if connection.msgtype == CAMERA_INFO:  # ROS 1 names its matrices in capitals
        return SimpleNamespace(**{name.lower(): value for name, value in vars(message).items()})
    return message


def first_message(reader: AnyReader, topic: str) -> Any:
    try:
        connection, _, data = next(reader.messages([c for c in reader.connections if c.topic == topic]))
        return deserialized(reader, connection, data)
    except Exception as error:
        raise InputError(f"cannot read {topic}: {error}") from error


def imu_topic(imus: list[str], named: str | None) -> str | None:
    """The `named` topic, or else the bag's only gyroscope."""
    if named:
        known = {topic.lstrip("/"): topic for topic in imus}
        if named.lstrip("/") not in known:
            raise InputError(f"the bag has no IMU on {named}. Its IMU topics are: {', '.join(imus) or 'none'}")
        return known[named.lstrip("/")]
    gyroscopes = list(filter(realsense.GYRO_TOPIC.fullmatch, imus)) or imus
    return gyroscopes[0] if len(gyroscopes) == 1 else None


def find_static_transform_topic(reader: AnyReader) -> str | None:
    """/tf_static, or else the only tf_static in a namespace."""
    topics = [topic for topic in topics_of(reader, *TF_TYPES) if topic.rpartition("/")[2] == "tf_static"]
    return "/tf_static" if "/tf_static" in topics else topics[0] if len(topics) == 1 else None


def read_messages(reader: AnyReader, topic: str) -> list[Any]:
    try:
        rows = reader.messages([c for c in reader.connections if c.topic == topic])
        return [deserialized(reader, connection, data) for connection, _, data in rows]
    except Exception as error:  # a damaged bag raises whatever its storage does
        raise InputError(f"cannot read {topic}: {error}") from error


def open_bag(path: Path, named: list[str], cameras: int | None, imu: str | None, arrival_stamps: bool) -> Recording:
    """CameraInfo is taken from beside each image topic."""
    reader, damage = open_reader(path)
    images = camera_topics(topics_of(reader, *IMAGE_TYPES), named, cameras)
    routes: list[tuple[str, Any, int]] = [(topic, "image", camera) for camera, topic in enumerate(images)]
    siblings, infos, notes = list(map(camera_info_topic, images)), topics_of(reader, CAMERA_INFO), []
    if len(set(siblings)) == len(siblings):
        routes += [(topic, "camera_info", camera) for camera, topic in enumerate(siblings) if topic in infos]
    elif siblings[0] in infos:
        notes.append(f"{siblings[0]} is not used, because it could be of either camera")
    if gyroscope := imu_topic(topics_of(reader, "sensor_msgs/msg/Imu"), imu):
        routes.append((gyroscope, "imu", 0))
    transforms, imu_frame = [], None
    if transform_topic := find_static_transform_topic(reader):
        routes.append((transform_topic, "tf_static", 0))
        try:
            transforms = read_messages(reader, transform_topic)
            imu_frame = first_message(reader, gyroscope).header.frame_id if gyroscope else None
        except InputError as error:
            notes.append(f"poses from {transform_topic} may be missing in the first frames: {error}")
    connections = [c for c in reader.connections if any(c.topic == topic for topic, *_ in routes)]

    calibrations = []
    if all(map(realsense.IMAGE_TOPIC.fullmatch, images)):
        topics = [c.topic for c in reader.connections if c.msgcount]
        try:
            calibrations = realsense.realsense_cameras(images, topics, lambda topic: first_message(reader, topic))
        except InputError as error:  # pixels are still right without it
            notes.append(f"the bag's calibration is not used: {error}")

    def events() -> Iterator[Event]:
        try:
            # Each camera's first CameraInfo goes ahead, because drivers send it just after its image.
            by_topic = ([c for c in connections if c.topic == topic] for topic in siblings)
            ahead = (islice(reader.messages(own), 1) for own in by_topic if own)
            for connection, arrival, data in chain(*ahead, reader.messages(connections)):
                for topic, kind, camera in routes:
                    if topic != connection.topic:
                        continue
                    try:
                        message = deserialized(reader, connection, data)
                    except (AnyReaderError, SerdeError) as error:
                        yield Event("corrupt", camera, f"a message on {connection.topic} is corrupt: {error}")
                        continue
                    if kind == "image":
                        message = Frame.of(message, arrival if arrival_stamps else None)
                    yield Event(kind, camera, message)
        except Exception as error:
            raise InputError(f"the bag {path} is damaged from here on: {error}") from error
        finally:
            reader.close()

    length = sum(c.msgcount for c in connections if c.topic in images)
    return Recording(
        events(),
        images,
        length,
        calibrations,
        notes,
        damage,
        topics=images,
        static_transforms=transforms,
        imu_frame=imu_frame,
    )
