"""The matchers that can be scored: CoReMatch, classical baselines, learned peers, and the user's own."""

import importlib
import runpy
from collections.abc import Callable
from typing import Any

import numpy as np

from coreMatch_ros.errors import InputError, SetupError, extra
from coreMatch_ros.imaging.keypoints import orb, sift
from coreMatch_ros.tools.odometry.klt import corners, klt

# Two (H, W) uint8 images to (N, 2) points in each, the best first. It may also return Matches.
Method = Callable[[np.ndarray, np.ndarray], Any]


def klt_pair(image0: np.ndarray, image1: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    height, width = np.maximum(image0.shape, image1.shape)
    padded = [np.pad(x, ((0, height - x.shape[0]), (0, width - x.shape[1])), "edge") for x in (image0, image1)]
    points = corners(image0, 512, 10, np.zeros((0, 2)))
    moved, found = klt(padded[0], padded[1], points)
    return points[found], moved[found]


OURS = ("corematch", "pose", "find", "warp")  # the last three are in tasks.py
BASELINES: dict[str, Method] = {"sift": sift, "orb": orb, "klt": klt_pair}
LEARNED_PEERS = ("xfeat", "lightglue")


def find_method(name: str, device: str = "cpu") -> Method:
    """A baseline, a learned peer on `device`, or a plug-in named as file.py:function or module:function."""
    if name in BASELINES:
        return BASELINES[name]
    if name in LEARNED_PEERS:
        with extra("peers"):
            from coreMatch_ros.tools.evaluation.learned_peers import LightGluePeer, XFeatPeer

        try:
            return XFeatPeer(device) if name == "xfeat" else LightGluePeer(device)
        except (RuntimeError, OSError) as error:
            raise SetupError(f"kornia cannot load the weights of {name}: {error}") from error
    source, _, function = name.rpartition(":")
    if not source:
        known = ", ".join([*OURS, *BASELINES, *LEARNED_PEERS])
        raise InputError(f"the method {name!r} is not {known} or FILE.py:FUNCTION")
    try:
        found = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
    except ImportError as error:
        raise InputError(f"cannot load the method {name}: {error}") from error
    if not callable(found.get(function)):
        raise InputError(f"{source} has no function {function}")
    return found[function]


def points_of(answer: Any) -> list[np.ndarray]:
    parts = (answer.points0, answer.points1) if hasattr(answer, "points0") else answer
    points = [np.array(part, float).reshape(-1, 2) for part in parts]
    if len(points) != 2 or len(points[0]) != len(points[1]):
        raise InputError("a method must return two arrays of shape (N, 2)")
    return points
