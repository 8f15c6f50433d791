"""The stages that work on a window around each of K points. None of them has weights.

Each takes `queries` (K, QUERY_WIDTH), in canvas pixels. `planes` are as `network.templates` describes them.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coreMatch_ros.network.filters import compute_zncc_map
from coreMatch_ros.network.grid import cell_centres, sample
from coreMatch_ros.network.local_motion import fit_local_motion
from coreMatch_ros.network.templates import TemplateAligner, make_offsets

# The columns of `queries`.
SOURCE = slice(0, 2)  # the point in the previous frame, or in image 0
TARGET = slice(2, 4)  # roughly where it is now, or in image 1
IS_KNOWN = slice(4, 5)  # 1 if TARGET was measured, and 0 if it is a prediction
VARIANCE = slice(5, 6)  # of TARGET along each axis
AFFINE = slice(6, 10)  # row by row: from the template to SOURCE's image, or for a pair from image 0 to image 1
IS_STALE = slice(10, 11)  # 1 if the template must be extracted again, at SOURCE
POLARITY = slice(11, 12)  # -1 if the contrast may be inverted, and else 1
DIRECTION = slice(12, 14)  # a unit vector along the epipolar line in image 1
QUERY_WIDTH = 14

# When an alignment is accepted. Fitted on the tracking sequences of docs/tracking.md.
MAX_CORRECTION_PX = 3.0
MIN_ZNCC = 0.6  # of the better level
MIN_PREDICTED_ZNCC = 0.85  # where TARGET is only a prediction
HALF_WEIGHT_DEFORMATION = 0.04  # the norm of a step's affine map less the identity

RESIDUAL_SIDE, RESIDUAL_SPACING_PX = 9, 2.0
# The scores of a stereo pair. Fitted on middlebury's true disparities and on euroc_mh01.
PAIR_RADIUS_PX, LINE_SEARCH_RADIUS_PX = 6, 96
ZNCC_NOISE = 0.01  # peaks that differ by less are equally good
PART_SIDE_PX, PART_STRIDE_PX, PART_SEARCH_RADIUS_PX = 5, 4, 12  # a window has 3 x 3 parts
MIN_PERIOD_PX = 5
# A part's cost at its true disparity: squared grey levels, and ratios to its variance and to the parts' median cost.
MIN_PART_COST, PART_VARIANCE_RATIO, MEDIAN_COST_RATIO = 6.0, 0.1, 3.0


def align_queries(
    aligner: TemplateAligner,
    planes: Tensor,
    templates: Tensor,
    queries: Tensor,
    affines: Tensor,
    weight: Tensor | float = 1.0,
) -> Tensor:
    """(K, 6) x and y, which are TARGET unless accepted; 1 if accepted; expected error; each level's ZNCC."""
    targets = queries[:, TARGET]
    points, error, zncc = aligner(
        planes, templates, targets, affines, queries[:, VARIANCE], queries[:, POLARITY], weight
    )
    min_zncc = MIN_PREDICTED_ZNCC + (MIN_ZNCC - MIN_PREDICTED_ZNCC) * queries[:, IS_KNOWN]
    is_near = (points - targets).square().sum(1, keepdim=True) < MAX_CORRECTION_PX**2
    is_accepted = is_near & (zncc.amax(1, keepdim=True) > min_zncc)
    return torch.cat([torch.where(is_accepted, points, targets), is_accepted.float(), error, zncc], 1)


class FitLocalMotion(nn.Module):
    outputs = ("motion",)

    def forward(self, queries: Tensor) -> tuple[Tensor, ...]:
        """(K, 6) the target that the neighbours predict, and their affine map row by row."""
        targets, affines = fit_local_motion(queries[:, SOURCE], queries[:, TARGET], queries[:, IS_KNOWN])
        return (torch.cat([targets, affines.flatten(1)], 1),)


class AlignPair(nn.Module):
    outputs = ("aligned",)

    def __init__(self) -> None:
        super().__init__()
        self.aligner = TemplateAligner()

    def forward(self, planes0: Tensor, planes1: Tensor, queries: Tensor) -> tuple[Tensor, ...]:
        """Finds the windows around SOURCE in image 1. Returns (K, 6) as `align_queries` does."""
        templates = self.aligner.extract_templates(planes0, queries[:, SOURCE])
        return (align_queries(self.aligner, planes1, templates, queries, queries[:, AFFINE].reshape(-1, 2, 2)),)


class MeasureTracks(nn.Module):
    outputs = ("next_templates", "measurements")
    offsets: Tensor  # (2, P)
    projection: Tensor  # (P, P) removes a window's mean and slope
    gradients: Tensor  # (P, 2 * P)

    def __init__(self) -> None:
        super().__init__()
        self.aligner = TemplateAligner()
        offsets = RESIDUAL_SPACING_PX * make_offsets(RESIDUAL_SIDE)
        basis, identity = np.linalg.qr(np.column_stack([offsets, np.ones(len(offsets))]))[0], np.eye(len(offsets))
        gradients = np.gradient(identity.reshape(-1, RESIDUAL_SIDE, RESIDUAL_SIDE), RESIDUAL_SPACING_PX, axis=(1, 2))
        arrays = {
            "offsets": offsets.T,
            "projection": identity - basis @ basis.T,
            "gradients": np.stack(gradients, 1).reshape(len(offsets), -1),
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(np.array(array, np.float32)))

    def forward(
        self, previous_planes: Tensor, planes: Tensor, templates: Tensor, queries: Tensor
    ) -> tuple[Tensor, ...]:
        """Replaces the stale ones of `templates` (2, K, Q), and aligns all with the current frame.

        The measurements (K, 17) are those of `align_queries`, the affine map from each template, and the residuals.
        """
        sources = queries[:, SOURCE]
        fresh = self.aligner.extract_templates(previous_planes, sources)
        templates = torch.where(queries[:, IS_STALE] > 0, fresh, templates)
        _, step_affines = fit_local_motion(sources, queries[:, TARGET], queries[:, IS_KNOWN])
        affines = step_affines @ queries[:, AFFINE].reshape(-1, 2, 2)
        # An affine map from the neighbours is the less exact, the larger a step's deformation is.
        deformation = (step_affines - torch.eye(2, device=sources.device)).square().sum((1, 2))[:, None]
        weight = 1 / (1 + (deformation / HALF_WEIGHT_DEFORMATION**2).square())
        aligned = align_queries(self.aligner, planes, templates, queries, affines, weight)
        residuals = self.measure_residuals(previous_planes, planes, sources, aligned[:, :2], step_affines)
        return templates, torch.cat([aligned, affines.flatten(1), residuals], 1)

    def measure_residuals(
        self, previous_planes: Tensor, planes: Tensor, sources: Tensor, targets: Tensor, affines: Tensor
    ) -> Tensor:
        """(K, 7) the columns of `engines.track_runner.PatchResiduals`."""
        static, moved = sources[..., None] + self.offsets, targets[..., None] + affines @ self.offsets  # (K, 2, P)
        reference = sample(previous_planes.transpose(0, 1), static.transpose(0, 1)[None], 1)
        current = sample(planes.transpose(0, 1), torch.cat([static, moved]).transpose(0, 1)[None], 1)
        windows = (torch.cat([reference, current], 2) @ self.projection).reshape(2, 3, -1, RESIDUAL_SIDE**2)
        smooth, detail = windows[1], windows[0] - windows[1]  # (3, K, P): previous, current static, current moved
        energies = smooth.square().mean(2, keepdim=True)
        gains = ((energies[:1] + 1) / (energies[1:] + 1)).sqrt()
        variances = (smooth[:1] - gains * smooth[1:]).square().mean(2)
        y, x = (smooth[0] @ self.gradients).split(RESIDUAL_SIDE**2, 1)
        xx, yy, xy = torch.stack([x * x, y * y, x * y]).mean(2).split(1)
        min_eigenvalue = (xx + yy) / 2 - ((xx - yy).square() / 4 + xy.square()).sqrt()
        return torch.cat([energies[:1, :, 0], variances, (detail[:1] * detail).sum(2), min_eigenvalue]).T


class ScorePairs(nn.Module):
    outputs = ("scores",)

    def forward(self, plane0: Tensor, plane1: Tensor, queries: Tensor) -> tuple[Tensor, ...]:
        """(K, 4) the columns of `engines.queries.PairScores`, for the pairs of SOURCE and TARGET."""
        radius, search_radius = PAIR_RADIUS_PX, LINE_SEARCH_RADIUS_PX
        height, width = 2 * radius + 1, 2 * (radius + search_radius) + 1
        along, across = cell_centres(height, width, 1, plane0.device)[0].flatten(1)
        dx, dy = queries[:, DIRECTION].split(1, 1)
        along, across = along - width // 2, across - radius
        x, y = dx * along - dy * across, dy * along + dx * across  # (K, P) offsets in image 1
        a, b, c, d = queries[:, AFFINE].split(1, 1)
        inverse_determinant = (a * d - b * c).clamp(min=1e-2).reciprocal()
        offsets0 = torch.stack([d * x - b * y, a * y - c * x]) * inverse_determinant
        pixels0 = queries[:, SOURCE].T[..., None] + offsets0
        pixels1 = queries[:, TARGET].T[..., None] + torch.stack([x, y])
        strip0 = sample(plane0, pixels0[None], 1).reshape(1, -1, height, width)
        strip1 = sample(plane1, pixels1[None], 1).reshape(1, -1, height, width)

        # Each image's window against the other's epipolar line.
        windows = torch.cat([strip0, strip1], 1)[..., search_radius:-search_radius]
        profiles = compute_zncc_map(torch.cat([strip1, strip0], 1), windows).reshape(2, -1, 2 * search_radius + 1)
        zncc = profiles[0, :, search_radius : search_radius + 1]
        polarity = 1 - 2 * (zncc < 0).float()
        ambiguity, periodicity = self.measure_peaks(profiles * polarity)
        discontinuity = self.measure_discontinuity(windows.reshape(2, -1, 1, height, height), strip1, polarity)
        return (torch.cat([zncc, ambiguity, periodicity, discontinuity], 1),)

    def measure_peaks(self, profiles: Tensor) -> tuple[Tensor, Tensor]:
        """(K, 1) ambiguity and (K, 1) periodicity, for (2, K, P) ZNCC profiles, whose middle is the pair itself."""
        inner, middle = profiles[..., 1:-1], LINE_SEARCH_RADIUS_PX - 1
        peaks = torch.where(inner >= torch.maximum(profiles[..., :-2], profiles[..., 2:]), inner, -1.0)
        primary = inner[..., middle - 1 : middle + 2].amax(2, keepdim=True)
        secondary = torch.cat([peaks[..., : middle - 1], peaks[..., middle + 2 :]], 2).amax(2, keepdim=True)
        ambiguity = (1 + ZNCC_NOISE - primary.clamp(max=1)) / (1 + ZNCC_NOISE - secondary.clamp(max=1))

        # Two more peaks at equal spacing, to within a pixel: one on each side, or both on one side.
        peaks = torch.maximum(torch.maximum(peaks[..., :-2], peaks[..., 2:]), peaks[..., 1:-1])
        sides = torch.stack([peaks[..., middle - 1 :], peaks[..., :middle].flip(2)])  # by distance
        opposite = sides[..., MIN_PERIOD_PX:].amin(0).amax(2, keepdim=True)
        in_line = torch.minimum(sides[..., MIN_PERIOD_PX : (middle + 1) // 2], sides[..., 2 * MIN_PERIOD_PX :: 2])
        return ambiguity.amax(0), torch.maximum(opposite, in_line.amax(0).amax(2, keepdim=True)).amin(0)

    def measure_discontinuity(self, windows: Tensor, strip1: Tensor, polarity: Tensor) -> Tensor:
        """(K, 1) for both images' `windows` (2, K, 1, S, S), and image 1's strips (1, K, S, W)."""
        side, radius = 2 * PAIR_RADIUS_PX + 1, PART_SEARCH_RADIUS_PX
        windows = windows - windows.mean((3, 4), keepdim=True)
        energies = windows.square().mean((3, 4), keepdim=True) + 1
        gain = (energies[0] / energies[1]).sqrt() * polarity[..., None, None]
        strip = strip1[0, :, None, :, LINE_SEARCH_RADIUS_PX - radius : LINE_SEARCH_RADIUS_PX + radius + side]
        strip = (strip - strip.mean((2, 3), keepdim=True)) * gain
        window, shifted = windows[0], torch.cat([strip[..., x : x + side] for x in range(2 * radius + 1)], 1)

        def average_parts(values: Tensor) -> Tensor:
            return F.avg_pool2d(values, PART_SIDE_PX, PART_STRIDE_PX).flatten(2)  # (K, shifts, 9)

        mean0, mean1 = average_parts(window), average_parts(shifted)
        variance0 = (average_parts(window.square()) - mean0.square()).clamp(min=0)
        variance1 = (average_parts(shifted.square()) - mean1.square()).clamp(min=0)
        # The squared difference after each part's brightness and contrast are equalised.
        costs = 2 * ((variance0 * variance1).sqrt() - average_parts(window * shifted) + mean0 * mean1).clamp(min=0)
        cost, min_cost = costs[:, radius], costs.amin(1)
        expected = MIN_PART_COST + PART_VARIANCE_RATIO * variance0[:, 0] + MEDIAN_COST_RATIO * cost.topk(5)[0][:, 4:]
        return ((cost - min_cost) / (min_cost + expected)).amax(1, keepdim=True)
