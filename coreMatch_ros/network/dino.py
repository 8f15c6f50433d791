"""The frozen DINOv2 of variants M and L, and the adapters that add its features to S's at 1/16."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coreMatch_ros.errors import SetupError, extra
from coreMatch_ros.imaging.view import GLOBAL_CELL

BACKBONES = {"M": ("facebook/dinov2-small", 384), "L": ("facebook/dinov2-large", 1024)}  # hub name and width
PATCH = 14
TAPPED_LAYERS = {"M": (6, 9, 12), "L": (12, 16, 20)}  # 1-based, of `MultiLayerAdapter`


def load_backbone(variant: str, folder: str = "") -> Any:
    """From `folder`, or else from the Hugging Face hub or its local cache."""
    with extra("dino"):
        from transformers import Dinov2Model

    name, width = BACKBONES[variant]
    if folder and not (path := Path(folder).expanduser()).is_dir():  # or it would be taken for a name on the hub
        raise SetupError(f"backbone {folder} is not a folder")
    try:
        backbone, report = Dinov2Model.from_pretrained(
            path if folder else name, use_safetensors=True, output_loading_info=True
        )
    except (OSError, RuntimeError, ValueError) as error:
        advice = f"with a network, run `corematch fetch {variant} FOLDER`, and set backbone to that folder"
        raise SetupError(f"cannot load {folder or name}: {error}\nFor an offline robot: {advice}") from error
    if report["missing_keys"] or backbone.config.hidden_size != width:
        raise SetupError(f"{folder or name} does not hold {name}, which variant {variant} needs")
    return backbone.float().requires_grad_(False).eval()


class DinoFeatures(nn.Module):
    """The adapter starts at zero, so training starts from exactly S."""

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.adapter = nn.Linear(backbone.config.hidden_size, 256)
        nn.init.zeros_(self.adapter.weight)
        nn.init.zeros_(self.adapter.bias)

    def forward(self, image: Tensor) -> Tensor:
        """A standardised (B, 1, H, W) image to (B, 256, H/16, W/16). It is reduced so that a patch is a cell."""
        batch, _, height, width = image.shape
        rows, columns = height // GLOBAL_CELL, width // GLOBAL_CELL
        reduced = F.interpolate(image, (rows * PATCH, columns * PATCH), mode="bilinear")
        tokens = self.backbone(reduced.expand(-1, 3, -1, -1)).last_hidden_state[:, 1:]
        return self.adapter(tokens).reshape(batch, rows, columns, -1).permute(0, 3, 1, 2)


class MultiLayerAdapter(nn.Module):
    """An MLP on three backbone layers, trained jointly with S. It removes the later layers from `backbone`."""

    def __init__(self, backbone: Any, variant: str) -> None:
        super().__init__()
        self.backbone, self._layers = backbone, TAPPED_LAYERS[variant]
        del backbone.encoder.layer[max(self._layers) :]
        self.channel_count = len(self._layers) * backbone.config.hidden_size
        self.projection = nn.Sequential(nn.Conv2d(self.channel_count, 512, 1), nn.GELU(), nn.Conv2d(512, 256, 1))
        for parameter in self.projection[-1].parameters():  # so that training starts from exactly S
            nn.init.zeros_(parameter)

    def extract_tokens(self, image: Tensor) -> Tensor:
        """A standardised (B, 1, H, W) image to (B, channel_count, H/16, W/16), with each layer normalised."""
        rows, columns = image.shape[2] // GLOBAL_CELL, image.shape[3] // GLOBAL_CELL
        reduced = F.interpolate(image, (rows * PATCH, columns * PATCH), mode="bilinear")
        tokens, outputs = self.backbone.embeddings(reduced.expand(-1, 3, -1, -1)), []
        for depth, layer in enumerate(self.backbone.encoder.layer, 1):
            output = layer(tokens)
            tokens = output[0] if isinstance(output, tuple) else output  # transformers 4 returns a tuple
            if depth in self._layers:
                outputs.append(F.layer_norm(tokens[:, 1:], (self.backbone.config.hidden_size,)))
        return torch.cat(outputs, 2).reshape(len(image), rows, columns, -1).permute(0, 3, 1, 2)

    def forward(self, image: Tensor) -> Tensor:
        """A standardised (B, 1, H, W) image to (B, 256, H/16, W/16)."""
        return self.projection(self.extract_tokens(image))
