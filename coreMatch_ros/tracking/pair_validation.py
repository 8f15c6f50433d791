"""Decides from the images alone whether stereo pairs give a reliable depth."""

import numpy as np

from coreMatch_ros.engines.queries import PairScores, score_pairs_on_host

# Fitted on middlebury's true disparities, euroc_mh01 and the fences of test/test_stereo_validation.py.
MIN_ZNCC = 0.6
MAX_AMBIGUITY = 0.8
MAX_PERIODICITY = 0.85
MAX_DISCONTINUITY = 2.0
HYSTERESIS = 1.5  # on MAX_DISCONTINUITY for a pair that was valid, so that noise does not toggle it
MAX_SELF_AMBIGUITY = 0.11  # of an image against itself: a secondary peak with a ZNCC of 0.92
MAX_AUTOCORRELATION, ROW_STRIDE = 0.25, 4  # of the gradients of an image without a repeated pattern
MIN_INVERTED_RATIO = 0.25  # of the pairs: with fewer, a negative ZNCC is a mismatch and not a thermal camera
MIN_UNCORRELATED_RATIO = 0.5  # fitted on roadscene and euroc_mh01
CLEARLY_INVERTED_ZNCC, MIN_CLEARLY_INVERTED_RATIO = -0.4, 0.1  # fitted on roadscene and on rendered fences
RATIO_DECAY = 0.98  # for each scored pair


class SpectrumEstimator:
    """Tells from the recent pairs whether the cameras see different bands, as a visible and a thermal camera do."""

    def __init__(self) -> None:
        self._ratios: np.ndarray | None = None  # of the pairs: inverted, not correlated, and clearly inverted

    @property
    def is_inverted(self) -> bool:
        return self._ratios is not None and bool(self._ratios[0] > MIN_INVERTED_RATIO)

    @property
    def is_uncorrelated(self) -> bool:
        """Wrong matches on a fence do not correlate either, but few of them are clearly inverted."""
        if self._ratios is None:
            return False
        return bool(self._ratios[1] > MIN_UNCORRELATED_RATIO and self._ratios[2] > MIN_CLEARLY_INVERTED_RATIO)

    def update(self, scores: PairScores) -> None:
        ratios = (scores.zncc < np.array([[0], [MIN_ZNCC], [CLEARLY_INVERTED_ZNCC]])).mean(1)
        if self._ratios is not None:
            ratios += (self._ratios - ratios) * RATIO_DECAY ** len(scores.zncc)
        self._ratios = ratios


def is_distinct(scores: PairScores, allow_inversion: bool) -> np.ndarray:
    """(N,) whether each pair is the only optimum along its epipolar line, in both images."""
    zncc = np.abs(scores.zncc) if allow_inversion else scores.zncc
    return (zncc > MIN_ZNCC) & (scores.ambiguity < MAX_AMBIGUITY) & (scores.periodicity < MAX_PERIODICITY)


def is_on_one_surface(scores: PairScores, was_valid: np.ndarray | bool = False) -> np.ndarray:
    """(N,) whether all parts of each pair's window have its disparity."""
    return scores.discontinuity < MAX_DISCONTINUITY * np.where(was_valid, HYSTERESIS, 1)


def is_periodic(image: np.ndarray) -> bool:
    """Whether the edges along the rows of (H, W) repeat at one spacing over much of the image."""
    gradients = np.diff(image[::ROW_STRIDE].astype(np.float32))
    width = gradients.shape[1]
    correlation = np.fft.irfft((np.abs(np.fft.rfft(gradients, 2 * width)) ** 2).sum(0))[: width // 2]
    first_minimum = int((np.diff(correlation) > 0).argmax())
    return bool(correlation[max(1, first_minimum) :].max() > MAX_AUTOCORRELATION * correlation[0])


def find_unambiguous_pairs(images: list[np.ndarray], points0: np.ndarray, points1: np.ndarray) -> np.ndarray:
    """(N,) for (N, 2) pixels of two (H, W) uint8 images whose epipolar lines are not known.

    Pairs on tiles or bars can all be one period off, which looks like a wrong rig.
    """
    if is_periodic(images[1]) or is_periodic(images[1].T):
        return np.zeros(len(points0), bool)
    is_unambiguous = np.ones(len(points0), bool)
    for direction in np.eye(2):
        scores = score_pairs_on_host(images, points0, points1, direction)
        if np.median(np.abs(scores.zncc)) > MIN_ZNCC:
            is_unambiguous &= is_distinct(scores, allow_inversion=True) & is_on_one_surface(scores)
        else:  # the images do not correlate, as with a thermal camera, so image 1 is compared with itself
            scores = score_pairs_on_host([images[1]] * 2, points1, points1, direction)
            is_unambiguous &= scores.ambiguity < MAX_SELF_AMBIGUITY
    return is_unambiguous
