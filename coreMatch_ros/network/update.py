"""The recurrent coordinate update. Every iteration shares these weights, and none builds a correlation volume."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coreMatch_ros.imaging.view import CELL
from coreMatch_ros.network.constants import constant
from coreMatch_ros.network.grid import cell_centres, sample
from coreMatch_ros.network.layers import add_gated, asinh, length, multiply_add
from coreMatch_ros.network.transformer import DeepAggregatedTransformer, TransformerShape

HIDDEN = 128
UPDATE_TRANSFORMER = TransformerShape(inputs=128, outputs=32, dim=192, depth=4, patch=4, cross=False)
PRIOR_CERTAINTY = 0.5  # what training gave a motion prior in place of the global match's certainty


def start_state(flow: Tensor, certainty: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """A 1/16 field as the update's state at 1/8: hidden (B, HIDDEN, h, w), flow (B, 2, h, w), logit (B, 1, h, w)."""
    certainty = certainty.clamp(1e-4, 1 - 1e-4)
    flow, logit = (F.interpolate(x, scale_factor=2.0) for x in (flow, (certainty / (1 - certainty)).log()))
    hidden = torch.zeros(flow.shape[0], flow.shape[2], flow.shape[3], HIDDEN, device=flow.device, dtype=dtype)
    return hidden.permute(0, 3, 1, 2), flow, logit


def neighbourhoods(flow: Tensor, certainty: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """For 3x3 and 7x7 cells: the move (B, 2, h, w) to their certain cells' mean flow, and their weight (B, 1, h, w)."""
    weight = certainty.square() + 1e-4
    weighted = torch.cat([flow * weight, weight], 1)
    moves, supports = [], []
    for side in (3, 7):
        total, support = F.avg_pool2d(weighted, side, 1, side // 2).split([2, 1], 1)
        moves.append(total / support - flow)
        supports.append(support)
    return moves, supports


@constant
def centred_positions(height: int, width: int, device: torch.device) -> Tensor:
    """(1, 2, h, w) each cell's place, which runs from -1 to 1 on a square image."""
    centres = cell_centres(height, width, 1, device)
    return (centres - centres.mean((2, 3), keepdim=True)) * (2 / (height * width) ** 0.5)


def flow_slopes(flow: Tensor) -> tuple[Tensor, Tensor]:
    """(B, 2, h, w) central differences along x and along y."""
    edged = F.pad(flow, (1, 1, 1, 1), mode="replicate")
    return edged[..., 1:-1, 2:] - edged[..., 1:-1, :-2], edged[..., 2:, 1:-1] - edged[..., :-2, 1:-1]


class CoordinateUpdate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.compare = nn.Conv2d(3 * 96 + HIDDEN + 16, 128, 1)
        self.local = nn.Conv2d(128, 256, 3, padding=1)
        self.transformer: nn.Module = DeepAggregatedTransformer(*UPDATE_TRANSFORMER)
        self.merge = nn.Conv2d(160, 128, 3, padding=1)
        self.gate = nn.Conv2d(128, 2 * HIDDEN, 1)
        self.head = nn.Sequential(nn.Conv2d(HIDDEN, 64, 3, padding=1), nn.GELU(), nn.Conv2d(64, 8, 1))

    def forward(
        self,
        features0: Tensor,
        features1: Tensor,
        hidden: Tensor,
        flow: Tensor,
        logit: Tensor,
        stretch: Tensor | float = 1.0,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The next state (see `start_state`), from each image's features (B, 96, h, w)."""
        (height, width), dtype = flow.shape[-2:], features0.dtype
        target = cell_centres(height, width, CELL, flow.device) + flow
        warped = sample(features1, target, CELL, "zeros").to(dtype, memory_format=torch.channels_last)
        agreement, certainty = features0 * warped, logit.sigmoid()
        (to_near, to_far), supports = neighbourhoods(flow, certainty)
        cues = torch.cat(
            [
                asinh(torch.cat([to_near, to_far, *flow_slopes(flow)], 1) / 4) / 2,
                flow * (4 / CELL / (height * width) ** 0.5),
                centred_positions(height, width, flow.device).expand_as(flow),
                certainty,
                *supports,
                agreement.mean(1, keepdim=True, dtype=torch.float32).tanh(),
            ],
            1,
        ).to(dtype, memory_format=torch.channels_last)

        x = F.gelu(self.compare(torch.cat([features0, warped, agreement, hidden.to(dtype), cues], 1)))
        x = add_gated(x, self.local(x))
        x = x + F.gelu(self.merge(torch.cat([x, self.transformer(x, stretch)], 1)))
        renew, candidate = self.gate(x / (length(x, 1) * HIDDEN**-0.5)).chunk(2, 1)
        hidden = multiply_add(hidden, renew.sigmoid(), candidate - hidden)

        offset, pulls, logit, _ = self.head(hidden).float().split([2, 2, 1, 3], 1)
        near_pull, far_pull, _ = torch.cat([pulls - 3, torch.zeros_like(logit)], 1).softmax(1).split(1, 1)
        flow = flow.add(offset, alpha=4).addcmul(near_pull, to_near).addcmul(far_pull, to_far)
        # torch rounds a strided sigmoid differently, so a slice would set eager runs apart from those that copy it.
        return hidden, flow, logit.contiguous()
