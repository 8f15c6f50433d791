"""Lens models. Each bends (N, 2) rays into (N, 2) points that the camera matrix turns into pixels, and back.

A ray is (x, y) at z = 1, so a point that looks 90 degrees or more from the axis has none, and gets NaN.
"""

from abc import ABC, abstractmethod

import cv2
import numpy as np

from coreMatch_ros.errors import InputError

# At z = 1, where 1e-4 is a twentieth of a pixel at a focal length of 500.
ROUND_TRIP = 1e-4  # a ray that does not bend back this close to its point is no ray of the lens
CONVERGED = 1e-7
NEWTON_STEPS = 8
TERMINATION = (cv2.TERM_CRITERIA_COUNT, 24, 0)

undistort_points = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)  # OpenCV 5 merged the two


class Lens(ABC):
    gain = 1.0  # how much it enlarges rays on the axis

    @abstractmethod
    def __init__(self, coefficients: np.ndarray) -> None: ...

    @abstractmethod
    def bend(self, rays: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def unbend(self, points: np.ndarray) -> np.ndarray: ...


class Polynomial(Lens):
    """OpenCV's standard model: k1 k2 p1 p2, and then k3, k4 to k6, s1 to s4 and the two tilts."""

    def __init__(self, coefficients: np.ndarray) -> None:
        self.coefficients = coefficients

    def bend(self, rays: np.ndarray) -> np.ndarray:
        return self._with_derivatives(rays)[0]

    def unbend(self, points: np.ndarray) -> np.ndarray:
        if not self.coefficients.any():
            return points
        rays = undistort_points(points[:, None], np.eye(3), self.coefficients, R=None, P=None, criteria=TERMINATION)
        rays = rays.reshape(-1, 2)
        # OpenCV's fixed-point iteration may leave errors of pixels in the corners of a wide lens.
        for step in range(NEWTON_STEPS + 1):
            bent, jacobian = self._with_derivatives(rays)
            (a, b, c, d), (ex, ey) = jacobian.reshape(-1, 4).T, (points - bent).T
            misses = np.hypot(ex, ey)
            if step == NEWTON_STEPS or not (misses > CONVERGED).any():
                break
            rays = rays + np.stack([d * ex - b * ey, a * ey - c * ex], 1) / (a * d - b * c)[:, None]
        # Beyond the radius where a polynomial turns back, it maps a second, false, ray to each pixel.
        rays[~((misses < ROUND_TRIP) & (a * d > b * c) & (a + d > 0))] = np.nan
        return rays

    def _with_derivatives(self, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points (N, 2), and their derivatives (N, 2, 2), which OpenCV gives as those by translation."""
        points, zero = np.column_stack([rays, np.ones(len(rays))])[:, None], np.zeros(3)
        bent, jacobian = cv2.projectPoints(points, zero, zero, np.eye(3), self.coefficients)
        return bent.reshape(-1, 2), jacobian[:, 3:5].reshape(-1, 2, 2)


class Equidistant(Lens):
    """Kannala and Brandt's model, OpenCV's fisheye: k1 to k4 of an odd polynomial in the angle from the axis.

    OpenCV's own inverse clips the radius, so it gives a wrong ray near and beyond 90 degrees.
    """

    def __init__(self, coefficients: np.ndarray) -> None:
        self._factor = np.array([*coefficients[::-1], 1])  # radius / angle, in powers of the angle's square
        self._slope = self._factor * [9, 7, 5, 3, 1]
        angles = np.linspace(0, np.pi / 2, 1024)
        self._angles = angles[np.logical_and.accumulate(np.polyval(self._slope, angles**2) > 0)]  # until it turns back
        self._radii = self._radius(self._angles)

    def bend(self, rays: np.ndarray) -> np.ndarray:
        return with_length(rays, self._radius(np.arctan(lengths(rays))))

    def unbend(self, points: np.ndarray) -> np.ndarray:
        radii = lengths(points)
        angles = np.interp(radii, self._radii, self._angles, right=np.nan)
        angles -= (self._radius(angles) - radii) / np.polyval(self._slope, angles**2)
        return with_length(points, np.where(angles < np.pi / 2, np.tan(angles), np.nan))

    def _radius(self, angles: np.ndarray) -> np.ndarray:
        return angles * np.polyval(self._factor, angles**2)


class Omnidirectional(Lens):
    """Mei and Rives's model: xi k1 k2 p1 p2. A pinhole sees the unit sphere from xi behind its centre."""

    def __init__(self, coefficients: np.ndarray) -> None:
        self.xi, self._polynomial = coefficients[0], Polynomial(coefficients[1:])
        self.gain = gain_of_sphere(self.xi)

    def bend(self, rays: np.ndarray) -> np.ndarray:
        return self._polynomial.bend(rays / (1 + self.xi * np.hypot(lengths(rays), 1))[:, None])

    def unbend(self, points: np.ndarray) -> np.ndarray:
        return rays_from_sphere(self._polynomial.unbend(points), np.ones(len(points)), self.xi)


class ExtendedUnified(Lens):
    """Khomutenko's EUCM: alpha beta."""

    def __init__(self, coefficients: np.ndarray) -> None:
        self.alpha, self.beta = coefficients
        if not 0 <= self.alpha <= 1:
            raise InputError(f"alpha must be from 0 to 1, not {self.alpha:g}")
        if self.beta <= 0:
            raise InputError(f"beta must be over 0, not {self.beta:g}")

    def bend(self, rays: np.ndarray) -> np.ndarray:
        return self.points_of(rays, np.ones(len(rays)))

    def unbend(self, points: np.ndarray) -> np.ndarray:
        return rays_in_front(points, self.depths_of(points))

    def points_of(self, across: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """(N, 2) for the directions whose x and y are (N, 2) and whose z is (N,)."""
        distances = np.sqrt(self.beta * lengths(across) ** 2 + depths**2)
        return across / (self.alpha * distances + (1 - self.alpha) * depths)[:, None]

    def depths_of(self, points: np.ndarray) -> np.ndarray:
        """(N,) the z that makes each of (N, 2) points its own direction; NaN outside the image circle."""
        alpha, squares = self.alpha, self.beta * lengths(points) ** 2
        return (1 - alpha**2 * squares) / (alpha * np.sqrt(1 - (2 * alpha - 1) * squares) + 1 - alpha)


class DoubleSphere(Lens):
    """Usenko's model: xi alpha. A unified camera sees the unit sphere from xi behind its centre."""

    def __init__(self, coefficients: np.ndarray) -> None:
        self.xi, self._unified = coefficients[0], ExtendedUnified(np.array([coefficients[1], 1]))
        self.gain = gain_of_sphere(self.xi)

    def bend(self, rays: np.ndarray) -> np.ndarray:
        return self._unified.points_of(rays, 1 + self.xi * np.hypot(lengths(rays), 1))

    def unbend(self, points: np.ndarray) -> np.ndarray:
        return rays_from_sphere(points, self._unified.depths_of(points), self.xi)


# Each model's lens, and the numbers of coefficients that it takes.
MODELS: dict[str, tuple[type[Lens], tuple[int, ...]]] = {
    "plumb_bob": (Polynomial, (4, 5)),
    "rational_polynomial": (Polynomial, (8, 12, 14)),
    "equidistant": (Equidistant, (4,)),
    "omni": (Omnidirectional, (5,)),
    "double_sphere": (DoubleSphere, (2,)),
    "eucm": (ExtendedUnified, (2,)),
}


def make_lens(model: str, coefficients: np.ndarray) -> Lens:
    if model not in MODELS:
        raise InputError(f"the distortion model {model!r} is not one of {', '.join(MODELS)}")
    kind, counts = MODELS[model]
    if len(coefficients) not in counts:
        allowed = " or ".join(map(str, counts))
        raise InputError(f"{model} takes {allowed} distortion coefficients, not {len(coefficients)}")
    return kind(coefficients)


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.hypot(vectors[:, 0], vectors[:, 1])


def with_length(vectors: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return vectors * (wanted / np.maximum(lengths(vectors), 1e-300))[:, None]


def gain_of_sphere(xi: float) -> float:
    if xi <= -1:
        raise InputError(f"xi must be over -1, not {xi:g}")
    return 1 / (1 + xi)


def rays_from_sphere(across: np.ndarray, depths: np.ndarray, xi: float) -> np.ndarray:
    """(N, 2) rays to where directions from `xi` behind the unit sphere's centre leave it."""
    squares = lengths(across) ** 2
    reach = (depths * xi + np.sqrt(depths**2 + (1 - xi**2) * squares)) / (depths**2 + squares)
    return rays_in_front(across * reach[:, None], depths * reach - xi)


def rays_in_front(across: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Dividing by a negative depth would give the ray that points the opposite way."""
    return across / np.where(depths > 0, depths, np.nan)[:, None]
