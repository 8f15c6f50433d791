"""Pictures of matches, and the parts that pictures of tracks share with them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from coreMatch_ros.geometry.transforms import scaling, transform
from coreMatch_ros.imaging.grey import own_range, single_channel, to_grey
from coreMatch_ros.matching.result import Matches, Status

MAX_HEIGHT = 720
MAX_WIDTH = 1280
LINES = 40
OUTLIER = (60, 60, 230)
WHITE = (255, 255, 255)
SUBPIXEL_BITS = 4
FONT = cv2.FONT_HERSHEY_SIMPLEX


def panels(images: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The images side by side in BGR at one height, and the map from each image's pixels into that picture."""
    widest = max(image.shape[1] / len(image) for image in images)
    height = max(2, min(MAX_HEIGHT, int(MAX_WIDTH / widest), max(map(len, images))))
    parts, maps, left = [], [], 0
    for image in images:
        width = max(1, round(image.shape[1] * height / len(image)))
        parts.append(cv2.resize(in_bgr(image), (width, height), interpolation=cv2.INTER_AREA))
        maps.append(scaling(width / image.shape[1], height / len(image)))
        maps[-1][0, 2] += left
        left += width
    return np.hstack(parts), maps


def in_bgr(image: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8. A deeper image's channels are stretched alike."""
    if image.ndim == 2 or image.shape[2] == 1:
        return cv2.cvtColor(to_grey(image), cv2.COLOR_GRAY2BGR)
    if image.dtype == np.uint8:
        return image[..., :3]
    low, high = own_range(single_channel(image), None)
    return ((image[..., :3] - np.float32(low)) * (255 / max(high - low, 1e-12))).clip(0, 255).astype(np.uint8)


def colours(shares: np.ndarray) -> list[list[int]]:
    """From blue at 0 to yellow at 1, leaving red for outliers."""
    palette = cv2.applyColorMap(np.arange(25, 170, dtype=np.uint8)[None], cv2.COLORMAP_TURBO)[0]
    return palette[(shares.clip(0, 1) * (len(palette) - 1)).astype(int)].tolist()


def fixed_point(to_picture: np.ndarray, points: np.ndarray) -> list[list[int]]:
    return np.rint(transform(to_picture, points) * 2**SUBPIXEL_BITS).astype(int).tolist()


def dot(picture: np.ndarray, centre: Sequence[int], colour: Sequence[int], filled: bool = True) -> None:
    """Its dark rim sets it off from a colour image."""
    for radius, tint, width in ((4, (0, 0, 0), 2), (3 if filled else 4, colour, 1)):
        cv2.circle(picture, centre, radius << SUBPIXEL_BITS, tint, -1 if filled else width, cv2.LINE_AA, SUBPIXEL_BITS)


class Bar:
    """A darkened strip along a picture's top or bottom, filled from the left. What does not fit is left out."""

    def __init__(self, picture: np.ndarray, at_top: bool) -> None:
        self._scale = float(np.clip(picture.shape[1] / 1200, 0.38, 0.6))
        self._line = cv2.getTextSize("0", FONT, self._scale, 1)[0][1]  # the height of a digit
        self._strip = picture[: 2 * self._line] if at_top else picture[-2 * self._line :]
        self._strip //= 4
        self._left = self._line // 2

    def write(self, *texts: str) -> None:
        for text in texts:
            if self._left < self._line or self._fits(text):
                origin = self._left, 3 * self._line // 2 - 1
                cv2.putText(self._strip, text, origin, FONT, self._scale, WHITE, 1, cv2.LINE_AA)
                self._left += self._width(text) + 2 * self._line

    def key(self, tints: Sequence[Sequence[int]], text: str, shape: Literal["dot", "ring", "line"] = "dot") -> None:
        """An entry of a legend: a mark in each of the colours, and its meaning."""
        step = 20 if shape == "line" else 10
        text = f" {text}"
        if not self._fits(text, after=step * len(tints)):
            return
        for tint in tints:
            if shape == "line":
                cv2.line(self._strip, (self._left, self._line), (self._left + step - 4, self._line), tint)
            else:
                centre = (self._left + 4) << SUBPIXEL_BITS, self._line << SUBPIXEL_BITS
                dot(self._strip, centre, tint, filled=shape == "dot")
            self._left += step
        self.write(text)

    def _width(self, text: str) -> int:
        return cv2.getTextSize(text, FONT, self._scale, 1)[0][0]

    def _fits(self, text: str, after: int = 0) -> bool:
        return self._left + after + self._width(text) <= self._strip.shape[1]


def caption(picture: np.ndarray, text: str) -> np.ndarray:
    Bar(picture, at_top=True).write(text)
    return picture


def draw_pairs(images: list[np.ndarray], points0: np.ndarray, points1: np.ndarray, inliers: np.ndarray) -> np.ndarray:
    """A match has one colour in both images; outliers are red. Only some get a line, so that the images show."""
    picture, maps = panels(images)
    starts, ends = fixed_point(maps[0], points0), fixed_point(maps[1], points1)
    tints = colours(points0[:, 0] / images[0].shape[1])
    for index, (start, end, tint) in enumerate(zip(starts, ends, tints, strict=True)):
        if inliers[index] and index % max(1, len(inliers) // LINES) == 0:
            cv2.line(picture, start, end, tint, 1, cv2.LINE_AA, SUBPIXEL_BITS)
        for centre in (start, end):
            dot(picture, centre, tint if inliers[index] else OUTLIER)
    return picture


def draw_matches(image0: np.ndarray, image1: np.ndarray, matches: Matches) -> np.ndarray:
    picture = draw_pairs([image0, image1], matches.points0, matches.points1, matches.inliers)
    return caption(picture, describe_matches(matches))


def describe_matches(matches: Matches) -> str:
    trouble = "" if matches.status == Status.OK else f", {matches.status.name.lower().replace('_', ' ')}"
    return f"{len(matches)} matches, {matches.inliers.sum()} inliers{trouble}"


def write_picture(path: Path, picture: np.ndarray) -> None:
    """Unlike cv2.imwrite, this raises when the file cannot be written."""
    path.write_bytes(cv2.imencode(path.suffix, picture)[1].tobytes())
