"""Simulates the motion priors that tracking passes start from."""

import torch
import torch.nn.functional as F
from torch import Tensor

from coreMatch_ros.network.grid import cell_centres

MIN_NOISE_PX, NOISE_RANGE = 0.54, 20.0  # the noise's deviation is log-uniform, up to their product
PLANAR_PROBABILITY, MAX_PARALLAX_PX = 0.4, 20  # so many priors omit up to so much parallax


def fit_affine_flow(flow: Tensor, valid: Tensor) -> Tensor:
    """(B, 2, h, w) the least-squares affine fit to `flow` where `valid` (B, 1, h, w) is 1; zero if it never is."""
    weights = valid / (valid.sum((2, 3), keepdim=True) + 1e-3)

    def compute_mean(values: Tensor) -> Tensor:
        return (values * weights).sum((2, 3), keepdim=True)

    cells = cell_centres(flow.shape[2], flow.shape[3], 1, flow.device)
    x, y = (cells - compute_mean(cells)).split(1, 1)
    xx, xy, yy = compute_mean(x * x) + 0.05, compute_mean(x * y), compute_mean(y * y) + 0.05
    flow_x, flow_y = compute_mean(flow * x), compute_mean(flow * y)
    linear = (yy * flow_x - xy * flow_y) * x + (xx * flow_y - xy * flow_x) * y
    return compute_mean(flow) + linear / (xx * yy - xy * xy)


def draw_prior(flow: Tensor, valid: Tensor, exact: Tensor) -> Tensor:
    """(B, 2, h, w) the true `flow`, smoothed or without its parallax, plus a random affine error.

    `flow` is read where `valid` (B, 1, h, w), and everywhere in the pairs that are `exact` (B, 1, 1, 1).
    """
    (count, _, height, width), device = flow.shape, flow.device
    affine = fit_affine_flow(flow, valid)
    parallax = F.avg_pool2d((flow - affine) * torch.maximum(valid, exact), 3, 1, 1, count_include_pad=False)
    choice, level = torch.rand(2, count, 1, 1, 1, device=device)
    parallax = parallax - (choice < PLANAR_PROBABILITY) * parallax.clamp(-MAX_PARALLAX_PX, MAX_PARALLAX_PX)
    cells = cell_centres(height, width, 1, device)
    x, y = ((cells - cells.mean((2, 3), keepdim=True)) / (height * width) ** 0.5).split(1, 1)
    shift, gradient_x, gradient_y = torch.randn(3, count, 2, 1, 1, device=device)
    return affine + parallax + MIN_NOISE_PX * NOISE_RANGE**level * (shift + gradient_x * x + gradient_y * y)
