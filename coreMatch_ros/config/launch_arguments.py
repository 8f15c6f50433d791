"""What the launch file's arguments mean, apart from launch itself."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from coreMatch_ros.config.misspellings import find_unrelated_names
from coreMatch_ros.config.settings import NodeSettings, refuse_unknown
from coreMatch_ros.errors import InputError

TOPICS = {
    "image0": "Camera 0's image topic",
    "image1": "Camera 1's image topic",
    "camera_info0": "Camera 0's CameraInfo topic, if it is not beside the image topic",
    "camera_info1": "The same for camera 1",
    "imu": "The IMU's topic, if the calibration does not state it",
}
SETTINGS = NodeSettings.describe()
ARGUMENTS = {
    "config": "A parameter file, or the name of a ready one such as stereo, rgb_thermal, mono or jetson",
    "namespace": "The node's namespace",
    **TOPICS,
    "use_sim_time": "Take the time from /clock",
    **{name: f"{info.description} [{info.allowed}]" for name, info in SETTINGS.items()},
}
QOS_PREFIX = "qos_overrides."
LAUNCHS_OWN = ("launch-prefix", "launch-prefix-filter", "emulate_tty", "sigterm_timeout", "sigkill_timeout")


def refuse_unknown_arguments(words: Iterable[str]) -> None:
    """Takes the command line's names, or its name:=value words. Launch silently drops those that nothing reads."""
    names = (word.partition(":=")[0] for word in words if not word.startswith(QOS_PREFIX))
    refuse_unknown(names, [*ARGUMENTS, *LAUNCHS_OWN])


def refuse_misspelt_arguments(names: Iterable[str]) -> None:
    """For an include, to which a parent may pass the same arguments as to its other launch files."""
    find_unrelated_names(names, ARGUMENTS)


def remappings(given: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(topic, given[topic]) for topic in TOPICS if given.get(topic)]


def parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    """The node's parameters among the arguments, each in its own type. An empty argument is not given."""
    kinds: dict[str, Any] = {name: info.kind for name, info in SETTINGS.items()} | {"use_sim_time": bool}
    kinds |= {name: int if name.endswith(".depth") else str for name in given if name.startswith(QOS_PREFIX)}
    values: dict[str, Any] = {}
    for name, kind in kinds.items():
        if given.get(name):
            try:
                values[name] = TypeAdapter(kind).validate_python(given[name])
            except ValidationError as error:
                raise InputError(f"{name}:={given[name]}: {error.errors()[0]['msg']}") from None
    return values
