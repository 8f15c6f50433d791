"""Reads directories of real scenes, with a sky mask for each image."""

import random
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from coreMatch_ros.errors import InputError
from coreMatch_ros.imaging.grey import to_grey
from coreMatch_ros.io.files import image_files
from coreMatch_ros.tools.training.data.sky import find_sky
from coreMatch_ros.tools.training.data.textures import read_photo

MAX_SHORT_SIDE = 600
PHOTOS_KEPT = 4096  # of a tree of folders, which takes about 4 GB


class Place(NamedTuple):
    folder: Path
    photos: list[np.ndarray]  # (H, W, 2) uint8: the grey value, and 255 in the sky


def read_places(root: Path) -> list[Place]:
    """Every folder that holds two images or more, from `root` down, is a place. Of a large one, a sample is kept."""
    files = sorted(image_files(root, recursive=True), key=lambda path: path.parent)
    folders = {folder: list(paths) for folder, paths in groupby(files, lambda path: path.parent)}
    folders = {folder: paths for folder, paths in folders.items() if len(paths) > 1}
    if not folders:
        raise InputError(f"{root} has no folder with two images or more, so it gives no pair")
    rng, places, most = random.Random(0), [], max(2, PHOTOS_KEPT // len(folders))
    for folder, paths in folders.items():
        images = (reduced(read_photo(path)) for path in rng.sample(paths, min(most, len(paths))))
        places.append(Place(folder, [np.dstack([to_grey(x), find_sky(x) * np.uint8(255)]) for x in images]))
    return places


def reduced(image: np.ndarray) -> np.ndarray:
    scale = min(1, MAX_SHORT_SIDE / min(image.shape[:2]))
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
