"""Classical keypoint matching. SIFT is less sure than the network, but takes any turn and a far wider zoom."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

MAX_POINTS = 4096
RATIO = 0.85


def by_descriptors(detector: Any, norm: int, images: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """(N, 2) points in each of two (H, W) uint8 images, the best first."""
    (keys0, described0), (keys1, described1) = (detector.detectAndCompute(image, None) for image in images)
    if min(len(keys0), len(keys1)) < 2:
        return np.zeros((0, 2)), np.zeros((0, 2))
    if norm == cv2.NORM_L2:  # RootSIFT
        described0, described1 = (np.sqrt(x / (x.sum(1, keepdims=True) + 1e-6)) for x in (described0, described1))
    candidates = cv2.BFMatcher(norm).knnMatch(described0, described1, 2)
    good = sorted(
        (best for best, runner_up in candidates if best.distance < RATIO * runner_up.distance), key=lambda m: m.distance
    )
    points = np.array([[keys0[m.queryIdx].pt, keys1[m.trainIdx].pt] for m in good]).reshape(-1, 2, 2)
    return points[:, 0], points[:, 1]


def sift(*images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Without precise upscaling, which OpenCV has from 4.8, every point is a quarter of a pixel off.
    precise = [True] if tuple(map(int, cv2.__version__.split(".")[:2])) >= (4, 8) else []
    return by_descriptors(cv2.SIFT_create(MAX_POINTS, 3, 0.01, 10, 1.6, *precise), cv2.NORM_L2, images)


def orb(*images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return by_descriptors(cv2.ORB_create(MAX_POINTS), cv2.NORM_HAMMING, images)
