"""Gauss-Newton steps that move one 8x8 window onto another. The refiner learns how far to trust them."""

from contextlib import nullcontext

import torch
from torch import Tensor

from coreMatch_ros.imaging.view import CELL
from coreMatch_ros.network.constants import constant

PIXELS = CELL * CELL
# Each pixel is solved over the 5x5 pixels around it, and the window once more as a whole: 65 reaches in all.
REACHES = PIXELS + 1


@constant
def half_differences(device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Two (64, 64) matrices that take the sum of two flattened windows to their mean's slopes along x and y."""
    identity = torch.eye(CELL, device=device)
    ahead = torch.cat([identity[:, 1:], identity[:, -1:]], 1)
    behind = torch.cat([identity[:, :1], identity[:, :-1]], 1)
    apart = 2 - identity[0] - identity[-1]  # one-sided at the window's edge
    central = (ahead - behind) / apart / 2
    return kron(identity, central).to(dtype), kron(central, identity).to(dtype)


@constant
def reach_means(device: torch.device) -> Tensor:
    """(64, 65) takes a flattened window to its mean over each reach."""
    index = torch.arange(CELL, device=device)
    within_two = ((index[:, None] - index).abs() <= 2) / 5
    return torch.cat([kron(within_two, within_two), torch.full((PIXELS, 1), 1 / PIXELS, device=device)], 1)


def kron(along_y: Tensor, along_x: Tensor) -> Tensor:
    """`torch.kron` of (8, 8) matrices, which the ONNX exporter lacks."""
    return (along_y[:, None, :, None] * along_x[None, :, None, :]).reshape(PIXELS, PIXELS)


def normal_equations(windows0: Tensor, windows1: Tensor) -> Tensor:
    """(B, 6, N, 64) products of slopes and residual, from windows (B, C, N, 64): rx, ry, xx, xy, yy, rr."""
    total, residual = windows0 + windows1, windows0 - windows1
    along_x, along_y = half_differences(total.device, total.dtype)
    x, y = total @ along_x, total @ along_y
    rx, ry, xy = (product.sum(1, dtype=torch.float32) for product in (x * residual, y * residual, x * y))
    return torch.stack([rx, ry, sum_of_squares(x), xy, sum_of_squares(y), sum_of_squares(residual)], 1)


def sum_of_squares(windows: Tensor) -> Tensor:
    """(B, N, 64) float32, over the channels."""
    if torch.jit.is_tracing() or windows.device.type == "cpu":
        return windows.float().square().sum(1)
    return torch.linalg.vector_norm(windows, dim=1, dtype=torch.float32).square()  # on a GPU, one pass and not two


def gauss_newton(features: tuple[Tensor, Tensor], greys: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """Solves windows (B, C, N, 64) of features and of grey values, side by side.

    Returns steps (B, 2 kinds, 2 axes, N, 65), and (B, 4, N, 65) cues on how well posed those of the features are.
    """
    device = greys[0].device
    with torch.autocast(device.type, enabled=False) if features[0].requires_grad else nullcontext():
        terms = torch.stack([normal_equations(*features), normal_equations(*greys)], 2) @ reach_means(device)
    rx, ry, xx, xy, yy, rr = terms.unbind(1)  # each (B, 2 kinds, N, 65)
    damping = 0.02 * (xx + yy) + 0.004 * rr + 3e-3
    xx, yy = xx + damping, yy + damping
    determinant = torch.addcmul(xx * yy, xy, xy, value=-1)
    step_x = torch.addcmul(yy * rx, xy, ry, value=-1) / determinant
    step_y = torch.addcmul(xx * ry, xy, rx, value=-1) / determinant

    xx, xy, yy, rr = xx[:, 0], xy[:, 0], yy[:, 0], rr[:, 0]
    trace = xx + yy
    cues = [trace.log() / 3, (rr / trace + 0.01).log() / 2, (xx - yy) / trace, 2 * xy / trace]
    return torch.stack([step_x, step_y], 2), torch.stack(cues, 1)


def for_each_pixel(values: Tensor, axis: int) -> Tensor:
    """(..., 65) to (..., 64), with a new `axis` that holds the pixel's own value and then its whole window's."""
    own, whole = values.split([PIXELS, 1], -1)
    return torch.stack([own, whole.expand_as(own)], axis)
