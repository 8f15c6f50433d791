"""Batched photometric and geometric checks of a dense flow."""

import torch
import torch.nn.functional as F
from torch import Tensor

EPIPOLAR_THRESHOLD_PX = 1.5
HYPOTHESIS_COUNT, SAMPLE_SIZE = 96, 12
GRADIENT_NOISE = 2.5 / 255


def compute_gradient_correlation(images0: Tensor, images1: Tensor) -> Tensor:
    """(B, 1, H/4, W/4) the correlation of doubled gradient angles over 12x12 pixels of (B, 1, H, W) images in 0..1.

    Doubling the angle makes it invariant to contrast inversion.
    """

    def compute_orientations(images: Tensor) -> Tensor:
        padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
        dx, dy = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
        return torch.cat([dx * dx - dy * dy, 2 * dx * dy], 1) / (dx * dx + dy * dy + GRADIENT_NOISE**2)

    def pool(values: Tensor) -> Tensor:
        return F.avg_pool2d(F.avg_pool2d(values, 4), 3, 1, 1)

    def compute_covariance(a: Tensor, b: Tensor) -> Tensor:
        return (pool(a * b) - pool(a) * pool(b)).sum(1, keepdim=True)

    a, b = compute_orientations(images0), compute_orientations(images1)
    variance_product = compute_covariance(a, a) * compute_covariance(b, b)
    return compute_covariance(a, b) / (variance_product.clamp(min=0) + 1e-3).sqrt()


def compute_sampson_distances(matrices: Tensor, points0: Tensor, points1: Tensor) -> Tensor:
    """(B, K, N) for fundamental matrices (B, K, 3, 3) and homogeneous points (B, N, 3)."""
    lines1, lines0 = matrices @ points0.mT[:, None], matrices.mT @ points1.mT[:, None]
    norm = (lines1[:, :, :2].square().sum(2) + lines0[:, :, :2].square().sum(2) + 1e-12).sqrt()
    return (lines1 * points1.mT[:, None]).sum(2).abs() / norm


def solve_fundamental(constraints: Tensor) -> Tensor:
    """(..., 3, 3) the null vector of float64 (..., N, 9), by inverse iteration, as a batched `eigh` is slow."""
    identity = torch.eye(9, device=constraints.device, dtype=torch.float64)
    inverse = torch.linalg.inv_ex(constraints.mT @ constraints + 1e-10 * identity)[0]
    for _ in range(3):
        inverse = inverse / inverse.norm(dim=(-1, -2), keepdim=True)
        inverse = inverse @ inverse
    # The start vector is asymmetric, because a skew-symmetric solution is orthogonal to the vector of ones.
    vector = inverse.sum(-1) + 0.37 * inverse[..., 5]
    return F.normalize(vector, dim=-1).unflatten(-1, (3, 3)).float().nan_to_num()


def find_epipolar_inliers(points0: Tensor, points1: Tensor, candidates: Tensor, image_side: int) -> Tensor:
    """(B, N) which `candidates` (B, N) fit one epipolar geometry, by RANSAC on pixels (B, N, 2)."""
    half_side = image_side / 2
    threshold = EPIPOLAR_THRESHOLD_PX / half_side
    rays0, rays1 = (F.pad(points.double() / half_side - 1, (0, 1), value=1.0) for points in (points0, points1))
    drawn = torch.multinomial(candidates + 1e-9, SAMPLE_SIZE * HYPOTHESIS_COUNT, replacement=True)
    drawn0, drawn1 = (rays.gather(1, drawn[..., None].expand(-1, -1, 3)) for rays in (rays0, rays1))
    constraints = (drawn1[..., :, None] * drawn0[..., None, :]).flatten(2)

    # Distances are float64 too: TF32 products, which training enables, are only accurate to about 0.3 pixels.
    hypotheses = solve_fundamental(constraints.unflatten(1, (HYPOTHESIS_COUNT, SAMPLE_SIZE))).double()
    distances = compute_sampson_distances(hypotheses, drawn0, drawn1)
    best = distances.clamp(max=threshold).square().sum(2).argmin(1)
    distances = distances[torch.arange(len(best), device=best.device), best]
    for tolerance_factor in (2.5, 1.5):
        weights = (distances < tolerance_factor * threshold) / (1 + (distances * half_side) ** 2).sqrt()
        matrix = solve_fundamental(constraints * weights[..., None])[:, None].double()
        distances = compute_sampson_distances(matrix, drawn0, drawn1)[:, 0]
    return candidates & (compute_sampson_distances(matrix, rays0, rays1)[:, 0] < threshold)
