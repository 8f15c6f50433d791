"""Runs the label model on batches of stored images, and keeps the cells that pass every check."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coreMatch_ros.network.fusion import for_inference
from coreMatch_ros.network.global_match import initial_field
from coreMatch_ros.network.grid import cell_centres, sample
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.network.update import start_state
from coreMatch_ros.tools.training.data.batch import fill_padding
from coreMatch_ros.tools.training.data.image_store import LABEL_STRIDE, ImageStore, is_in_bounds, transform_points
from coreMatch_ros.tools.training.labelling.checks import compute_gradient_correlation, find_epipolar_inliers

FLOW_STRIDE = 8
MAX_CYCLE_ERROR_PX, MIN_CONFIDENCE = 2.0, 0.05
MIN_CORRELATION, STRONG_CORRELATION = 0.2, 0.4
MIN_INLIER_RATIO = 0.65
RETRIEVAL_SIDE = 192


class MatchedPairs(NamedTuple):
    """The label maps are of all forward directions, then all backward directions."""

    targets: Tensor  # (2B, 2, h, w) stored pixels of the other image
    valid: Tensor  # (2B, 1, h, w) bool
    score: Tensor  # (B,) the ratio of strongly correlated inliers to all cells; 0 without one epipolar geometry
    coverage: Tensor  # (B,) the ratio of inliers to cells that are neither padding nor sky


def swap_views(tensor: Tensor) -> Tensor:
    return tensor.roll(len(tensor) // 2, 0)


def average_views(mask: Tensor) -> Tensor:
    """(B,) the mean of (2B, 1, h, w) over each pair."""
    return mask.float().mean((1, 2, 3)).view(2, -1).mean(0)


class Teacher:
    """A frozen copy of `network`, which matches square inputs of `side` pixels."""

    def __init__(self, network: CoReMatch, store: ImageStore, side: int) -> None:
        self._store, self.side = store, side
        self._dtype = torch.float16 if store.device.type == "cuda" else torch.float32
        self._network = for_inference(network, store.device, self._dtype)

    def get_fitting_transforms(self, indices: Tensor, side: int) -> Tensor:
        """(B, 3, 3) from the pixels of an input of `side` pixels to those of each image, which just fits in it."""
        scale = self._store.sizes[indices].amax(1) / side
        return torch.diag_embed(torch.stack([scale, scale, torch.ones_like(scale)], 1))

    def _warp_images(self, indices: Tensor, to_stored: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
        """Images (B, 1, side, side), their statistics (B, 2, 1, 1), and (B, 1, side / 8, side / 8) usable cells."""
        pixels, cells = (cell_centres(side // step, side // step, step, indices.device) for step in (1, FLOW_STRIDE))
        determinant = to_stored[:, 0, 0] * to_stored[:, 1, 1] - to_stored[:, 0, 1] * to_stored[:, 1, 0]
        points = transform_points(to_stored, pixels)
        images, inside = self._store.sample_images(indices, points, determinant.abs().rsqrt())
        sky = sample(self._store.sky[indices], transform_points(to_stored, cells), LABEL_STRIDE)
        return *fill_padding(images, inside), (F.avg_pool2d(inside.float(), FLOW_STRIDE) > 0.99) & (sky < 0.5)

    def describe_images(self, indices: Tensor) -> Tensor:
        """(B, 256) retrieval descriptors: the encoder's features, averaged over the usable cells."""
        to_stored = self.get_fitting_transforms(indices, RETRIEVAL_SIDE)
        images, statistics, usable = self._warp_images(indices, to_stored, RETRIEVAL_SIDE)
        features = self._network.encoder(images, *statistics.split(1, 1))[2].float()
        weights = F.avg_pool2d(usable.float(), 2)
        return (features * weights).sum((2, 3)) / weights.sum((2, 3)).clamp(min=1)

    def _compute_flow(self, images: Tensor, statistics: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
        """Flow (2B, 2, h, w) and confidence (2B, 1, h, w) in both directions."""
        network = self._network
        features, descriptors = network.matcher(*network.encoder(images, *statistics.split(1, 1))[1:])
        hidden, flow, logit = start_state(*initial_field(descriptors, swap_views(descriptors)), self._dtype)
        for _ in range(iterations):
            hidden, flow, logit = network.update(features, swap_views(features), hidden, flow, logit)
        return flow.nan_to_num(0, 0, 0), logit.sigmoid()

    def match_pairs(self, indices: Tensor, to_stored: Tensor, iterations: int) -> MatchedPairs:
        """`indices` (2B,) are all images 0, then all images 1. `to_stored` (2B, 3, 3) maps input pixels to theirs."""
        side, store, pair_count = self.side, self._store, len(indices) // 2
        images, statistics, usable = self._warp_images(indices, to_stored, side)
        flow, confidence = self._compute_flow(images, statistics, iterations)
        cells = cell_centres(side // FLOW_STRIDE, side // FLOW_STRIDE, FLOW_STRIDE, flow.device)
        target = cells + flow

        halved = F.avg_pool2d(images, 2)
        pixels = cell_centres(side // 2, side // 2, 2, flow.device).expand(len(flow), -1, -1, -1)
        warped = sample(swap_views(halved), pixels + sample(flow, pixels, FLOW_STRIDE), 2)
        correlation = compute_gradient_correlation(halved, warped)
        cycle_error = (flow + sample(swap_views(flow), target, FLOW_STRIDE)).norm(dim=1, keepdim=True)
        candidates = usable & (sample(swap_views(usable), target, FLOW_STRIDE, "zeros") > 0.5)
        candidates &= (cycle_error < MAX_CYCLE_ERROR_PX) & (correlation > MIN_CORRELATION)
        candidates &= confidence > MIN_CONFIDENCE

        sources = cells.flatten(2).mT.expand(pair_count, -1, -1)
        forward, backward = target.flatten(2).mT.chunk(2)
        points0, points1 = torch.cat([sources, backward], 1), torch.cat([forward, sources], 1)
        inliers = find_epipolar_inliers(points0, points1, torch.cat(candidates.flatten(1).chunk(2), 1), side)
        inliers = torch.cat(inliers.chunk(2, 1)).view_as(candidates)
        is_consistent = average_views(inliers) > MIN_INLIER_RATIO * average_views(candidates)

        label_cells = store.label_cells
        in_input = transform_points(torch.linalg.inv_ex(to_stored)[0], label_cells)
        return MatchedPairs(
            transform_points(swap_views(to_stored), in_input + sample(flow, in_input, FLOW_STRIDE)),
            (sample(inliers, in_input, FLOW_STRIDE, "zeros") > 0.6) & is_in_bounds(label_cells, store.sizes[indices]),
            average_views(inliers & (correlation > STRONG_CORRELATION)) * is_consistent,
            average_views(inliers) / average_views(usable).clamp(min=1e-6),
        )
