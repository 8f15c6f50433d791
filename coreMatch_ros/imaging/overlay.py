"""A picture to check a warp by: image 1 in false colour, over image 0."""

import cv2
import numpy as np

from coreMatch_ros.imaging.arrays import ImageLike, as_image
from coreMatch_ros.imaging.grey import to_grey

OPACITY = 0.55  # of the false colour, through which image 0's edges must still show


def colour_overlay(image0: ImageLike, warped: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8 BGR from a `Warp`'s `image` and `valid`. Low values are dark violet, and high ones yellow.

    Image 0 is grey, so that all colour is image 1's, and it shows alone where the warp is not valid.
    """
    below = cv2.cvtColor(to_grey(as_image(image0)), cv2.COLOR_GRAY2BGR)
    above = cv2.applyColorMap(to_grey(warped, valid), cv2.COLORMAP_INFERNO)
    return cv2.copyTo(cv2.addWeighted(above, OPACITY, below, 1 - OPACITY, 0), valid.astype(np.uint8), below)
