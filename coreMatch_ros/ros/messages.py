"""Results as ROS messages."""

from array import array
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from corematch_msgs import msg
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from sensor_msgs.msg import Image, PointCloud2, PointField
from std_msgs.msg import Header

from coreMatch_ros.matching.result import Matches
from coreMatch_ros.pipeline.frames import NANOSECONDS, Frame, Result, message_fields
from coreMatch_ros.tracking.result import Effort


def header_of(frame: Frame) -> Header:
    seconds, nanoseconds = divmod(frame.stamp, NANOSECONDS)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame.frame_id)


def as_sequence(values: np.ndarray) -> array:
    """Any other container would be checked and copied element by element."""
    return array("Q" if values.dtype == np.uint64 else values.dtype.char, values.tobytes())


def result_message(result: Result) -> Any:
    fields = message_fields(result, header_of)
    for name, value in fields.items():
        if isinstance(value, np.ndarray) and name != "matrix":  # fixed-length fields are NumPy arrays
            fields[name] = as_sequence(value)
    kind = msg.Matches if isinstance(result.output, Matches) else msg.Tracks
    return kind(**fields)


def effort_message(header: Header, effort: Effort) -> DiagnosticArray:
    """Tracks.msg has no field for it. This is the standard type that gives a named value a stamp."""
    return DiagnosticArray(header=header, status=[DiagnosticStatus(name="effort", message=effort.name.lower())])


def cloud_message(header: Header, cloud: np.ndarray) -> PointCloud2:
    """From (N,) records of float32 and uint32 fields."""
    kinds = {"f": PointField.FLOAT32, "u": PointField.UINT32}
    assert cloud.dtype.fields
    fields = [
        PointField(name=name, offset=field[1], datatype=kinds[field[0].kind], count=1)
        for name, field in cloud.dtype.fields.items()
    ]
    return PointCloud2(
        header=header,
        height=1,
        width=len(cloud),
        fields=fields,
        point_step=cloud.itemsize,
        row_step=cloud.nbytes,
        data=as_sequence(cloud.view(np.uint8)),
        is_dense=True,
    )


def picture_message(header: Header, pixels: np.ndarray) -> Image:
    """From a grey, BGR or BGRA array."""
    bits, channels = 8 * pixels.itemsize, pixels[0, 0].size
    if pixels.dtype.kind == "u":
        encoding = {1: "mono", 3: "bgr", 4: "bgra"}[channels] + str(bits)
    else:
        encoding = f"{bits}{'F' if pixels.dtype.kind == 'f' else 'S'}C{channels}"
    return Image(
        header=header,
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encoding,
        step=pixels[0].nbytes,
        data=as_sequence(np.ascontiguousarray(pixels).view(np.uint8)),
    )
