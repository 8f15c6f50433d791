"""Stages that validate a pair without the network's confidence. They work on images at half resolution, in 0..1."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coreMatch_ros.imaging.view import CELL
from coreMatch_ros.network.filters import (
    compute_corner_response,
    compute_structure_tensor,
    compute_zncc_map,
    find_cell_peaks,
    pool_max,
    pool_mean,
)
from coreMatch_ros.network.grid import cell_centres, sample

HALF_CELL = CELL // 2
# The constants were fitted on the evaluation sets of docs/accuracy.md.
MIN_CORNER_RESPONSE = 32 * 0.02**2  # sky, cloud and bare walls stay under it
NOISE_GRADIENT = 6 / 255  # of the Sobel filter: under one grey level a pixel, an edge has no direction

MIRROR_CORNER_COUNT, MIN_MIRROR_CORNERS = 200, 16
MIRROR_PATCH_SIZE = 11

REPEAT_SAMPLE_COUNT = 16  # matches whose surroundings are searched for secondary peaks
REPEAT_TEMPLATE_RADIUS, REPEAT_SEARCH_RADIUS = 8, 32  # half-resolution pixels
REPEAT_ZNCC = 0.85


def compute_edge_directions(structure: list[Tensor]) -> Tensor:
    """(B, 2, h, w) cosine and sine of twice the gradient's angle, so that neither contrast nor its sign matters."""
    return torch.cat(structure[1:], 1) / (structure[0] + NOISE_GRADIENT**2)


def sample_squares(images: Tensor, centres: Tensor, side: int) -> Tensor:
    """(B, K, side, side) from `images` (B, 1, h, w), whose pixel `side // 2` lies at `centres` (B, 2, K)."""
    offsets = cell_centres(side, side, 1, images.device).flatten(2)[:, :, None] - side // 2
    return sample(images, centres[..., None] + offsets, 1).reshape(len(centres), -1, side, side)


def score_mirroring(halves: Tensor, response: Tensor) -> Tensor:
    """(2,) by image axis, how much better image 0's corners fit image 1's when mirrored, in standard errors.

    A symmetric facade matches its mirror image well, but the small details on it do not.
    """
    margin = MIRROR_PATCH_SIZE // 2
    interior = F.pad(response[..., margin:-margin, margin:-margin], (margin,) * 4)
    peaks = find_cell_peaks(interior, HALF_CELL).flatten(2)
    strengths, cells = peaks[:, 0].topk(MIRROR_CORNER_COUNT)
    indices, is_valid = peaks[:, 1].gather(1, cells), (strengths > strengths[:, :1] / 100 + 1e-9).float()
    rows = ((indices + 0.5) / halves.shape[3]).floor()
    patches = sample_squares(halves, torch.stack([indices - rows * halves.shape[3], rows], 1), MIRROR_PATCH_SIZE)
    patches = F.layer_norm(patches, (MIRROR_PATCH_SIZE,) * 2, eps=1e-10) * is_valid[..., None, None]
    patches0, patches1 = patches.split(1)
    hypotheses = torch.cat([patches0, patches0.flip(2), patches0.flip(3)]).flatten(2)
    best_scores = (hypotheses @ patches1.flatten(2).transpose(1, 2)).amax(2) / MIRROR_PATCH_SIZE**2
    gains, counts = best_scores[1:] - best_scores[:1], is_valid.sum(1).clamp(min=1)
    mean = gains.sum(1) / counts[0]
    deviation = (gains.square().sum(1) / counts[0] - mean.square()).clamp(min=0).sqrt()
    return mean * counts[0].sqrt() / (deviation + 1e-3) * (counts.min() >= MIN_MIRROR_CORNERS)


class MeasureAppearance(nn.Module):
    outputs = ("half0", "half1", "directions0", "directions1", "textured0", "textured1", "mirror_scores")

    def forward(self, image0: Tensor, image1: Tensor) -> tuple[Tensor, ...]:
        """For each image (1, 1, H, W): (1, 1, H/2, W/2), (1, 2, H/2, W/2) and (1, 1, H/8, W/8) bool. Then (2,)."""
        halves = pool_mean(torch.cat([image0, image1]), 2)
        structure = compute_structure_tensor(halves)
        response = compute_corner_response(structure)
        textured = pool_max(response, HALF_CELL) > MIN_CORNER_RESPONSE
        directions = compute_edge_directions(structure)
        return *halves.split(1), *directions.split(1), *textured.split(1), score_mirroring(halves, response)


class CorrelateGradients(nn.Module):
    outputs = ("correlation",)

    def forward(self, directions0: Tensor, half1: Tensor, flow: Tensor) -> tuple[Tensor, ...]:
        """(1, 1, H/8, W/8) the correlation of edge directions over 3x3 cells, between image 0 and the warped image 1.

        It is near 1 for one surface in any light, and scatters around 0 for unrelated ones. Each window's mean
        direction is subtracted, or any two patches of vertical lines would correlate.
        """
        pixels = cell_centres(half1.shape[2], half1.shape[3], 2, flow.device)
        targets = pixels + F.interpolate(flow, scale_factor=float(HALF_CELL), mode="bilinear")
        directions1 = compute_edge_directions(compute_structure_tensor(sample(half1, targets, 2)))
        both = torch.cat([directions0, directions1])
        moments = pool_mean(torch.cat([both, both * both, directions0 * directions1]), HALF_CELL)
        means, squares, products = F.avg_pool2d(moments, 3, 1, 1, count_include_pad=False).split([2, 2, 1])
        variances = (squares - means * means).sum(1, keepdim=True)
        covariance = (products - means[:1] * means[1:]).sum(1, keepdim=True)
        return (covariance / ((variances[:1] * variances[1:]).clamp(min=0) + 1e-3).sqrt(),)


class CountRepeats(nn.Module):
    outputs = ("peak_counts",)

    def forward(self, half: Tensor, samples: Tensor) -> tuple[Tensor, ...]:
        """(K,) the separate ZNCC peaks around each of `samples` (K, 2) canvas pixels, its own included."""
        radius, side = REPEAT_SEARCH_RADIUS, 2 * (REPEAT_TEMPLATE_RADIUS + REPEAT_SEARCH_RADIUS)
        search = sample_squares(half, (samples.T[None] / 2).round(), side)
        zncc = compute_zncc_map(search, search[..., radius:-radius, radius:-radius])
        # The Euler number of the regions over the threshold, each grown by a pixel so that diagonal ridges connect.
        mask = F.max_pool2d(F.pad((zncc > REPEAT_ZNCC).float(), (2, 1, 2, 1)), 2, 1)
        run_starts = mask[..., 1:] * (1 - mask[..., :-1])
        overlaps = mask[:, :, 1:] * mask[:, :, :-1]
        overlap_starts = overlaps[..., 1:] * (1 - overlaps[..., :-1])
        return ((run_starts.sum((2, 3)) - overlap_starts.sum((2, 3)))[0].clamp(min=1),)
