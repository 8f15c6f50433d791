"""The DINOv2 adapters that are trained together with S, each on its own slice of every batch."""

from pathlib import Path

import torch
from torch import Tensor, nn

from coreMatch_ros.network.dino import MultiLayerAdapter, load_backbone
from coreMatch_ros.network.encoder import standardised
from coreMatch_ros.network.weights import MULTI_LAYER_ADAPTER, digest, head_tensors, shipped_path, write_weights
from coreMatch_ros.tools.training.data.batch import Batch

BATCH_RATIOS = {"M": 3 / 16, "L": 2 / 16}  # of a batch's pairs get each variant's features; the rest train plain S


class JointAdapters(nn.Module):
    """`backbones` gives each variant's backbone directory, or an empty string for the hub."""

    def __init__(self, backbones: dict[str, str]) -> None:
        super().__init__()
        self._adapters = {name: MultiLayerAdapter(load_backbone(name, path), name) for name, path in backbones.items()}
        self.adapters = nn.ModuleDict(self._adapters)
        self._norms = {name: nn.BatchNorm2d(x.channel_count, affine=False) for name, x in self._adapters.items()}
        self.norms = nn.ModuleDict(self._norms)

    def forward(self, batch: Batch) -> Tensor:
        """(2B, 256, H/16, W/16) to add to the encoder's features. It is zero for the pairs that train plain S."""
        images = standardised(batch.images, *batch.statistics.split(1, 1)).unflatten(0, (2, -1))
        pair_count, start, outputs = images.shape[1], 0, []
        for variant, adapter in self._adapters.items():
            count = max(1, round(BATCH_RATIOS[variant] * pair_count))
            with torch.no_grad():
                tokens = adapter.extract_tokens(images[:, start : start + count].flatten(0, 1))
            outputs.append(adapter.projection(self._norms[variant](tokens)).unflatten(0, (2, -1)))
            start += count
        outputs.append(outputs[0].new_zeros(2, pair_count - start, *outputs[0].shape[2:]))
        return torch.cat(outputs, 1).flatten(0, 1)

    def set_trainable(self, trainable: bool) -> dict[str, Tensor]:
        """Returns the parameters that learn."""
        self.norms.train(trainable)
        parameters = {name: x for name, x in self.named_parameters() if ".projection." in name}
        for parameter in parameters.values():
            parameter.requires_grad_(trainable)
        return dict(parameters) if trainable else {}

    def get_state(self) -> dict[str, Tensor]:
        """Everything but the backbones, sharing memory with the module."""
        return {name: x for name, x in self.state_dict().items() if ".backbone." not in name}

    @torch.no_grad()
    def write(self, base_path: Path) -> None:
        """Writes each variant's file beside the S at `base_path`, with batch norm folded in and the package's head."""
        for variant, adapter in self._adapters.items():
            state, norm = adapter.projection.state_dict(), self._norms[variant].state_dict()
            weight = state["0.weight"] / (norm["running_var"] + self._norms[variant].eps).sqrt()[:, None, None]
            bias = state["0.bias"] - (weight.flatten(1) * norm["running_mean"]).sum(1)
            state |= {"0.weight": weight, "0.bias": bias}
            tensors = {MULTI_LAYER_ADAPTER + name: x for name, x in state.items()}
            tensors |= head_tensors(shipped_path(variant), variant)
            path = base_path.with_name(shipped_path(variant).name)
            write_weights(path, tensors, variant, base_sha256=digest(base_path))
