"""Homographies between pixels, whose centres are at integers, and rigid poses.

Poses are (4, 4) matrices, or rows of x, y, z, qx, qy, qz, qw, which the TUM format has. Rotations go through OpenCV and
not SciPy, which a robot would otherwise have to install beside its system's NumPy.
"""

import cv2
import numpy as np


def transform(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(N, 2) points through a (3, 3) homography, as float64."""
    mapped = matrix[:, :2] @ points.T + matrix[:, 2:]  # in rows, along which NumPy's loops are long
    if matrix[2].tolist() == [0, 0, 1]:
        return mapped[:2].T.copy()
    with np.errstate(divide="ignore", invalid="ignore"):
        return (mapped[:2] / mapped[2]).T.copy()


def inverse(matrix: np.ndarray) -> np.ndarray:
    """For work in every frame. NumPy's wakes all of OpenBLAS's threads, which then spin on the network's cores."""
    return cv2.invert(np.asarray(matrix, float))[1]


def local_scale(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(N,) how much the homography enlarges lengths at each of (N, 2)."""
    with np.errstate(divide="ignore"):
        return np.sqrt(
            np.abs(cv2.determinant(np.asarray(matrix, float)) / (points @ matrix[2, :2] + matrix[2, 2]) ** 3)
        )


def scaling(x: float, y: float) -> np.ndarray:
    """The map that cv2.resize applies: the image's outer edges stay in place."""
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


MAX_HOLE = 0.2  # seconds between true poses that are still interpolated across


def from_quaternion(rows: np.ndarray) -> np.ndarray:
    """(N, 7) to (N, 4, 4)."""
    poses = np.tile(np.eye(4), (len(rows), 1, 1))
    for pose, row in zip(poses, rows, strict=True):
        sine = np.linalg.norm(row[3:6])
        pose[:3, :3] = cv2.Rodrigues(row[3:6] * 2 * np.arctan2(sine, row[6]) / max(sine, 1e-300))[0]
        pose[:3, 3] = row[:3]
    return poses


def to_quaternion(pose: np.ndarray) -> np.ndarray:
    """(4, 4) to (7,)."""
    turn = cv2.Rodrigues(pose[:3, :3])[0].ravel()
    angle = np.linalg.norm(turn)
    return np.array([*pose[:3, 3], *(turn * np.sinc(angle / (2 * np.pi)) / 2), np.cos(angle / 2)])


def interpolate_poses(stamps: np.ndarray, rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """(M, 4, 4) at the `wanted` stamps, from (N, 7) rows; NaN outside their span and in their holes."""
    after = np.searchsorted(stamps, wanted).clip(1, len(stamps) - 1)
    span = stamps[after] - stamps[after - 1]
    share = ((wanted - stamps[after - 1]) / np.maximum(span, 1e-9))[:, None]
    first, second = rows[after - 1], rows[after].copy()
    second[:, 3:] *= np.where((first[:, 3:] * second[:, 3:]).sum(1, keepdims=True) < 0, -1, 1)  # q and -q are one turn
    poses = from_quaternion(first + share * (second - first))
    poses[(wanted < stamps[0]) | (wanted > stamps[-1]) | (span > MAX_HOLE)] = np.nan
    return poses


def tum_line(stamp: float, pose: np.ndarray) -> str:
    """Seconds, position and a quaternion with w last, for a (4, 4) camera-to-world pose."""
    return " ".join(f"{value:.9f}" for value in (stamp, *to_quaternion(pose))) + "\n"
