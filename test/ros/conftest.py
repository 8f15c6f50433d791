import os
from pathlib import Path

import pytest

# With this set, what would skip for want of ROS or of a closed network fails instead.
REQUIRE_ROS = bool(os.environ.get("COREMATCH_REQUIRE_ROS"))

if REQUIRE_ROS:
    import corematch_msgs  # noqa: F401
    import cv_bridge  # noqa: F401
    import launch_ros  # noqa: F401
    import message_filters  # noqa: F401
    import ros2launch  # noqa: F401
    from ament_index_python.packages import get_package_prefix

    get_package_prefix("rclcpp")


@pytest.fixture(scope="session", autouse=True)
def isolated_network():
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        refuse = pytest.fail if REQUIRE_ROS else pytest.skip
        refuse("DDS runs only in a network namespace with nothing but loopback: run scripts/test.sh")
