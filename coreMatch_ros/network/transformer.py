"""The Deep Aggregated Transformer (DAT)."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coreMatch_ros.network.constants import constant
from coreMatch_ros.network.grid import cell_centres
from coreMatch_ros.network.layers import length, multiply_add

HEAD = 64  # channels per attention head
SHARPNESS = 16  # the score of a query and a key that point the same way
TRAINED_TOKENS = 192  # attention is sharpened on longer sequences than this


class TransformerShape(NamedTuple):
    inputs: int
    outputs: int
    dim: int
    depth: int
    patch: int  # cells along the side of a token
    cross: bool  # every second layer attends to the other image


@constant
def rotary_tables(
    height: int, width: int, device: torch.device, dtype: torch.dtype, stretch: Tensor | float
) -> tuple[Tensor, Tensor]:
    """The columns, each (height * width, 1, 2, HEAD / 2), of every token's rotations by its relative position."""
    positions = cell_centres(height, width, 1, device)[0].flatten(1).T * (stretch * 14 / (height * width) ** 0.5)
    frequencies = (torch.arange(HEAD // 4, device=device).float() * (math.log(0.01) / (HEAD // 4 - 1))).exp()
    angles = (positions[:, :, None] * frequencies).flatten(1)[:, None]
    cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
    return torch.stack([cos, sin], 2), torch.stack([-sin, cos], 2)


def rotated(heads: Tensor, tables: tuple[Tensor, Tensor]) -> Tensor:
    """(B, N, heads, HEAD), with each channel of a head's first half turned towards its partner in the second."""
    first, second = heads[..., None, :].chunk(2, -1)
    return multiply_add(first * tables[0], second, tables[1]).flatten(3)


def other_image(x: Tensor) -> Tensor:
    """Swaps the halves of a batch that holds all images 0, then all images 1."""
    first, second = x.chunk(2)
    return torch.cat([second, first])


class Attention(nn.Module):
    """A pre-norm block. With `cross`, the batch holds all images 0, then all images 1, which attend across."""

    def __init__(self, dim: int, cross: bool) -> None:
        super().__init__()
        self.cross, self.heads = cross, dim // HEAD
        self.norm1, self.norm2 = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.qkv, self.out = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
        self.up, self.down = nn.Linear(dim, 2 * dim), nn.Linear(2 * dim, dim)

    def forward(self, tokens: Tensor, tables: tuple[Tensor, Tensor]) -> Tensor:
        """`tokens` is (B, N, dim); the tables come from `rotary_tables`."""
        batch, count = tokens.shape[:2]
        heads = self.qkv(self.norm1(tokens)).view(batch, count, 3 * self.heads, HEAD)
        queries_keys, values = heads.split([2 * self.heads, self.heads], 2)
        queries_keys = queries_keys / length(queries_keys, -1)
        if not self.cross:
            queries_keys = rotated(queries_keys, tables)
        queries, keys = queries_keys.to(values.dtype).split(self.heads, 2)
        if self.cross:
            keys, values = other_image(keys), other_image(values)
        tokens = tokens + self.out(attend(queries, keys, values).flatten(2))
        return tokens + self.down(F.gelu(self.up(self.norm2(tokens))))


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Attention over (B, N, heads, HEAD), for queries and keys of unit length.

    It is sharpened with log N, so that it stays selective on large images.
    """
    count, sharpness = keys.shape[1], SHARPNESS / math.log(TRAINED_TOKENS)
    queries, keys, values = (x.transpose(1, 2) for x in (queries, keys, values))
    if isinstance(count, Tensor):  # while tracing, so that the exported graph takes any size
        scores = queries * (count.float().log() * sharpness).to(queries.dtype) @ keys.transpose(2, 3)
        attended = scores.softmax(3) @ values
    else:
        attended = F.scaled_dot_product_attention(queries, keys, values, scale=sharpness * math.log(count))
    return attended.transpose(1, 2)


class DeepAggregatedTransformer(nn.Module):
    """Aggregates tokens once, runs every layer on them, and fuses the middle and last layers back onto the grid."""

    def __init__(self, inputs: int, outputs: int, dim: int, depth: int, patch: int, cross: bool) -> None:
        super().__init__()
        self.patch, self.outputs = patch, outputs
        self.aggregate = nn.Conv2d(inputs, dim, patch, patch)
        self.layers = nn.ModuleList(Attention(dim, cross and index % 2 == 1) for index in range(depth))
        self.norm = nn.LayerNorm(2 * dim)
        self.fuse = nn.Linear(2 * dim, outputs * patch * patch)

    def forward(self, grid: Tensor, stretch: Tensor | float = 1.0) -> Tensor:
        """(B, inputs, h, w) to (B, outputs, h, w). Training varies `stretch`, the scale of the positions."""
        aggregated = self.aggregate(grid)
        batch, _, height, width = aggregated.shape
        tables = rotary_tables(height, width, grid.device, aggregated.dtype, stretch)
        tokens = middle = aggregated.flatten(2).transpose(1, 2)
        if self.training:
            tokens = tokens.float()  # bfloat16 autocast would lose the small residual updates
        for depth, layer in enumerate(self.layers, 1):
            tokens = layer(tokens, tables)
            if depth == len(self.layers) // 2:
                middle = tokens
        patches = self.fuse(self.norm(torch.cat([middle, tokens], -1)))
        rows = patches.view(batch * height, width, self.patch, self.patch * self.outputs).transpose(1, 2)
        return rows.reshape(batch, height * self.patch, width * self.patch, self.outputs).permute(0, 3, 1, 2)
