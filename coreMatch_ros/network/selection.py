"""Chooses the cells to refine."""

import torch
import torch.nn.functional as F
from torch import Tensor

from coreMatch_ros.imaging.view import CELL

CONFIDENT = 0.3
BLOCKS = (2, 4, 8)  # sides in cells
ENOUGH_TEXTURED = 150  # good cells, with which plain ones are not needed


def ranked_corners(logit: Tensor, usable: Tensor, textured: Tensor) -> Tensor:
    """(h * w, 2) top-left pixels of all cells, in the order to refine them. The inputs are (1, 1, h, w).

    The most confident cells bunch up, which is bad for geometry. So confident cells that are the best of a large block
    come first, then those that are the best of a smaller one: any number taken from the front is spread out.

    The network carries a surface on across the sky, with confidence. So plain cells come last, unless the scene has
    too little else.
    """
    height, width = logit.shape[2:]
    confidence = torch.where(usable, logit.sigmoid(), -1.0)
    has_enough = (textured & (confidence > CONFIDENT)).sum() >= ENOUGH_TEXTURED
    confidence = torch.where(usable & ~textured & has_enough, confidence - 1, confidence)
    confident = confidence > CONFIDENT
    priority = confidence
    for side in BLOCKS:
        block_best = F.interpolate(F.max_pool2d(confidence, side, ceil_mode=True), scale_factor=float(side))
        priority = priority + (confident & (confidence == block_best[..., :height, :width]))
    cells = priority.flatten().argsort(descending=True)
    return torch.stack([cells % width, cells // width], 1).float() * CELL
