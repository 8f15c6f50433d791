"""Starts /coreMatch. Arguments that are left empty keep the config file's value, or else the default."""

import atexit
import json
import sys
import tempfile
import traceback
from pathlib import Path, PurePosixPath
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription, OpaqueFunction
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions
from launch_ros.actions import Node

from coreMatch_ros.config.launch_arguments import (
    ARGUMENTS,
    parameters,
    refuse_misspelt_arguments,
    refuse_unknown_arguments,
    remappings,
)
from coreMatch_ros.config.yaml_files import check_applies

CONFIGS = Path(__file__).parent.parent / "config"
# rcl merges the sections of all parameter files by name, and rclpy applies them in order of first appearance.
# A pattern that no other file uses is therefore applied last.
OVERRIDE_SECTION = "/**/**/coreMatch"


def config_file(name: str) -> str:
    ready = {path.stem: path for path in CONFIGS.glob("*.yaml")}
    path = Path(name).expanduser()
    if not path.is_file() and name.removesuffix(".yaml") not in ready:
        raise RuntimeError(f"config:={name} is neither a file nor one of {', '.join(sorted(ready))}")
    return str(path if path.is_file() else ready[name.removesuffix(".yaml")])


def find_include_action() -> IncludeLaunchDescription | None:
    """The action that includes this file. `ros2 launch` uses one too.

    The context merges an include's arguments with its parent's, and has no reference to the action. Launch visits
    entities recursively, so the action is on the call stack.
    """
    entities = (frame.f_locals.get("entity") for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((entity for entity in entities if isinstance(entity, IncludeLaunchDescription)), None)


def get_own_arguments(context: LaunchContext) -> dict[str, Any]:
    """The arguments that were passed to this file, without those of the files that include it."""
    include = find_include_action()
    if include is None:
        return dict(context.launch_configurations)
    keys = (normalize_to_list_of_substitutions(key) for key, _ in include.launch_arguments)
    names = [perform_substitutions(context, key) for key in keys]
    is_top_level = any(Path(word).name == Path(__file__).name for word in sys.argv)
    (refuse_unknown_arguments if is_top_level else refuse_misspelt_arguments)(names)
    return {name: context.launch_configurations[name] for name in names}


def write_override_file(overrides: dict[str, Any]) -> str:
    """Returns the path of a parameter file that exists until launch exits."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="corematch_", suffix=".yaml", delete=False) as file:
        # JSON is YAML with every string quoted, so rcl does not parse a string such as 0 or 1e3 as a number.
        json.dump({OVERRIDE_SECTION: {"ros__parameters": overrides}}, file, ensure_ascii=False)
    atexit.register(Path(file.name).unlink, missing_ok=True)
    return file.name


def matcher(context: LaunchContext) -> list[Node]:
    arguments = {name: value for name, value in get_own_arguments(context).items() if value}
    files = []
    if "config" in arguments:
        files.append(config_file(arguments["config"]))
        namespace = [context.launch_configurations.get("ros_namespace", ""), arguments.get("namespace", "")]
        check_applies(files[0], str(PurePosixPath("/", *namespace, "coreMatch")))
    if overrides := parameters(arguments):
        files.append(write_override_file(overrides))
    node = Node(
        package="coreMatch_ros",
        executable="matcher_node",
        name="coreMatch",
        namespace=arguments.get("namespace"),
        parameters=files,
        remappings=remappings(arguments),
        output="screen",
    )
    return [node]


def generate_launch_description() -> LaunchDescription:
    declarations = [DeclareLaunchArgument(name, default_value="", description=text) for name, text in ARGUMENTS.items()]
    # The declarations are for --show-args. The scoped group keeps their empty defaults from a parent.
    return LaunchDescription([GroupAction(declarations, scoped=True), OpaqueFunction(function=matcher)])
