"""The settings as ROS parameters."""

from collections.abc import Callable, Mapping
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from coreMatch_ros.config.misspellings import find_unrelated_names
from coreMatch_ros.config.settings import NodeSettings, SettingInfo, is_ros_own
from coreMatch_ros.errors import InputError


def descriptor(info: SettingInfo) -> ParameterDescriptor:
    described = ParameterDescriptor(
        description=info.description,
        additional_constraints=info.allowed,
        read_only=not info.live,
        # So that 1 may be typed for 1.0, and true in place of auto. The settings check the type.
        dynamic_typing=info.kind is float or "auto" in info.choices,
    )
    if info.limits:
        low, high = info.limits
        if info.kind is int:
            described.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
        else:
            described.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
    return described


def declare_settings(node: Node) -> NodeSettings:
    """Validates the parameter overrides and declares every setting. A misspelt name raises InputError."""
    # rclpy ignores what is given for an undeclared parameter, and has no public way to list it.
    overrides = {name: parameter.value for name, parameter in node._parameter_overrides.items() if not is_ros_own(name)}
    if unrelated := find_unrelated_names(overrides, NodeSettings.model_fields):
        node.get_logger().warning(f"ignoring parameters that are not this node's: {', '.join(unrelated)}")
    settings = NodeSettings.parse({name: value for name, value in overrides.items() if name not in unrelated})
    for name, info in settings.describe().items():
        node.declare_parameter(name, getattr(settings, name), descriptor(info), ignore_override=True)
    return settings


def follow_changes(node: Node, configure: Callable[[Mapping[str, Any]], None]) -> None:
    """Changes are applied as they are checked, because Humble has no callback for after they are set."""

    def on_set(parameters: list[Parameter]) -> SetParametersResult:
        try:
            configure({parameter.name: parameter.value for parameter in parameters if not is_ros_own(parameter.name)})
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(on_set)
