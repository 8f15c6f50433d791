"""The truth for pairs of shots: points that both show. A landmark's are model-labelled, under a geometric check."""

import random
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.imaging.view import Picture, grid_points
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.tools.training.head.shots import SHOT_SIDE, Subject

MATCHES_PER_PHOTO = 2.5  # pairs that the matcher tries, for each of a landmark's photographs
MIN_INLIERS, MIN_INLIER_SHARE = 60, 0.6
JOIN_PX = 8  # two matches that meet this near in one photograph link the other two. A patch is three times as wide
GRID_PX = 16
MIN_POINTS = 24


class Link(NamedTuple):
    shots: tuple[int, int]  # rows of the cached tokens
    points: np.ndarray  # (2, K, 2) in each shot's pixels


Correspondences = dict[tuple[int, int], np.ndarray]  # (2, K, 2) pixels, by ordered pair of pictures


def matched(pictures: list[Picture], matcher: Matcher, rng: random.Random) -> Correspondences:
    pairs, found = list(combinations(range(len(pictures)), 2)), {}
    for first, second in rng.sample(pairs, min(len(pairs), round(MATCHES_PER_PHOTO * len(pictures)))):
        images, masks = zip(*((pictures[index].grey, pictures[index].mask) for index in (first, second)), strict=True)
        matches = matcher.match(*images, masks=masks)
        if matches.inliers.sum() >= max(MIN_INLIERS, MIN_INLIER_SHARE * len(matches)):
            found[first, second] = np.stack([matches.points0, matches.points1])[:, matches.inliers]
            found[second, first] = found[first, second][::-1]
    return found


def chained(found: Correspondences, pictures: int) -> Correspondences:
    """Adds the pairs that are linked through a third photograph. They include those that the matcher cannot solve."""
    parts: dict[tuple[int, int], list[np.ndarray]] = {}
    for first, middle, last in permutations(range(pictures), 3):
        if (first, last) not in found and (first, middle) in found and (middle, last) in found:
            there, onward = found[first, middle], found[middle, last]
            cells = [(points // JOIN_PX).astype(int) @ [1, 2**16] for points in (there[1], onward[0])]
            _, arriving, leaving = np.intersect1d(cells[0], cells[1], return_indices=True)
            parts.setdefault((first, last), []).append(np.stack([there[0, arriving], onward[1, leaving]]))
    return found | {pair: np.concatenate(points, 1) for pair, points in parts.items()}


def subject_links(subject: Subject, first_row: int, across: Correspondences) -> list[Link]:
    links, grid = [], grid_points((SHOT_SIDE, SHOT_SIDE), GRID_PX)
    for (index0, shot0), (index1, shot1) in combinations(enumerate(subject.shots), 2):
        if subject.kind != "landmark" or shot0.picture == shot1.picture:
            points = np.stack([transform(np.linalg.inv(shot0.to_shot), grid)] * 2)
        else:
            points = across.get((shot0.picture, shot1.picture), np.zeros((2, 0, 2)))
        in_shots = np.stack([transform(shot0.to_shot, points[0]), transform(shot1.to_shot, points[1])])
        seen = ((in_shots >= 0) & (in_shots <= SHOT_SIDE - 1)).all((0, 2))
        for shot, pixels in zip((shot0, shot1), points, strict=True):
            seen &= subject.pictures[shot.picture].contains(pixels)
        if seen.sum() >= MIN_POINTS:
            links.append(Link((first_row + index0, first_row + index1), in_shots[:, seen].astype(np.float32)))
    return links


def find_links(subjects: list[Subject], matcher: Matcher, seed: int) -> dict[str, list[list[Link]]]:
    """By kind, the links of each subject that has any."""
    rng, first_row = random.Random(seed), 0
    links: dict[str, list[list[Link]]] = {}
    for subject in subjects:
        across = {}
        if subject.kind == "landmark":
            across = chained(matched(subject.pictures, matcher, rng), len(subject.pictures))
        if found := subject_links(subject, first_row, across):
            links.setdefault(subject.kind, []).append(found)
        first_row += len(subject.shots)
    return links
