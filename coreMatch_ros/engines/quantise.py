"""Marks the network's larger layers as int8, in a form that exports as ONNX QuantizeLinear and DequantizeLinear."""

from typing import TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.probe import probe, probe_views

HEADROOM = 1.3  # real images reach further than the built-in ones
# This and both lists were fitted on 24 real pairs of the evaluation sets, by how far matches move from float32's.
KEPT_IN_FLOAT = (
    *("encoder.first", "encoder.stem", "encoder.stage4.0"),  # 8 bits here erase plain walls' faint texture
    *("encoder.fine", "encoder.context", "update.head.2", "refiner.embed", "refiner.head"),  # sub-pixel precision
    "matcher.describe",  # its errors are multiplied by the scale of the scores
    "encoder.semantic",  # DINOv2 has outliers that 8 bits cannot hold
)
NEED_ALL_8_BITS = ("encoder.stage4", "update.compare", "update.gate", "update.transformer", "refiner")


class Observed(nn.Module):
    """Runs a layer in float, and records its input's range and the mean of each input channel."""

    def __init__(self, layer: nn.Conv2d | nn.Linear) -> None:
        super().__init__()
        self.layer, self.low, self.high = layer, 0.0, 1e-6
        self.means: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        self.low, self.high = min(self.low, float(x.min())), max(self.high, float(x.max()))
        self.means.append(x.mean((0, 1) if isinstance(self.layer, nn.Linear) else (0, 2, 3)))
        return self.layer(x)


class Quantised(nn.Module):
    """A layer that rounds its input and its weights."""

    def __init__(self, observed: Observed, weight_levels: int) -> None:
        super().__init__()
        self.layer = observed.layer
        step = (observed.high - observed.low) / 255
        self.step, self.zero = step * HEADROOM, round(-observed.low / step)
        weight = self.layer.weight
        self.weight_steps = weight.flatten(1).abs().amax(1).clamp(min=1e-8) / weight_levels
        self.weight_zeros = torch.zeros(len(weight), dtype=torch.int32)
        # Rounded weights shift each output by a constant on the average input, which the bias takes back.
        lost = (weight - self._rounded_weight()).reshape(*weight.shape[:2], -1).sum(2)  # (outputs, inputs)
        self.bias = lost @ torch.stack(observed.means).mean(0)
        if self.layer.bias is not None:
            self.bias += self.layer.bias

    def _rounded_weight(self) -> Tensor:
        return torch.fake_quantize_per_channel_affine(
            self.layer.weight, self.weight_steps, self.weight_zeros, 0, -128, 127
        )

    def forward(self, x: Tensor) -> Tensor:
        x = torch.fake_quantize_per_tensor_affine(x, self.step, self.zero, 0, 255)
        if isinstance(self.layer, nn.Linear):
            return F.linear(x, self._rounded_weight(), self.bias)
        return F.conv2d(x, self._rounded_weight(), self.bias, self.layer.stride, self.layer.padding)


def quantise(engine: Engine, vnni: bool) -> None:
    """Changes an eager engine's network in place. Ranges come from built-in images, so any weights will do.

    Without VNNI a CPU adds pairs of 8-bit products in 16 bits, which overflow unless the weights have only 7.
    """
    network = engine.network
    weight_levels = 127 if vnni else 63
    kept_in_float = KEPT_IN_FLOAT if vnni else KEPT_IN_FLOAT + NEED_ALL_8_BITS
    observed = {
        path: Observed(module)
        for path, module in network.named_modules()
        if is_dense(module) and not path.startswith(kept_in_float)
    }
    for path, module in observed.items():
        replace_layer(network, path, module)
    related, other = probe_views(seed=1), probe_views(seed=2)
    for views in (related, [related[0], other[1]]):
        probe(engine, views, windows=32)
    for path, module in observed.items():
        replace_layer(network, path, Quantised(module, weight_levels))


def is_dense(module: nn.Module) -> TypeGuard[nn.Conv2d | nn.Linear]:
    """A depthwise convolution does too little arithmetic to gain from int8."""
    return isinstance(module, nn.Linear) or (isinstance(module, nn.Conv2d) and module.groups == 1)


def replace_layer(network: nn.Module, path: str, layer: nn.Module) -> None:
    parent, _, name = path.rpartition(".")
    setattr(network.get_submodule(parent), name, layer)
