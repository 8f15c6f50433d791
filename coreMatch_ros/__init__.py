"""Learned image matching and tracking for robots. The library needs no ROS."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coreMatch_ros.errors import CoreMatchError, InputError, SetupError
    from coreMatch_ros.geometry.calibration import read_calibration
    from coreMatch_ros.geometry.camera import Camera
    from coreMatch_ros.geometry.verification import Model
    from coreMatch_ros.imaging.overlay import colour_overlay
    from coreMatch_ros.matching.matcher import Matcher
    from coreMatch_ros.matching.result import FoundPoints, Matches, Status, Warp
    from coreMatch_ros.tracking.result import Effort, Tracks
    from coreMatch_ros.tracking.tracker import Tracker

__all__ = [
    "Camera",
    "CoreMatchError",
    "Effort",
    "FoundPoints",
    "InputError",
    "Matcher",
    "Matches",
    "Model",
    "SetupError",
    "Status",
    "Tracker",
    "Tracks",
    "Warp",
    "colour_overlay",
    "read_calibration",
]

# Imported on first use: torch takes seconds, and `corematch doctor` must run where it is broken.
_HOMES = {
    "errors": ("CoreMatchError", "InputError", "SetupError"),
    "geometry.calibration": ("read_calibration",),
    "geometry.camera": ("Camera",),
    "geometry.verification": ("Model",),
    "imaging.overlay": ("colour_overlay",),
    "matching.matcher": ("Matcher",),
    "matching.result": ("FoundPoints", "Matches", "Status", "Warp"),
    "tracking.result": ("Effort", "Tracks"),
    "tracking.tracker": ("Tracker",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
