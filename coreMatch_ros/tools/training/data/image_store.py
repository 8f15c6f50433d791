"""Real grey images on the device, and the resampling that labelling and training share."""

import hashlib
from collections.abc import Sequence
from typing import Literal, NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from coreMatch_ros.network.grid import cell_centres, sample

MAX_SIDE = 768
LABEL_STRIDE = 8  # stored pixels per cell of a label map or a sky mask
SceneType = Literal["landmarks", "recordings", "webcams"]


class Scene(NamedTuple):
    """Images that may overlap each other."""

    type: SceneType
    images: list[np.ndarray]  # (H, W) uint8
    sky_masks: list[np.ndarray]  # (H, W) bool for each image, or an empty list if there is no sky


def transform_points(homographies: Tensor, points: Tensor) -> Tensor:
    """Applies (B, 3, 3) to (B, 2, h, w) elementwise, because a TF32 matrix product would round the coordinates."""
    columns = homographies[..., None, None]
    mapped = columns[:, :, 0] * points[:, :1] + columns[:, :, 1] * points[:, 1:] + columns[:, :, 2]
    return mapped[:, :2] / mapped[:, 2:].clamp(min=1e-3)


def is_in_bounds(points: Tensor, sizes: Tensor) -> Tensor:
    """(B, 1, h, w) bool, for points (B, 2, h, w) and widths and heights (B, 2)."""
    return ((points >= 0) & (points <= sizes[..., None, None] - 1)).all(1, keepdim=True)


def resize_to_fit(image: np.ndarray) -> np.ndarray:
    """Reduces the long side to at most MAX_SIDE."""
    scale = min(1, MAX_SIDE / max(image.shape))
    size = max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


class ImageStore:
    """Every image is in the top-left corner of a square of `side` pixels, so that any subset is one tensor."""

    def __init__(self, scenes: Sequence[Scene], device: torch.device) -> None:
        self.device = device
        self.scene_indices = np.repeat(np.arange(len(scenes)), [len(scene.images) for scene in scenes])  # (N,)
        self.scene_types = np.array([scene.type for scene in scenes])[self.scene_indices]  # (N,)
        images = [resize_to_fit(image) for scene in scenes for image in scene.images]
        self.side = -(-max(max(image.shape) for image in images) // 32) * 32
        self.sizes = torch.tensor([image.shape[::-1] for image in images], dtype=torch.float32, device=device)
        self.pixels = torch.empty(len(images), 1, self.side, self.side, dtype=torch.uint8, device=device)
        checksum = hashlib.sha256(repr((self.scene_indices.tolist(), self.scene_types.tolist())).encode())
        for index, image in enumerate(images):
            self.pixels[index, 0] = torch.from_numpy(self._pad(image))
            checksum.update(image.tobytes())
        self.checksum = checksum.hexdigest()

        cell_count = self.side // LABEL_STRIDE
        sky = np.zeros((len(images), 1, cell_count, cell_count), np.uint8)
        first_index = 0
        for scene in scenes:
            for index, mask in enumerate(scene.sky_masks, first_index):
                padded = self._pad(resize_to_fit(mask * np.uint8(255)))
                sky[index, 0] = cv2.resize(padded, (cell_count, cell_count), interpolation=cv2.INTER_AREA)
            first_index += len(scene.images)
        self.sky = torch.from_numpy(sky > 127).to(device)  # (N, 1, side / 8, side / 8)
        self.label_cells = cell_centres(cell_count, cell_count, LABEL_STRIDE, device)  # (1, 2, side / 8, side / 8)

    def _pad(self, image: np.ndarray) -> np.ndarray:
        height, width = image.shape
        return cv2.copyMakeBorder(image, 0, self.side - height, 0, self.side - width, cv2.BORDER_REPLICATE)

    def get_scene_members(self, *scene_types: SceneType) -> list[np.ndarray]:
        """The image indices of each scene of those types."""
        scenes = np.unique(self.scene_indices[np.isin(self.scene_types, scene_types)])
        return [np.flatnonzero(self.scene_indices == scene) for scene in scenes]

    def sample_images(self, indices: Tensor, points: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """Trilinear samples (B, 1, h, w) in 0..1 at `points` (B, 2, h, w), and whether each is inside its image.

        `scale` (B,) is output pixels per stored pixel.
        """
        images = self.pixels[indices] / 255
        blend = (-scale.log2() - 0.15).clamp(0, 1).view(-1, 1, 1, 1)
        samples = torch.lerp(sample(images, points, 1), sample(F.avg_pool2d(images, 2), points, 2), blend)
        return samples, is_in_bounds(points, self.sizes[indices])
