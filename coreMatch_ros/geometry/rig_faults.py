"""Compares one frame's stereo pairs with the stated rig, and names what is wrong with it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum

import cv2
import numpy as np

from coreMatch_ros.geometry.camera import Camera, relative_pose
from coreMatch_ros.geometry.verification import Model, fit

MIN_PAIRS = 20
EXPLAINED = 0.6  # the share of the pairs that a rig must fit, to be taken for the true one
GAINED = 0.3  # the share that it must fit and the stated rig must not
# A rotation that is surely this far off is a fault even where the pairs still fit. On EuRoC, its own calibration
# and VINS's both measure up to 0.15° about an axis.
TURNED_DEGREES = 0.22
# Radians. Principal points that are both a few pixels off turn the baseline, which must not be taken for yaw.
BASELINE_SLACKS = (1e-6, 0.01)
STEPS = 8  # of Gauss-Newton
VISIBLE = 0.1  # of the tolerance: a turn that moves the epipolar lines less may be an error of the lens model
EQUALLY_GOOD = 0.02  # a difference in `Fit.cost` that cannot decide between two rigs
AXES = ("x (pitch)", "y (yaw)", "z (roll)")


class Fault(Enum):
    """The values say what the images show."""

    SWAPPED = "the cameras are swapped. Exchange image0 and image1"
    INVERTED = "the pose between the cameras is inverted. It must take points from camera 0 to camera 1"
    IMU_INVERTED = "the cameras' poses to the IMU are inverted, as when T_imu_cam is given for T_cam_imu"
    OTHER_SIDE = "the baseline has the wrong sign: camera 1 is on the other side"
    REVERSED = "the cameras are swapped, or the pose between them is inverted"
    TURNED = "the rotation between the cameras is off, or a lens is. Calibrate the rig again"
    MOVED = "the pose between the cameras is not this rig's. Calibrate it again"


@dataclass(frozen=True)
class Finding:
    fault: Fault | None  # None unless it costs many of the pairs
    pairs: int
    fitting: int  # of the pairs, how many fit the stated rig
    fitting_true: int  # and how many fit the one that was found
    turn: np.ndarray = field(default_factory=lambda: np.zeros(3))  # (3,) degrees from stated to true, in camera 1
    baseline_degrees: float = 0.0  # between the stated and the true direction of camera 1
    # (3,) the sure part of `turn`, in units of the largest that is no fault; of length 2 if it costs many pairs
    excess: np.ndarray = field(default_factory=lambda: np.zeros(3))

    @property
    def degrees(self) -> float:
        return float(np.linalg.norm(self.turn))

    def __str__(self) -> str:
        if self.fault is None:
            return f"the rig is as stated: {self.fitting} of {self.pairs} stereo pairs fit it"
        if self.fault is Fault.TURNED:
            axis = int(np.abs(self.turn).argmax())
            measured = f"{abs(self.turn[axis]):.2f}° off about camera 1's {AXES[axis]}, and {self.degrees:.2f}° in all"
        else:
            measured = f"{self.baseline_degrees:.0f}° off in its baseline and {self.degrees:.2f}° in its rotation"
        return (
            f"{self.fault.value}. The stated rig is {measured}: "
            f"{self.fitting} of {self.pairs} stereo pairs fit it, and {self.fitting_true} fit the corrected one"
        )


@dataclass(frozen=True)
class Fit:
    """How pairs lie in one rig."""

    pose: np.ndarray  # (4, 4) from camera 0 to camera 1
    fits: np.ndarray  # (N,) bool: on its epipolar line, and in front of the cameras
    cost: float  # 0 where all pairs fit exactly, and 1 where none fits

    @classmethod
    def of(cls, pose: np.ndarray, bearings0: np.ndarray, bearings1: np.ndarray, tolerance: float) -> "Fit":
        at_infinity, normals = epipolar_planes(pose, bearings0)
        off_plane = (bearings1 * normals).sum(1)
        parallax = (np.cross(at_infinity, bearings1) * normals).sum(1)
        errors = np.nan_to_num(np.hypot(off_plane, np.minimum(parallax, 0)) / tolerance, nan=1)
        return cls(pose, errors < 1, float(np.mean(np.minimum(errors, 1) ** 2)))


def examine(
    points0: np.ndarray, points1: np.ndarray, cameras: tuple[Camera, Camera], tolerance: float
) -> Finding | None:
    """What (N, 2) pixel pairs say of the cameras' pose. None where they are too few, or no rig explains them.

    `tolerance` is the angle in radians by which a right pair may miss its epipolar plane.
    """
    pose = relative_pose(*cameras)
    seen = bearings(cameras[0], points0), bearings(cameras[1], points1)
    usable = np.isfinite(np.hstack(seen)).all(1)
    if pose is None or usable.sum() < MIN_PAIRS:
        return None
    points0, points1, seen = points0[usable], points1[usable], (seen[0][usable], seen[1][usable])
    stated = Fit.of(pose, *seen, tolerance)
    (turn, least), (_, least_with_slack) = (measured_turn(pose, *seen, tolerance, slack) for slack in BASELINE_SLACKS)
    correction = np.eye(4)
    correction[:3, :3] = cv2.Rodrigues(turn)[0]
    turned = Fit.of(correction @ pose, *seen, tolerance)

    def explains_more(other: Fit) -> bool:
        return other.fits.mean() >= max(EXPLAINED, stated.fits.mean() + GAINED)

    # The usual slips come first: they have no free parameter that could fit by chance.
    if stated.fits.mean() <= 1 - GAINED:
        slips = dict(slipped(pose, points0, points1, cameras, tolerance))
        best = min(slips.values(), key=lambda other: other.cost)
        if explains_more(best) and best.cost < turned.cost + EQUALLY_GOOD:
            alike = [fault for fault, other in slips.items() if other.cost < best.cost + EQUALLY_GOOD]
            is_open = Fault.SWAPPED in alike and len(alike) > 1  # as for any rectified pair
            return finding(Fault.REVERSED if is_open else alike[0], stated, best)
    if explains_more(turned):
        return replace(finding(Fault.TURNED, stated, turned), excess=2 * unit(turn))
    if max(stated.fits.mean(), turned.fits.mean()) >= EXPLAINED:
        excess = np.sign(turn) * np.minimum(least, least_with_slack) / max(np.radians(TURNED_DEGREES), tolerance / 2)
        return replace(finding(None, stated, turned), excess=excess)
    free = Fit.of(measured_pose(*seen, tolerance), *seen, tolerance)
    return finding(Fault.MOVED, stated, free) if explains_more(free) else None


def finding(fault: Fault | None, stated: Fit, true: Fit) -> Finding:
    turn = cv2.Rodrigues(true.pose[:3, :3] @ stated.pose[:3, :3].T)[0].ravel()
    places = [unit(np.linalg.inv(rig.pose)[:3, 3]) for rig in (stated, true)]
    between = np.degrees(np.arccos(np.clip(places[0] @ places[1], -1, 1)))
    return Finding(fault, len(stated.fits), int(stated.fits.sum()), int(true.fits.sum()), np.degrees(turn), between)


def slipped(
    pose: np.ndarray, points0: np.ndarray, points1: np.ndarray, cameras: tuple[Camera, Camera], tolerance: float
) -> Iterator[tuple[Fault, Fit]]:
    """The rig as it would be after each of the slips that people make in stating one."""
    camera0, camera1 = cameras
    seen, inverse = (bearings(camera0, points0), bearings(camera1, points1)), np.linalg.inv(pose)
    yield Fault.SWAPPED, Fit.of(inverse, bearings(camera1, points0), bearings(camera0, points1), tolerance)
    yield Fault.INVERTED, Fit.of(inverse, *seen, tolerance)
    mirrored = pose.copy()
    mirrored[:3, 3] *= -1
    yield Fault.OTHER_SIDE, Fit.of(mirrored, *seen, tolerance)
    if camera0.from_imu is not None and camera1.from_imu is not None:
        yield Fault.IMU_INVERTED, Fit.of(np.linalg.inv(camera1.from_imu) @ camera0.from_imu, *seen, tolerance)


def measured_turn(
    pose: np.ndarray, bearings0: np.ndarray, bearings1: np.ndarray, tolerance: float, slack: float
) -> tuple[np.ndarray, np.ndarray]:
    """The (3,) turn of camera 1 that puts the pairs on their epipolar planes, and the (3,) least size of each part.

    The baseline may turn by about `slack` radians. It is not free, so a flat or far scene is enough.
    """
    at_infinity, baseline = bearings0 @ pose[:3, :3].T, unit(pose[:3, 3])
    across = np.linalg.svd(baseline[None])[2][1:]  # (2, 3)
    prior = np.diag([1, 1, 1, slack**-2, slack**-2])
    change = np.zeros(5)
    for _ in range(STEPS):
        rotation = cv2.Rodrigues(change[:3])[0]
        normals, seen = np.cross(at_infinity, baseline + change[3:] @ across), bearings1 @ rotation
        lengths = np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
        errors = (seen * normals / lengths).sum(1)
        slopes = (
            np.hstack([np.cross(normals @ rotation.T, bearings1), np.cross(seen, at_infinity) @ across.T]) / lengths
        )
        noise = max(1.5 * np.median(np.abs(errors)), 0.05 * tolerance)
        weights = 1 / (1 + (errors / (2.5 * noise)) ** 2) ** 2 / noise**2
        covariance = np.linalg.inv((slopes.T * weights) @ slopes + prior)
        change -= covariance @ (slopes.T @ (weights * errors) + prior @ change)
    sizes, deviations = np.abs(change[:3]), np.sqrt(covariance.diagonal()[:3])
    shifts = sizes * np.sqrt(np.average(slopes[:, :3] ** 2, 0, weights))  # how far each part moves the planes
    return change[:3], np.where((sizes > 3 * deviations) & (shifts > VISIBLE * tolerance), sizes - deviations, 0)


def measured_pose(bearings0: np.ndarray, bearings1: np.ndarray, tolerance: float) -> np.ndarray:
    """(4, 4) from the pairs alone, with a baseline of 1; of 0 if they give none."""
    rays0, rays1 = bearings0[:, :2] / bearings0[:, 2:], bearings1[:, :2] / bearings1[:, 2:]
    essential, pose = fit(Model.ESSENTIAL, rays0, rays1, tolerance / 2), np.eye(4)
    if essential.inliers.any():
        inliers = rays0[essential.inliers], rays1[essential.inliers]
        found = cv2.recoverPose(essential.matrix, *inliers, np.eye(3), distanceThresh=1e6)
        pose[:3, :3], pose[:3, 3:] = found[1:3]
    return pose


def epipolar_planes(pose: np.ndarray, bearings0: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In camera 1: (N, 3) where each bearing would be seen at infinity, and (N, 3) the normal of its plane."""
    at_infinity = bearings0 @ pose[:3, :3].T
    return at_infinity, unit(np.cross(at_infinity, pose[:3, 3]))


def bearings(camera: Camera, pixels: np.ndarray) -> np.ndarray:
    """(N, 3) unit vectors. Unlike rays, they weigh a wide lens's edge as its middle."""
    return unit(np.column_stack([camera.rays(pixels), np.ones(len(pixels))]))


def unit(vectors: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
