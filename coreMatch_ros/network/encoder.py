"""One grey image to features. They do not depend on the other image, so a stream encodes each frame once."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coreMatch_ros.network.layers import add_doubled, conv_block, precision

# Small shapes on a plain ground normalise to values never seen in training, and then match far off with confidence.
INPUT_LIMIT = 6


def standardised(image: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    gain = (deviation + 0.01).reciprocal()
    return torch.addcmul(-mean * gain, image, gain).clamp(-INPUT_LIMIT, INPUT_LIMIT)


class TwoWayDense(nn.Module):
    """PeleeNet's dense layer: a branch that reaches 3x3 and one that reaches 5x5, appended to the input."""

    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.squeeze = conv_block(inputs, growth, 1)
        self.near = conv_block(growth, growth)
        self.far = conv_block(growth, growth)

    def forward(self, x: Tensor) -> Tensor:
        near = self.near(self.squeeze(x))
        return torch.cat([x, near, self.far(near)], 1)


class HalvingStage(nn.Sequential):
    """A strided convolution, `depth` dense layers, and a 1x1 convolution over all that they gathered."""

    def __init__(self, inputs: int, width: int, growth: int, depth: int, outputs: int) -> None:
        dense = [TwoWayDense(width + 2 * growth * index, growth) for index in range(depth)]
        super().__init__(conv_block(inputs, width, 4, 2), *dense, conv_block(width + 2 * growth * depth, outputs, 1))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = conv_block(4, 16)
        self.stem = conv_block(16, 16)
        self.stage4 = HalvingStage(16, 32, 32, 1, 64)
        self.stage8 = HalvingStage(64, 64, 64, 2, 128)
        self.stage16 = HalvingStage(128, 128, 96, 2, 256)
        self.context = nn.Conv2d(64, 64, 1, bias=False)
        self.fine = nn.Conv2d(16, 16, 3, padding=1)
        self.semantic: nn.Module | None = None  # the adapter of an M or L that was trained with one

    def forward(self, image: Tensor, mean: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`image` is (B, 1, H, W) in 0..1; `mean` and `deviation` (B, 1, 1, 1) leave its padding out.

        Returns (B, 16, H/2, W/2), (B, 128, H/8, W/8) and (B, 256, H/16, W/16).
        """
        normalised = standardised(image, mean, deviation).to(precision(self))
        fine, quarter = self._early_layers(normalised)
        eighth = self.stage8(quarter)
        sixteenth = self.stage16(eighth)
        if self.semantic is not None:
            sixteenth = sixteenth + self.semantic(normalised)
        return fine, eighth, sixteenth

    def fine_only(self, image: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
        """The first of `forward`'s results, which is all that the refiner needs."""
        return self._early_layers(standardised(image, mean, deviation).to(precision(self)))[0]

    def _early_layers(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        """The fine features, and (B, 64, H/4, W/4) for the later stages."""
        half = self.stem(self.first(F.pixel_unshuffle(normalised, 2).contiguous(memory_format=torch.channels_last)))
        quarter = self.stage4(half)
        return self.fine(add_doubled(half, self.context(quarter), shuffle=True)), quarter
