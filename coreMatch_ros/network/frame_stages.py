"""The tracker's dense stages, for one image. None of them has weights."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coreMatch_ros.imaging.view import CELL
from coreMatch_ros.network.filters import (
    compute_corner_response,
    compute_structure_tensor,
    find_cell_peaks,
    smooth_image,
)

HOT_PIXEL_MARGIN = 6  # grey levels
TEXTURE_BLOCK_PX = 4  # canvas pixels that are averaged before contrast is measured
TEXTURE_WINDOW_BLOCKS = 5
STRIPE_SCALE = 3.0  # grey levels: a step between blocks that is this far from its column's has half the weight


class RemoveHotPixels(nn.Module):
    outputs = ("cleaned",)

    def forward(self, grey: Tensor) -> tuple[Tensor, ...]:
        """(1, 1, H, W) uint8. No lens lights one pixel far above its neighbours, while those stay level."""
        padded = F.pad(grey.float(), (1, 1, 1, 1), mode="reflect")
        left, middle, right = padded[..., :-2], padded[..., 1:-1], padded[..., 2:]
        extremes = []
        for choose in (torch.maximum, torch.minimum):
            beside = choose(left, right)
            row = choose(beside, middle)
            extremes.append(choose(choose(row[:, :, :-2], row[:, :, 2:]), beside[:, :, 1:-1]))
        (brightest, darkest), centre = extremes, grey.float()
        is_hot = centre - brightest > brightest - darkest + HOT_PIXEL_MARGIN
        return (torch.where(is_hot, (brightest + darkest) / 2, centre).to(torch.uint8),)


class MakePlanes(nn.Module):
    outputs = ("planes",)

    def forward(self, canvas: Tensor) -> tuple[Tensor, ...]:
        """(2, 1, H, W) float32 in grey levels: the (1, 1, H, W) uint8 `canvas` and its smoothed copy."""
        image = canvas.float()
        return (torch.cat([image, smooth_image(image)]),)


class DetectCorners(nn.Module):
    outputs = ("peaks",)

    def forward(self, plane: Tensor) -> tuple[Tensor, ...]:
        """(1, 2, H/8, W/8) each cell's strongest corner in a (1, 1, H, W) plane, as `find_cell_peaks` gives it."""
        return (find_cell_peaks(compute_corner_response(compute_structure_tensor(plane)), CELL),)


def remove_stripes(blocks: Tensor) -> Tensor:
    """(1, 1, h, w) less each column's offset, which is a robust mean of its steps from the previous column."""
    steps = F.pad(blocks[..., 1:] - blocks[..., :-1], (1, 0))
    common = torch.zeros_like(steps[:, :, :1])
    for _ in range(3):
        weights = ((steps - common).square() + STRIPE_SCALE**2).reciprocal()
        common = (steps * weights).sum(2, keepdim=True) / weights.sum(2, keepdim=True)
    return blocks - common.cumsum(3)


class MeasureTexture(nn.Module):
    outputs = ("variance",)

    def forward(self, plane: Tensor) -> tuple[Tensor, ...]:
        """(1, 1, H/8, W/8) the variance of block means around each cell, without a sensor's stripes."""
        blocks = remove_stripes(F.avg_pool2d(plane, TEXTURE_BLOCK_PX))
        blocks = remove_stripes(blocks.transpose(2, 3)).transpose(2, 3)
        blocks = blocks - blocks.mean()
        side, stride = TEXTURE_WINDOW_BLOCKS, CELL // TEXTURE_BLOCK_PX
        moments = F.avg_pool2d(torch.cat([blocks, blocks * blocks]), side, stride, side // 2, count_include_pad=False)
        return (moments[1:] - moments[:1].square(),)
