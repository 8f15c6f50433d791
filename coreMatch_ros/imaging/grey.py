"""The arrays that are accepted as images, and their way to 8-bit grey."""

import cv2
import numpy as np

from coreMatch_ros.config.settings import THERMAL_MEMORY
from coreMatch_ros.errors import InputError

MIN_SIDE = 16
MAX_SIDE = 16384
MAX_IMAGE_PIXELS = 8192 * 8192
PERCENTILES = (0.5, 99.5)
SAMPLES_PER_SIDE = 128
MIN_SAMPLE_COUNT = 2000  # leaves 10 samples beyond each of PERCENTILES
MIN_SPAN_16_BIT = 16  # counts: a flatter frame is sensor noise, which must not be blown up into texture


def check_size(width: int, height: int) -> None:
    if min(width, height) < MIN_SIDE:
        raise InputError(f"the image is {width}x{height}, and each side must be at least {MIN_SIDE} pixels")
    if max(width, height) > MAX_SIDE or width * height > MAX_IMAGE_PIXELS:
        raise InputError(
            f"the image is {width}x{height}, over the limit of {MAX_SIDE} pixels a side and {MAX_IMAGE_PIXELS} in all"
        )


def single_channel(image: np.ndarray) -> np.ndarray:
    """(H, W) luminance of a grey, BGR or BGRA array, as uint8, uint16 or float32."""
    if not isinstance(image, np.ndarray):
        hint = ": cv2.imread gives None for a file that it cannot read" if image is None else ""
        raise InputError(f"an image must be an array, tensor, PIL image or path, not {type(image).__name__}{hint}")
    if image.ndim != 2 and (image.ndim != 3 or image.shape[2] not in (1, 3, 4)):
        raise InputError(f"an image must have shape (H, W), (H, W, 3) or (H, W, 4), not {image.shape}")
    check_size(image.shape[1], image.shape[0])
    if image.dtype.kind not in "uif":
        raise InputError(f"an image must hold integers or floats, not {image.dtype}")
    if image.dtype not in (np.uint8, np.uint16):
        image = image.astype(np.uint16 if image.dtype.str[1:] == "u2" else np.float32, copy=False)
        if not np.isfinite(image).all():
            raise InputError("the image has values that are not finite")
    if image.ndim == 2 or image.shape[2] == 1:
        return image.reshape(image.shape[:2])
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY if image.shape[2] == 3 else cv2.COLOR_BGRA2GRAY)


class Stretcher:
    """Maps deep images to 8 bits between two percentiles, so that thermal frames use the whole range.

    `memory` is the share of the last range that is kept, which stops a stream from flickering.
    """

    def __init__(self, memory: float = THERMAL_MEMORY) -> None:
        self.memory = memory
        self._range: np.ndarray | None = None

    def reset(self) -> None:
        self._range = None

    def __call__(self, image: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """(H, W) uint8 from any accepted image. Pixels at which `mask` is zero have no say in the range."""
        grey = single_channel(image)
        if grey.dtype == np.uint8:
            return grey
        value_range = own_range(grey, None if mask is None else checked_mask(mask, grey))
        scale, offset = self.update_mapping(value_range, is_16_bit=grey.dtype == np.uint16)
        return cv2.addWeighted(grey, scale, grey, 0, offset, dtype=cv2.CV_8U)

    def update_mapping(self, value_range: np.ndarray, is_16_bit: bool) -> tuple[float, float]:
        """The scale and offset to 8 bits, for a frame with this (2,) range of its own."""
        low, high = self._smoothed(value_range)
        scale = 255 / max(high - low, MIN_SPAN_16_BIT if is_16_bit else 1e-12)
        return float(scale), float(-low * scale)

    def _smoothed(self, wanted: np.ndarray) -> np.ndarray:
        # A range that jumps, as after a shutter calibration, is followed at once: the old one would clip the scene.
        if self._range is None or np.abs(wanted - self._range).max() > (wanted[1] - wanted[0]) / 2:
            self._range = wanted
        self._range = self.memory * self._range + (1 - self.memory) * wanted
        return self._range


def checked_mask(mask: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """(H, W) from a grey or colour mask of the image's size."""
    mask = np.asarray(mask)
    if mask.shape[:2] != grey.shape or mask.ndim > 3:
        raise InputError(f"the mask has shape {mask.shape}, but its image has shape {tuple(grey.shape)}")
    return mask[..., :3].any(2) if mask.ndim == 3 else mask


def joined_masks(masks: list[np.ndarray | None], grey: np.ndarray) -> np.ndarray | None:
    """(H, W) a new mask, which is zero wherever any of these is."""
    given = [checked_mask(mask, grey) != 0 for mask in masks if mask is not None]
    return np.logical_and.reduce(given) if given else None


def own_range(grey: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    grid = np.s_[:: max(1, grey.shape[0] // SAMPLES_PER_SIDE), :: max(1, grey.shape[1] // SAMPLES_PER_SIDE)]
    samples = grey[grid].ravel() if mask is None else grey[grid][mask[grid] != 0]
    if mask is not None and len(samples) < MIN_SAMPLE_COUNT:  # only a small region is unmasked
        if not mask.any():
            return own_range(grey, None)
        values = grey[mask != 0]
        samples = values[:: max(1, len(values) // SAMPLES_PER_SIDE**2) | 1]  # an even step could keep to a few columns
    bounds = compute_percentiles(samples)
    if bounds[1] > bounds[0]:
        return bounds
    values = grey if mask is None else grey[mask != 0]
    return np.array([values.min(), values.max()], float)  # small marks on plain ground


def compute_percentiles(samples: np.ndarray) -> np.ndarray:
    """np.percentile(samples, PERCENTILES) of a 1-D array. Partitioning at one rank at a time is faster."""
    bounds = []
    for percentile in PERCENTILES:
        rank, fraction = divmod(percentile / 100 * (len(samples) - 1), 1)
        tail = np.partition(samples, int(rank))[int(rank) :]
        lower, upper = float(tail[0]), float(tail[1:].min() if len(tail) > 1 else tail[0])
        bounds.append(lower + fraction * (upper - lower))
    return np.array(bounds)


def to_grey(image: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """(H, W) uint8 from one image on its own."""
    return Stretcher(memory=0.0)(image, mask)
