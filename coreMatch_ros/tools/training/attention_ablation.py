"""The paper's attention ablation: aggregating in every layer, as Efficient LoFTR does, against DAT's once."""

import time
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coreMatch_ros.imaging.view import CELL
from coreMatch_ros.network.fusion import for_inference
from coreMatch_ros.network.global_match import GLOBAL_TRANSFORMER
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.network.transformer import Attention, rotary_tables
from coreMatch_ros.network.update import UPDATE_TRANSFORMER

SIDES = (448, 640, 832, 1024, 1152)


class AggregatedLayer(nn.Module):
    """Pools the grid into tokens, attends, and fuses the result back at the grid's own resolution."""

    def __init__(self, dim: int, patch: int, cross: bool) -> None:
        super().__init__()
        self.patch = patch
        self.pool, self.attention = nn.Conv2d(dim, dim, patch, patch, groups=dim), Attention(dim, cross)
        self.fuse = nn.Sequential(nn.Conv2d(2 * dim, 2 * dim, 1), nn.GELU(), nn.Conv2d(2 * dim, dim, 1))

    def forward(self, grid: Tensor, stretch: Tensor | float) -> Tensor:
        pooled = self.pool(grid)
        tables = rotary_tables(pooled.shape[2], pooled.shape[3], grid.device, pooled.dtype, stretch)
        attended = self.attention(pooled.flatten(2).transpose(1, 2), tables).transpose(1, 2).reshape(pooled.shape)
        return grid + self.fuse(torch.cat([grid, F.interpolate(attended, scale_factor=self.patch, mode="bilinear")], 1))


class PerLayerAggregation(nn.Module):
    """Stands in for a DeepAggregatedTransformer with the same width, depth and token size."""

    def __init__(self, inputs: int, outputs: int, dim: int, depth: int, patch: int, cross: bool) -> None:
        super().__init__()
        self.enter, self.leave = nn.Conv2d(inputs, dim, 1), nn.Conv2d(dim, outputs, 1)
        self.layers = nn.ModuleList(AggregatedLayer(dim, patch, cross and index % 2 == 1) for index in range(depth))

    def forward(self, grid: Tensor, stretch: Tensor | float = 1.0) -> Tensor:
        grid = self.enter(grid)
        for layer in self.layers:
            grid = layer(grid, stretch)
        return self.leave(grid)


def with_per_layer_aggregation(network: CoReMatch) -> CoReMatch:
    network.matcher.transformer = PerLayerAggregation(*GLOBAL_TRANSFORMER)
    network.update.transformer = PerLayerAggregation(*UPDATE_TRANSFORMER)
    return network


@torch.inference_mode()
def attention_times(
    device: torch.device, sides: tuple[int, ...] = SIDES, repeats: int = 5
) -> Iterator[tuple[int, float, float]]:
    """For each side, the milliseconds that both transformers take for a pair: as DAT, and aggregating per layer."""
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    networks = [for_inference(x, device, dtype) for x in (CoReMatch(), with_per_layer_aggregation(CoReMatch()))]
    for side in sides:
        shapes = (2, side // (2 * CELL), side // (2 * CELL), 256), (1, side // CELL, side // CELL, 128)
        sixteenth, eighth = (torch.randn(shape, device=device, dtype=dtype).permute(0, 3, 1, 2) for shape in shapes)
        best = [float("inf")] * 2
        for _ in range(repeats):
            for index, network in enumerate(networks):
                start = time.perf_counter()
                float(
                    network.matcher.transformer(sixteenth)[0, 0, 0, 0] + network.update.transformer(eighth)[0, 0, 0, 0]
                )
                best[index] = min(best[index], 1000 * (time.perf_counter() - start))
        yield side, best[0], best[1]
