"""Adds false correspondences to some pairs: sensor artifacts that are fixed to the camera, and mirror images."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from coreMatch_ros.network.grid import sample
from coreMatch_ros.tools.training.data import marks
from coreMatch_ros.tools.training.data.batch import Batch, in_8_bits
from coreMatch_ros.tools.training.recipe import Recipe

BANK_SIZE = 96  # of each type of artifact, which the host draws once


def mirror_pairs(batch: Batch, probability: float) -> Batch:
    """Flips image 1 of some pairs, which then have no match. Their targets follow the flip, as a wrong prior would."""
    (images0, images1), (x, y, seen, known) = batch.images.chunk(2), batch.truth.split(1, 1)
    is_mirrored = torch.rand(len(x), 1, 1, 1, device=x.device) < probability
    images = torch.cat([images0, torch.where(is_mirrored, images1.flip(3), images1)])
    x = torch.where(is_mirrored, images.shape[3] - 1 - x, x)
    truth = torch.cat([x, y, seen.masked_fill(is_mirrored, 0), known.masked_fill(is_mirrored, 1)], 1)
    return batch._replace(images=images, truth=truth)


def compute_contrast(pairs: Tensor) -> Tensor:
    """(B, 1, 1, 1) the lower standard deviation of each of (2, B, 1, H, W), to which artifacts are scaled."""
    return pairs.std((3, 4), keepdim=True).amin(0)


class SensorArtifacts:
    """An artifact is identical in both images of its pair. The host draws every choice, so no device value is read."""

    def __init__(self, recipe: Recipe, width: int, height: int, device: torch.device, seed: int) -> None:
        self._recipe, self._device, self._rng = recipe, device, np.random.default_rng(seed)

        def create_bank(draw: Callable[[int, int, np.random.Generator], np.ndarray], probability: float) -> Tensor:
            bank = [draw(width, height, self._rng) for _ in range(BANK_SIZE if probability else 0)]
            return torch.from_numpy(np.array(bank, np.float32)).to(device)

        self._dots = create_bank(marks.projector_dots, recipe.dots_share)  # (K, H, W)
        self._patterns = create_bank(marks.sensor_pattern, recipe.pattern_share)  # (K, H, W)
        self._overlays = create_bank(marks.overlay, recipe.overlay_share)  # (K, 2, H, W)

    def _draw_indices(self, pair_count: int, probability: float) -> Tensor:
        return torch.from_numpy(np.flatnonzero(self._rng.random(pair_count) < probability)).to(self._device)

    def _draw_from_bank(self, bank: Tensor, count: int) -> Tensor:
        return bank[torch.randint(BANK_SIZE, (count,), device=self._device)]

    def _draw_uniform(self, low: float, high: float, count: int) -> Tensor:
        return low + (high - low) * torch.rand(count, 1, 1, 1, device=self._device)

    def apply(self, batch: Batch) -> Batch:
        """Returns a copy of `batch`, whose padding must not have been filled yet."""
        recipe, pair_count = self._recipe, len(batch.truth)
        images, truth = batch.images.unflatten(0, (2, -1)).clone(), batch.truth.clone()
        if count := len(indices := self._draw_indices(pair_count, recipe.dots_share)):
            dots = self._draw_uniform(0.15, 0.6, count) * self._draw_from_bank(self._dots, count)[:, None]
            images[:, indices] = images[:, indices] * self._draw_uniform(0.25, 1, count) + dots
        if count := len(indices := self._draw_indices(pair_count, recipe.ghost_share)):
            # A thermal camera subtracts the scene that it was calibrated on: here another pair's, upside down.
            pairs, ghosts = images[:, indices], images[0, indices - 1].flip(2, 3)
            ghosts = (ghosts - ghosts.mean((2, 3), keepdim=True)) / (ghosts.std((2, 3), keepdim=True) + 1e-3)
            mean, strength = pairs.mean((3, 4), keepdim=True), self._draw_uniform(0.15, 1, count)
            ghosts = ghosts * compute_contrast(pairs) * strength
            images[:, indices] = mean + (pairs - mean - ghosts) / (1 + strength**2).sqrt()
        if count := len(indices := self._draw_indices(pair_count, recipe.pattern_share)):
            pairs = images[:, indices]
            images[:, indices] = pairs + compute_contrast(pairs) * self._draw_from_bank(self._patterns, count)[:, None]
        if count := len(indices := self._draw_indices(pair_count, recipe.overlay_share)):
            grey, opacity = self._draw_from_bank(self._overlays, count).split(1, 1)
            images[:, indices] = images[:, indices] * (1 - opacity) + grey
            target, seen, known = truth[indices].split([2, 1, 1], 1)
            is_covered = opacity > 0
            seen = seen.masked_fill(is_covered | (sample(opacity, target, 1) > 0), 0)
            truth[indices] = torch.cat([target, seen, known.masked_fill(is_covered, 1)], 1)
        return Batch.of(in_8_bits(images.flatten(0, 1)), truth, batch.exact)
