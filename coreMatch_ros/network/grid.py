"""Positions on feature grids. They stay float32 whatever the precision of the network."""

import torch
import torch.nn.functional as F
from torch import Tensor

from coreMatch_ros.network.constants import constant


@constant
def cell_centres(height: int, width: int, step: int, device: torch.device) -> Tensor:
    """(1, 2, height, width) centres of cells that are `step` pixels wide."""
    x = torch.arange(width, device=device).float().expand(height, width)
    y = torch.arange(height, device=device).float()[:, None].expand(height, width)
    return torch.stack([x, y])[None] * step + (step - 1) / 2


@constant
def to_unit_square(height: int, width: int, step: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """(2, 1, 1) the scale and offset that take pixels to the -1..1 of `grid_sample`."""
    one = torch.ones(1, 1, device=device)
    scale = torch.stack([one * (2 / (width * step)), one * (2 / (height * step))])
    return scale, scale / 2 - 1


def sample(grid: Tensor, points: Tensor, step: int, padding: str = "border") -> Tensor:
    """(B, C, h, w) float32 bilinear samples of `grid` (B, C, H, W), whose cells are `step` wide, at (B, 2, h, w)."""
    scale, offset = to_unit_square(grid.shape[2], grid.shape[3], step, grid.device)
    where = torch.addcmul(offset, points, scale).permute(0, 2, 3, 1)
    return F.grid_sample(grid.float(), where, padding_mode=padding, align_corners=False)
