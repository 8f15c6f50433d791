"""Global initialisation: every 1/16 cell of image 0 against every cell of image 1."""

import torch
from torch import Tensor, nn

from coreMatch_ros.imaging.view import GLOBAL_CELL
from coreMatch_ros.network.constants import constant
from coreMatch_ros.network.grid import cell_centres
from coreMatch_ros.network.layers import add_doubled, conv_block, length
from coreMatch_ros.network.transformer import DeepAggregatedTransformer, TransformerShape

GLOBAL_TRANSFORMER = TransformerShape(inputs=256, outputs=256, dim=256, depth=10, patch=2, cross=True)
SCORE_SCALE = 24  # scores are cosines times this, so their exponentials fit float32 with no shifting
SCORES_AT_ONCE = 2**22


class GlobalMatcher(nn.Module):
    """Conditions both images' features on each other."""

    def __init__(self) -> None:
        super().__init__()
        self.transformer: nn.Module = DeepAggregatedTransformer(*GLOBAL_TRANSFORMER)
        self.mix = conv_block(256, 192)
        self.describe = nn.Conv2d(192, 128, 1)
        self.lift = nn.Conv2d(192, 128, 1, bias=False)
        self.coarse = nn.Sequential(conv_block(128, 128), nn.Conv2d(128, 96, 1))

    def forward(self, eighth: Tensor, sixteenth: Tensor, stretch: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
        """The batch holds all images 0, then all images 1.

        Returns features (2B, 96, H/8, W/8) and unit descriptors (2B, 128, H/16, W/16).
        """
        mixed = self.mix(sixteenth + self.transformer(sixteenth, stretch))
        descriptors = self.describe(mixed)
        return self.field_features(eighth, mixed), (descriptors / length(descriptors, 1)).to(descriptors.dtype)

    def alone(self, eighth: Tensor, sixteenth: Tensor) -> Tensor:
        """Features (B, 96, H/8, W/8) without the transformer: enough to correct a good prior, and cacheable."""
        return self.field_features(eighth, self.mix(sixteenth))

    def field_features(self, eighth: Tensor, mixed: Tensor) -> Tensor:
        return self.coarse(add_doubled(eighth, self.lift(mixed), shuffle=False))


def match_scores(descriptors0: Tensor, descriptors1: Tensor) -> Tensor:
    """(B, N0, N1) float32 scores of descriptors (B, 128, ...)."""
    return ((descriptors0.flatten(2).transpose(1, 2) * SCORE_SCALE) @ descriptors1.flatten(2)).float()


def initial_field(descriptors0: Tensor, descriptors1: Tensor) -> tuple[Tensor, Tensor]:
    """Displacement (B, 2, h, w) and certainty (B, 1, h, w) of each cell, from descriptors (B, 128, h, w).

    Scores are quadratic in pixels, so large images are scored a band of cells at a time, twice.
    """
    height, width = descriptors0.shape[2:]
    cells = int(height * width)
    if cells**2 <= SCORES_AT_ONCE:
        weights = match_scores(descriptors0, descriptors1).exp()
        found = best_targets(weights, weights.sum(1, keepdim=True), height, width)
    else:
        bands = descriptors0.flatten(2).split(SCORES_AT_ONCE // cells, 2)
        columns = torch.stack([match_scores(band, descriptors1).exp().sum(1, keepdim=True) for band in bands]).sum(0)
        found = torch.cat(
            [best_targets(match_scores(band, descriptors1).exp(), columns, height, width) for band in bands], 2
        )
    targets, certainty = found.reshape(-1, 3, height, width).split([2, 1], 1)
    return targets - cell_centres(height, width, GLOBAL_CELL, found.device), certainty


@constant
def neighbour_offsets(device: torch.device) -> Tensor:
    """(2, 9) x and y of the 3x3 cells around a cell."""
    return cell_centres(3, 3, 1, device)[0].flatten(1).long() - 1


def best_targets(weights: Tensor, columns: Tensor, height: int, width: int) -> Tensor:
    """(B, 3, n) x, y and certainty: a soft arg-max over the 3x3 cells around the best dual-softmax score.

    `weights` (B, n, N) are the exponentials of the scores; `columns` (B, 1, N) sums them over all of image 0.
    """
    dual = (weights * columns.rsqrt()).view(len(weights), -1, height, width)
    # First the column and then the row, because a plain maximum is far cheaper than finding where it is.
    peak, best_x = dual.amax(2).max(2, keepdim=True)
    best_y = dual.gather(3, best_x[..., None].expand(-1, -1, height, 1)).argmax(2)
    dx, dy = neighbour_offsets(weights.device)
    x, y = best_x + dx, best_y + dy
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    nearby = weights.gather(2, (y * width + x) * inside) * inside
    nearby = nearby / nearby.sum(2, keepdim=True)
    targets = torch.stack([(nearby * x).sum(2), (nearby * y).sum(2)], 1) * GLOBAL_CELL + (GLOBAL_CELL - 1) / 2
    certainty = peak[..., 0] / weights.sum(2).sqrt()
    return torch.cat([targets, certainty[:, None]], 1)
