"""Sets of image pairs with their truth: how they are stored, and the protocols that they are scored by."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.transforms import scaling
from coreMatch_ros.imaging.decode import read_image
from coreMatch_ros.imaging.view import Size, working_size
from coreMatch_ros.io.megadepth import read_scene_info
from coreMatch_ros.io.tables import read_rows, reading


@dataclass(frozen=True)
class Pair:
    """The truth is in the files' own pixels: one of a homography, a motion with cameras, or a disparity map."""

    files: tuple[Path, Path]
    homography: np.ndarray | None = None  # (3, 3) from image 0 to image 1
    motion: np.ndarray | None = None  # (4, 4) taking points from camera 0 to camera 1
    cameras: tuple[Camera, ...] = ()
    disparity: Path | None = None  # 16-bit PNG in 1/256 pixel; 0 is unknown

    @property
    def kind(self) -> str:
        return "homography" if self.homography is not None else "pose" if self.motion is not None else "disparity"


@dataclass(frozen=True)
class ScoringProtocol:
    """`size` gives, for a file's size and `max_pixels`, the size that every matcher gets and errors are measured at."""

    size: Callable[[Size, int], Size]
    estimator: Literal["poselib", "opencv"]
    pose_px: float = 1.0
    homography_px: float = 3.0
    top_matches: int | None = None
    settings: dict[str, int] = field(default_factory=dict)  # of CoReMatch, unless the user gives others


def short_side_480(size: Size, _: int) -> Size:
    return round(size[0] * 480 / min(size)), round(size[1] * 480 / min(size))


OWN = ScoringProtocol(working_size, "poselib")
# The published protocols, as LoFTR's evaluation and image-matching-toolbox run them.
MEGADEPTH = ScoringProtocol(lambda size, _: size, "opencv", pose_px=0.5, settings={"max_matches": 4096})
SCANNET = ScoringProtocol(lambda size, _: (640, 480), "opencv", pose_px=0.5, settings={"max_matches": 4096})
HPATCHES = ScoringProtocol(
    short_side_480, "opencv", homography_px=2.0, top_matches=1000, settings={"max_matches": 4096}
)

LIMITS = {"pose": (5, 10, 20), "homography": (3, 5, 10), "disparity": (0.5, 1, 2)}
UNITS = {"pose": "°", "homography": " px", "disparity": " px"}


@dataclass(frozen=True)
class PairSet:
    name: str
    pairs: list[Pair]
    protocol: ScoringProtocol

    @property
    def kind(self) -> str:
        return self.pairs[0].kind


# The eight large scenes that are left out of the usual 108.
HPATCHES_SKIPPED = {
    *("i_contruction", "i_crownnight", "i_dc", "i_pencils", "i_whitebuilding"),
    *("v_artisans", "v_astronautis", "v_talent"),
}


def matrix(values: Any, rows: int, columns: int) -> np.ndarray:
    array = np.array(values, float).reshape(rows, columns)
    if not np.isfinite(array).all():
        raise InputError("a matrix has a value that is missing or not finite")
    return array


def motion_of(rotation_then_translation: list[str]) -> np.ndarray:
    values = np.array(rotation_then_translation, float)
    if len(values) == 16:
        return matrix(values, 4, 4)
    return np.vstack([np.column_stack([matrix(values[:9], 3, 3), values[9:]]), [0, 0, 0, 1]])


def own_pairs(index: Path, _: Path) -> Iterator[Pair]:
    for number, entry in enumerate(json.loads(index.read_bytes()), 1):
        with reading(f"pair {number}"):
            files = index.parent / entry["a"], index.parent / entry["b"]
            if "H" in entry:
                yield Pair(files, homography=matrix(entry["H"], 3, 3))
            elif "disparity" in entry:
                yield Pair(files, disparity=index.parent / entry["disparity"])
            else:
                cameras = tuple(Camera(entry[f"K{x}"], entry.get(f"dist_{x}") or np.zeros(4)) for x in "ab")
                yield Pair(files, motion=matrix(entry["T_ab"], 4, 4), cameras=cameras)


def loftr_megadepth(index: Path, root: Path) -> Iterator[Pair]:
    images = next((path.parent for path in root.glob("*/Undistorted_SfM")), root)
    for (name,) in read_rows(index):
        scene = read_scene_info(index.parent / f"{name}.npz")
        for (first, second), *_ in scene["pair_infos"]:
            yield Pair(
                (images / scene["image_paths"][first], images / scene["image_paths"][second]),
                motion=scene["poses"][second] @ np.linalg.inv(scene["poses"][first]),
                cameras=tuple(Camera(matrix(scene["intrinsics"][view], 3, 3)) for view in (first, second)),
            )


def glue_factory_megadepth(index: Path, _: Path) -> Iterator[Pair]:
    views = {}
    for name, *fields in read_rows(index):  # pose from the world, then COLMAP's model, size and parameters
        if fields[12] not in ("PINHOLE", "SIMPLE_PINHOLE"):
            raise InputError(f"{name} has the camera model {fields[12]}, and the benchmark's images are undistorted")
        *focals, cx, cy = map(float, fields[15:])
        views[name] = motion_of(fields[:12]), Camera(np.array([[focals[0], 0, cx], [0, focals[-1], cy], [0, 0, 1]]))
    for first, second in read_rows(index.parent / "pairs.txt"):
        yield Pair(
            (index.parent / "images" / first, index.parent / "images" / second),
            motion=views[second][0] @ np.linalg.inv(views[first][0]),
            cameras=(views[first][1], views[second][1]),
        )


def loftr_scannet(index: Path, root: Path) -> Iterator[Pair]:
    scenes = next((path.parent for path in root.glob("*/scene????_??")), root)
    with np.load(index.parent / "test.npz") as test, np.load(index) as intrinsics:
        for (number, part, first, second), pose in zip(test["name"], test["rel_pose"], strict=True):
            scene = f"scene{number:04}_{part:02}"
            files = scenes / scene / "color" / f"{first}.jpg", scenes / scene / "color" / f"{second}.jpg"
            height, width = read_image(files[0]).shape
            camera = Camera(scaling(width / 640, height / 480) @ intrinsics[scene])  # they are given for 640x480
            yield Pair(files, motion=np.vstack([matrix(pose, 3, 4), [0, 0, 0, 1]]), cameras=(camera, camera))


def glue_factory_scannet(index: Path, _: Path) -> Iterator[Pair]:
    for first, second, *fields in read_rows(index):
        cameras = Camera(matrix(fields[:9], 3, 3)), Camera(matrix(fields[9:18], 3, 3))
        yield Pair((index.parent / first, index.parent / second), motion=motion_of(fields[18:]), cameras=cameras)


def hpatches(index: Path, _: Path) -> Iterator[Pair]:
    for scene in sorted(path.parent for path in index.parent.parent.glob("[iv]_*/H_1_2")):
        for other in range(2, 7) if scene.name not in HPATCHES_SKIPPED else ():
            homography = matrix(read_rows(scene / f"H_1_{other}"), 3, 3)
            yield Pair((scene / "1.ppm", scene / f"{other}.ppm"), homography=homography)


# The file that marks each layout, in the folder or one level down.
LAYOUTS: list[tuple[str, Callable[[Path, Path], Iterator[Pair]], ScoringProtocol]] = [
    ("megadepth_test_1500.txt", loftr_megadepth, MEGADEPTH),
    ("views.txt", glue_factory_megadepth, MEGADEPTH),
    ("intrinsics.npz", loftr_scannet, SCANNET),
    ("pairs_calibrated.txt", glue_factory_scannet, SCANNET),
    ("[iv]_*/H_1_2", hpatches, HPATCHES),
]
OWN_INDEXES = ("pairs.json", "stereo.json")


def read_set(
    name: str, index: Path, root: Path, reader: Callable[[Path, Path], Iterator[Pair]], protocol: ScoringProtocol
) -> PairSet:
    with reading(index):
        pairs = list(reader(index, root))
        if len({pair.kind for pair in pairs}) != 1:
            raise InputError("it must list at least one pair, and all with one kind of truth")
        for file in (file for pair in pairs for file in pair.files if not file.is_file()):
            raise InputError(f"the image {file} is missing")
    return PairSet(name, pairs, protocol)


def read_sets(source: Path) -> list[PairSet]:
    """The set that `source` is, or those that it holds. It may be a pair list in our own layout."""
    name = source.resolve().name
    if source.is_file():
        return [read_set(f"{source.resolve().parent.name}-{source.stem}", source, source.parent, own_pairs, OWN)]
    for marker in OWN_INDEXES:
        if (source / marker).exists():
            return [read_set(name, source / marker, source, own_pairs, OWN)]
    for marker, reader, protocol in LAYOUTS:
        for index in (*source.glob(marker), *source.glob(f"*/{marker}")):
            return [read_set(name, index, source, reader, protocol)]
    inner = sorted({index.parent for marker in OWN_INDEXES for index in source.glob(f"*/{marker}")})
    if not inner:
        markers = ", ".join([*OWN_INDEXES, *(marker for marker, *_ in LAYOUTS)])
        raise InputError(f"{source} is not a set of pairs: it has none of {markers}")
    return [found for folder in inner for found in read_sets(folder)]
