"""Writes small bags of a panning camera, and reads results back."""

import cv2
import numpy as np
from known import CAMERA, panned
from message_rules import check_lengths
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore


def write_bag(
    folder, kind, steps_by_topic, distortion=(0,) * 5, projection=(0,) * 12, start=10**9, render=None, compression=None
):
    """Each topic's frames are 0.1 s apart, with a CameraInfo beside them.

    `render` gives the image of a topic and a step, in place of the panning camera's.
    """
    ros1 = kind == "ros1"
    store, path = (
        get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE),
        folder / ("in.bag" if ros1 else "in"),
    )
    make = lambda name, *fields: store.types[name.replace("/", "/msg/")](*fields)  # noqa: E731
    writer = (
        rosbag1.Writer(path)
        if ros1
        else rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[kind.upper()])
    )
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression.upper()], rosbag2.CompressionFormat.ZSTD)
    timed = []
    for topic, steps in steps_by_topic.items():
        for index, step in enumerate(steps):
            stamp = make("builtin_interfaces/Time", 100, index * 10**8)
            header = make("std_msgs/Header", index, stamp, "cam") if ros1 else make("std_msgs/Header", stamp, "cam")
            roi = make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
            matrices = (np.ravel(x).astype(float) for x in (distortion, CAMERA.matrix, np.eye(3), projection))
            info = make("sensor_msgs/CameraInfo", header, 256, 320, "plumb_bob", *matrices, 0, 0, roi)
            pixels = render(topic, step) if render else panned(step)
            if topic.endswith("compressed"):
                image = make("sensor_msgs/CompressedImage", header, "png", cv2.imencode(".png", pixels)[1].ravel())
            else:
                image = make("sensor_msgs/Image", header, 256, 320, "mono8", 0, 320, pixels.ravel())
            timed += [(2 * index, topic.split("/image")[0] + "/camera_info", info), (2 * index + 1, topic, image)]
    with writer:
        connections = {}
        for time, topic, message in sorted(timed, key=lambda entry: entry[0]):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
            serialise = store.serialize_ros1 if ros1 else store.serialize_cdr
            writer.write(connections[topic], start + time, serialise(message, message.__msgtype__))
    return path


def read_results(path):
    with AnyReader([path]) as reader:
        messages = [reader.deserialize(data, connection.msgtype) for connection, _, data in reader.messages()]
    for message in messages:
        check_lengths(message)
    return messages
