"""The second opinion that variants M and L bring to the global match: descriptors from DINOv2's tokens.

Only the global match reads them, and only in recovery. So the rest of the network is S on any engine, and an easy pair
or a tracked frame never runs the backbone.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coreMatch_ros.imaging.view import GLOBAL_CELL
from coreMatch_ros.network.dino import PATCH
from coreMatch_ros.network.encoder import standardised
from coreMatch_ros.network.layers import precision

# The backbone sees every canvas squeezed to this many patches a side, so its cost does not grow with the image.
PATCHES = 20
LAYER_DEPTHS = (1 / 2, 3 / 4, 11 / 12, 1)  # the layers that the head reads, as shares of the backbone's depth
CHANNELS = 128
HIDDEN = 256
WEIGHT = 0.5  # of these descriptors' cosine, which is added to that of S's


def fastest_dtype(device: torch.device, engine_precision: str = "auto") -> torch.dtype:
    """For the backbone, unless the engine runs in float32. Where a CPU lacks bfloat16, that is the slower."""
    if engine_precision == "float32":
        return torch.float32
    if device.type == "cuda":
        return torch.float16
    has_bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()  # older releases cannot tell
    return torch.bfloat16 if has_bfloat16 else torch.float32


def late_tokens(backbone: Any, image: Tensor) -> Tensor:
    """(B, PATCHES, PATCHES, layers * width) normalised tokens of a standardised (B, 1, H, W) image."""
    side = PATCHES * PATCH
    reduced = F.avg_pool2d(F.interpolate(image, (2 * side, 2 * side), mode="bilinear"), 2)  # ONNX has no antialiasing
    states = backbone(reduced.expand(-1, 3, -1, -1).to(precision(backbone)), output_hidden_states=True).hidden_states
    layers = [backbone.layernorm(states[round(depth * (len(states) - 1))][:, 1:]) for depth in LAYER_DEPTHS]
    return torch.cat(layers, 2).unflatten(1, (PATCHES, PATCHES))


class Head(nn.Module):
    def __init__(self, backbone_width: int) -> None:
        super().__init__()
        self.project = nn.Linear(len(LAYER_DEPTHS) * backbone_width, CHANNELS)
        self.mix = nn.Sequential(
            nn.Conv2d(CHANNELS, HIDDEN, 3, padding=1, padding_mode="replicate"),
            nn.GELU(),
            nn.Conv2d(HIDDEN, CHANNELS, 1),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, CHANNELS, PATCHES, PATCHES) from `late_tokens`. The image's mean says nothing of where a patch is."""
        projected = self.project(tokens).permute(0, 3, 1, 2)
        projected = projected - projected.mean((2, 3), keepdim=True)
        return projected + self.mix(projected)


class Describer(nn.Module):
    outputs = ("descriptors",)

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = Head(backbone.config.hidden_size)

    def forward(self, image: Tensor, statistics: Tensor) -> tuple[Tensor]:
        """(1, CHANNELS, H/16, W/16) to append to S's descriptors, from the encoder's `image` and its `statistics`."""
        tokens = late_tokens(self.backbone, standardised(image.float(), statistics[0], statistics[1]))
        cells = image.shape[2] // GLOBAL_CELL, image.shape[3] // GLOBAL_CELL
        described = F.interpolate(self.head(tokens.float()), cells, mode="bilinear")
        return (F.normalize(described) * WEIGHT**0.5,)
