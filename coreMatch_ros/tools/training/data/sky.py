"""Finds the sky in an upright photograph: what is smooth, blue or pale, open to the top, and brighter than the land.

A bright ceiling is much like an overcast sky, so a sky that is not blue must also outshine a busy or dark land.
"""

import cv2
import numpy as np

# Levels are of 255. All were chosen on contact sheets of 570 of the shipped S's photographs and 42 of landmarks.
WORKING_SIDE = 256
BLACK = 16  # the most that a letterbox's bar has
MAX_SLOPE = 4.0  # levels a pixel: soft clouds stay under it, and skylines do not
MIN_LEVEL = 90  # of the blue channel, which also measures the leads below
MIN_BLUENESS, MAX_WARMTH = 30, 8  # blue less red in a blue sky, and red or green less blue in a pale one
MIN_AREA = 0.01  # of the picture
MIN_PALE_LEAD, GLARING_LEAD = 50, 150  # over the land's median; with the second, the land need not be busy
MIN_BUSY_LAND = 0.55  # the share of the land that is not smooth
MAX_BRIGHTER_LAND = 0.05  # the share that is brighter than a pale sky; rooms have lamps and windows
SAME_SKY = 12  # levels between a patch that branches or wires cut off, and the open sky in its rows


def find_sky(image: np.ndarray) -> np.ndarray:
    """(H, W) bool, for a uint8 image that is grey or BGR."""
    scale = WORKING_SIDE / max(image.shape[:2])
    size = max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))
    small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    colour = (cv2.cvtColor(small, cv2.COLOR_GRAY2BGR) if small.ndim == 2 else small).astype(np.float32)
    blue, green, red = cv2.split(colour)
    smooth = slope(blue) < MAX_SLOPE
    sky_coloured = (blue > MIN_LEVEL) & (np.maximum(red, green) - blue < MAX_WARMTH)
    regions = cv2.connectedComponents((smooth & sky_coloured).astype(np.uint8), connectivity=4)[1]

    top = np.argmax(np.median(blue, 1) > BLACK)
    sky = np.zeros(regions.shape, bool)
    for number in np.setdiff1d(regions[top : top + 4], [0]):
        if is_open_sky(regions == number, colour, smooth):
            sky |= regions == number
    sky = with_cut_off_patches(sky, regions, colour)
    # Closing takes in the edges of clouds. The skyline itself stays out, and so can still be matched.
    closed = cv2.morphologyEx(sky.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    return cv2.resize(closed * np.uint8(255), image.shape[1::-1]) > 127


def slope(channel: np.ndarray) -> np.ndarray:
    """(h, w) levels a pixel, of a float32 channel."""
    return np.hypot(cv2.Sobel(channel, -1, 1, 0), cv2.Sobel(channel, -1, 0, 1)) / 8


def is_open_sky(region: np.ndarray, colour: np.ndarray, smooth: np.ndarray) -> bool:
    """For an (h, w) region at the top of an (h, w, 3) picture. The land is what lies below it."""
    land = np.maximum.accumulate(region, 0) & ~np.maximum.accumulate(region[::-1], 0)[::-1]
    if min(region.mean(), land.mean()) < MIN_AREA:
        return False
    blue, _, red = np.median(colour[region], 0)
    lead = blue - np.median(colour[land, 0])
    if blue - red > MIN_BLUENESS:
        return bool(blue - red > np.median(colour[land, 0] - colour[land, 2]) + MAX_WARMTH)
    if region[-1].any():  # a backdrop or a wall runs down to the bottom
        return False
    busy = 1 - smooth[land].mean() > MIN_BUSY_LAND
    brightest = np.mean(colour[land, 0] > blue) < MAX_BRIGHTER_LAND
    return bool(brightest and lead > (MIN_PALE_LEAD if busy else GLARING_LEAD))


def with_cut_off_patches(sky: np.ndarray, regions: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """Adds those of the numbered (h, w) regions that mostly have the colour of the sky in their rows."""
    pixels_in_row = sky.sum(1)[:, None]
    row_colour = (colour * sky[..., None]).sum(1) / np.maximum(pixels_in_row, 1)
    alike = (np.abs(colour - row_colour[:, None]).max(2) < SAME_SKY) & (pixels_in_row > 0)
    share = np.bincount(regions.ravel(), alike.ravel()) / np.maximum(np.bincount(regions.ravel()), 1)
    return sky | ((share[regions] > 0.5) & (regions > 0))
