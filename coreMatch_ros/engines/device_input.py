"""Converts an input tensor that is already on the engine's device to 8-bit grey, without downloading it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.canvas import quantise_image
from coreMatch_ros.engines.torch_modes import plain_torch
from coreMatch_ros.errors import InputError
from coreMatch_ros.imaging.arrays import ROUNDING, get_planes
from coreMatch_ros.imaging.grey import PERCENTILES, SAMPLES_PER_SIDE, Stretcher, check_size

LUMINANCE_WEIGHTS = (0.299, 0.587, 0.114)  # of red, green and blue, as in OpenCV


def is_resident(engine: Engine, image: Any) -> bool:
    return isinstance(image, Tensor) and not engine.on_host and image.device == engine.device


def compute_luminance(planes: Tensor) -> Tensor:
    """(H, W) float32 from (1, 3 or 4, H, W) grey, RGB or RGBA."""
    if len(planes) == 1:
        return planes[0].float()
    red, green, blue = (plane.float() * weight for plane, weight in zip(planes, LUMINANCE_WEIGHTS, strict=False))
    return red + green + blue


def convert_to_grey(engine: Engine, image: Tensor, stretcher: Stretcher, mask: np.ndarray | None) -> Tensor:
    """(H, W) uint8 in new memory, by the rules of `as_image` and `Stretcher`. `mask` (H, W) is zero where ignored.

    Only for a type other than uint8 does the host wait, for the few scalars that decide the range.
    """
    with plain_torch(engine.device):
        planes = get_planes(image.detach())
        check_size(planes.shape[2], planes.shape[1])
        if planes.dtype == torch.bool or planes.is_complex():
            raise InputError(f"an image must hold integers or floats, not {planes.dtype}")
        if planes.dtype == torch.uint8:
            return planes[0].clone() if len(planes) == 1 else quantise_image(compute_luminance(planes))

        grey, levels = compute_luminance(planes), quantise_image(planes.float() * 255)
        rounding_error = ((levels / 255).to(planes.dtype).float() - planes.float()).abs().max()
        values = grey if mask is None or not mask.any() else grey[engine.upload(np.ascontiguousarray(mask != 0))]
        samples = values.flatten()[:: max(1, values.numel() // SAMPLES_PER_SIDE**2) | 1].sort()[0]
        bounds = [samples[round(percentile / 100 * (len(samples) - 1))] for percentile in PERCENTILES]
        scalars = torch.stack([*bounds, *values.aminmax(), rounding_error, grey.abs().max()])
        low, high, minimum, maximum, rounding, magnitude = engine.download(scalars).tolist()
        if not np.isfinite(magnitude):
            raise InputError("the image has values that are not finite")
        if planes.is_floating_point() and rounding < ROUNDING:  # an 8-bit image that was divided by 255
            return quantise_image(compute_luminance(levels))
        value_range = np.array([low, high] if high > low else [minimum, maximum])
        scale, offset = stretcher.update_mapping(value_range, is_16_bit=planes.dtype == torch.uint16)
        return quantise_image(grey * scale + offset)
