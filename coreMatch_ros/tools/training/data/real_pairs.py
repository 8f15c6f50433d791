"""Samples labelled real pairs under random views and lighting, on the device."""

import math
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from coreMatch_ros.network.grid import cell_centres, sample
from coreMatch_ros.tools.training.data.batch import Batch, camera_model
from coreMatch_ros.tools.training.data.image_store import LABEL_STRIDE, ImageStore, is_in_bounds, transform_points
from coreMatch_ros.tools.training.labelling.labels import LABEL_SCALE, Labels

UNRELATED_PROBABILITY = 0.03  # of landmark pairs: image 1 is from another scene
HIGH_COVERAGE = 0.65
SCENE_SIZE_EXPONENT = 0.85  # a scene's sampling weight is its image count to this power


def compute_sampling_weights(store: ImageStore, labels: Labels) -> np.ndarray:
    """(P,) unnormalised. Pre-aligned pairs weigh more, and pairs with HIGH_COVERAGE less."""
    sources = labels.pairs[:, 0].cpu().numpy()
    scenes = store.scene_indices[sources]
    weights = np.where(labels.coverage.cpu().numpy() > HIGH_COVERAGE, 0.5, 1.0)
    weights *= np.where(labels.is_prealigned.cpu().numpy(), 1.5, 1.0)
    image_counts = np.bincount(store.scene_indices[np.unique(sources)])
    return weights * image_counts[scenes] ** SCENE_SIZE_EXPONENT / np.bincount(scenes, weights)[scenes]


def make_rotations(angles: Tensor) -> Tensor:
    """(B, 2, 2) from radians (B,)."""
    return torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(-1, 2, 2)


def draw_views(sizes: Tensor, anchors: Tensor, width: int, height: int) -> tuple[Tensor, Tensor]:
    """Homographies (2B, 3, 3) from output pixels to stored pixels, and (2B,) output pixels per stored pixel.

    Each view is near its anchor (2B, 2), in an image of `sizes` (2B, 2). Both views of a pair are flipped or neither.
    """
    count, device = len(sizes), sizes.device
    output_size = torch.tensor([width, height], device=device)

    def draw_uniform(low: float = 0.0, high: float = 1.0) -> Tensor:
        return low + (high - low) * torch.rand(count, device=device)

    zoom = torch.where(draw_uniform() < 0.55, draw_uniform(-0.2, 0.12), draw_uniform(0.1, 1.0)).exp()
    scale = ((width * height / sizes.prod(1)).sqrt() * zoom).clamp(max=1.5)
    half_extent = output_size / 2 / scale[:, None]
    centre = anchors + half_extent * 0.8 * (2 * torch.rand_like(anchors) - 1)
    opposite = sizes - half_extent
    centre = centre.clamp(torch.minimum(half_extent, opposite), torch.maximum(half_extent, opposite))

    roll_type = draw_uniform()
    roll = torch.randn(count, device=device) * torch.where(roll_type < 0.2, 0.25, 0.04)
    roll = torch.where(roll_type < 0.04, draw_uniform(-1.6, 1.6), roll)
    anisotropy = (draw_uniform(-1, 1) * torch.where(draw_uniform() < 0.07, 0.5, 0.06)).exp()
    axes = make_rotations(draw_uniform(0, math.pi) * (draw_uniform() < 0.5))
    stretch = axes @ torch.diag_embed(torch.stack([anisotropy, 1 / anisotropy], 1)) @ axes.mT
    linear = make_rotations(roll) @ stretch / scale[:, None, None]
    linear[:, :, 0] *= torch.where(draw_uniform()[: count // 2] < 0.3, -1, 1).repeat(2)[:, None]

    tilt = (2 * torch.rand_like(anchors) - 1) * (draw_uniform() < 0.25)[:, None] * 0.45 / output_size
    last_row = torch.cat([tilt, 1 - (tilt * output_size / 2).sum(1, keepdim=True)], 1)[:, None]
    centred = torch.cat([linear, -(linear * output_size / 2).sum(2, keepdim=True)], 2)
    return torch.cat([centred + centre[..., None] * last_row, last_row], 1), scale


def relight_images(images: Tensor) -> Tensor:
    """Applies uneven lighting to 30% of (N, 1, H, W), and a non-monotonic intensity map to 4.5%."""
    count, device = len(images), images.device
    noise = F.interpolate(torch.randn(count, 1, 7, 9, device=device), images.shape[2:], mode="bilinear")
    choice, strength, hardness, frequency = torch.rand(4, count, 1, 1, 1, device=device)
    shadows = (noise * 30 * hardness**3).clamp(-0.6, 0.6)
    gain = (0.35 * strength * (choice < 0.3) * (noise - 0.7 + shadows)).exp()
    remapped = 0.45 + 0.35 * ((2 + 4 * frequency) * images + 6.3 * hardness + 1.2 * noise).cos()
    return torch.where(choice > 0.955, remapped, images * gain)


def generate_real_batches(
    store: ImageStore, labels: Labels, weights: np.ndarray, pair_count: int, width: int, height: int
) -> Iterator[tuple[Batch, Tensor]]:
    """Pairs drawn by `weights` (P,), and (2B, 1, H, W) which pixels are inside their source images.

    Unlabelled cells are unknown, except the sky and the padding, which have no match.
    """
    device = store.device
    probabilities = torch.from_numpy(weights).float().to(device)
    scenes = torch.from_numpy(store.scene_indices).to(device)
    is_landmark = torch.from_numpy(store.scene_types == "landmarks").to(device)
    cells = store.label_cells[0].flatten(1).T
    pixels, output_size = cell_centres(height, width, 1, device), torch.tensor([[width, height]], device=device)
    while True:
        drawn = labels.select(torch.multinomial(probabilities, pair_count, replacement=True))
        (indices0, indices1), targets = drawn.pairs.T, drawn.targets / LABEL_SCALE
        others = indices0.roll(1)
        is_unrelated = torch.rand(pair_count, device=device) < UNRELATED_PROBABILITY
        is_unrelated &= is_landmark[indices0] & (scenes[others] != scenes[indices0])
        indices = torch.cat([indices0, torch.where(is_unrelated, others, indices1)])

        anchor_cells = (torch.rand(drawn.valid.shape, device=device) * drawn.valid).flatten(1).argmax(1)
        anchors1 = targets.flatten(2)[torch.arange(pair_count, device=device), :, anchor_cells]
        to_stored, scale = draw_views(store.sizes[indices], torch.cat([cells[anchor_cells], anchors1]), width, height)
        points = transform_points(to_stored, pixels)
        images, inside = store.sample_images(indices, points, scale)

        maps = sample(torch.cat([targets, drawn.valid, store.sky[indices0]], 1), points[:pair_count], LABEL_STRIDE)
        to_output1 = torch.linalg.inv_ex(to_stored[pair_count:].double())[0].float()
        target = transform_points(to_output1, maps[:, :2]).clamp(-2 * width, 3 * width)
        is_unrelated, inside0 = is_unrelated.view(-1, 1, 1, 1), inside[:pair_count]
        is_labelled = (maps[:, 2:3] > 0.5) & inside0
        seen = is_labelled & is_in_bounds(target, output_size) & ~is_unrelated
        known = is_labelled | is_unrelated | ~inside0 | (maps[:, 3:] > 0.8)

        images = camera_model(relight_images(images), (torch.rand(pair_count, device=device) < 0.5).float())
        yield Batch.of(images, torch.cat([target, seen, known], 1), torch.zeros(pair_count, device=device)), inside
