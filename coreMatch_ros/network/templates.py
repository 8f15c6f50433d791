"""Aligns grey templates with an image by Gauss-Newton steps, at two scales.

A template is a narrow window of the image and a wide window of the smoothed image. Each level is weighted by its own
residual, so a corner on a depth edge is localised by the narrow one, and a faint surface by the wide one.

`planes` are (2, 1, H, W) in grey levels: an image and its smoothed copy.
"""

import numpy as np
import torch
from torch import Tensor, nn

from coreMatch_ros.network.grid import sample

WINDOW_SIDE = 11  # samples. A stored template has one more on each side, for its gradient
TEMPLATE_SHAPE = (2, (WINDOW_SIDE + 2) ** 2)
ITERATIONS = 3
# For the narrow and the wide level. Fitted on the tracks of euroc_mh01.
SAMPLE_SPACING_PX = (1.0, 2.5)
WEIGHT_SIGMA_SAMPLES = (2.0, 2.8)
VARIANCE_INFLATION = (2.5, 16.0)  # neighbouring residuals are correlated
MIN_PRIOR_VARIANCE = 0.005  # squared pixels: no position is so certain that its template has no weight
MIN_RESIDUAL_VARIANCE = 0.3  # squared grey levels: quantisation and interpolation


def make_offsets(side: int) -> np.ndarray:
    """(side * side, 2) x and y from the centre, row by row."""
    return np.indices((side, side))[::-1].reshape(2, -1).T - side // 2


def make_weights(level: int) -> np.ndarray:
    """(P,) the roots of a window's Gaussian weights."""
    return np.exp(-(make_offsets(WINDOW_SIDE) ** 2).sum(1) / (4 * WEIGHT_SIGMA_SAMPLES[level] ** 2))


def make_illumination_basis(level: int) -> np.ndarray:
    """(P, 3) a plane's terms, orthonormal under the weights."""
    terms = np.column_stack([np.ones(WINDOW_SIDE**2), make_offsets(WINDOW_SIDE)]) * make_weights(level)[:, None]
    return np.linalg.qr(terms)[0]


def make_projection(level: int) -> np.ndarray:
    """(P, P) weights a window, and removes its illumination terms."""
    basis = make_illumination_basis(level)
    return make_weights(level)[:, None] * (np.eye(len(basis)) - basis @ basis.T)


def make_linearisation(level: int) -> np.ndarray:
    """(Q, 3 * P) takes a template to its projected window, and that window's gradients along x and y."""
    identity = np.eye(TEMPLATE_SHAPE[1]).reshape(-1, WINDOW_SIDE + 2, WINDOW_SIDE + 2)
    along_y, along_x = np.array(np.gradient(identity, SAMPLE_SPACING_PX[level], axis=(1, 2)))
    windows = (part[:, 1:-1, 1:-1].reshape(len(identity), -1) for part in (identity, along_x, along_y))
    return np.hstack([window @ make_projection(level) for window in windows])


class TemplateAligner(nn.Module):
    template_offsets: Tensor  # (2, 2, 1, Q)
    window_offsets: Tensor  # (2, 1, 2, P)
    weights: Tensor  # (2, 1, P)
    basis: Tensor  # (2, P, 3)
    linearisation: Tensor  # (2, Q, 3 * P)
    variance_terms: Tensor  # (2, 2, 1, 1) the gain and offset from a residual's energy to its variance
    noise_information: Tensor  # (2, 1, 1) the precision that a window of pure noise seems to have

    def __init__(self) -> None:
        super().__init__()
        projections, inflation = np.stack([make_projection(level) for level in range(2)]), np.array(VARIANCE_INFLATION)
        arrays = {
            "template_offsets": [make_offsets(WINDOW_SIDE + 2).T[:, None] * step for step in SAMPLE_SPACING_PX],
            "window_offsets": [make_offsets(WINDOW_SIDE).T[None] * step for step in SAMPLE_SPACING_PX],
            "weights": [make_weights(level)[None] for level in range(2)],
            "basis": [make_illumination_basis(level) for level in range(2)],
            "linearisation": [make_linearisation(level) for level in range(2)],
            "noise_information": np.reshape(
                (projections**2).sum((1, 2)) / (4 * inflation * np.square(SAMPLE_SPACING_PX)), (2, 1, 1)
            ),
            "variance_terms": np.reshape(
                [inflation / (projections**2).sum((1, 2)), inflation * MIN_RESIDUAL_VARIANCE], (2, 2, 1, 1)
            ),
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(np.array(array, np.float32)))

    def extract_templates(self, planes: Tensor, points: Tensor) -> Tensor:
        """(2, K, Q) around `points` (K, 2)."""
        return sample(planes, points.T[None, :, :, None] + self.template_offsets, 1)[:, 0]

    def forward(
        self,
        planes: Tensor,
        templates: Tensor,
        points: Tensor,
        affines: Tensor,
        variance: Tensor,
        polarity: Tensor,
        weight: Tensor | float = 1.0,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Finds `templates` (2, K, Q) near `points` (K, 2), each deformed by one of `affines` (K, 2, 2).

        `variance` (K, 1) is that of `points` along each axis. `polarity` (K, 1) is 1 to require equal contrast signs,
        and -1 to allow inverted ones. `weight` (K, 1) scales the templates' precision.

        Returns the points (K, 2), their expected error (K, 1), and each level's ZNCC
        (K, 2).
        """
        linearised = (templates @ self.linearisation).reshape(2, -1, 3, WINDOW_SIDE**2)
        moments = linearised @ linearised.transpose(2, 3)  # (2, K, 3, 3)
        energy, template_terms = moments[:, :, 0, :1] + 1e-3, moments[:, :, 0, 1:]
        hessians = moments[:, :, 1:, 1:].flatten(2)
        pixels = (affines @ self.window_offsets).transpose(1, 2)  # (2, 2, K, P)
        prior_precision, offset = variance.clamp(min=MIN_PRIOR_VARIANCE).reciprocal(), torch.zeros_like(points)
        centres = points
        for _ in range(ITERATIONS):
            windows = sample(planes, pixels + centres.T[None, :, :, None], 1)[:, 0] * self.weights
            windows = windows - windows @ self.basis @ self.basis.transpose(1, 2)
            products = (linearised * windows[:, :, None]).sum(3)  # (2, K, 3)
            gain = (energy / (windows.square().sum(2, keepdim=True) + 1e-3)).sqrt()
            gain = gain * torch.maximum(products[:1, :, :1].sign(), polarity)
            products = products * gain
            zncc = products[..., :1] / energy
            precision = (
                2 * (energy - products[..., :1]) * self.variance_terms[0] + self.variance_terms[1]
            ).reciprocal()
            xx, xy, _, yy = ((hessians * precision).sum(0) * weight).split(1, 1)
            x, y = (
                ((template_terms - products[..., 1:]) * precision).sum(0) * weight - offset * prior_precision
            ).split(1, 1)
            xx, yy = xx + prior_precision, yy + prior_precision
            determinant = (xx * yy - xy * xy).clamp(min=1e-12)
            offset = offset + torch.cat([yy * x - xy * y, xx * y - xy * x], 1) / determinant
            centres = points + (affines * offset[:, None]).sum(2)

        # Noise has gradients too, which seem to localise a plain window and do not. The error leaves them out.
        of_noise = (self.noise_information * (1 - precision * self.variance_terms[1])).sum(0) * weight
        spread = ((xx - yy).square() / 4 + xy * xy).sqrt()
        eigenvalues = (xx + yy) / 2 - of_noise + torch.cat([spread, -spread], 1)
        error = torch.maximum(eigenvalues, prior_precision).reciprocal().sum(1, keepdim=True).sqrt()
        return centres, error, zncc[..., 0].T
