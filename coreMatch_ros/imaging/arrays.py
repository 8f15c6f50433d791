"""What callers hold, as NumPy arrays: torch tensors, PIL images and paths. Arrays pass through as they are."""

import os
from typing import Any

import numpy as np
from PIL import Image

from coreMatch_ros.errors import InputError
from coreMatch_ros.imaging.decode import read_image, read_mask
from coreMatch_ros.imaging.grey import check_size

ImageLike = Any  # an array, a tensor, a PIL image or a path. Naming a tensor's type would import torch

ARRAY_MODES = ("L", "I", "F", "RGB", "RGBA")  # of PIL, which with its I;16 family need no conversion
BAND_ROWS = 64  # that are converted at once, and so stay in the cache
ROUNDING = 1e-6  # between two ways of dividing by 255 in float32


def as_image(image: ImageLike) -> np.ndarray:
    """The array that stands for an image: grey, BGR or BGRA."""
    if is_tensor(image):
        image = as_bytes_if_exact(image.detach())
    pixels = own_pixels(image)
    is_rgb = (is_tensor(image) or isinstance(image, Image.Image)) and pixels.ndim == 3
    return np.dstack([pixels[..., channel] for channel in (2, 1, 0, 3)[: pixels.shape[2]]]) if is_rgb else pixels


def as_mask(mask: ImageLike | None) -> np.ndarray | None:
    if isinstance(mask, str | os.PathLike):
        return read_mask(os.fspath(mask))
    return None if mask is None else as_image(mask)


def own_pixels(image: ImageLike) -> np.ndarray:
    """(H, W) or (H, W, C), with the image's own values and order of channels. A file's order is BGR."""
    if isinstance(image, str | os.PathLike):
        return read_image(os.fspath(image), colour=True)
    if isinstance(image, Image.Image):
        return from_pil(image)
    if not is_tensor(image):
        return image
    planes = from_tensor(get_planes(image))
    return planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)


def get_planes(image: Any) -> Any:
    """An image tensor as (C, H, W)."""
    shape = (1, 1, *image.shape)[-4:]
    if image.ndim not in (2, 3, 4) or shape[0] != 1 or shape[1] not in (1, 3, 4):
        raise InputError(
            "a tensor must hold one image of 1, 3 or 4 channels, as (H, W), (C, H, W) or (1, C, H, W), "
            f"not {tuple(image.shape)}"
        )
    return image.reshape(shape[1:])


def as_points(points: Any) -> np.ndarray:
    """(N, 2) float64 from that shape, from kornia's and hloc's (1, N, 2), or from OpenCV's (N, 1, 2)."""
    try:
        array = np.array(from_tensor(points) if is_tensor(points) else points, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"points must be numbers in the shape (N, 2): {error}") from error
    if array.shape == (0,):
        return np.zeros((0, 2))
    if array.shape[-1:] != (2,) or not (array.ndim == 2 or (array.ndim == 3 and 1 in array.shape[:2])):
        raise InputError(f"points must have the shape (N, 2), not {array.shape}")
    return array.reshape(-1, 2)


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")


def from_tensor(tensor: Any) -> np.ndarray:
    is_short_float = tensor.is_floating_point() and tensor.element_size() < 4  # NumPy has no bfloat16
    return (tensor.float() if is_short_float else tensor).numpy(force=True)


def as_bytes_if_exact(tensor: Any) -> Any:
    """Undoes the division of an 8-bit image by 255. Any other floats stay, as 8 bits would flatten a thermal image."""
    if not tensor.is_floating_point() or tensor.ndim < 2:
        return tensor
    result = tensor.new_empty(0).byte().new_empty(tensor.shape)  # uint8, on its device
    for band, into in zip(tensor.split(BAND_ROWS, -2), result.split(BAND_ROWS, -2), strict=True):
        levels = (band.float() * 255).round_().clamp_(0, 255)
        into.copy_(levels)
        if band.numel() and not levels.div_(255).to(band.dtype).sub_(band).abs_().max() < ROUNDING:
            return tensor
    return result


def from_pil(image: Image.Image) -> np.ndarray:
    check_size(*image.size)  # before an opened file's pixels are read
    try:
        if image.mode == "1":
            image = image.convert("L")
        elif image.mode not in ARRAY_MODES and not image.mode.startswith("I;16"):
            image = image.convert("RGBA" if image.mode in ("LA", "PA") or "transparency" in image.info else "RGB")
        image.load()
        return np.asarray(image)
    except (OSError, ValueError) as error:
        raise InputError(f"the PIL image cannot be read: {error}") from error
