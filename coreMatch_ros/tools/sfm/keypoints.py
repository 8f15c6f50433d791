"""Finds each image's own anchor points in the other images.

Rounding semi-dense matches to a grid would lose their precision. Here every sighting of an anchor is a keypoint at its
own sub-pixel position, and a pair's matches are its own two images' anchors. The mapper joins the sightings of
an anchor into one track, so matching them with each other too would only make every pair grow with the set.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.verification import verify
from coreMatch_ros.imaging.view import View
from coreMatch_ros.io.stills import Still, StillReader, match_stills
from coreMatch_ros.matching.alignment import aligned_views, rough_alignment
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.matching.result import Candidates, Status
from coreMatch_ros.tracking.feature_detection import detect_features

SPACING_PX = 8
ANCHOR_CONFIDENCE = 0.1  # every anchor is looked for, even one that the other image does not show
WELL_FOUND = 0.25  # share of the anchors; with fewer, the pictures are aligned and tried again


@dataclass(frozen=True)
class Keypoints:
    """One image's: its own anchors, then those of other images that it sees."""

    size: tuple[int, int]
    points: np.ndarray  # (N, 2) original pixels, centres at integers


@dataclass(frozen=True)
class PairMatches:
    rows: np.ndarray  # (M, 2) of the first and the second image's keypoints
    confidence: np.ndarray  # (M,)


def find_anchors(
    matcher: Matcher,
    views: Sequence[View],
    anchors: list[np.ndarray],
    cameras: list[Camera | None],
    trusted: Candidates,
) -> list[Candidates]:
    """Each view's (N, 2) anchors in the other. Those that are not found, or are outliers, have zero confidence.

    The `trusted` matches join the fit, so that a few wrong anchors cannot make up a geometry of their own.
    """
    settings = matcher.settings
    found = matcher.inference.follow_points_both_ways(views, anchors, settings)
    joined = Candidates.joined([found[0], found[1].swapped(), trusted])
    good = joined.confidence > max(settings.min_confidence, ANCHOR_CONFIDENCE)
    good[len(joined) - len(trusted) :] = True
    pixel_sizes = views[0].pixel_size, views[1].pixel_size
    threshold = 2 * settings.inlier_threshold_px
    good[good] = verify(joined.points0[good], joined.points1[good], threshold, pixel_sizes, cameras).inliers
    for candidates, keep in zip(found, np.split(good, np.cumsum([len(x) for x in found])), strict=False):
        candidates.confidence[~keep] = 0
    return found


def count(found: list[Candidates]) -> int:
    return sum(int(np.count_nonzero(candidates.confidence)) for candidates in found)


def match_anchors(matcher: Matcher, stills: list[Still], anchors: list[np.ndarray]) -> list[Candidates]:
    """Whether the pictures overlap at all is the matcher's to say."""
    pictures, cameras = [still.picture for still in stills], [still.camera for still in stills]
    matches = match_stills(matcher, *stills)
    if matches.status != Status.OK:
        return [Candidates.empty()] * 2
    rough = Candidates(matches.points0, matches.points1, matches.confidence, matches.sigma, matches.sigma)
    views, trusted = matcher.views(pictures), rough[matches.inliers]
    found = find_anchors(matcher, views, anchors, cameras, trusted)
    if count(found) < WELL_FOUND * sum(map(len, anchors)) and matcher.settings.max_passes > 1:
        alignment = rough_alignment(rough, pictures[1])
        if alignment is not None and (aligned := aligned_views(views[0], views[1], alignment)):
            return max(found, find_anchors(matcher, aligned, anchors, cameras, trusted), key=count)
    return found


def keypoints(
    matcher: Matcher, reader: StillReader, files: list[Path], pairs: list[tuple[int, int]], per_image: int
) -> tuple[list[Keypoints], dict[tuple[int, int], PairMatches]]:
    """Each image's keypoints, and each pair's matches, of which there are at most twice `per_image`."""
    still = lru_cache(2)(lambda index: reader.read(files[index]))
    own, sizes = [], []
    for index in tqdm(range(len(files)), "anchors", disable=None):
        (view,) = matcher.views([still(index).picture])
        own.append(detect_features(matcher.engine, view, per_image, SPACING_PX))
        sizes.append(view.picture.size)

    points, matches = [[anchors] for anchors in own], {}

    def add_sightings(image: int, found: Candidates) -> tuple[np.ndarray, np.ndarray]:
        """Makes keypoints of the anchors found in the image. Returns (M, 2) rows of anchor and sighting, and scores."""
        seen, first_row = np.flatnonzero(found.confidence), sum(map(len, points[image]))
        points[image].append(found.points1[seen])
        return np.stack([seen, first_row + np.arange(len(seen))], 1), found.confidence[seen]

    for first, second in tqdm(pairs, "pairs", disable=None):
        found = [Candidates.empty()] * 2
        if len(own[first]) and len(own[second]):
            found = match_anchors(matcher, [still(first), still(second)], [own[first], own[second]])
        forward, forward_scores = add_sightings(second, found[0])
        backward, backward_scores = add_sightings(first, found[1])
        matches[first, second] = PairMatches(
            np.concatenate([forward, backward[:, ::-1]]), np.concatenate([forward_scores, backward_scores])
        )
    return [Keypoints(size, np.concatenate(parts)) for size, parts in zip(sizes, points, strict=True)], matches
