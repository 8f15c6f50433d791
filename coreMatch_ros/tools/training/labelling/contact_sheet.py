"""Draws a sample of the labels for visual inspection."""

from pathlib import Path

import cv2
import numpy as np
import torch

from coreMatch_ros.network.grid import cell_centres, sample
from coreMatch_ros.tools.training.data.image_store import LABEL_STRIDE, ImageStore
from coreMatch_ros.tools.training.labelling.labels import LABEL_SCALE, Labels

TILE_SIDE, MAX_PAIR_COUNT, COLUMN_COUNT = 256, 24, 2


def write_contact_sheet(path: Path, store: ImageStore, labels: Labels) -> None:
    """Each pair has three tiles: image 0, image 1 warped onto it where the label is valid, and image 1."""
    indices = np.random.default_rng(0).permutation(len(labels.pairs))[:MAX_PAIR_COUNT]
    shown = labels.select(torch.from_numpy(indices).to(store.device))
    scale = store.side / TILE_SIDE
    pixels = (cell_centres(TILE_SIDE, TILE_SIDE, 1, store.device) * scale).expand(len(indices), -1, -1, -1)
    targets = sample(shown.targets, pixels, LABEL_STRIDE) / LABEL_SCALE
    scales = torch.full((len(indices),), 1 / scale, device=store.device)
    views = ((shown.pairs[:, 0], pixels), (shown.pairs[:, 1], targets), (shown.pairs[:, 1], pixels))
    tiles = [torch.mul(*store.sample_images(image_indices, points, scales)) for image_indices, points in views]
    tiles[1] *= sample(shown.valid, pixels, LABEL_STRIDE) > 0.5
    strips = (torch.cat(tiles, 3)[:, 0] * 255).byte().cpu().numpy()
    strips = np.pad(strips, ((0, -len(strips) % COLUMN_COUNT), (0, 8), (0, 24)), constant_values=255)
    sheet = np.vstack([np.hstack(row) for row in strips.reshape(-1, COLUMN_COUNT, *strips.shape[1:])])
    path.write_bytes(cv2.imencode(".jpg", sheet)[1].tobytes())
