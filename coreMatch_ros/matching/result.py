"""What `match`, `find` and `warp` return, and the candidates that matches are chosen from."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from coreMatch_ros.geometry.motion import RayPairs
from coreMatch_ros.geometry.verification import Model
from coreMatch_ros.imaging.arrays import ImageLike
from coreMatch_ros.imaging.resample import resampled


class Status(IntEnum):
    """The values are those of the constants in corematch_msgs."""

    OK = 0
    NO_OVERLAP = 1  # nothing could be matched: blank, unrelated or too different
    FROZEN = 2  # a camera repeated its last image, as a thermal camera does while its shutter is closed


@dataclass(frozen=True)
class Matches:
    """Points are (x, y) in each original image, with pixel centres at integers. The most confident come first."""

    points0: np.ndarray  # (N, 2) float32
    points1: np.ndarray  # (N, 2) float32
    confidence: np.ndarray  # (N,) float32 in 0..1
    sigma: np.ndarray  # (N,) float32 expected error, in pixels of image 1
    inliers: np.ndarray  # (N,) bool: fits `matrix`
    model: Model
    matrix: np.ndarray  # (3, 3) float64
    status: Status
    iterations: int  # update steps of the first pass
    passes: int
    milliseconds: float
    ray_pairs: RayPairs | None = field(default=None, repr=False)  # with both cameras

    def __len__(self) -> int:
        return len(self.points0)

    @property
    def rotation(self) -> np.ndarray | None:
        """(3, 3) R of X1 = R X0 + s t, from camera 0's frame to camera 1's. None without cameras, or if it is open."""
        return None if self.ray_pairs is None else self.ray_pairs.motion.rotation

    @property
    def direction(self) -> np.ndarray | None:
        """(3,) t, of unit length. It is also None if the camera only turned, or stood still."""
        return None if self.ray_pairs is None else self.ray_pairs.motion.direction

    @classmethod
    def empty(cls, status: Status, iterations: int = 0, passes: int = 0, milliseconds: float = 0.0) -> "Matches":
        return cls(
            points0=np.zeros((0, 2), np.float32),
            points1=np.zeros((0, 2), np.float32),
            confidence=np.zeros(0, np.float32),
            sigma=np.zeros(0, np.float32),
            inliers=np.zeros(0, bool),
            model=Model.NONE,
            matrix=np.zeros((3, 3)),
            status=status,
            iterations=iterations,
            passes=passes,
            milliseconds=milliseconds,
        )


@dataclass(frozen=True)
class FoundPoints:
    """Row for row, where the caller's points lie in image 1."""

    points1: np.ndarray  # (N, 2) float32; NaN where not found
    found: np.ndarray  # (N,) bool
    confidence: np.ndarray  # (N,) float32 in 0..1; 0 where not found
    sigma: np.ndarray  # (N,) float32 expected error, in pixels of image 1; infinite where not found
    matches: Matches  # what `match` gives for the pair

    def __len__(self) -> int:
        return len(self.points1)

    @classmethod
    def nothing(cls, count: int, matches: Matches) -> "FoundPoints":
        return cls(
            points1=np.full((count, 2), np.nan, np.float32),
            found=np.zeros(count, bool),
            confidence=np.zeros(count, np.float32),
            sigma=np.full(count, np.inf, np.float32),
            matches=matches,
        )

    @property
    def status(self) -> Status:
        return self.matches.status

    @property
    def rotation(self) -> np.ndarray | None:
        return self.matches.rotation

    @property
    def direction(self) -> np.ndarray | None:
        return self.matches.direction


@dataclass(frozen=True)
class Warp:
    """Image 1 in image 0's pixels. H and W are image 0's."""

    image: np.ndarray  # (H, W) or (H, W, C), with image 1's own values, channels and type; 0 where not valid
    valid: np.ndarray  # (H, W) bool
    points1: np.ndarray  # (H, W, 2) float32 where each pixel lies in image 1; only a guess where not valid
    size1: tuple[int, int]  # image 1's width and height
    matches: Matches  # what `match` gives for the pair

    @property
    def status(self) -> Status:
        return self.matches.status

    def draw(self, image: ImageLike) -> np.ndarray:
        """As `image`, for another with image 1's pixels, such as the raw frame that image 1 was made from."""
        return resampled(image, self.points1, self.valid, self.size1)


@dataclass(frozen=True)
class Candidates:
    """Matches in original pixels that no geometry has checked."""

    points0: np.ndarray  # (N, 2)
    points1: np.ndarray  # (N, 2)
    confidence: np.ndarray  # (N,)
    sigma0: np.ndarray  # (N,) expected error in pixels of image 0
    sigma1: np.ndarray  # (N,) and of image 1

    def __len__(self) -> int:
        return len(self.points0)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Candidates":
        rows = np.arange(len(self))[chosen]
        return Candidates(*(column.take(rows, 0) for column in vars(self).values()))

    @classmethod
    def empty(cls) -> "Candidates":
        return cls(np.zeros((0, 2)), np.zeros((0, 2)), np.zeros(0), np.zeros(0), np.zeros(0))

    @classmethod
    def joined(cls, parts: list["Candidates"]) -> "Candidates":
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])})

    @property
    def strength(self) -> float:
        """The mean confidence: about 0.8 for an easy pair, and 0 for unrelated images."""
        return float(self.confidence.mean())

    def best_first(self) -> "Candidates":
        return self[np.argsort(-self.confidence)]

    def swapped(self) -> "Candidates":
        """The same matches, from image 1 to image 0."""
        return Candidates(self.points1, self.points0, self.confidence, self.sigma1, self.sigma0)
