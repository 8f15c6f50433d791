"""Turns looks into matches: refines the cells that the evidence bears out, and keeps a well-spread few."""

import numpy as np

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.matching import thresholds
from coreMatch_ros.matching.evidence import Direction, Look, filter_by_correlation
from coreMatch_ros.matching.inference import Inference, window_count
from coreMatch_ros.matching.result import Candidates


def harvest(inference: Inference, look: Look, settings: MatcherSettings) -> Candidates:
    """The matches of both directions that the other one leads back to their start, and whose ends look alike."""
    directions = look.forward, look.backward
    fields = [direction.field for direction in directions]
    centres = [chosen_cells(direction, window_count(direction.field.source, settings)) for direction in directions]
    if not all(map(len, centres)):
        return Candidates.empty()

    refined = zip(inference.refine_cells(fields, centres, settings), fields[::-1], strict=True)
    agreed = [found[back.return_misses(found) < thresholds.AGREEMENT_PX] for found, back in refined]
    forward, backward = map(filter_by_correlation, agreed, fields)
    return Candidates.joined([forward, backward.swapped()])


def chosen_cells(direction: Direction, count: int) -> np.ndarray:
    """(K, 2) centres on the canvas of at most `count` useful cells."""
    centres, confidence = direction.field.centres[direction.useful], direction.field.confidence[direction.useful]
    return centres[np.sort(spread_rows(centres, confidence, count))]


def precise(candidates: Candidates) -> Candidates:
    """Without those whose expected error is well over the others'. Looks give more matches than are wanted."""
    sigma = np.hypot(candidates.sigma0, candidates.sigma1)
    usual = sigma[candidates.confidence > thresholds.GEOMETRY_CONFIDENCE]
    return candidates[sigma <= thresholds.SIGMA_SPREAD * np.median(usual)] if len(usual) else candidates


def spread(candidates: Candidates, count: int) -> Candidates:
    """At most `count`, with no point twice."""
    candidates = candidates.best_first()
    _, first_at_pixel = np.unique(np.rint(candidates.points0), axis=0, return_index=True)
    candidates = candidates[np.sort(first_at_pixel)]
    return candidates[spread_rows(candidates.points0, candidates.confidence, count)]


def spread_rows(points: np.ndarray, confidence: np.ndarray, count: int) -> np.ndarray:
    """Rows of at most `count` of (N, 2): the most confident of each large cell first, then of each smaller one.

    Only the order of the confidences matters, so a hard pair is spread as an easy one is.
    """
    order = np.argsort(-confidence)
    if len(order) <= count:
        return order
    in_box = (points[order] - points.min(0)) / (np.ptp(points, axis=0) + 1)  # (N, 2) in 0..1
    cells_led = np.zeros(len(order))
    for side in thresholds.SPREADING_GRIDS:
        column, row = (in_box * side).astype(int).T
        cells_led[np.unique(row * side + column, return_index=True)[1]] += 1
    return order[np.argsort(-cells_led, kind="stable")[:count]]
