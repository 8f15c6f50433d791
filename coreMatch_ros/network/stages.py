"""The network as a few stages on one pair of images. Engines capture or compile each stage once for a size.

A stage takes and returns only tensors, and nothing in it depends on their values or reads them on the host.
"""

import torch
from torch import Tensor, nn

from coreMatch_ros.imaging.view import CELL
from coreMatch_ros.network.frame_stages import DetectCorners, MakePlanes, MeasureTexture, RemoveHotPixels
from coreMatch_ros.network.global_match import initial_field
from coreMatch_ros.network.layers import precision
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.network.pair_checks import CorrelateGradients, CountRepeats, MeasureAppearance
from coreMatch_ros.network.refiner import FOLLOWED_PIXEL, Patches, cut_patches, expected_error, window_pixels
from coreMatch_ros.network.selection import ranked_corners
from coreMatch_ros.network.track_stages import AlignPair, FitLocalMotion, MeasureTracks, ScorePairs
from coreMatch_ros.network.update import PRIOR_CERTAINTY, start_state

PATCH_CHANNELS = 17  # the fine features, and grey
SURE = 0.98  # stands in for the field's confidence where there is no field


class Stage(nn.Module):
    outputs: tuple[str, ...]

    def __init__(self, network: CoReMatch) -> None:
        super().__init__()
        self.network = network


class Encode(Stage):
    outputs = ("image", "fine", "eighth", "sixteenth")

    def forward(self, canvas: Tensor, statistics: Tensor) -> tuple[Tensor, ...]:
        """`canvas` is (1, 1, H, W) uint8; `statistics` (2,) are its mean and deviation in 0..1, padding left out."""
        image = canvas / 255
        fine, eighth, sixteenth = self.network.encoder(image, *statistics.view(2, 1, 1, 1).split(1))
        return image, fine.float(), eighth, sixteenth  # `fine` is only ever sampled, at float32 positions


class Condition(Stage):
    outputs = ("features0", "features1", "descriptors0", "descriptors1")

    def forward(self, eighth0: Tensor, sixteenth0: Tensor, eighth1: Tensor, sixteenth1: Tensor) -> tuple[Tensor, ...]:
        features, descriptors = self.network.matcher(torch.cat([eighth0, eighth1]), torch.cat([sixteenth0, sixteenth1]))
        return *features.split(1), *descriptors.split(1)


class ConditionAlone(Stage):
    outputs = ("features",)

    def forward(self, eighth: Tensor, sixteenth: Tensor) -> tuple[Tensor, ...]:
        return (self.network.matcher.alone(eighth, sixteenth),)


class Initialise(Stage):
    outputs = ("hidden", "flow", "logit")

    def forward(self, descriptors0: Tensor, descriptors1: Tensor) -> tuple[Tensor, ...]:
        return start_state(*initial_field(descriptors0, descriptors1), precision(self))


class FromPrior(Stage):
    outputs = ("hidden", "flow", "logit")

    def forward(self, prior: Tensor) -> tuple[Tensor, ...]:
        """`prior` (1, 2, H/16, W/16) is the expected displacement of each cell."""
        return start_state(prior, torch.full_like(prior[:, :1], PRIOR_CERTAINTY), precision(self))


class Step(Stage):
    outputs = ("next_hidden", "next_flow", "next_logit")

    def forward(
        self, features0: Tensor, features1: Tensor, hidden: Tensor, flow: Tensor, logit: Tensor
    ) -> tuple[Tensor, ...]:
        return self.network.update(features0, features1, hidden, flow, logit)


class Select(Stage):
    outputs = ("corners",)

    def forward(self, logit: Tensor, usable: Tensor, textured: Tensor) -> tuple[Tensor, ...]:
        return (ranked_corners(logit, usable, textured),)


class Refine(Stage):
    outputs = ("best", "anchored")

    def forward(
        self, image0: Tensor, image1: Tensor, fine0: Tensor, fine1: Tensor, flow: Tensor, logit: Tensor, corners: Tensor
    ) -> tuple[Tensor, ...]:
        """For `corners` (K, 2), the most confident pixel of each window and its `FOLLOWED_PIXEL`.

        Both are (K, 6): x and y in image 0, x and y in image 1, confidence, expected error.
        """
        windows = self.network.refiner(image0, image1, fine0, fine1, flow, logit, corners.T[None])
        best = windows.most_confident()
        followed = torch.full_like(best, FOLLOWED_PIXEL * CELL + FOLLOWED_PIXEL)
        rows = windows.rows(torch.cat([best, followed], 2))
        return rows[0, :, 0], rows[0, :, 1]


class EncodeFine(Stage):
    outputs = ("image", "fine")

    def forward(self, canvas: Tensor, statistics: Tensor) -> tuple[Tensor, ...]:
        """The first two results of `Encode`, for about half of its time."""
        image = canvas / 255
        return image, self.network.encoder.fine_only(image, *statistics.view(2, 1, 1, 1).split(1)).float()


class Cut(Stage):
    outputs = ("patches",)

    def forward(self, image: Tensor, fine: Tensor, points: Tensor) -> tuple[Tensor, ...]:
        """(K, 17, 64) the windows that follow `points` (K, 2): all that is needed to find them in another image."""
        pixels = points.T[None, :, :, None] + (window_pixels(points.device) - FOLLOWED_PIXEL)
        return (torch.cat(cut_patches(image, fine, pixels), 1)[0].transpose(0, 1),)


class RefinePatches(Stage):
    outputs = ("located",)

    def forward(self, image: Tensor, fine: Tensor, patches: Tensor, placements: Tensor) -> tuple[Tensor, ...]:
        """Finds `patches` (K, 17, 64) from `Cut`. `placements` (K, 2, 3) are affine maps that say roughly where.

        Returns (K, 5): x and y, confidence, expected error, and the correlation of the grey values before the move.
        """
        x, y = (window_pixels(image.device) - FOLLOWED_PIXEL).split(1, 1)
        along_x, along_y, centre = placements.transpose(0, 1)[None].split(1, 3)  # each (1, 2, K, 1)
        target = centre + along_x * x + along_y * y
        known = Patches(*patches.transpose(0, 1)[None].split([PATCH_CHANNELS - 1, 1], 1))
        seen = cut_patches(image, fine, target)
        sure = torch.full_like(seen.grey, SURE)
        target, logit, log_error = self.network.refiner.correct(known, seen, target, sure, followed_only=True)
        followed = FOLLOWED_PIXEL * CELL + FOLLOWED_PIXEL
        columns = [
            target[0, 0, :, followed],
            target[0, 1, :, followed],
            logit[0, :, 0].sigmoid(),
            expected_error(log_error[0, :, 0]),
            (known.grey * seen.grey).mean(3)[0, 0],
        ]
        return (torch.stack(columns, 1),)


STAGES: dict[str, type[Stage]] = {
    "encode": Encode,
    "condition": Condition,
    "condition_alone": ConditionAlone,
    "initialise": Initialise,
    "from_prior": FromPrior,
    "step": Step,
    "select": Select,
    "refine": Refine,
    "encode_fine": EncodeFine,
    "cut": Cut,
    "refine_patches": RefinePatches,
}
# The stages without weights, which validate pairs and measure tracks. They run in float32 on every engine.
IMAGE_STAGES: dict[str, type[nn.Module]] = {
    "measure_appearance": MeasureAppearance,
    "correlate_gradients": CorrelateGradients,
    "count_repeats": CountRepeats,
    "remove_hot_pixels": RemoveHotPixels,
    "make_planes": MakePlanes,
    "detect_corners": DetectCorners,
    "measure_texture": MeasureTexture,
    "fit_local_motion": FitLocalMotion,
    "align_pair": AlignPair,
    "measure_tracks": MeasureTracks,
    "score_pairs": ScorePairs,
}
PER_WINDOW = ("corners", "points", "patches", "placements", "queries")  # the inputs with a row for each window


def create_stages(network: CoReMatch, device: torch.device) -> dict[str, nn.Module]:
    stages: dict[str, nn.Module] = {name: stage(network) for name, stage in STAGES.items()}
    stages |= {name: stage().to(device) for name, stage in IMAGE_STAGES.items()}
    return {name: stage.eval() for name, stage in stages.items()}
