"""A camera: pixels to normalised rays and back, and where it sits in its rig."""

from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.lenses import Lens, make_lens
from coreMatch_ros.geometry.transforms import inverse, scaling

UNIT_CAMERA = {"model": "PINHOLE", "width": 0, "height": 0, "params": [1, 1, 0, 0]}  # for PoseLib to work on rays
LEAST_SCALING = 0.05  # a size that is nearer than this to the calibrated one is a crop or padding
CENTRED = 0.1  # of an image's side: how far a principal point commonly lies from the middle


@dataclass(frozen=True, eq=False)
class Camera:
    """A ray is the (x, y) of a point at z = 1, with x right, y down and z forward."""

    matrix: np.ndarray  # (3, 3), as the model's calibrators state it
    distortion: np.ndarray = field(default_factory=lambda: np.zeros(5))
    model: str = "plumb_bob"
    size: tuple[int, int] | None = None  # width and height of the images that it describes
    from_rig: np.ndarray | None = None  # (4, 4) from a frame that the cameras of a rig share
    from_imu: np.ndarray | None = None  # (4, 4)
    imu_time_shift: float = 0.0  # seconds: IMU time = camera time + this
    name: str = ""  # in its calibration file
    topic: str = ""  # of its images, if the file states it
    imu_topic: str = ""
    rig_frame: str = ""  # names the frame of `from_rig`, so that poses from unrelated sources are not combined
    side_known: bool = True  # false if `from_rig` has the baseline's length, but perhaps not its sign
    lens: Lens = field(init=False, repr=False)

    def __post_init__(self) -> None:
        matrix, distortion = np.array(self.matrix, float), np.array(self.distortion, float).ravel()
        if matrix.shape != (3, 3) or not (np.isfinite(matrix).all() and np.isfinite(distortion).all()):
            raise InputError("a camera needs a 3x3 matrix and distortion coefficients that are all finite")
        if min(matrix[0, 0], matrix[1, 1]) <= 0 or matrix[1, 0] or matrix[2].tolist() != [0, 0, 1]:
            raise InputError(f"the camera matrix must be [fx s cx; 0 fy cy; 0 0 1] with fx, fy > 0: {matrix.tolist()}")
        object.__setattr__(self, "matrix", matrix)
        object.__setattr__(self, "distortion", distortion)
        object.__setattr__(self, "lens", make_lens(self.model, distortion))

    @property
    def focal(self) -> float:
        """Pixels to a unit of ray, on the axis."""
        return float(self.lens.gain * (self.matrix[0, 0] + self.matrix[1, 1])) / 2

    @property
    def pinhole_matrix(self) -> np.ndarray:
        """(3, 3) of the pinhole camera that agrees with this one on the axis. Only omni and double_sphere differ."""
        return self.matrix * [self.lens.gain, self.lens.gain, 1]

    def check_size(self, size: tuple[int, int]) -> None:
        """Refuses any size but its own. `fitted` gives the camera of another."""
        if self.size and tuple(self.size) != tuple(size):
            raise InputError(size_mismatch(self.size, size))

    def fitted(self, size: tuple[int, int]) -> "Camera":
        """The camera of images of this width and height, which must be its own or scaled evenly from them."""
        if not self.size or tuple(self.size) == tuple(size):
            return self
        return scaled(self, tuple(size))

    def project(self, rays: np.ndarray) -> np.ndarray:
        """(N, 2) pixels of (N, 2) rays."""
        if not len(rays):
            return np.zeros((0, 2))
        return self.lens.bend(np.asarray(rays, float)) @ self.matrix[:2, :2].T + self.matrix[:2, 2]

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """(N, 2) rays of (N, 2) pixels; NaN where the model does not invert, and from 90 degrees off the axis."""
        points = (np.asarray(pixels, float) - self.matrix[:2, 2]) @ inverse(self.matrix[:2, :2]).T
        with np.errstate(all="ignore"):
            return self.lens.unbend(points) if len(points) else points


def size_mismatch(calibrated: tuple[int, int], size: tuple[int, int]) -> str:
    return "the calibration is for {}x{} images, but the image is {}x{}".format(*calibrated, *size)


@lru_cache(maxsize=16)  # a stream asks at every frame
def scaled(camera: Camera, size: tuple[int, int]) -> Camera:
    assert camera.size
    (width, height), (new_width, new_height) = camera.size, size
    same_shape = abs(new_width * height - new_height * width) < max(*camera.size, *size)  # but for rounding one side
    if not same_shape or abs(new_width / width - 1) < LEAST_SCALING:
        raise InputError(f"{size_mismatch(camera.size, size)}, which is not an even scaling of it")
    off_centre, off_new_centre = (np.abs(camera.matrix[:2, 2] / sides - 0.5).max() for sides in (camera.size, size))
    if off_new_centre < CENTRED and off_centre > 2 * CENTRED:
        raise InputError(
            f"{size_mismatch(camera.size, size)}. Its matrix looks scaled already: if so, state the image's size in it"
        )
    return replace(camera, matrix=scaling(new_width / width, new_height / height) @ camera.matrix, size=size)


def relative_pose(camera0: Camera | None, camera1: Camera | None) -> np.ndarray | None:
    """(4, 4) taking points from camera 0 to camera 1, if the calibration sets the two apart.

    Where it leaves the side open, camera 1 is taken to be on the right.
    """
    if camera0 is None or camera1 is None:
        return None
    one_frame = len({camera0.rig_frame, camera1.rig_frame} - {""}) < 2
    if one_frame and camera0.from_rig is not None and camera1.from_rig is not None:
        pose = camera1.from_rig @ inverse(camera0.from_rig)
    elif camera0.from_imu is not None and camera1.from_imu is not None:
        pose = camera1.from_imu @ inverse(camera0.from_imu)
    else:
        return None
    if side_is_assumed(camera0, camera1) and pose[0, 3] > 0:
        pose[:3, 3] *= -1
    return pose if np.linalg.norm(pose[:3, 3]) > 1e-9 else None


def side_is_assumed(camera0: Camera, camera1: Camera) -> bool:
    """If so, images that show camera 1 on the left contradict only our guess, and not the calibration."""
    return not (camera0.side_known and camera1.side_known)


def on_measured_side(camera0: Camera, camera1: Camera, translation: np.ndarray) -> tuple[Camera, Camera]:
    """The cameras with an assumed side settled by the (3,) translation of a measured `relative_pose`, of any length.

    Cameras whose calibration states the side come back as they are.
    """
    pose = relative_pose(camera0, camera1)
    if pose is None or camera0.from_rig is None or not side_is_assumed(camera0, camera1):
        return camera0, camera1
    if pose[:3, 3] @ translation < 0:
        pose[:3, 3] *= -1
    return replace(camera0, side_known=True), replace(camera1, from_rig=pose @ camera0.from_rig, side_known=True)
