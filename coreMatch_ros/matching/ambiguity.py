"""Other interpretations of a pair that matches: one picture may be mirrored, or the scene may repeat."""

from dataclasses import replace

import cv2
import numpy as np

from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.imaging.view import Picture
from coreMatch_ros.matching.inference import Inference, WindowMatches
from coreMatch_ros.matching.thresholds import GEOMETRY_CONFIDENCE
from coreMatch_ros.network.pair_checks import REPEAT_SAMPLE_COUNT, REPEAT_TEMPLATE_RADIUS

DISTINCT_RATIO = 0.15  # of the sampled matches: if more have no secondary peak, they fix where the others belong
MAX_INTERPRETATIONS = 10
BORDER_PX = 2 * REPEAT_TEMPLATE_RADIUS  # on the canvas, so that a sample's template lies inside it


def mirror_picture(picture: Picture, upright_axis: int) -> Picture:
    axis = (upright_axis + picture.quarter_turns) % 2
    mask = None if picture.mask is None else np.flip(picture.mask, axis)
    return replace(picture, pixels=cv2.flip(picture.grey, axis), mask=mask)


def has_distinct_matches(first: WindowMatches) -> bool:
    """Whether the samples that came with the pass rule out a scene that repeats everywhere."""
    view, samples = first.field.target, first.samples
    is_valid = view.is_on_canvas(transform(view.to_canvas, samples.points1), BORDER_PX)
    is_valid &= samples.confidence > GEOMETRY_CONFIDENCE
    return bool((first.peak_counts[is_valid] == 1).sum() > DISTINCT_RATIO * REPEAT_SAMPLE_COUNT)


def count_interpretations(inference: Inference, first: WindowMatches, points1: np.ndarray) -> int:
    """In how many equally good ways the matches at (N, 2) original pixels of image 1 could lie: 1 unless all repeat."""
    if has_distinct_matches(first):
        return 1
    view = first.field.target
    centres = transform(view.to_canvas, points1)
    samples = np.random.default_rng(0).permutation(centres[view.is_on_canvas(centres, BORDER_PX)])[:REPEAT_SAMPLE_COUNT]
    if not len(samples):
        return 1
    counts = inference.count_repeats(first, samples)
    return 1 if (counts == 1).mean() > DISTINCT_RATIO else min(MAX_INTERPRETATIONS, int(np.median(counts)))
