"""The files of COLMAP and hloc: which pairs to match, and the keypoints and matches of those pairs."""

import sqlite3
from contextlib import closing
from itertools import combinations
from pathlib import Path

import h5py
import numpy as np
import pycolmap

from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.io.tables import read_lines, reading, split_fields
from coreMatch_ros.tools.sfm.keypoints import Keypoints, PairMatches

MAX_EXHAUSTIVE = 100
PIXEL_CENTRE = 0.5  # COLMAP's top-left pixel has its centre here, and ours at 0
APPLICATION_ID = int.from_bytes(b"CoRe", "big")  # SQLite's field for the program that wrote a database
MIN_OUTPUT_BYTES = 2**20  # covers an empty COLMAP database and its log
ENTRY_BYTES = 4096  # overhead of an image or a pair: a SQLite page, or half of the HDF5 metadata
MAX_SKEW_PX = 0.1  # at the top of the image


def all_pairs(count: int, neighbours: int | None) -> list[tuple[int, int]]:
    if neighbours:
        return [
            (first, second) for first in range(count) for second in range(first + 1, min(count, first + neighbours + 1))
        ]
    if count > MAX_EXHAUSTIVE:
        raise InputError(f"{count} images are too many to match in every pair: pass --neighbours or --pairs")
    return list(combinations(range(count), 2))


def normalise_name(name: str) -> str:
    return name.strip('"').replace("\\", "/").removeprefix("./")


def read_pairs(path: Path, names: list[str]) -> list[tuple[int, int]]:
    """Two image names to a line, as COLMAP and hloc list them. A pair counts once, in either order."""
    index, pairs = {name: number for number, name in enumerate(names)}, set()
    with reading(path):
        for line_number, line in read_lines(path):
            # An image's name may contain a comma or a semicolon, and may start with #.
            fields = list(map(normalise_name, line.split()))
            if len(fields) != 2 or not all(name in index for name in fields):
                fields = [normalise_name(name) for field in split_fields(line) for name in field.split()]
            if not fields or (line.startswith("#") and fields[0] not in index):
                continue
            if len(fields) != 2:
                raise InputError(f"line {line_number} must name two images, with a space between them: {line!r}")
            for name in fields:
                if name not in index:
                    raise InputError(f"line {line_number}: {name!r} is not one of the folder's images")
            pairs.add((min(index[name] for name in fields), max(index[name] for name in fields)))
        if not (different := sorted(pair for pair in pairs if pair[0] != pair[1])):
            raise InputError("it lists no pair of different images")
    return different


def reader_options(camera: Camera) -> pycolmap.ImageReaderOptions:
    (fx, skew, cx), (_, fy, cy), _ = camera.matrix
    if camera.model not in ("plumb_bob", "rational_polynomial", "equidistant"):
        raise InputError(f"the {camera.model} camera model cannot be written for COLMAP: use --format hloc")
    if abs(skew * cy / fy) > MAX_SKEW_PX:
        raise InputError(f"COLMAP has no camera model with a skew, and the calibration's is {skew:g}")
    distortion = np.pad(camera.distortion, (0, 8))
    if distortion[8:].any():
        raise InputError("COLMAP has no camera model for thin-prism or tilt coefficients")
    if camera.model == "equidistant":
        model, count = "OPENCV_FISHEYE", 4
    elif distortion[4:].any():
        model, count = "FULL_OPENCV", 8
    elif distortion.any():
        model, count = "OPENCV", 4
    else:
        model, count = "PINHOLE", 0
    parameters = fx, fy, cx + PIXEL_CENTRE, cy + PIXEL_CENTRE, *distortion[:count]
    return pycolmap.ImageReaderOptions(camera_model=model, camera_params=",".join(map(str, map(float, parameters))))


def check_for_colmap(files: list[Path], cameras: list[Camera | None]) -> None:
    """Refuses now what COLMAP would refuse only after the matching. `cameras` has each file's."""
    for file in {file.suffix.lower(): file for file in files}.values():
        if pycolmap.Bitmap.read(file, False) is None:
            raise InputError(f"COLMAP cannot read the image {file}")
    if first := cameras[0]:
        reader_options(first)
        for file, camera in zip(files, cameras, strict=True):
            if camera and camera.size != first.size:
                raise InputError(f"{file} is not the size of {files[0]}, so one calibration cannot hold for both")


def written_by_sfm(path: Path) -> bool:
    """Whether this is an earlier result. COLMAP and hloc use the same names, and may add descriptors to ours."""
    try:
        if path.suffix == ".db":
            with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as database:
                query = "SELECT application_id, EXISTS (SELECT 1 FROM descriptors) FROM pragma_application_id"
                return bool(database.execute(query).fetchone() == (APPLICATION_ID, False))
        with h5py.File(path.with_name("features.h5")) as features:
            kinds = set()
            features.visititems(lambda name, x: kinds.add(Path(name).name) if isinstance(x, h5py.Dataset) else None)
        return path.is_file() and kinds == {"keypoints", "image_size"}
    except (sqlite3.Error, OSError):
        return False


def estimate_output_bytes(found: list[Keypoints], pairs: dict[tuple[int, int], PairMatches]) -> int:
    """An estimate for either format. COLMAP stores each match twice, and everything again in its write-ahead log."""
    keypoint_bytes = sum(8 * len(image.points) + ENTRY_BYTES for image in found)
    return MIN_OUTPUT_BYTES + 2 * (keypoint_bytes + sum(16 * len(pair.rows) + ENTRY_BYTES for pair in pairs.values()))


def write_colmap(
    path: Path,
    folder: Path,
    names: list[str],
    found: list[Keypoints],
    pairs: dict[tuple[int, int], PairMatches],
    camera: Camera | None,
) -> None:
    """A database that is ready for mapping."""
    pycolmap.Database.open(path).close()
    if camera:
        pycolmap.import_images(path, folder, pycolmap.CameraMode.SINGLE, names, reader_options(camera))
    else:
        pycolmap.import_images(path, folder, pycolmap.CameraMode.AUTO, names)
    with pycolmap.Database.open(path) as database:
        ids = {image.name: image.image_id for image in database.read_all_images()}
        for name, keypoints in zip(names, found, strict=True):
            if name not in ids:
                raise InputError(f"COLMAP cannot read the image {name}")
            database.write_keypoints(ids[name], (keypoints.points + PIXEL_CENTRE).astype(np.float32))
        for (first, second), matches in pairs.items():
            database.write_matches(ids[names[first]], ids[names[second]], matches.rows.astype(np.uint32))
    # The mapper reads only verified matches. verify_matches would skip the pairs whose first name starts with #.
    pycolmap.geometric_verification(path)
    with closing(sqlite3.connect(path.absolute())) as connection:
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")


def write_hloc(
    folder: Path, names: list[str], found: list[Keypoints], pairs: dict[tuple[int, int], PairMatches]
) -> None:
    with h5py.File(folder / "features.h5", "w") as features:
        for name, keypoints in zip(names, found, strict=True):
            features[f"{name}/keypoints"] = keypoints.points.astype(np.float32)  # hloc adds COLMAP's half pixel itself
            features[f"{name}/image_size"] = keypoints.size
    with h5py.File(folder / "matches.h5", "w") as matches:
        for (first, second), pair in pairs.items():
            partner = np.full(len(found[first].points), -1, np.int32)
            score = np.zeros(len(found[first].points), np.float16)
            partner[pair.rows[:, 0]], score[pair.rows[:, 0]] = pair.rows[:, 1], pair.confidence
            group = matches.create_group("/".join(names[index].replace("/", "-") for index in (first, second)))
            # Compressed, because hloc wants a row for every keypoint, and most are of other pairs.
            group.create_dataset("matches0", data=partner, compression="gzip")
            group.create_dataset("matching_scores0", data=score, compression="gzip")
    (folder / "pairs.txt").write_text("".join(f"{names[first]} {names[second]}\n" for first, second in pairs), "utf-8")
