"""The motion between two calibrated views, as far as their matches determine it.

A point X in camera 0's frame is at `rotation` X + s `direction` in camera 1's, for an unknown distance s > 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.geometry.verification import MIN_POINTS, Geometry, Model, cross_matrix, fit, ray_size

STEPS = 8  # of Gauss-Newton
NOISE = 1 / 3  # of the inlier threshold: the scale of the robust weights
STILL_SHARE = 0.5  # of the matches: where a turn alone explains more, the rest may as well be things that moved
PLANE_SHARE = 0.5  # of the matches on one plane, from which its two motions are tried too
RIVAL_COST = 1.25  # a motion that costs under this many times the best one's fits as well
CHANCE_COST = 8.0  # and this much more, which is what two outliers cost
SAME_ROTATION, SAME_DIRECTION = np.radians(2), np.radians(10)  # how far such rivals may be from the best


@dataclass(frozen=True)
class Motion:
    rotation: np.ndarray | None = None  # (3, 3)
    direction: np.ndarray | None = None  # (3,) of unit length


@dataclass(frozen=True)
class Hypothesis:
    rotation: np.ndarray  # (3, 3)
    direction: np.ndarray  # (3,)
    cost: float


@dataclass(frozen=True)
class RayPairs:
    """Matches as rays. Their motion is worked out at first use, so a stream that never asks does not pay for it."""

    rays0: np.ndarray  # (N, 2), finite
    rays1: np.ndarray  # (N, 2)
    threshold: float  # of an inlier's epipolar error
    essential: np.ndarray | None = None  # (3, 3) a robust fit to start from

    @classmethod
    def of(
        cls,
        points: Sequence[np.ndarray],
        geometry: Geometry,
        threshold: float,
        pixel_sizes: tuple[float, float],
        cameras: Sequence[Camera | None],
    ) -> "RayPairs | None":
        """From what `verify` took and gave. None without both cameras."""
        if not (cameras[0] and cameras[1]):
            return None
        rays0, rays1 = cameras[0].rays(points[0]), cameras[1].rays(points[1])
        usable = np.isfinite(rays0 + rays1).all(1)
        essential = geometry.matrix if geometry.model == Model.ESSENTIAL else None
        return cls(rays0[usable], rays1[usable], threshold * ray_size(pixel_sizes, cameras[0], cameras[1]), essential)

    @cached_property
    def motion(self) -> Motion:
        """A turn on the spot has no direction. Nor is anything given on which a plane's two motions disagree."""
        if len(self.rays0) < MIN_POINTS:
            return Motion()
        plane = fit(Model.HOMOGRAPHY, self.rays0, self.rays1, 2 * self.threshold)
        is_flat = plane.inliers.mean() >= PLANE_SHARE
        if is_flat:
            turn = self._turn(plane.inliers)
            if np.mean(self._distances(turn) < self.threshold) > STILL_SHARE:
                return Motion(turn)

        starts = [] if self.essential is None else [min(self._readings(self.essential), key=cost_of)]
        starts += self._plane_motions(plane.matrix) if is_flat else []
        if not starts:
            return Motion()
        best, *others = sorted(map(self._refined, starts), key=cost_of)
        rivals = [other for other in others if other.cost < RIVAL_COST * best.cost + CHANCE_COST]
        turns_agree = all(angle_of(best.rotation.T @ rival.rotation) < SAME_ROTATION for rival in rivals)
        directions_agree = all(best.direction @ rival.direction > np.cos(SAME_DIRECTION) for rival in rivals)
        return Motion(best.rotation if turns_agree else None, best.direction if directions_agree else None)

    @cached_property
    def _vectors(self) -> list[np.ndarray]:
        """(N, 3) for each view, at z = 1."""
        return [np.column_stack([rays, np.ones(len(rays))]) for rays in (self.rays0, self.rays1)]

    def _distances(self, rotation: np.ndarray) -> np.ndarray:
        """(N,) the parallax that is left after a turn."""
        return np.linalg.norm(transform(rotation, self.rays0) - self.rays1, axis=1)

    def _turn(self, voters: np.ndarray) -> np.ndarray:
        """The rotation alone that fits best, starting from the (N,) `voters`."""
        first, second = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True) for vectors in self._vectors)
        weights = voters.astype(float)
        for _ in range(STEPS):
            left, _, right = np.linalg.svd((second * weights[:, None]).T @ first)
            rotation = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
            weights = 1 / (1 + (self._distances(rotation) / self.threshold) ** 2)
        return rotation

    def _readings(self, essential: np.ndarray) -> list[Hypothesis]:
        *rotations, direction = cv2.decomposeEssentialMat(essential)
        return [self._scored(rotation, sign * direction.ravel()) for rotation in rotations for sign in (1, -1)]

    def _plane_motions(self, homography: np.ndarray) -> list[Hypothesis]:
        """The two motions that move a plane's image in this way."""
        _, rotations, moves, _ = cv2.decomposeHomographyMat(homography, np.eye(3))
        motions = [
            self._scored(rotation, move.ravel() / np.linalg.norm(move))
            for rotation, move in zip(rotations, moves, strict=True)
            if np.linalg.norm(move) > 0  # which NaN is not either
        ]
        return [min(motions[index : index + 2], key=cost_of) for index in range(0, len(motions), 2)]  # opposite signs

    def _errors(self, rotation: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(N,) signed Sampson distances in thresholds, and (N,) the factor that made them from the residuals."""
        first, second = self._vectors
        essential = cross_matrix(direction) @ rotation
        lines1, lines0 = first @ essential.T, second @ essential
        scale = 1 / (self.threshold * np.sqrt((lines0[:, :2] ** 2 + lines1[:, :2] ** 2).sum(1) + 1e-30))
        return (lines1 * second).sum(1) * scale, scale

    def _scored(self, rotation: np.ndarray, direction: np.ndarray) -> Hypothesis:
        """A match that lies behind a camera costs as much as an outlier."""
        turned = self._vectors[0] @ rotation.T
        parallax = self.rays1 * turned[:, 2:] - turned[:, :2]
        nearer = direction[:2] - self.rays1 * direction[2]  # the way that a point's image moves as it comes closer
        nearness = (parallax * nearer).sum(1) / (np.linalg.norm(nearer, axis=1) + 1e-30)
        depth1 = turned[:, 2] * (nearer**2).sum(1) + direction[2] * (parallax * nearer).sum(1)  # in its sign
        errors = np.hypot(self._errors(rotation, direction)[0], np.minimum(nearness, 0) / self.threshold)
        errors[(depth1 < 0) & (nearness > self.threshold)] = np.inf
        return Hypothesis(rotation, direction, float(np.log1p((np.minimum(errors, 2) / NOISE) ** 2).sum()))

    def _refined(self, start: Hypothesis) -> Hypothesis:
        (first, second), rotation, direction = self._vectors, start.rotation, start.direction
        for _ in range(STEPS):
            errors, scale = self._errors(rotation, direction)
            turned, sideways = first @ rotation.T, np.linalg.svd(direction[None])[2][1:]  # (2, 3) across the direction
            by_turn = np.cross(turned, second @ cross_matrix(direction))
            slopes = np.hstack([by_turn, np.cross(turned, second) @ sideways.T]) * scale[:, None]
            weighted = slopes.T * ((np.abs(errors) < 2) / (1 + (errors / NOISE) ** 2))
            step = np.linalg.lstsq(weighted @ slopes, -weighted @ errors, rcond=None)[0]
            rotation, direction = cv2.Rodrigues(step[:3])[0] @ rotation, direction + step[3:] @ sideways
            direction /= np.linalg.norm(direction)
        return min(start, self._scored(rotation, direction), self._scored(rotation, -direction), key=cost_of)


def cost_of(hypothesis: Hypothesis) -> float:
    return hypothesis.cost


def angle_of(rotation: np.ndarray) -> float:
    """In radians."""
    return float(np.linalg.norm(cv2.Rodrigues(rotation)[0]))
