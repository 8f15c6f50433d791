"""Pictures of a stream's results, for the debug image and the video: with trails, the time and a legend."""

from collections import deque

import cv2
import numpy as np

from coreMatch_ros.io.drawing import (
    OUTLIER,
    SUBPIXEL_BITS,
    WHITE,
    Bar,
    colours,
    describe_matches,
    dot,
    draw_pairs,
    fixed_point,
    panels,
)
from coreMatch_ros.matching.result import Matches, Status
from coreMatch_ros.pipeline.frames import NANOSECONDS, Result
from coreMatch_ros.pipeline.inputs import to_show
from coreMatch_ros.tracking.result import Tracks

TRAIL_FRAMES = 8
MATURE_AGE = 20


class Painter:
    """It remembers the last few results that it drew."""

    def __init__(self) -> None:
        self._trails: dict[int, deque[list[int]]] = {}  # by id, in the picture's fixed point

    def forget(self) -> None:
        """For when a result is not drawn, across which a trail would jump."""
        self._trails = {}

    def draw(self, result: Result) -> np.ndarray:
        """(H, W, 3) uint8 BGR."""
        images, output = list(map(to_show, result.inputs)), result.output
        if isinstance(output, Matches):
            picture = draw_pairs(images, output.points0, output.points1, output.inliers)
            counts = describe_matches(output)
            match_legend(Bar(picture, at_top=False))
        else:
            picture, counts = self._draw_tracks(images, output), describe_tracks(output)
            track_legend(Bar(picture, at_top=False), stereo=len(images) == 2)
        bar, stamp = Bar(picture, at_top=True), result.newest.stamp / NANOSECONDS
        bar.write(f"{result.seconds:.2f} s", counts, f"{output.milliseconds:.0f} ms")
        if abs(stamp - result.seconds) > 0.005:
            bar.write(f"stamp {stamp:.2f}")
        return picture

    def _draw_tracks(self, images: list[np.ndarray], tracks: Tracks) -> np.ndarray:
        picture, maps = panels(images)
        if tracks.status == Status.FROZEN:  # the tracks resume afterwards
            return picture
        centres, tints = fixed_point(maps[0], tracks.points), colours(tracks.ages / MATURE_AGE)
        self._trails = {x: self._trails.get(x) or deque(maxlen=TRAIL_FRAMES + 1) for x in tracks.ids.tolist()}
        for trail, centre, tint in zip(self._trails.values(), centres, tints, strict=True):
            trail.append(centre)
            cv2.polylines(picture, [np.array(trail, np.int32)], False, tint, 1, cv2.LINE_AA, SUBPIXEL_BITS)
        second = tracks.second
        for index, (centre, tint) in enumerate(zip(centres, tints, strict=True)):
            dot(picture, centre, tint, filled=second is None or second.found[index])
        if second:
            for index, centre in zip(
                np.flatnonzero(second.found).tolist(), fixed_point(maps[1], second.points[second.found]), strict=True
            ):
                dot(picture, centre, tints[index])
        return picture


def describe_tracks(tracks: Tracks) -> str:
    if tracks.status == Status.FROZEN:
        return "frozen image"
    stereo = f", {tracks.second.found.sum()} in both cameras" if tracks.second else ""
    event = ", restart" if tracks.restart else ", all lost" if tracks.status == Status.NO_OVERLAP else ""
    return f"{len(tracks)} tracks{stereo}{event}"


def track_legend(bar: Bar, stereo: bool) -> None:
    bar.key(colours(np.linspace(0, 1, 4)), f"age 1 to {MATURE_AGE}+ frames")
    bar.key([WHITE], f"last {TRAIL_FRAMES} frames", shape="line")
    if stereo:
        bar.key([WHITE], "not found in camera 1", shape="ring")


def match_legend(bar: Bar) -> None:
    bar.key(colours(np.linspace(0, 1, 4)), "inlier, in one colour in both images")
    bar.key([OUTLIER], "outlier")
