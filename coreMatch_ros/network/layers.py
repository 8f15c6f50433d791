"""Small layers that several parts of the network share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def multiply_add(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """x + first * second, in one pass."""
    if torch.jit.is_tracing():  # the ONNX exporter would turn `addcmul` into float32
        return x + first * second
    return torch.addcmul(x, first, second)


def add_gated(x: Tensor, change: Tensor) -> Tensor:
    """Adds to (B, C, h, w) the first half of `change` (B, 2C, h, w), as far as its second half switches it on."""
    value, switch = change.chunk(2, 1)
    return multiply_add(x, value, F.silu(switch))


def add_doubled(x: Tensor, coarse: Tensor, shuffle: bool) -> Tensor:
    """Adds to (B, C, 2h, 2w) a map of half its size, without storing the enlarged map.

    That is (B, 4C, h, w) as `pixel_shuffle` reads it, or else (B, C, h, w) with each cell repeated.
    """
    if torch.jit.is_tracing():  # compilers have kernels for these
        return x + (F.pixel_shuffle(coarse, 2) if shuffle else F.interpolate(coarse, scale_factor=2.0))
    (batch, channels, _, _), (height, width), side = x.shape, coarse.shape[2:], 2 if shuffle else 1
    blocks = x.permute(0, 2, 3, 1).reshape(batch, height, 2, width, 2, channels)
    added = coarse.reshape(batch, channels, side, side, height, width).permute(0, 4, 2, 5, 3, 1)
    return (blocks + added).reshape(batch, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


def length(x: Tensor, axis: int) -> Tensor:
    """The Euclidean length along an axis. Its squares are summed in float32, as they overflow half precision."""
    if torch.jit.is_tracing():  # torch's own kernel does so unasked, but an exported graph has to say it
        return x.float().square().sum(axis, keepdim=True).sqrt().to(x.dtype)
    return torch.linalg.vector_norm(x, dim=axis, keepdim=True)


def asinh(x: Tensor) -> Tensor:
    if torch.jit.is_tracing():  # torch's ONNX exporter lacks the operator
        return x.sign() * (x.abs() + (x * x + 1).sqrt()).log()
    return x.asinh()


def precision(module: nn.Module) -> torch.dtype:
    """The type that the module's layers compute in."""
    return next(module.parameters()).dtype
