"""The whole network."""

import torch
from torch import Tensor, nn

from coreMatch_ros.network.encoder import Encoder
from coreMatch_ros.network.global_match import GlobalMatcher, initial_field
from coreMatch_ros.network.refiner import FineRefiner
from coreMatch_ros.network.selection import ranked_corners
from coreMatch_ros.network.update import CoordinateUpdate, start_state


class CoReMatch(nn.Module):
    """`forward` is the method in one piece. Engines run the same parts as `network.stages`, to cache and compile."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.matcher = GlobalMatcher()
        self.update = CoordinateUpdate()
        self.refiner = FineRefiner()

    def forward(self, images: Tensor, iterations: int = 2, count: int = 512, textured: Tensor | None = None) -> Tensor:
        """Matches two grey images (2, 1, H, W) in 0..1, whose sides are multiples of 32.

        `textured` (H/8, W/8) marks the cells to prefer.
        Returns (count, 6): x and y in image 0, x and y in image 1, confidence, expected error.
        """
        # Features of each image, at 1/2, 1/8 and 1/16.
        deviation, mean = torch.std_mean(images, (2, 3), correction=0, keepdim=True)
        fine, eighth, sixteenth = self.encoder(images, mean, deviation)

        # Global initialisation: the images attend to each other, and every cell finds its likeliest partner.
        features, descriptors = self.matcher(eighth, sixteenth)
        flow, certainty = initial_field(*descriptors.chunk(2))

        # Recurrent refinement of continuous coordinates, with the same weights in every iteration.
        hidden, flow, logit = start_state(flow, certainty, features.dtype)
        for _ in range(iterations):
            hidden, flow, logit = self.update(*features.chunk(2), hidden, flow, logit)

        # Only confident cells are regressed at full resolution, and each gives its best pixel.
        everywhere = torch.ones_like(logit, dtype=torch.bool)
        corners = ranked_corners(logit, everywhere, everywhere if textured is None else textured[None, None])[:count]
        windows = self.refiner(*images.chunk(2), *fine.chunk(2), flow, logit, corners.T[None])
        return windows.rows(windows.most_confident())[0, :, 0]
