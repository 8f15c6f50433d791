"""The launch file inside a parent, on the real launch and launch_ros. rclpy resolves the node's command line."""

import sys

import pytest
from nodes import PROGRAMS

from coreMatch_ros import InputError

pytest.importorskip("launch_ros")

import rclpy
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, GroupAction, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration
from launch.utilities import perform_substitutions, visit_all_entities_and_collect_futures
from launch_ros.actions import PushRosNamespace, SetParameter, SetParametersFromFile

LAUNCH_FILE = str(PROGRAMS.parents[1] / "share/coreMatch_ros/launch/matcher.launch.py")


def include(**arguments):
    return IncludeLaunchDescription(PythonLaunchDescriptionSource(LAUNCH_FILE), launch_arguments=arguments.items())


def resolve_command(command):
    """The parameters, and the topic of image0, that a node gets from `command`."""
    context = rclpy.Context()
    context.init(command)
    node = rclpy.create_node("unnamed", context=context, enable_rosout=False, start_parameter_services=False)
    values = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
    values["image0"] = node.resolve_topic_name("image0")
    node.destroy_node()
    context.shutdown()
    return values


@pytest.fixture
def context():
    return LaunchContext()


@pytest.fixture
def run_parent(context, monkeypatch):
    """Executes a parent's actions without starting a process, and returns `resolve_command` for each node."""
    commands = []

    def record_command(action, context):
        commands.append([perform_substitutions(context, word) for word in action.cmd])

    def run_actions(*actions):
        visit_all_entities_and_collect_futures(LaunchDescription(actions), context)
        return [resolve_command(command) for command in commands]

    monkeypatch.setattr(ExecuteProcess, "execute", record_command)
    return run_actions


def write_sections(path, sections):
    path.write_text("".join(f"{name}:\n  ros__parameters:\n    iterations: 1\n" for name in sections))
    return str(path)


def test_launch_file_leaves_its_parents_later_defaults(run_parent, context):
    defaults = {"use_sim_time": "true", "config": "robot.yaml", "namespace": "robot"}
    run_parent(include(), *(DeclareLaunchArgument(name, default_value=value) for name, value in defaults.items()))
    assert dict(context.launch_configurations) == defaults


def test_launch_file_reads_only_the_arguments_passed_to_it(run_parent):
    defaults = {"mode": "mapping", "config": "robot.yaml", "namespace": "base", "image0": "/other", "count": "3"}
    declarations = [DeclareLaunchArgument(name, default_value=value) for name, value in defaults.items()]
    nodes = run_parent(*declarations, include(iterations=LaunchConfiguration("count")))
    assert nodes == [{"iterations": 3, "image0": "/image0"}]


def test_launch_file_keeps_two_includes_independent(run_parent):
    _, rear = run_parent(include(namespace="front", config="fast", image0="/a", mode="mono"), include(namespace="rear"))
    assert rear == {"image0": "/rear/image0"}


def test_launch_file_inherits_pushed_namespaces_and_global_parameters(run_parent):
    group = GroupAction([PushRosNamespace("robot"), SetParameter("use_sim_time", True), include(namespace="head")])
    assert run_parent(group) == [{"use_sim_time": True, "image0": "/robot/head/image0"}]


@pytest.mark.parametrize("namespace", ["", "robot"])
@pytest.mark.parametrize(
    "sections", [["/**", "{node}"], ["{node}", "/**"], ["/**/coreMatch", "{node}", "/**"]], ids=str
)
@pytest.mark.parametrize("parent", ["none", "parameter", "file"])
def test_launch_arguments_override_every_section_order(run_parent, tmp_path, namespace, sections, parent):
    node = f"/{namespace}/coreMatch" if namespace else "/coreMatch"
    config = write_sections(tmp_path / "config.yaml", [section.format(node=node) for section in sections])
    actions = {"none": [], "parameter": [SetParameter("iterations", 5)], "file": [SetParametersFromFile(config)]}
    (values,) = run_parent(*actions[parent], include(config=config, namespace=namespace, iterations="3"))
    assert values["iterations"] == 3


def test_launch_arguments_keep_their_types(run_parent):
    depth = "qos_overrides./left.subscription.depth"
    arguments = {"camera0": "0", "camera1": "1e3", "mask0": "ü: #1.png", "max_gap": "2", "sync_tolerance": "1e-5"}
    (values,) = run_parent(include(**arguments, **{depth: "3"}))
    assert values == arguments | {"max_gap": 2.0, "sync_tolerance": 1e-5, depth: 3, "image0": "/image0"}


def test_launch_file_rejects_a_misspelt_argument_from_a_parent(run_parent):
    with pytest.raises(InputError, match="nearest is 'max_tracks'"):
        run_parent(include(max_track="100"))


def test_launch_file_ignores_an_unrelated_argument_from_a_parent(run_parent):
    assert run_parent(include(log_level="info")) == [{"image0": "/image0"}]


def test_launch_file_rejects_any_unknown_argument_on_the_command_line(run_parent, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["ros2", "launch", "coreMatch_ros", "matcher.launch.py"])
    with pytest.raises(InputError, match="unknown setting 'log_level'"):
        run_parent(include(log_level="info"))
