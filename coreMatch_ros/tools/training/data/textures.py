"""Photographs, and aligned visible and thermal pairs, as mip chains for the ray tracer."""

import zipfile
import zlib
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from coreMatch_ros.errors import InputError
from coreMatch_ros.imaging.decode import decode_compressed
from coreMatch_ros.imaging.grey import to_grey
from coreMatch_ros.io.files import SUFFIXES
from coreMatch_ros.io.tables import reading
from coreMatch_ros.tools.training.data.sky import find_sky
from coreMatch_ros.tools.training.scenes.columns import LEVELS, SIDE

MAX_TEXTURES = 10000  # of each kind; a texture takes 1.4 MB on the device
Entry = Path | zipfile.Path


class Atlas(NamedTuple):
    """The photographs, then the visible images, then the thermal ones. Alpha is 0 in the sky, and 255 elsewhere."""

    texels: Tensor  # (photos + 2 * thermal_pairs, T) int32 RGBA
    photos: int
    skyless: int  # of the photographs have no sky, and they come first
    thermal_pairs: int


def mip_chain(image: np.ndarray, sky: np.ndarray) -> Tensor:
    """(T,) a BGR or grey image and its sky. A large one is reduced and a small one mirrored, to fill the square."""
    image = cv2.cvtColor(image, cv2.COLOR_BGR2RGBA if image.ndim == 3 else cv2.COLOR_GRAY2RGBA)
    image[..., 3] = cv2.resize(~sky * np.uint8(255), image.shape[1::-1])
    scale = min(1, SIDE / min(image.shape[:2]))
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)[:SIDE, :SIDE]
    dy, dx = SIDE - image.shape[0], SIDE - image.shape[1]
    levels = [cv2.copyMakeBorder(image, dy // 2, dy - dy // 2, dx // 2, dx - dx // 2, cv2.BORDER_REFLECT)]
    for _ in range(LEVELS - 1):
        levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return torch.from_numpy(np.concatenate([level.reshape(-1, 4) for level in levels]).view(np.int32)[:, 0])


def entries(source: Path) -> list[Entry]:
    """The images in a folder or a zip file, and in the zip files of a folder."""
    found: list[Entry] = []
    for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
        if path.suffix.lower() == ".zip":
            archive = zipfile.ZipFile(path)
            found += [zipfile.Path(archive, name) for name in sorted(archive.namelist())]
        else:
            found.append(path)
    return [x for x in found if PurePosixPath(x.name).suffix.lower() in SUFFIXES and not x.name.startswith(".")]


def read_photo(entry: Entry) -> np.ndarray:
    """uint8: (H, W, 3) BGR, or (H, W) for an image that had more than 8 bits."""
    with reading(str(entry)):
        data = entry.read_bytes()
        grey = decode_compressed(data)  # which also checks it
        if grey.dtype != np.uint8:
            return to_grey(grey)
        return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)


def photo_texture(photo: Entry | np.ndarray) -> tuple[Tensor, bool]:
    """Its mip chain, and whether it has a sky."""
    image = photo if isinstance(photo, np.ndarray) else read_photo(photo)
    sky = find_sky(image)
    return mip_chain(image, sky), bool(sky.any())


def pair_textures(pair: dict[str, Entry]) -> tuple[Tensor, Tensor]:
    """The visible and the thermal mip chain. The sky is cold and dark in the second, so the first finds it for both."""
    visible = read_photo(pair["vis"])
    sky = find_sky(visible)
    return mip_chain(visible, sky), mip_chain(read_photo(pair["ir"]), sky)


def photos_and_pairs(sources: list[Path]) -> tuple[list[Entry], list[dict[str, Entry]]]:
    """Images of one name in folders vis/ and ir/ are an aligned pair. All others are photographs."""
    photos: list[Entry] = []
    pairs: dict[str, dict[str, Entry]] = {}
    for entry in (entry for source in sources for entry in entries(source)):
        path = PurePosixPath(str(entry))
        if path.parent.name in ("vis", "ir"):
            pairs.setdefault(str(path.parent.parent / path.stem), {})[path.parent.name] = entry
        else:
            photos.append(entry)
    for name, pair in pairs.items():
        if len(pair) != 2:
            raise InputError(
                f"{next(iter(pair.values()))} has no partner in {'vis' if 'ir' in pair else 'ir'}/ ({name})"
            )
    return photos, [pairs[name] for name in sorted(pairs, key=lambda name: zlib.crc32(Path(name).name.encode()))]


def load_atlas(sources: list[Path], frames: list[np.ndarray], device: torch.device) -> Atlas:
    """The `frames` join the sources' photographs."""
    files, pairs = photos_and_pairs(sources)
    photos: list[Entry | np.ndarray] = [*frames, *files]
    kept = pairs[:MAX_TEXTURES]
    photos = [photos[index] for index in np.random.default_rng(0).permutation(len(photos))[:MAX_TEXTURES]]
    photos = photos or [pair["vis"] for pair in kept]
    if not photos:
        raise InputError(f"there are no images in {', '.join(map(str, sources))}")
    return filled_atlas(photos, kept, device)


def filled_atlas(photos: list[Entry | np.ndarray], pairs: list[dict[str, Entry]], device: torch.device) -> Atlas:
    length = sum((SIDE >> level) ** 2 for level in range(LEVELS))
    texels = torch.empty(len(photos) + 2 * len(pairs), length, dtype=torch.int32, device=device)
    free_rows, skyless = deque(range(len(photos))), 0
    with ThreadPoolExecutor(8) as pool:
        for chain, has_sky in pool.map(photo_texture, photos):
            texels[free_rows.pop() if has_sky else free_rows.popleft()] = chain
            skyless += not has_sky
        for row, (visible, thermal) in enumerate(pool.map(pair_textures, pairs), len(photos)):
            texels[row], texels[row + len(pairs)] = visible, thermal
    return Atlas(texels, len(photos), skyless, len(pairs))
