"""A batch of pairs, and what makes its clean images look like a camera's and like the matcher's canvases."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coreMatch_ros.network.grid import sample

MAX_PADDING = 0.4  # of a side


class Batch(NamedTuple):
    """What every source of pairs gives."""

    images: Tensor  # (2B, 1, H, W) in 0..1: all images 0, then all images 1
    statistics: Tensor  # (2B, 2, 1, 1) each image's mean and deviation, padding left out
    truth: Tensor  # (B, 4, H, W) for each pixel of image 0: x and y in image 1, 1 if seen there, 1 if that is known
    exact: Tensor  # (B,) 1 where the truth is good to a fraction of a pixel, and 0 where only to a few

    @classmethod
    def of(cls, images: Tensor, truth: Tensor, exact: Tensor) -> "Batch":
        deviation, mean = torch.std_mean(images, (2, 3), keepdim=True)
        return cls(images, torch.cat([mean, deviation], 1), truth, exact)

    def select(self, indices: Tensor) -> "Batch":
        """The pairs at `indices`."""
        image_indices = torch.cat([indices, indices + len(self.truth)])
        images, statistics = self.images[image_indices], self.statistics[image_indices]
        return Batch(images, statistics, self.truth[indices], self.exact[indices])


def auto_exposed(images: Tensor) -> Tensor:
    """For rendered (2B, 1, H, W) only. Real frames have been exposed once, and a second time burns out the night's."""
    return images * (0.45 / images.mean((2, 3), keepdim=True).clamp(min=1e-4)) ** 0.7


def camera_model(images: Tensor, calm: Tensor) -> Tensor:
    """Motion blur, defocus, sharpening, exposure, vignetting, noise and 8 bits, drawn for each of (2B, 1, H, W).

    Pairs that are `calm` (B,) differ less in exposure, as a video's frames do.
    """
    count, _, height, width = images.shape
    device, harsh = images.device, 1 - 0.7 * calm.repeat(2).view(-1, 1, 1, 1)

    def draw() -> Tensor:
        return torch.rand(count, 1, 1, 1, device=device)

    fy, fx = torch.fft.fftfreq(height, device=device)[:, None], torch.fft.rfftfreq(width, device=device)
    frequency2 = fx * fx + fy * fy
    streak, angle = (draw() < 0.22) * draw() ** 2 * 16, draw() * torch.pi
    defocus = (draw() < 0.3) * draw() ** 2 * 2
    blur = torch.sinc(streak * (fx * angle.cos() + fy * angle.sin())) * torch.exp(
        -2 * torch.pi**2 * defocus**2 * frequency2
    )
    sharpening = 1 + 7 * draw() ** 2 * frequency2
    images = torch.fft.irfft2(torch.fft.rfft2(images) * blur * sharpening, s=(height, width)).clamp(min=1e-4)

    y, x = torch.linspace(-1, 1, height, device=device)[:, None], torch.linspace(-1, 1, width, device=device)
    gain = torch.exp(harsh * (draw() * 1.1 - 0.55) - (draw() < 0.08) * draw() * 1.5)
    vignette, gamma, haze = (
        1 - 0.2 * draw() ** 2 * (x * x + y * y),
        torch.exp(harsh * (draw() - 0.4)),
        harsh * draw() ** 6 * 0.2,
    )
    images = images**gamma * gain * vignette + haze

    blotches = F.interpolate(
        torch.randn(count, 1, height // 2, width // 2, device=device), scale_factor=2.0, mode="bilinear"
    )
    images = images + (0.002 + 0.03 * draw() ** 4) * torch.randn_like(images) + 0.02 * draw() ** 4 * blotches
    return in_8_bits(images)


def in_8_bits(images: Tensor) -> Tensor:
    return (images.clamp(0, 1) * 255).round() / 255


def draw_padding_mask(images: Tensor, probability: float) -> Tensor:
    """(N, 1, H, W) bool. With `probability`, it is False at the right or the bottom, as for a narrower image."""
    count, _, height, width = images.shape
    choice, side, amount = torch.rand(3, count, 1, 1, 1, device=images.device)
    amount = (choice < probability) * amount * MAX_PADDING
    right, bottom = width * (1 - amount * (side < 0.5)) - 1, height * (1 - amount * (side >= 0.5)) - 1
    x, y = torch.arange(width, device=images.device), torch.arange(height, device=images.device)[:, None]
    return (x <= right) & (y <= bottom)


def fill_padding(images: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
    """(N, 1, H, W) with its mean where `inside` is False, and (N, 2, 1, 1) its mean and deviation elsewhere."""
    pixel_count = inside.sum((2, 3), keepdim=True).clamp(min=1)
    mean = (images * inside).sum((2, 3), keepdim=True) / pixel_count
    images = torch.where(inside, images, mean)
    deviation = ((images - mean).square().sum((2, 3), keepdim=True) / pixel_count).sqrt()
    return images, torch.cat([mean, deviation], 1)


def apply_padding(batch: Batch, inside: Tensor) -> Batch:
    """Fills the pixels where `inside` (2B, 1, H, W) is False, and removes the matches from or into them."""
    (inside0, inside1), (target, seen, known) = inside.chunk(2), batch.truth.split([2, 1, 1], 1)
    seen = seen * inside0 * (sample(inside1, target, 1) > 0.999)
    return Batch(*fill_padding(batch.images, inside), torch.cat([target, seen, known], 1), batch.exact)
