"""Two-view models by iteratively reweighted least squares. With few outliers, this is far cheaper than RANSAC."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

ITERATIONS = 4
MEDIAN_TO_SCALE = 2.0  # a residual this many times the median has half the weight
NEXT_AXIS, PREVIOUS_AXIS = np.array([1, 2, 0, 4, 5, 3]), np.array([2, 0, 1, 5, 3, 4])
DAMPING = 1e-9  # the two rotations of `refine_essential` share one axis, that of the translation


def normalise_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(3, N) homogeneous columns with zero mean and unit scale, and the (3, 3) map from the (N, 2) `points` to them."""
    vectors = np.ones((3, len(points)))
    vectors[:2] = points.T
    mean = vectors[:2].mean(1)
    scale = 1 / (np.abs(vectors[:2] - mean[:, None]).mean() + 1e-12)
    matrix = np.array([[scale, 0, -scale * mean[0]], [0, scale, -scale * mean[1]], [0, 0, 1]])
    return matrix @ vectors, matrix


def solve_reweighted(
    equations: np.ndarray,
    compute_squared_errors: Callable[[np.ndarray], np.ndarray],
    min_scale: float,
    iterations: int = ITERATIONS,
) -> np.ndarray:
    """The (3, 3) null vector of `equations` (E, 9, N), which has E rows for each of N points."""

    def solve(weighted: np.ndarray) -> np.ndarray:
        normal = (weighted @ equations.transpose(0, 2, 1)).sum(0)
        return cv2.eigen(normal + normal.T)[2][-1].reshape(3, 3)

    matrix = solve(equations)
    for _ in range(iterations - 1):
        squared = compute_squared_errors(matrix)
        median = np.partition(squared, len(squared) // 2)[len(squared) // 2]
        matrix = solve(equations / (1 + squared / max(MEDIAN_TO_SCALE**2 * median, min_scale**2)) ** 2)
    return matrix


def estimate_fundamental(points0: np.ndarray, points1: np.ndarray, min_scale: float) -> np.ndarray:
    """(3, 3) of rank 2, for finite (N, 2) points. Residuals under `min_scale` have about equal weights."""
    (vectors0, map0), (vectors1, map1) = normalise_points(points0), normalise_points(points1)

    def compute_squared_errors(matrix: np.ndarray) -> np.ndarray:
        lines1, lines0 = matrix @ vectors0, matrix.T @ vectors1
        return (lines1 * vectors1).sum(0) ** 2 / ((lines0[:2] ** 2 + lines1[:2] ** 2).sum(0) + 1e-30)

    equations = (vectors1[:, None] * vectors0).reshape(1, 9, -1)
    values, left, right = cv2.SVDecomp(solve_reweighted(equations, compute_squared_errors, min_scale * map1[0, 0]))
    matrix = map1.T @ (left[:, :2] * values.ravel()[:2]) @ right[:2] @ map0
    return matrix / np.linalg.norm(matrix)


def estimate_essential(rays0: np.ndarray, rays1: np.ndarray, min_scale: float) -> np.ndarray:
    """As `estimate_fundamental`, for rays."""
    _, left, right = cv2.SVDecomp(estimate_fundamental(rays0, rays1, min_scale))
    return refine_essential(left[:, :2] @ right[:2], rays0, rays1, [scale * min_scale for scale in (30, 9, 3, 3)])


def estimate_homography(
    points0: np.ndarray, points1: np.ndarray, min_scale: float, iterations: int = ITERATIONS
) -> np.ndarray:
    """As `estimate_fundamental`, with the last element at 1."""
    (vectors0, map0), (vectors1, map1) = normalise_points(points0), normalise_points(points1)

    def compute_squared_errors(matrix: np.ndarray) -> np.ndarray:
        mapped = matrix @ vectors0
        return ((mapped[:2] - vectors1[:2] * mapped[2]) ** 2).sum(0) / (mapped[2] ** 2 + 1e-30)

    equations = np.zeros((2, 9, len(points0)))
    equations[0, :3] = equations[1, 3:6] = vectors0
    equations[:, 6:] = -vectors1[:2, None] * vectors0
    matrix = (
        cv2.invert(map1)[1]
        @ solve_reweighted(equations, compute_squared_errors, min_scale * map1[0, 0], iterations)
        @ map0
    )
    return matrix / (matrix[2, 2] or 1)


def refine_essential(
    essential: np.ndarray, rays0: np.ndarray, rays1: np.ndarray, scales: Sequence[float]
) -> np.ndarray:
    """Robust Gauss-Newton on (N, 2) rays, with one step for each of the `scales` of the robust weights.

    RANSAC stops at any matrix that keeps most rays inside the threshold. This one fits them best.
    """
    vectors = np.ones((2, 3, len(rays0)))
    vectors[0, :2], vectors[1, :2] = rays0.T, rays1.T
    left, right = np.empty((2, 6, len(rays0)))  # [E x0; x0] and [x1; E' x1]
    left[3:], right[:3] = vectors
    for scale in scales:
        left[:3], right[3:] = essential @ vectors[0], essential.T @ vectors[1]
        norms = left[0] ** 2 + left[1] ** 2 + right[3] ** 2 + right[4] ** 2 + 1e-30
        residuals = (left[:3] * right[:3]).sum(0)
        # A rotation of either camera keeps the matrix essential. The Jacobian is the cross product of the halves.
        jacobian = left[NEXT_AXIS] * right[PREVIOUS_AXIS] - left[PREVIOUS_AXIS] * right[NEXT_AXIS]
        weighted = jacobian / (norms + (3 / scale * residuals) ** 2)
        normal = weighted @ jacobian.T
        rotations = cv2.solve(normal + DAMPING * normal.trace() * np.eye(6), -weighted @ residuals[:, None])[1].ravel()
        essential = cv2.Rodrigues(rotations[:3])[0] @ essential @ cv2.Rodrigues(rotations[3:])[0]
    return essential
