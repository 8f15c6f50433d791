"""MegaDepth's pairs, with truth from its depth maps and poses."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import h5py
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, RandomSampler

from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.transforms import scaling, transform, translation
from coreMatch_ros.imaging.decode import read_image
from coreMatch_ros.imaging.view import grid_points, resize
from coreMatch_ros.io.megadepth import read_scene_info
from coreMatch_ros.io.tables import reading
from coreMatch_ros.tools.training.data.batch import Batch

TEST_SCENES = ("0015", "0022")  # MegaDepth-1500 is drawn from these
OVERLAP = (0.1, 0.7)
PAIRS_PER_FILE = 2000
DEPTH_AGREEMENT = 0.05
COLMAP_TO_OURS = translation(-0.5, -0.5)


class MegaDepth(Dataset):
    """`root` holds the images and depths, and a scene_info folder in LoFTR's or D2-Net's form."""

    def __init__(self, root: Path) -> None:
        self.root, self.size = root, (512, 512)
        self.pairs: list[tuple[tuple[Any, ...], ...]] = []
        rng = np.random.default_rng(0)
        for path in sorted(file for folder in root.glob("scene_info*") for file in folder.rglob("*.npz")):
            if not path.name.startswith(TEST_SCENES):
                with reading(path):
                    scene = read_scene_info(path)
                    views = list(
                        zip(*(scene[key] for key in ("image_paths", "depth_paths", "intrinsics", "poses")), strict=True)
                    )
                    self.pairs += [
                        (views[a], views[b]) for a, b in rng.permutation(listed_pairs(scene))[:PAIRS_PER_FILE]
                    ]
        if not self.pairs:
            raise InputError(f"{root} has no scene_info folder with pairs of training scenes")
        self[0]  # a missing download shows now, and not in a worker

    def __len__(self) -> int:
        return len(self.pairs)

    def _view(self, image_path: str, depth_path: str, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The image and depth, scaled and cropped to `size`, and their camera matrix."""
        image = read_image(self.root / image_path)
        with reading(self.root / depth_path), h5py.File(self.root / depth_path) as file:
            depth = np.array(file["depth"], np.float32)
        (width, height), stored = self.size, np.array(image.shape[::-1])
        scaled = np.ceil(stored * max(width / stored[0], height / stored[1])).astype(int)
        left, top = (int(torch.randint(spare + 1, ())) for spare in scaled - self.size)
        crop = np.s_[top : top + height, left : left + width]
        depth = cv2.resize(depth, scaled.tolist(), interpolation=cv2.INTER_NEAREST_EXACT)
        matrix = translation(-left, -top) @ scaling(*scaled / stored) @ COLMAP_TO_OURS @ matrix
        return resize(image, tuple(scaled.tolist()))[crop], depth[crop], matrix

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Images (2, H, W) uint8, and truth (4, H, W)."""
        first, second = self.pairs[index]
        (image0, depth0, matrix0), (image1, depth1, matrix1) = self._view(*first[:3]), self._view(*second[:3])
        motion, (width, height) = second[3] @ np.linalg.inv(first[3]), self.size
        rays = transform(np.linalg.inv(matrix0), grid_points(self.size, 1))
        points = (np.column_stack([rays, np.ones(len(rays))]) * depth0.reshape(-1, 1)) @ motion[:3, :3].T + motion[
            :3, 3
        ]
        target = transform(matrix1, points[:, :2] / np.maximum(points[:, 2:], 1e-6)).clip(
            -width - height, 2 * (width + height)
        )
        target, distance = target.reshape(height, width, 2).astype(np.float32), points[:, 2].reshape(height, width)
        inside = (distance > 0) & (target >= 0).all(2) & (target <= (width - 1, height - 1)).all(2)
        found = cv2.remap(depth1, target, None, cv2.INTER_NEAREST)
        known = (depth0 > 0) & (~inside | (found > 0))
        seen = known & inside & (np.abs(found - distance) < DEPTH_AGREEMENT * distance)
        return np.stack([image0, image1]), np.stack([*target.transpose(2, 0, 1), seen, known]).astype(np.float32)


def listed_pairs(scene: dict[str, Any]) -> np.ndarray:
    """(N, 2) indices of views."""
    if "pair_infos" in scene:
        return np.array([views for views, *_ in scene["pair_infos"]], int).reshape(-1, 2)
    present = np.array([None not in paths for paths in zip(scene["image_paths"], scene["depth_paths"], strict=True)])
    overlap = scene["overlap_matrix"] * present * present[:, None]
    return np.argwhere((overlap > OVERLAP[0]) & (overlap <= OVERLAP[1]))


def megadepth_batches(
    data: MegaDepth, batch: int, width: int, height: int, seed: int, device: torch.device
) -> Iterator[Batch]:
    data = copy.copy(data)  # streams of different sizes read it at the same time
    data.size, generator = (width, height), torch.Generator().manual_seed(seed)
    sampler = RandomSampler(data, True, 2**62, generator)
    for images, truth in DataLoader(
        data, batch, sampler=sampler, num_workers=8 * (device.type == "cuda"), generator=generator
    ):
        both = images.to(device).transpose(0, 1).flatten(0, 1)[:, None] / 255
        yield Batch.of(both, truth.to(device), torch.ones(batch, device=device))
