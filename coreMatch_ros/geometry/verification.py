"""Finds the two-view geometry that matches agree on."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np

from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.least_squares import (
    estimate_essential,
    estimate_fundamental,
    estimate_homography,
    refine_essential,
)
from coreMatch_ros.geometry.transforms import transform

MIN_POINTS = 8
CONFIDENCE, MAX_SAMPLES = 0.999, 1000  # when RANSAC stops
# A homography's error has two axes and both images' noise; an epipolar error has one axis and shares the noise out.
TRANSFER_PER_EPIPOLAR = 2.0
# Where a homography explains this share of the epipolar model's inliers, the epipole is not determined.
PLANAR_SHARE = 0.9
# A least-squares model with this many points and this inlier ratio leaves RANSAC too little to gain.
MIN_LEAST_SQUARES_POINTS, LEAST_SQUARES_INLIER_RATIO = 100, 0.93
# A fraction of the threshold. On a plane the linear start is degenerate, and can end in a local minimum above this.
MAX_LEAST_SQUARES_MEDIAN_ERROR = 0.2


class Model(IntEnum):
    """The values are those of the constants in corematch_msgs/Matches."""

    NONE = 0
    HOMOGRAPHY = 1  # pixel1 ~ H pixel0; with cameras, of undistorted pixels
    FUNDAMENTAL = 2  # pixel1' F pixel0 = 0
    ESSENTIAL = 3  # ray1' E ray0 = 0


@dataclass(frozen=True)
class Geometry:
    model: Model
    matrix: np.ndarray  # (3, 3); zero for Model.NONE
    inliers: np.ndarray  # (N,) bool

    @classmethod
    def none(cls, count: int) -> "Geometry":
        return cls(Model.NONE, np.zeros((3, 3)), np.zeros(count, bool))


def fit(model: Model, points0: np.ndarray, points1: np.ndarray, threshold: float) -> Geometry:
    """One robust fit to (N, 2) points: rays for an essential matrix. Points that are not finite are outliers."""
    usable = np.isfinite(points0).all(1) & np.isfinite(points1).all(1)
    if usable.sum() < MIN_POINTS:
        return Geometry.none(len(points0))
    pair = points0[usable].astype(float), points1[usable].astype(float)
    try:
        if model == Model.HOMOGRAPHY:
            matrix, flags = cv2.findHomography(*pair, cv2.USAC_FAST, threshold, None, MAX_SAMPLES, CONFIDENCE)
        elif model == Model.FUNDAMENTAL:
            matrix, flags = cv2.findFundamentalMat(*pair, cv2.USAC_FAST, threshold, CONFIDENCE, MAX_SAMPLES)
        else:
            matrix, flags = cv2.findEssentialMat(*pair, np.eye(3), cv2.USAC_FAST, CONFIDENCE, threshold)
    except cv2.error:  # USAC asserts on some degenerate sets, where it has no model to return
        matrix = None
    if matrix is None or matrix.shape != (3, 3) or not np.isfinite(matrix).all():
        return Geometry.none(len(points0))
    inliers = usable.copy()
    inliers[usable] = flags.ravel() != 0
    return Geometry(model, matrix, inliers)


def fit_least_squares(model: Model, points0: np.ndarray, points1: np.ndarray, threshold: float) -> Geometry:
    """As `fit`, without sampling. It fails unless the outliers are few."""
    if len(points0) < MIN_LEAST_SQUARES_POINTS or not np.isfinite(points0 + points1).all():
        return Geometry.none(len(points0))
    if model == Model.HOMOGRAPHY:
        matrix = estimate_homography(points0, points1, threshold / 2)
        return Geometry(model, matrix, np.hypot(*(transform(matrix, points0) - points1).T) < threshold)
    matrix = (estimate_essential if model == Model.ESSENTIAL else estimate_fundamental)(points0, points1, threshold / 3)
    errors = epipolar_errors(matrix, points0, points1)
    if model == Model.ESSENTIAL and (errors < MAX_LEAST_SQUARES_MEDIAN_ERROR * threshold).mean() < 0.5:
        return Geometry.none(len(points0))
    return Geometry(model, matrix, errors < threshold)


def fit_epipolar(model: Model, points0: np.ndarray, points1: np.ndarray, threshold: float) -> tuple[Geometry, bool]:
    """The model, and whether least squares sufficed for it."""
    geometry = fit_least_squares(model, points0, points1, threshold)
    if geometry.inliers.sum() > LEAST_SQUARES_INLIER_RATIO * len(points0):
        return geometry, True
    geometry = fit(model, points0, points1, threshold)
    if geometry.model == Model.ESSENTIAL:  # on a plane, OpenCV 4.5's model can miss a tenth of the inliers
        matrix = refine_essential(
            geometry.matrix, points0[geometry.inliers], points1[geometry.inliers], [threshold] * 2
        )
        inliers = epipolar_errors(matrix, points0, points1) < threshold
        if inliers.sum() > geometry.inliers.sum():
            geometry = Geometry(model, matrix, inliers)
    return geometry, False


def verify(
    points0: np.ndarray,
    points1: np.ndarray,
    threshold: float,
    pixel_sizes: tuple[float, float] = (1.0, 1.0),
    cameras: Sequence[Camera | None] | None = None,
) -> Geometry:
    """The model for (N, 2) original pixels. `threshold` is in working pixels, each `pixel_sizes` original ones wide.

    With both cameras it is the essential matrix. Without, planes and pure rotation get a homography, and all else F.
    """
    camera0, camera1 = cameras or (None, None)
    transfer_threshold = TRANSFER_PER_EPIPOLAR * threshold * pixel_sizes[1]
    if camera0 and camera1:
        rays0, rays1 = camera0.rays(points0), camera1.rays(points1)
        essential, _ = fit_epipolar(Model.ESSENTIAL, rays0, rays1, threshold * ray_size(pixel_sizes, camera0, camera1))
        if essential.inliers.sum() > len(points0) / 2:
            return essential
        # A homography stands in only where a lack of motion left the essential matrix without a solution.
        undistorted0, undistorted1 = pinhole_pixels(camera0, rays0), pinhole_pixels(camera1, rays1)
        planar = fit(Model.HOMOGRAPHY, undistorted0, undistorted1, transfer_threshold)
        return planar if planar.inliers.sum() >= 2 * essential.inliers.sum() else essential

    working, is_clean = fit_epipolar(Model.FUNDAMENTAL, points0 / pixel_sizes[0], points1 / pixel_sizes[1], threshold)
    to_working0, to_working1 = (np.diag([1 / size, 1 / size, 1]) for size in pixel_sizes)
    fundamental = Geometry(working.model, to_working1 @ working.matrix @ to_working0, working.inliers)
    planar = (fit_least_squares if is_clean else fit)(Model.HOMOGRAPHY, points0, points1, transfer_threshold)
    return planar if planar.inliers.sum() >= PLANAR_SHARE * fundamental.inliers.sum() else fundamental


def model_errors(
    geometry: Geometry,
    points0: np.ndarray,
    points1: np.ndarray,
    pixel_sizes: tuple[float, float],
    cameras: Sequence[Camera | None],
) -> np.ndarray:
    """(N,) how far other (N, 2) original pixels are from what `verify` found, in the units of its threshold."""
    camera0, camera1 = cameras
    if camera0 and camera1:
        rays0, rays1 = camera0.rays(points0), camera1.rays(points1)
        if geometry.model == Model.ESSENTIAL:
            return epipolar_errors(geometry.matrix, rays0, rays1) / ray_size(pixel_sizes, camera0, camera1)
        points0, points1 = pinhole_pixels(camera0, rays0), pinhole_pixels(camera1, rays1)
    if geometry.model == Model.HOMOGRAPHY:
        distances = np.linalg.norm(transform(geometry.matrix, points0) - points1, axis=1)
        return distances / (TRANSFER_PER_EPIPOLAR * pixel_sizes[1])
    from_working0, from_working1 = (np.diag([size, size, 1]) for size in pixel_sizes)
    working = from_working1 @ geometry.matrix @ from_working0
    return epipolar_errors(working, points0 / pixel_sizes[0], points1 / pixel_sizes[1])


def ray_size(pixel_sizes: tuple[float, float], camera0: Camera, camera1: Camera) -> float:
    """How wide a working pixel is in rays."""
    return (pixel_sizes[0] / camera0.focal + pixel_sizes[1] / camera1.focal) / 2


def pinhole_pixels(camera: Camera, rays: np.ndarray) -> np.ndarray:
    """(N, 2) where the camera would see (N, 2) rays if its lens had no distortion."""
    return rays @ camera.pinhole_matrix[:2, :2].T + camera.matrix[:2, 2]


def essential_from_pose(pose: np.ndarray) -> np.ndarray:
    """E for the (4, 4) motion that takes points from camera 0 to camera 1."""
    return cross_matrix(pose[:3, 3] / np.linalg.norm(pose[:3, 3])) @ pose[:3, :3]


def cross_matrix(vector: np.ndarray) -> np.ndarray:
    x, y, z = vector
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def epipolar_errors(matrix: np.ndarray, points0: np.ndarray, points1: np.ndarray) -> np.ndarray:
    """(N,) Sampson distances, in the units of the (N, 2) points."""
    lines1, lines0 = matrix[:, :2] @ points0.T + matrix[:, 2:], matrix[:2].T @ points1.T + matrix[2, :, None]
    residual = lines1[0] * points1[:, 0] + lines1[1] * points1[:, 1] + lines1[2]
    return np.abs(residual) / np.sqrt(lines0[0] ** 2 + lines0[1] ** 2 + lines1[0] ** 2 + lines1[1] ** 2 + 1e-30)
