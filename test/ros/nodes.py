"""Starts the installed node. Importing this skips the test module where ROS or the built package is missing."""

from pathlib import Path

import pytest
from message_rules import check_lengths

pytest.importorskip("corematch_msgs", reason="needs ROS 2 and the built package: run scripts/test.sh")

from ament_index_python.packages import get_package_prefix
from corematch_msgs.msg import Matches, Tracks

from coreMatch_ros.ros import client
from coreMatch_ros.ros.client import image_message  # noqa: F401

PROGRAMS = Path(get_package_prefix("coreMatch_ros"), "lib", "coreMatch_ros")
SMALL = {"engine": "torch", "max_pixels": 320 * 256, "warm_up_width": 320, "warm_up_height": 256}


class NodeClient(client.NodeClient):
    """At its end, it checks the lengths in every result that it got."""

    def __init__(self, *command, **parameters):
        super().__init__(*command, **parameters)
        self._to_check = [self.results]

    def listen(self, kind, *where, **options):
        messages = super().listen(kind, *where, **options)
        if kind in (Matches, Tracks):
            self._to_check.append(messages)
        return messages

    def __exit__(self, *error):
        super().__exit__(*error)
        for messages in self._to_check:
            for message in messages:
                check_lengths(message)


def remapped(**topics):
    """The node's command with these remappings."""
    rules = (word for name, topic in topics.items() for word in ("-r", f"{name}:={topic}"))
    return (str(PROGRAMS / "matcher_node"), "--ros-args", *rules, "--")


def start(**parameters):
    return NodeClient((str(PROGRAMS / "matcher_node"),), **(SMALL | parameters))
