"""Tests against launch_ros and message_filters, which a normal ROS 2 install has and the PyPI wheels lack."""

import runpy
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from known import assert_right, pair
from nodes import PROGRAMS, SMALL, NodeClient, image_message

from coreMatch_ros import InputError
from coreMatch_ros.pipeline.frames import Frame
from coreMatch_ros.pipeline.intake import StampPairer

LAUNCH_FILE = str(PROGRAMS.parents[1] / "share/coreMatch_ros/launch/matcher.launch.py")
# Does what `ros2 launch` does, with the namespace and the parameter file that NodeClient gives a node.
LAUNCHER = f"""
import sys
from launch import LaunchDescription, LaunchService
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.actions import SetRemap

namespace = next(word for word in sys.argv if word.startswith("__ns:=")).removeprefix("__ns:=")
config = sys.argv[sys.argv.index("--params-file") + 1]
arguments = dict(namespace=namespace, config=config, image0="left", image1="right", iterations="3", device="cpu")
include = IncludeLaunchDescription(PythonLaunchDescriptionSource("{LAUNCH_FILE}"), launch_arguments=arguments.items())
service = LaunchService(noninteractive=True)
service.include_launch_description(LaunchDescription([SetRemap("/diagnostics", namespace + "/diagnostics"), include]))
sys.exit(service.run())
"""


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-20, 60)), max_size=60), st.integers(0, 9), st.integers(1, 5))
def test_message_filters_and_our_pairer_give_the_same_pairs(events, tolerance, queue):
    pytest.importorskip("message_filters")
    from coreMatch_ros.ros.subscriptions import FilterPairer

    ours, theirs = StampPairer(tolerance, queue), FilterPairer(tolerance, queue)
    for camera, stamp in events:
        frame = Frame(None, stamp)
        if stamp == 0:  # as when this camera's time goes back
            ours.clear(camera)
            theirs.clear(camera)
        assert ours.add(camera, stamp, frame) == theirs.add(camera, stamp, frame)
        assert [ours.waiting(0), ours.waiting(1)] == [theirs.waiting(0), theirs.waiting(1)]


def test_the_launch_file_declares_its_arguments_and_finds_ready_configs():
    pytest.importorskip("launch_ros")
    launch_file = runpy.run_path(LAUNCH_FILE)
    names = {argument.name for argument in launch_file["generate_launch_description"]().get_launch_arguments()}
    assert names >= {"image0", "image1", "mode", "config", "device", "namespace"}
    assert launch_file["config_file"]("stereo").endswith("config/stereo.yaml")
    with pytest.raises(RuntimeError, match="rgb_thermal"):
        launch_file["config_file"]("nowhere")


def test_the_launch_file_refuses_a_config_that_ros_would_ignore(tmp_path):
    pytest.importorskip("launch_ros")
    from launch import LaunchContext

    (tmp_path / "c.yaml").write_text("/robot/coreMatch:\n  ros__parameters: {iterations: 3}")
    matcher, context = runpy.run_path(LAUNCH_FILE)["matcher"], LaunchContext()
    context.launch_configurations.update(config=str(tmp_path / "c.yaml"), namespace="robot")
    assert len(matcher(context)) == 1
    context.launch_configurations.update(namespace="other")
    with pytest.raises(InputError, match="the node is /other/coreMatch"):
        matcher(context)


def test_the_launched_node_matches_with_its_topics_config_and_overrides():
    pytest.importorskip("launch_ros")
    first, second, homography = pair()
    with NodeClient((sys.executable, "-c", LAUNCHER), **SMALL, iterations=1, max_matches=300) as client:
        client.ready()
        client.publish("left", image_message(first, 1.0, "left"))
        client.publish("right", image_message(second, 1.002, "right"))
        client.until(lambda: client.results)
        assert client.stop() == 0 and "Traceback" not in client.log
    (matches,) = client.results
    assert_right(matches, homography)
    assert (matches.header0.frame_id, matches.header1.frame_id) == ("left", "right")
    assert matches.iterations == 3 and len(matches.sigma) <= 300
