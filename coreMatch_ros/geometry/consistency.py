"""Checks tracks against the geometry of two views: one camera's at two moments, or a rig's two."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coreMatch_ros.geometry.camera import Camera, relative_pose
from coreMatch_ros.geometry.least_squares import refine_essential
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.geometry.verification import (
    MIN_POINTS,
    TRANSFER_PER_EPIPOLAR,
    Model,
    epipolar_errors,
    essential_from_pose,
    fit,
)

Cameras = tuple[Camera | None, Camera | None]

MIN_PARALLAX_POINTS = 8  # a free epipole passes through any two outliers, and through a few more by chance
REFINEMENT_SCALES = (1, 1)  # in thresholds
WARM_START_SCALES = (30, 4, 1)  # the same from another frame's matrix, whose residuals are larger
WARM_START_INLIER_RATIO = 0.95  # of the voters, or RANSAC runs after all
UNDISTORTED_SLACK = 2.0  # without a calibration, the lens bends epipolar lines


@dataclass(frozen=True)
class Agreement:
    """How well N pixel pairs fit the motion that most of them share."""

    misses: np.ndarray  # (N,) in thresholds, so that an inlier's is under 1
    has_depth: bool  # false for a plane or a pure turn
    essential: np.ndarray | None = None  # (3, 3) if that is the model


class Moves:
    """N pixel pairs of two views, to be measured against the motion that some of them choose."""

    def __init__(self, points0: np.ndarray, points1: np.ndarray, cameras: Cameras, threshold: float) -> None:
        if cameras[0] and cameras[1]:
            self._points = compute_rays(cameras[0], cameras[1], points0, points1)
            self._model, self._threshold = Model.ESSENTIAL, threshold / cameras[1].focal
        else:
            self._points = points0, points1
            self._model, self._threshold = Model.FUNDAMENTAL, UNDISTORTED_SLACK * threshold

    def agreement(self, voters: np.ndarray) -> Agreement:
        """With an epipolar geometry that the (N,) `voters` choose, or with a homography.

        On a plane, or under pure rotation, an epipolar model is free to take in outliers. So the homography decides,
        unless enough points stand off it and agree on an epipole.
        """
        planar = self.planar()
        on_plane = planar.misses < 1
        if (~on_plane).sum() < MIN_PARALLAX_POINTS and on_plane.sum() >= 2 * MIN_POINTS:
            return planar
        epipolar = self.epipolar(voters)
        off_plane = ((epipolar.misses < 1) & ~on_plane).sum()
        return epipolar if off_plane >= min(MIN_PARALLAX_POINTS, on_plane.sum() / 2) else planar

    def planar(self) -> Agreement:
        (points0, points1), threshold = self._points, TRANSFER_PER_EPIPOLAR * self._threshold
        found = fit(Model.HOMOGRAPHY, points0, points1, threshold)
        if found.model == Model.NONE:
            return Agreement(np.full(len(points0), np.inf), has_depth=False)
        return Agreement(np.linalg.norm(transform(found.matrix, points0) - points1, axis=1) / threshold, False)

    def epipolar(self, voters: np.ndarray, start: np.ndarray | None = None) -> Agreement:
        """With the epipolar geometry that the (N,) `voters` choose, or with a homography if they determine none.

        `start` (3, 3) is the essential matrix of a similar motion. Nothing is sampled if that refines to a good fit.
        """
        points0, points1 = (points[voters] for points in self._points)
        if start is not None and self._model == Model.ESSENTIAL and np.isfinite(points0 + points1).all():
            refined = self._refine(start, points0, points1, WARM_START_SCALES)
            if (refined.misses[voters] < 1).mean() >= WARM_START_INLIER_RATIO:
                return refined
        found = fit(self._model, points0, points1, self._threshold)
        if found.model == Model.NONE:
            return self.planar()
        if found.model == Model.ESSENTIAL:
            return self._refine(found.matrix, points0[found.inliers], points1[found.inliers], REFINEMENT_SCALES)
        return Agreement(epipolar_errors(found.matrix, *self._points) / self._threshold, has_depth=True)

    def _refine(self, essential: np.ndarray, rays0: np.ndarray, rays1: np.ndarray, scales: Sequence[int]) -> Agreement:
        essential = refine_essential(essential, rays0, rays1, [scale * self._threshold for scale in scales])
        return Agreement(epipolar_errors(essential, *self._points) / self._threshold, True, essential)


def compute_rays(
    camera0: Camera, camera1: Camera, points0: np.ndarray, points1: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if camera0 is not camera1:
        return camera0.rays(points0), camera1.rays(points1)
    rays = camera0.rays(np.concatenate([points0, points1]))  # a call costs more than its points do
    return rays[: len(points0)], rays[len(points0) :]


def consistent(points0: np.ndarray, points1: np.ndarray, cameras: Cameras, threshold: float) -> np.ndarray:
    """(N,) which of (N, 2) pixel pairs fit one motion within `threshold` pixels. Too few to check all fail."""
    return Moves(points0, points1, cameras, threshold).agreement(np.ones(len(points0), bool)).misses < 1


def fits_rig(points0: np.ndarray, points1: np.ndarray, cameras: Cameras, threshold: float) -> np.ndarray:
    """(N,) which stereo pairs lie on their calibrated epipolar line, and in front of the cameras.

    Where the pose between the cameras is not known, the pairs must agree with each other instead.
    """
    pose = relative_pose(*cameras)
    if pose is None or cameras[0] is None or cameras[1] is None:
        return consistent(points0, points1, cameras, threshold)
    rays0, rays1 = cameras[0].rays(points0), cameras[1].rays(points1)
    limit = threshold / cameras[1].focal
    at_infinity = transform(pose[:3, :3], rays0)
    nearer = pose[:2, 3] - at_infinity * pose[2, 3]  # the way that a point's image moves as it comes closer
    disparity = ((rays1 - at_infinity) * nearer).sum(1) / np.linalg.norm(nearer, axis=1)
    return (epipolar_errors(essential_from_pose(pose), rays0, rays1) < limit) & (disparity > -limit)


def epipolar_directions(points1: np.ndarray, cameras: Cameras) -> np.ndarray:
    """(N, 2) unit steps along the epipolar lines at (N, 2) pixels of camera 1: its rows, if the rig is not known."""
    rows, pose = np.tile([1.0, 0.0], (len(points1), 1)), relative_pose(*cameras)
    if pose is None or cameras[1] is None:
        return rows
    rays = cameras[1].rays(points1)
    steps = cameras[1].project(rays + 1e-3 * (pose[:2, 3] - rays * pose[2, 3])) - cameras[1].project(rays)
    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    return np.divide(steps, lengths, out=rows, where=lengths > 0)
