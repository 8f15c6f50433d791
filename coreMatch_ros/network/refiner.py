"""Dense regression inside full-resolution 8x8 windows, placed anywhere in image 0."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from coreMatch_ros.imaging.view import CELL
from coreMatch_ros.network.gauss_newton import PIXELS, for_each_pixel, gauss_newton
from coreMatch_ros.network.grid import cell_centres, sample
from coreMatch_ros.network.layers import add_gated, asinh, precision

WIDTH = 48
FEATURE_TRUST = 0.4  # how far the features' Gauss-Newton steps are followed before any learned correction
SLOPE_LIMIT = 3
FOLLOWED_PIXEL = 3  # a window whose corner is this far up and left of a point follows that point
# For that pixel alone, the rows and columns that each layer must give of its input's. A layer reaches two pixels.
TOWARDS_FOLLOWED = (None, slice(FOLLOWED_PIXEL - 2, FOLLOWED_PIXEL + 3), slice(2, 3))


class Windows(NamedTuple):
    source: Tensor  # (B, 2, N, 64) each pixel of each window
    target: Tensor  # (B, 2, N, 64) where it lies in image 1
    logit: Tensor  # (B, N, 64) that the target is right
    log_error: Tensor  # (B, N, 64) of the expected distance from the truth
    coarse_confidence: Tensor  # (B, N, 64) the field's

    def most_confident(self) -> Tensor:
        """(B, N, 1) the index of each window's best pixel."""
        return self.logit.argmax(2, keepdim=True)

    def rows(self, pixels: Tensor) -> Tensor:
        """(B, N, P, 6) at `pixels` (B, N, P): x and y in image 0, x and y in image 1, confidence, expected error."""
        both = pixels[:, None].expand(-1, 2, -1, -1)
        confidence = self.coarse_confidence.gather(2, pixels) * self.logit.gather(2, pixels).sigmoid()
        error = expected_error(self.log_error.gather(2, pixels))
        columns = self.source.gather(3, both), self.target.gather(3, both), confidence[:, None], error[:, None]
        return torch.cat(columns, 1).permute(0, 2, 3, 1)


class Patches(NamedTuple):
    """All that the refiner sees of one image."""

    features: Tensor  # (B, 16, N, 64)
    grey: Tensor  # (B, 1, N, 64), standardised


class SeparableLayer(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(channels, channels, 5, padding=2, groups=channels, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        self.pointwise = nn.Conv2d(channels, 2 * channels, 1)

    def forward(self, x: Tensor, wanted: slice | None = None) -> Tensor:
        """Of each window (N, C, h, w), only the `wanted` rows and columns if they are given."""
        spread = self.norm(self.depthwise(x))
        if wanted:
            x, spread = x[..., wanted, wanted], spread[..., wanted, wanted]
        return add_gated(x, self.pointwise(spread))


def standardise(grey: Tensor) -> Tensor:
    """Each window of (B, 1, N, 64) at zero mean and unit contrast."""
    return nn.functional.layer_norm(grey, (PIXELS,), eps=1e-4)


def window_pixels(device: torch.device) -> Tensor:
    """(1, 2, 1, 64) a window's pixels, from its corner."""
    return cell_centres(CELL, CELL, 1, device).flatten(2)[:, :, None]


def cut_patches(image: Tensor, fine: Tensor, pixels: Tensor) -> Patches:
    """The image and its fine features at `pixels` (B, 2, N, 64)."""
    return Patches(sample(fine, pixels, 2), standardise(sample(image, pixels, 1)))


def expected_error(log_error: Tensor) -> Tensor:
    return log_error.clamp(-4, 4).exp()


def local_axes(target: Tensor) -> Tensor:
    """(B, 4, N, 1) the moves in image 1 for a pixel along x, and then along y, of each window (B, 2, N, 64)."""
    along_x = target[..., CELL - 1 :: CELL] - target[..., ::CELL]
    along_y = target[..., -CELL:] - target[..., :CELL]
    return (torch.cat([along_x, along_y], 1).mean(3, keepdim=True) / (CELL - 1)).clamp(-SLOPE_LIMIT, SLOPE_LIMIT)


class FineRefiner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Conv2d(72, WIDTH, 1)
        self.layers = nn.Sequential(*(SeparableLayer(WIDTH) for _ in range(3)))
        self.head = nn.Conv2d(WIDTH, 8, 1)

    def forward(
        self, image0: Tensor, image1: Tensor, fine0: Tensor, fine1: Tensor, flow: Tensor, logit: Tensor, corners: Tensor
    ) -> Windows:
        """Images are (B, 1, H, W) in 0..1, with fine features (B, 16, H/2, W/2); the field is at 1/8.

        `corners` (B, 2, N) are the windows' top-left pixels, which need not be whole.
        """
        source = corners[..., None] + window_pixels(flow.device)
        displacement, confidence = sample(torch.cat([flow, logit.sigmoid()], 1), source, CELL).split([2, 1], 1)
        target = source + displacement
        patches0, patches1 = cut_patches(image0, fine0, source), cut_patches(image1, fine1, target)
        return Windows(source, *self.correct(patches0, patches1, target, confidence), confidence[:, 0])

    def correct(
        self, patches0: Patches, patches1: Patches, target: Tensor, confidence: Tensor, followed_only: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The `target`, `logit` and `log_error` of `Windows`.

        `patches1` were cut at `target` (B, 2, N, 64), where `patches0` are expected with `confidence` (B, 1, N, 64).
        `followed_only` saves work, and leaves only the `FOLLOWED_PIXEL`'s `target` right. The others have one column.
        """
        dtype = precision(self)
        axes = local_axes(target)
        features = patches0.features.to(dtype), patches1.features.to(dtype)
        greys = patches0.grey.to(dtype), patches1.grey.to(dtype)
        steps, cues = gauss_newton(features, greys)
        evidence = [
            *features,
            features[0] * features[1],
            *greys,
            greys[0] * greys[1],
            axes.to(dtype).expand(-1, -1, -1, PIXELS),
            confidence.to(dtype),
            for_each_pixel(asinh(steps).to(dtype), 2).flatten(1, 3),
            for_each_pixel(cues.to(dtype), 2).flatten(1, 2),
        ]
        outputs = self.regress(torch.cat(evidence, 1), followed_only)
        offset, fine_logit, log_error, trust = outputs.split([2, 1, 1, 4], 1)

        trust = torch.cat([trust[:, :2] + FEATURE_TRUST, trust[:, 2:]], 1)
        offset = offset + (trust[:, :, None] * for_each_pixel(steps, 2).flatten(1, 2)).sum(1)
        offset = offset.clamp(-CELL, CELL)  # a window holds no evidence of a move beyond its own size
        target = target.addcmul(axes[:, :2], offset[:, :1]).addcmul(axes[:, 2:], offset[:, 1:])
        return target, fine_logit[:, 0], log_error[:, 0]

    def regress(self, evidence: Tensor, followed_only: bool) -> Tensor:
        """(B, 72, N, 64) to (B, 8, N, 64 or 1) float32, with each window as a small image of its own."""
        batch, _, count, _ = evidence.shape
        windows = self.embed(evidence).permute(0, 2, 3, 1).reshape(-1, CELL, CELL, WIDTH).permute(0, 3, 1, 2)
        for layer, wanted in zip(self.layers, TOWARDS_FOLLOWED, strict=True):
            windows = layer(windows, wanted if followed_only else None)
        outputs = self.head(windows).float()
        return outputs.permute(0, 2, 3, 1).reshape(batch, count, 1 if followed_only else PIXELS, 8).permute(0, 3, 1, 2)
