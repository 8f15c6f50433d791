"""Scores what the library gives besides matches: its own pose, found points, and the warp."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.geometry.verification import epipolar_errors, essential_from_pose
from coreMatch_ros.imaging.view import grid_points
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.matching.result import FoundPoints, Matches, Warp
from coreMatch_ros.tools.evaluation.pairs import Pair, ScoringProtocol
from coreMatch_ros.tools.evaluation.scoring import (
    MIN_MATCHES,
    Loaded,
    disparity_errors,
    estimated_homography,
    motion_error,
    pair_error,
    true_homography,
)
from coreMatch_ros.tools.odometry.klt import corners

CORNERS, CORNER_SPACING = 500, 10
WRONG_PX = 5.0  # the truth of some sets is good only to 3 px
WARP_STEP = 3  # pixels between those at which a warp is scored. It is odd, so that they are whole


@dataclass(frozen=True)
class Outcome:
    error: float  # as `pair_error` gives it
    points: list[np.ndarray]  # (N, 2) in each image
    passes: int
    figures: dict[str, float] = field(default_factory=dict)  # others, by their names in the table


@dataclass(frozen=True)
class Task:
    kinds: tuple[str, ...]  # of truth that it can be scored by
    run: Callable[[Matcher, Pair, Loaded], object]  # which is timed
    score: Callable[..., Outcome]  # of what that gave, the pair, its images and the protocol


def cameras_of(pair: Pair, loaded: Loaded) -> list[Camera | None]:
    cameras = zip(pair.cameras, loaded.from_file, strict=False)
    return [replace(camera, matrix=scale @ camera.matrix) for camera, scale in cameras] or [None, None]


def true_errors(pair: Pair, loaded: Loaded, points: list[np.ndarray]) -> np.ndarray:
    """(N,) pixels from the true place, or from the true epipolar line. NaN where that is unknown."""
    if pair.kind == "disparity":
        return disparity_errors(pair, loaded, points)
    if pair.kind == "homography":
        return np.linalg.norm(transform(true_homography(pair, loaded), points[0]) - points[1], axis=1)
    camera0, camera1 = cameras_of(pair, loaded)
    assert camera0 and camera1 and pair.motion is not None
    rays = camera0.rays(points[0]), camera1.rays(points[1])
    return camera1.focal * epipolar_errors(essential_from_pose(pair.motion), *rays)


def run_pose(matcher: Matcher, pair: Pair, loaded: Loaded) -> tuple[Matches, np.ndarray | None, np.ndarray | None]:
    matches = matcher.match(loaded.images[0], loaded.images[1], cameras=cameras_of(pair, loaded))
    return matches, matches.rotation, matches.direction


def score_pose(answer: tuple[Matches, np.ndarray | None, np.ndarray | None], pair: Pair, *_: object) -> Outcome:
    """A pose that is left open fails, and so does a direction of the wrong sign."""
    matches, rotation, direction = answer
    error = np.inf if rotation is None or direction is None else motion_error(pair, rotation, direction, signed=True)
    return Outcome(error, [matches.points0, matches.points1], matches.passes, {"% open": 100.0 * np.isinf(error)})


def run_find(matcher: Matcher, pair: Pair, loaded: Loaded) -> tuple[np.ndarray, FoundPoints]:
    points0 = corners(loaded.images[0], CORNERS, CORNER_SPACING, np.zeros((0, 2)))
    return points0, matcher.find(loaded.images[0], points0, loaded.images[1], cameras=cameras_of(pair, loaded))


def score_find(
    answer: tuple[np.ndarray, FoundPoints], pair: Pair, loaded: Loaded, protocol: ScoringProtocol
) -> Outcome:
    points0, located = answer
    points = [part[located.found].astype(float) for part in (points0, located.points1)]
    figures = {"% found": 100 * located.found.sum() / max(1, len(points0))}
    if located.found.any():
        figures["% of those wrong"] = 100 * np.mean(true_errors(pair, loaded, points) > WRONG_PX)
    return Outcome(pair_error(pair, loaded, points, protocol), points, located.matches.passes, figures)


def run_warp(matcher: Matcher, _: Pair, loaded: Loaded) -> Warp:
    return matcher.warp(loaded.images[0], loaded.images[1])


def score_warp(warp: Warp, pair: Pair, loaded: Loaded, protocol: ScoringProtocol) -> Outcome:
    """The mean error of the valid pixels, beside those of homographies of the matches at the same pixels."""
    matches = [warp.matches.points0.astype(float), warp.matches.points1.astype(float)]
    pixels = grid_points((warp.valid.shape[1], warp.valid.shape[0]), WARP_STEP)
    x, y = pixels.astype(int).T
    pixels, targets = pixels[warp.valid[y, x]], warp.points1[y, x][warp.valid[y, x]]
    error, figures = np.inf, {"% valid": 100 * warp.valid.mean()}
    if len(pixels) and len(warp.matches) >= MIN_MATCHES:
        error = figures["px off"] = float(np.nanmean(true_errors(pair, loaded, [pixels, targets])))
        fits = {"robust": estimated_homography(matches, protocol), "least-squares": cv2.findHomography(*matches)[0]}
        for name, homography in fits.items():
            if homography is not None:
                errors = true_errors(pair, loaded, [pixels, transform(homography, pixels)])
                figures[f"px by a {name} homography"] = float(np.nanmean(errors))
    return Outcome(error, matches, warp.matches.passes, figures)


TASKS = {
    "pose": Task(("pose",), run_pose, score_pose),
    "find": Task(("pose", "homography", "disparity"), run_find, score_find),
    "warp": Task(("homography", "disparity"), run_warp, score_warp),
}
