"""The network as it runs once trained: the same results from fewer operations, which move fewer bytes."""

import copy
from itertools import pairwise
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from coreMatch_ros.network.encoder import HalvingStage
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.network.refiner import SeparableLayer


def for_inference(network: CoReMatch, device: torch.device, dtype: torch.dtype, fused: bool = False) -> CoReMatch:
    """A frozen channels-last copy, with batch norm folded away.

    `fused` suits torch's GPU kernels. It cannot be traced for a compiler, and a CPU's convolutions are faster without.
    """
    network = copy.deepcopy(network).eval().requires_grad_(False)
    fold_batch_norm(network)
    if fused:
        fuse(network)
    for parameter in network.requires_grad_(False).parameters():
        layout = torch.channels_last if parameter.ndim == 4 else torch.preserve_format
        parameter.data = parameter.data.to(dtype, memory_format=layout)
    return network.to(device)


def fold_batch_norm(network: CoReMatch) -> None:
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
        if isinstance(parent, SeparableLayer):
            absorb(parent.pointwise, take_bias(parent.depthwise))


def fuse(network: CoReMatch) -> None:
    encoder, coarse = cast(Any, network.encoder), cast(Any, network.matcher.coarse)
    encoder.fine = Widened(encoder.fine)
    coarse[0] = Floored(coarse[0])
    absorb(coarse[1], coarse[0].missing)
    fuse_children(network)


def fuse_children(parent: nn.Module) -> None:
    for name, child in list(parent.named_children()):
        if isinstance(child, HalvingStage):
            setattr(parent, name, FusedStage(*child))
        elif isinstance(child, nn.Conv2d) and child.kernel_size == (1, 1):
            setattr(parent, name, Pointwise(child))
        else:
            fuse_children(child)


def take_bias(conv: nn.Conv2d) -> Tensor:
    """Removes a convolution's bias, which cuDNN would add in a second pass over the output."""
    assert conv.bias is not None
    bias, conv.bias = conv.bias.detach(), None
    return bias


def absorb(pointwise: nn.Conv2d, missing: Tensor) -> None:
    """Changes a 1x1 convolution's bias, to make up for an input that is too low by `missing` (C,)."""
    assert pointwise.bias is not None
    pointwise.bias.data += pointwise.weight.detach().flatten(1) @ missing


class Pointwise(nn.Module):
    """A 1x1 convolution as a matrix product, whose kernel adds the bias and applies a ReLU on the way."""

    def __init__(self, conv: nn.Conv2d, relu: bool = False) -> None:
        super().__init__()
        self.weight, self.bias, self.relu = nn.Parameter(conv.weight.detach().flatten(1)), conv.bias, relu

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        pixels = x.permute(0, 2, 3, 1).flatten(0, 2)
        if self.relu and self.bias is not None:
            pixels = torch._addmm_activation(self.bias, pixels, self.weight.T)  # as torch's own transformer does
        else:
            pixels = F.linear(pixels, self.weight, self.bias)
        return pixels.view(batch, height, width, -1).permute(0, 3, 1, 2)


class Floored(nn.Module):
    """A convolution with its bias and ReLU in one pass, for an output that only 1x1 convolutions read.

    relu(y + bias) is max(y, -bias) + bias. This gives the maximum, and its readers must `absorb` what is `missing`.
    """

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.conv = block[0]
        self.missing = take_bias(self.conv)
        self.floor = nn.Parameter(-self.missing[:, None, None])

    def forward(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        return torch.maximum(self.conv(x), self.floor, out=out)


class Widened(nn.Module):
    """A convolution whose output becomes float32 in the pass that adds the bias."""

    wide_bias: Tensor

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        self.register_buffer("wide_bias", take_bias(conv)[:, None, None])

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x) + self.wide_bias


class FusedStage(nn.Module):
    """A `HalvingStage` whose layers write side by side into one buffer, in place of concatenating."""

    def __init__(self, entry: Any, *others: Any) -> None:
        super().__init__()
        *dense, last = others
        self.entry, self.layers = Floored(entry), nn.ModuleList()
        missing = self.entry.missing
        for layer in dense:
            absorb(layer.squeeze[0], missing)
            fused_layer = FusedDense(layer)
            self.layers.append(fused_layer)
            missing = torch.cat([missing, torch.zeros_like(fused_layer.far.missing), fused_layer.far.missing])
        absorb(last[0], missing)
        self.last, self.channels = Pointwise(last[0], relu=True), len(missing)

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        gathered = x.new_empty(batch, height // 2, width // 2, self.channels).permute(0, 3, 1, 2)
        filled = len(self.entry.floor)
        self.entry(x, out=gathered[:, :filled])
        for layer in self.layers:
            filled = layer(gathered, filled)
        return self.last(gathered)


class FusedDense(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.squeeze, self.near, self.far = Pointwise(layer.squeeze[0], relu=True), layer.near, Floored(layer.far)

    def forward(self, gathered: Tensor, filled: int) -> int:
        """Reads the first `filled` channels, writes both branches after them, and returns how many are filled now."""
        near = self.near(self.squeeze(gathered[:, :filled]))
        middle, end = filled + near.shape[1], filled + 2 * near.shape[1]
        gathered[:, filled:middle] = near
        self.far(near, out=gathered[:, middle:end])
        return end
