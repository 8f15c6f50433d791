"""Fits an affine map around each point, to the displacements of its nearest neighbours."""

import torch
from torch import Tensor

NEIGHBOUR_COUNT = 8
REGULARISATION_PX = 10.0  # neighbours that span less than this leave a point with the whole image's deformation
OUTLIER_PX = 1.0  # a neighbour with this residual has half the weight
REWEIGHTING_STEPS = 2


def solve_regularised(scatter: Tensor, right: Tensor) -> Tensor:
    """X of (`scatter` + REGULARISATION_PX^2 I) X = `right`, for symmetric (..., 2, 2) matrices."""
    xx, xy, _, yy = scatter.flatten(-2).split(1, -1)
    xx, yy = xx + REGULARISATION_PX**2, yy + REGULARISATION_PX**2
    x, y = right.unbind(-2)
    return torch.stack([yy * x - xy * y, xx * y - xy * x], -2) / (xx * yy - xy * xy)[..., None]


def fit_affine(points: Tensor, values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Weighted least squares for `values` (..., N, 2) at `points` (..., N, 2), with `weights` (..., N, 1).

    Returns the value at the origin (..., 1, 2) and the Jacobian (..., 2, 2), which multiplies row vectors.
    """
    both = torch.cat([points, values], -1)
    mean = (both * weights).sum(-2, keepdim=True) / (weights.sum(-2, keepdim=True) + 1e-12)
    centred = both - mean
    jacobian = solve_regularised(*((centred[..., :2] * weights).transpose(-1, -2) @ centred).split(2, -1))
    return mean[..., 2:] - mean[..., :2] @ jacobian, jacobian


def fit_local_motion(sources: Tensor, targets: Tensor, is_known: Tensor) -> tuple[Tensor, Tensor]:
    """For each of `sources` (K, 2): its predicted target (K, 2), and the affine map (K, 2, 2) around it.

    Only the `targets` (K, 2) with `is_known` (K, 1) of 1 are used.
    """
    displacements = targets - sources
    _, overall = fit_affine(sources, displacements, is_known)
    trend = sources @ overall
    distances = (
        sources.square().sum(1) + 1e9 * (1 - is_known[:, 0])
    ) - 2 * sources @ sources.T  # less a row's constant
    nearest = distances.topk(NEIGHBOUR_COUNT, largest=False)[1]
    neighbours, values, weights = torch.cat([sources, displacements - trend, is_known], 1)[nearest].split([2, 2, 1], 2)
    offsets = neighbours - sources[:, None]
    median = values.topk(NEIGHBOUR_COUNT // 2 + 1, 1)[0][:, -2:].mean(1, keepdim=True)
    residuals = values - median
    for _ in range(REWEIGHTING_STEPS):
        robust_weights = weights / (1 + residuals.square().sum(2, keepdim=True) / OUTLIER_PX**2)
        centre, jacobian = fit_affine(offsets, values, robust_weights)
        residuals = values - centre - offsets @ jacobian
    identity = torch.eye(2, device=sources.device)
    return sources + trend + centre[:, 0], (identity + overall + jacobian).transpose(1, 2)
