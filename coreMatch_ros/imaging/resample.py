"""Draws an image through a dense map, and keeps its values."""

import cv2
import numpy as np

from coreMatch_ros.errors import InputError
from coreMatch_ros.imaging.arrays import ImageLike, own_pixels
from coreMatch_ros.imaging.view import Size

OPENCV_TYPES = (np.uint8, np.uint16, np.int16, np.float32, np.float64)  # that `remap` interpolates


def resampled(image: ImageLike, points: np.ndarray, valid: np.ndarray, size: Size) -> np.ndarray:
    """The image of this `size` at (H, W, 2) float32 `points` in its own type, and 0 where they are not (H, W) `valid`.

    Interpolation is linear, so no value lies outside those of the four pixels around its point.
    """
    pixels = own_pixels(image)
    if np.shape(pixels)[1::-1] != size:
        raise InputError(f"the warp is for images of {size[0]}x{size[1]}, but this one has shape {np.shape(pixels)}")
    own = pixels.dtype.newbyteorder("=")
    source = np.ascontiguousarray(pixels, own if own in OPENCV_TYPES else np.float64)
    drawn = cv2.remap(source, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    drawn = cv2.copyTo(drawn, valid.view(np.uint8), np.zeros_like(drawn))
    if own.kind != "f" and drawn.dtype != own:
        drawn = np.rint(drawn)
    return drawn.astype(own, copy=False).reshape(*valid.shape, *pixels.shape[2:])
