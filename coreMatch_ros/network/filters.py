"""Dense filters on (B, C, H, W) float32 images: pooling, gradients, corner response and smoothing.

OpenVINO vectorises pooling across channels, of which these images have too few. So a traced graph gets the same results
from convolutions and reductions.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from coreMatch_ros.network.constants import constant

SMOOTHING_SIGMA_PX = 1.5  # leaves a fifth of white noise, and most of a scene
SMOOTHING_RADIUS_PX = 3


@constant
def make_sobel_kernels(device: torch.device) -> Tensor:
    """(2, 1, 3, 3) along x and along y."""
    derivative = torch.arange(3, device=device).float() - 1
    along_x = (2 - derivative.abs())[:, None] * derivative
    return torch.stack([along_x, along_x.T])[:, None]


@constant
def make_gaussian_kernel(device: torch.device) -> Tensor:
    """(1, 1, 1, 2 * SMOOTHING_RADIUS_PX + 1) with a sum of 1."""
    offsets = torch.arange(2 * SMOOTHING_RADIUS_PX + 1, device=device).float() - SMOOTHING_RADIUS_PX
    return (offsets.square() / (-2 * SMOOTHING_SIGMA_PX**2)).softmax(0).view(1, 1, 1, -1)


def pad_edges(image: Tensor, radius: int) -> Tensor:
    return F.pad(image, (radius,) * 4, mode="replicate")


def pool_mean(image: Tensor, size: int) -> Tensor:
    """The mean of each block of `size` x `size` pixels."""
    if not torch.jit.is_tracing():
        return F.avg_pool2d(image, size)
    pooled = F.conv2d(image.reshape(-1, 1, *image.shape[2:]), torch.full((1, 1, size, size), size**-2.0), stride=size)
    return pooled.reshape(-1, int(image.shape[1]), *pooled.shape[2:])


def pool_max(image: Tensor, size: int) -> Tensor:
    """The maximum of each block of (B, 1, H, W)."""
    if not torch.jit.is_tracing():
        return F.max_pool2d(image, size)
    batch, _, height, width = image.shape
    rows = image.reshape(batch, -1, size, width).amax(2)
    return rows.reshape(batch, 1, height // size, -1, size).amax(4)


def filter_box(image: Tensor) -> Tensor:
    """The mean of the 3x3 pixels around each of (B, 1, H, W), with the edges replicated."""
    padded = pad_edges(image, 1)
    return F.conv2d(padded, torch.full((1, 1, 3, 3), 1 / 9)) if torch.jit.is_tracing() else F.avg_pool2d(padded, 3, 1)


def filter_max(image: Tensor) -> Tensor:
    """The maximum of the 3x3 pixels around each, for an image without negative values."""
    if not torch.jit.is_tracing():
        return F.max_pool2d(image, 3, 1, 1)
    padded = F.pad(image, (1, 1, 1, 1))
    rows = torch.maximum(torch.maximum(padded[..., :-2], padded[..., 2:]), padded[..., 1:-1])
    return torch.maximum(torch.maximum(rows[:, :, :-2], rows[:, :, 2:]), rows[:, :, 1:-1])


def smooth_image(image: Tensor) -> Tensor:
    kernel = make_gaussian_kernel(image.device)
    return F.conv2d(F.conv2d(pad_edges(image, SMOOTHING_RADIUS_PX), kernel), kernel.transpose(2, 3))


def compute_structure_tensor(image: Tensor) -> list[Tensor]:
    """Each (B, 1, H, W), from the Sobel gradient (x, y): xx + yy, xx - yy and 2xy."""
    padded = pad_edges(image, 1)
    x, y = (F.conv2d(padded, kernel) for kernel in make_sobel_kernels(image.device).split(1))
    xx, yy = x * x, y * y
    return [xx + yy, xx - yy, (x + x) * y]


def compute_corner_response(structure: list[Tensor]) -> Tensor:
    """(B, 1, H, W) Shi and Tomasi's response over 3x3 pixels, which is 32 times `cv2.cornerMinEigenVal`'s."""
    trace, difference, product = filter_box(torch.cat(structure)).split(int(structure[0].shape[0]))
    if torch.jit.is_tracing():  # ONNX has no such operator
        return trace - (difference * difference + product * product).sqrt()
    return trace - torch.hypot(difference, product)


def find_cell_peaks(response: Tensor, size: int) -> Tensor:
    """(B, 2, H / size, W / size): each cell's largest local maximum, or 0, and its index y * W + x."""
    peaks = torch.where(response >= filter_max(response), response, 0)
    if not torch.jit.is_tracing():
        values, indices = F.max_pool2d(peaks, size, return_indices=True)
        return torch.cat([values, indices.float()], 1)
    batch, _, height, width = peaks.shape
    strips = peaks.reshape(batch, -1, size, width)
    columns = strips.amax(2, keepdim=True)
    rows = torch.where(strips == columns, torch.arange(size).float()[:, None], 0).amax(2, keepdim=True)
    indices = (rows + size * torch.arange(height // size).float()[:, None, None]) * width + torch.arange(width).float()
    columns, indices = (x.reshape(batch, 1, height // size, -1, size) for x in (columns, indices))
    values = columns.amax(4, keepdim=True)
    return torch.cat([values[..., 0], torch.where(columns == values, indices, 0).amax(4)], 1)


def compute_zncc_map(search: Tensor, templates: Tensor) -> Tensor:
    """(1, K, H - h + 1, W - w + 1) of each of `templates` (1, K, h, w) in its image of `search` (1, K, H, W)."""
    templates = templates - templates.mean((2, 3), keepdim=True)
    search = search - search.mean((2, 3), keepdim=True)
    height, width = (int(side) for side in templates.shape[2:])
    kernels = templates / (templates.square().sum((2, 3), keepdim=True) + 1e-6).sqrt()
    covariance = F.conv2d(search, kernels.transpose(0, 1), groups=int(search.shape[1]))
    moments = F.avg_pool2d(F.avg_pool2d(torch.cat([search, search.square()]), (height, 1), 1), (1, width), 1)
    mean, mean_square = moments.split(1)
    return covariance / ((mean_square - mean.square()).clamp(min=1e-6) * (height * width)).sqrt()
