"""Draws what a camera adds to all its frames in the same place. The ranges are guesses, and were not fitted."""

import string

import cv2
import numpy as np

FONTS = (cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_PLAIN, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_COMPLEX)
CHARACTERS = list(string.ascii_letters + 4 * string.digits + 4 * " :-")


def sensor_pattern(width: int, height: int, rng: np.random.Generator) -> np.ndarray:
    """(H, W) fixed noise, stripes and hot pixels, each at its own strength, in deviations of the scene."""
    pixels = 0.5 * rng.random() ** 2 * rng.standard_normal((height, width), np.float32)
    columns = 0.5 * rng.random() ** 2 * rng.standard_normal((1, width))
    rows = 0.2 * rng.random() ** 4 * rng.standard_normal((height, 1))
    hot = rng.integers(0, height * width, int(0.004 * rng.random() ** 2 * height * width))
    pixels.flat[hot] += rng.uniform(2, 12, len(hot))
    return pixels + columns + rows


def projector_dots(width: int, height: int, rng: np.random.Generator) -> np.ndarray:
    """(H, W) soft dots on a jittered grid, the brightest of which reaches 1."""
    spacing = rng.uniform(6, 18)
    places = np.stack(np.meshgrid(np.arange(0, width, spacing), np.arange(0, height, spacing))).reshape(2, -1)
    x, y = (places + rng.uniform(0, spacing, (2, 1)) + spacing * rng.uniform(-0.4, 0.4, places.shape)).astype(int)
    dots = np.zeros((height, width), np.float32)
    dots[y % height, x % width] = rng.uniform(0.6, 1, len(x))
    dots = cv2.GaussianBlur(dots, (0, 0), rng.uniform(0.6, 1.4))
    return dots / dots.max()


def overlay(width: int, height: int, rng: np.random.Generator) -> np.ndarray:
    """(2, H, W) in 0..1: the grey value times the opacity, and the opacity, of a black border, captions or both."""
    canvas = np.zeros((height, width, 3), np.uint8)  # the last is spare: OpenCV 5 writes no text on two channels
    bordered = rng.random() < 0.5
    if bordered:
        canvas[border(width, height, rng), 1] = 255
    for _ in range(rng.integers(0 if bordered else 1, 3)):
        write_caption(canvas, rng)
    return canvas.transpose(2, 0, 1)[:2] / np.float32(255)


def border(width: int, height: int, rng: np.random.Generator) -> np.ndarray:
    """(H, W) bool: what lies outside a fisheye's circle, or on a letterbox's bars."""
    x, y = np.abs(np.arange(width) - width / 2), np.abs(np.arange(height) - height / 2)[:, None]
    if rng.random() < 0.5:
        return np.hypot(x, y) > rng.uniform(0.45 * min(width, height), 0.45 * np.hypot(width, height))
    kept_x, kept_y = rng.permutation([rng.uniform(0.35, 0.48), rng.uniform(0.47, 0.55)])
    return (x > kept_x * width) | (y > kept_y * height)


def write_caption(canvas: np.ndarray, rng: np.random.Generator) -> None:
    """Writes a line near the top or the bottom of a canvas of grey and opacity: outlined, on a box, or bare."""
    height, width = canvas.shape[:2]
    text = "".join(rng.choice(CHARACTERS, rng.integers(6, 30)))
    font, thickness, tall = int(rng.choice(FONTS)), int(rng.integers(1, 3)), int(rng.integers(8, 10 + height // 20))
    scale = cv2.getFontScaleFromHeight(font, tall, thickness)
    (wide, _), descent = cv2.getTextSize(text, font, scale, thickness)
    left, margin = int(rng.integers(max(1, width - wide))), int(rng.integers(2, height // 8))
    base = margin + tall if rng.random() < 0.5 else height - margin
    ink, style = 255 if rng.random() < 0.8 else 0, rng.choice(["outlined", "boxed", "bare"])
    if style == "outlined":
        cv2.putText(canvas, text, (left, base), font, scale, (255 - ink, 255), thickness + 2, cv2.LINE_AA)
    elif style == "boxed":
        cv2.rectangle(canvas, (left - 2, base - tall - 2), (left + wide + 2, base + descent), (255 - ink, 255), -1)
    cv2.putText(canvas, text, (left, base), font, scale, (ink, 255), thickness, cv2.LINE_AA)
