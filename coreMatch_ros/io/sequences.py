"""Image sequences with calibration and true poses, in the layouts of the public odometry sets."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.calibration import read_calibration
from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.transforms import from_quaternion, interpolate_poses
from coreMatch_ros.io.files import image_files
from coreMatch_ros.io.numeric_tables import (
    parse_decimal,
    parse_nanoseconds,
    read_image_list,
    read_numbers,
    read_timed_poses,
)
from coreMatch_ros.io.tables import read_rows, reading

# The TUM RGB-D benchmark's published calibrations: fx, fy, cx, cy and OpenCV distortion.
TUM_CAMERAS = {
    "1": ((517.3, 516.5, 318.6, 255.3), (0.2624, -0.9531, -0.0054, 0.0026, 1.1633)),
    "2": ((520.9, 521.0, 325.1, 249.7), (0.2312, -0.7849, -0.0033, -0.0001, 0.9172)),
    "3": ((535.4, 539.2, 320.1, 247.6), (0, 0, 0, 0, 0)),
}
TARTANAIR_INTRINSICS, TARTANAIR_BASELINE, TARTANAIR_HZ = (320, 320, 320, 240), 0.25, 10
NED_FROM_CAMERA = np.array([[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]], float)


@dataclass(frozen=True)
class ImageSequence:
    cameras: list[Camera]
    stamps: np.ndarray  # (N,) seconds
    files: list[tuple[Path, ...]]  # for each frame, one for each camera
    truth: np.ndarray | None  # (N, 4, 4) camera 0 to world; NaN where it is not known
    missing_calibration: str | None = None  # why `cameras` lacks some or all of the cameras

    def every(self, step: int, start: int = 0) -> "ImageSequence":
        chosen = slice(start, None, step)
        return ImageSequence(
            self.cameras, self.stamps[chosen], self.files[chosen], None if self.truth is None else self.truth[chosen]
        )

    def mono(self) -> "ImageSequence":
        return replace(self, cameras=self.cameras[:1], files=[files[:1] for files in self.files])


def pinhole(intrinsics: tuple[float, ...] | np.ndarray, distortion: object = (0, 0, 0, 0), x: float = 0.0) -> Camera:
    """A camera `x` to the right of the rig's origin."""
    fx, fy, cx, cy = intrinsics
    from_rig = np.eye(4)
    from_rig[0, 3] = -x
    return Camera(np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), np.array(distortion), from_rig=from_rig)


def own_layout(folder: Path) -> ImageSequence:
    content = json.loads((folder / "sequence.json").read_bytes())
    parts = [(content, np.eye(4))]
    if right := content.get("right"):
        parts.append((right, np.array(right["T_lr"])))
    cameras = [Camera(part["K"], part.get("dist") or np.zeros(4), from_rig=pose) for part, pose in parts]
    frames = content["frames"]
    files = [tuple(folder / frame[key] for key in ("file", "right")[: len(cameras)]) for frame in frames]
    truth = np.array([frame["T_wc"] for frame in frames]) if "T_wc" in frames[0] else None
    return ImageSequence(cameras, np.array([frame["stamp"] for frame in frames], float), files, truth)


def list_euroc_images(sensor: Path) -> dict[int, Path]:
    """By timestamp in nanoseconds. Without data.csv, the file names are the timestamps."""
    if (sensor / "data.csv").exists():
        names = read_image_list(sensor / "data.csv", parse_nanoseconds, allow_extra=True)
        return {stamp: sensor / "data" / name for stamp, name in names.items()}
    with reading(f"{sensor.name} has no data.csv, so its images' names must be timestamps"):
        return {parse_nanoseconds(file.stem): file for file in image_files(sensor / "data")}


def euroc(folder: Path) -> ImageSequence:
    root = folder / "mav0" if (folder / "mav0").is_dir() else folder
    sensors = [sensor for sensor in (root / "cam0", root / "cam1") if sensor.is_dir()]
    listed = list(map(list_euroc_images, sensors))
    if not (shared := sorted(set.intersection(*map(set, listed)))):
        raise InputError(f"cam0 and cam1 share no timestamp: they start at {min(listed[0])} and {min(listed[1])}")
    stamps, files = np.array(shared) / 1e9, [tuple(images[stamp] for images in listed) for stamp in shared]
    cameras: list[Camera] = []
    for sensor in sensors:
        if not (sensor / "sensor.yaml").exists():
            return ImageSequence(cameras, stamps, files, None, f"{sensor.name}/sensor.yaml is missing")
        cameras += read_calibration(sensor / "sensor.yaml")
    truth = None
    if (path := root / "state_groundtruth_estimate0" / "data.csv").exists():
        table = read_timed_poses(path, allow_extra=True)  # nanoseconds, position, then a quaternion with w first
        assert cameras[0].from_rig is not None  # from the body
        to_body = np.linalg.inv(cameras[0].from_rig)
        truth = interpolate_poses(table[:, 0] / 1e9, table[:, [1, 2, 3, 5, 6, 7, 4]], stamps) @ to_body
    return ImageSequence(cameras, stamps, files, truth)


def tum(folder: Path) -> ImageSequence:
    names = read_image_list(folder / "rgb.txt", lambda field: float(parse_decimal(field)), allow_extra=True)
    files: list[tuple[Path, ...]] = [(folder / names[stamp],) for stamp in sorted(names)]
    stamps, truth = np.array(sorted(names)), None
    if not (named := re.search(r"(?:freiburg|fr)([123])", folder.resolve().name)):
        reason = "the folder's name does not say which camera it is from: freiburg1, freiburg2 or freiburg3"
        return ImageSequence([], stamps, files, None, reason)
    if (folder / "groundtruth.txt").exists():
        table = read_timed_poses(folder / "groundtruth.txt")
        truth = interpolate_poses(table[:, 0], table[:, 1:8], stamps)
    return ImageSequence([pinhole(*TUM_CAMERAS[named[1]])], stamps, files, truth)


def kitti(folder: Path) -> ImageSequence:
    with reading("calib.txt"):
        rows = [row for row in read_rows(folder / "calib.txt") if re.fullmatch(r"P\d:", row[0])]
        projections = {row[0]: np.array(row[1:], float).reshape(3, 4) for row in rows}
    grey_or_colour = (0, 1) if (folder / "image_0").is_dir() else (2, 3)
    present = [index for index in grey_or_colour if (folder / f"image_{index}").is_dir()]
    matrices = [projections[f"P{index}:"] for index in present]
    cameras = [pinhole(p[[0, 1, 0, 1], [0, 1, 2, 2]], x=-p[0, 3] / p[0, 0]) for p in matrices]
    stamps, truth = read_numbers(folder / "times.txt", 1)[:, 0], None
    for path in (folder / "poses.txt", folder.resolve().parent.parent / "poses" / f"{folder.resolve().name}.txt"):
        if path.exists():  # of camera 0, which the colour cameras are beside
            truth = np.array([[*row, 0, 0, 0, 1] for row in read_numbers(path, 12)]).reshape(-1, 4, 4)
            truth[:, :3, 3] -= truth[:, :3, 0] * matrices[0][0, 3] / matrices[0][0, 0]
    files = [tuple(folder / f"image_{index}" / f"{frame:06}.png" for index in present) for frame in range(len(stamps))]
    return ImageSequence(cameras, stamps, files, truth)


def tartanair(folder: Path) -> ImageSequence:
    sides = [side for side in ("left", "right") if any((folder / f"image_{side}").glob("*.png"))]
    # By name, so that a missing file does not shift the rest.
    names = sorted({x.stem.removesuffix(f"_{side}") for side in sides for x in folder.glob(f"image_{side}/*.png")})
    files = [tuple(folder / f"image_{side}" / f"{name}_{side}.png" for side in sides) for name in names]
    cameras = [pinhole(TARTANAIR_INTRINSICS, x=index * TARTANAIR_BASELINE) for index in range(len(sides))]
    truth = None
    if (folder / "pose_left.txt").exists():
        truth = from_quaternion(read_numbers(folder / "pose_left.txt", 7)) @ NED_FROM_CAMERA
    return ImageSequence(cameras, np.arange(len(files)) / TARTANAIR_HZ, files, truth)


# What marks each layout.
LAYOUTS: dict[str, Callable[[Path], ImageSequence]] = {
    "sequence.json": own_layout,
    "mav0/cam0": euroc,
    "cam0/data.csv": euroc,
    "rgb.txt": tum,
    "calib.txt": kitti,
    "image_left": tartanair,
}


def is_sequence(folder: Path) -> bool:
    return any((folder / marker).exists() for marker in LAYOUTS)


def read_sequence(folder: Path, require_calibration: bool = True) -> ImageSequence:
    for marker, reader in LAYOUTS.items():
        if (folder / marker).exists():
            with reading(folder):
                sequence = reader(folder)
                if not sequence.files or not sequence.files[0]:
                    raise InputError("it has no images")
                if not np.isfinite(sequence.stamps).all():
                    raise InputError("it has a timestamp that is not finite")
                if require_calibration and sequence.missing_calibration:
                    raise InputError(sequence.missing_calibration)
                if sequence.truth is not None and len(sequence.truth) != len(sequence.files):
                    raise InputError(f"it has {len(sequence.files)} frames, but {len(sequence.truth)} poses")
                return sequence
    raise InputError(f"{folder} is not a sequence: it has none of {', '.join(LAYOUTS)}")
