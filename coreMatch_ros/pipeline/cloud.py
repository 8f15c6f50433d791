"""Stereo tracks as points in space."""

from collections.abc import Sequence

import cv2
import numpy as np

from coreMatch_ros.geometry.camera import Camera, relative_pose
from coreMatch_ros.tracking.result import Tracks

LEAST_PARALLAX_PX = 3.0  # working pixels. A pair is good to about 0.3, so the farthest depth is good to a tenth
WINDOW_PX, SAME_DEPTH = 11, 0.05  # of the second measurement; 7 to 15 and 0.03 to 0.1 do alike on Middlebury's pairs
# A point's discontinuity is below this, or in a cluttered scene below a multiple of the median. Fitted on middlebury.
MAX_DISCONTINUITY, MEDIAN_DISCONTINUITY_RATIO = 0.4, 2.0
SAME_SCALE = 0.05  # focal lengths that differ by less need no resizing
MIN_FOUND_RATIO = 0.4  # of the tracks, for their median to count. With fewer, they may have passed by chance
POINT = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("id", "<u4")])


def stereo_cloud(
    tracks: Tracks, images: Sequence[np.ndarray], cameras: tuple[Camera, Camera], pixel_size: float
) -> np.ndarray:
    """(M,) `POINT`s in camera 0's frame, for the tracks that lie before both cameras and have a sure depth.

    `pixel_size` is how many of camera 1's pixels a working pixel spans.
    """
    pose, second = relative_pose(*cameras), tracks.second
    if pose is None or tracks.rays is None or second is None or second.rays is None or not second.found.any():
        return np.zeros(0, POINT)
    rays0, least = tracks.rays[second.found], LEAST_PARALLAX_PX * pixel_size / cameras[1].focal
    points = triangulate(rays0, second.rays[second.found], pose, least)
    kept = np.isfinite(points[:, 2])

    # At an object's edge, a pair may lie between two surfaces. Measured in another way, it then has another depth.
    is_confirmed = np.zeros(len(points), bool)
    pairs, scale = (tracks.points[second.found], second.points[second.found]), cameras[0].focal / cameras[1].focal
    for polarity in (1, -1):  # a thermal camera may invert the contrast
        if is_confirmed.sum() <= kept.sum() / 2:
            points1 = align_pairs(images, *pairs, round(WINDOW_PX * pixel_size * scale), scale, polarity)
            depths = triangulate(rays0, cameras[1].rays(points1), pose, 0)[:, 2]
            is_confirmed |= np.abs(depths / points[:, 2] - 1) < SAME_DEPTH
    kept &= is_confirmed
    if second.discontinuity is not None:
        discontinuity = second.discontinuity[second.found]
        median = float(np.median(discontinuity)) if second.found.mean() > MIN_FOUND_RATIO else 0.0
        kept &= discontinuity < max(MAX_DISCONTINUITY, MEDIAN_DISCONTINUITY_RATIO * median)

    cloud = np.zeros(kept.sum(), POINT)
    cloud["x"], cloud["y"], cloud["z"] = points[kept].T
    cloud["id"] = tracks.ids[second.found][kept] % 2**32
    return cloud


def triangulate(rays0: np.ndarray, rays1: np.ndarray, pose: np.ndarray, least_parallax: float) -> np.ndarray:
    """(N, 3) on camera 0's (N, 2) rays; NaN behind a camera, or under `least_parallax` radians."""
    rotation, translation = pose[:3, :3], pose[:3, 3]
    sight0, sight1 = unit_vectors(rays0), unit_vectors(rays1)
    # The law of sines, within the epipolar plane. The parallax is negative where the rays part.
    normals = np.cross(translation, sight1)
    across = np.linalg.norm(normals, axis=1)  # the part of the baseline that lies across camera 1's ray
    with np.errstate(divide="ignore", invalid="ignore"):
        parallax = (np.cross(sight1, sight0 @ rotation.T) * normals).sum(1) / across
        points = sight0 * (across / parallax)[:, None]
        in_front = (parallax > least_parallax) & (points @ rotation[2] + translation[2] > 0)
    return np.where(in_front[:, None], points, np.nan)


def unit_vectors(rays: np.ndarray) -> np.ndarray:
    """(N, 3) along (N, 2) rays."""
    vectors = np.column_stack([rays, np.ones(len(rays))])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def align_pairs(
    images: Sequence[np.ndarray], points0: np.ndarray, points1: np.ndarray, window_px: int, scale: float, polarity: int
) -> np.ndarray:
    """(N, 2) where Lucas-Kanade takes `points1`, or NaN. `scale` is the ratio of camera 0's focal length to camera 1's.

    Each image loses its local mean, as exposures differ. A `polarity` of -1 inverts image 1.
    """
    first, second = images
    if abs(scale - 1) < SAME_SCALE:
        scale = 1.0
    else:
        second = cv2.resize(second, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    window, (height, width) = (max(3, window_px),) * 2, np.maximum(first.shape, second.shape)
    first, second = (
        cv2.copyMakeBorder(
            cv2.addWeighted(image, gain, cv2.blur(image, window), -gain, 128),
            *(0, height - image.shape[0], 0, width - image.shape[1], cv2.BORDER_REPLICATE),
        )
        for image, gain in ((first, 1), (second, polarity))
    )
    starts = points0.astype(np.float32), ((points1 + 0.5) * scale - 0.5).astype(np.float32)
    aligned, status, _ = cv2.calcOpticalFlowPyrLK(
        first, second, *starts, winSize=window, maxLevel=0, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    return np.where(status, (aligned + 0.5) / scale - 0.5, np.nan)
