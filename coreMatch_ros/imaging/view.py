"""An image as the network sees it, with the map that takes points back to the original."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from coreMatch_ros.geometry.transforms import inverse, local_scale, scaling, transform
from coreMatch_ros.imaging.arrays import ImageLike, as_image, as_mask, from_tensor, is_tensor
from coreMatch_ros.imaging.grey import checked_mask, to_grey

Size = tuple[int, int]  # width, height

CELL = 8  # canvas pixels per cell of the coarse flow, and the side of a fine window
GLOBAL_CELL = 16  # canvas pixels per cell of the global match
SIDE_MULTIPLE = 32  # the transformers' tokens are this wide, so a canvas's sides are multiples of it

MIN_WORKING_SIDE = 2 * SIDE_MULTIPLE
MIN_WORKING_PIXELS = 320 * 256  # the smallest training size: smaller images are enlarged to it
BLANK_DEVIATION = 0.5 / 255  # half a grey level
MIN_UNFILTERED_SCALE = 0.75  # cubic interpolation aliases an image that shrinks further
TURNS = {1: cv2.ROTATE_90_CLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_COUNTERCLOCKWISE}


def upright(size: Size, quarter_turns: int) -> Size:
    return (size[1], size[0]) if quarter_turns % 2 else size


@dataclass(frozen=True, eq=False)
class Picture:
    """An original image."""

    pixels: Any  # (H, W) uint8: an array, or a tensor on the engine's device
    mask: np.ndarray | None = None  # (H, W), zero where no point may lie
    quarter_turns: int = 0  # clockwise, to make it upright

    @classmethod
    def of(cls, image: ImageLike, mask: ImageLike | None = None, rotation: int = 0) -> "Picture":
        mask = as_mask(mask)
        grey = to_grey(as_image(image), mask)
        return cls(grey, None if mask is None else checked_mask(mask, grey), rotation // 90)

    @cached_property
    def grey(self) -> np.ndarray:
        """(H, W) uint8 on the host. This downloads a tensor, which only recovery needs."""
        return from_tensor(self.pixels) if is_tensor(self.pixels) else self.pixels

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def upright_size(self) -> Size:
        return upright(self.size, self.quarter_turns)

    def contains(self, points: np.ndarray, margin: float = 0.0) -> np.ndarray:
        """(N,) whether each of (N, 2) is finite, inside the image and not masked."""
        (x, y), (width, height) = points.T, self.size
        inside = (x >= margin) & (y >= margin) & (x <= width - 1 - margin) & (y <= height - 1 - margin)
        if self.mask is not None:
            x, y = np.rint(points[inside]).astype(int).T
            inside[inside] = self.mask[y, x] != 0
        return inside


class Resizing(NamedTuple):
    """An image is rotated upright, resized to `size`, and placed in the top-left corner of the canvas."""

    size: Size
    canvas_size: Size
    quarter_turns: int = 0


@dataclass(frozen=True)
class View:
    """How a picture is drawn on a canvas, which is the array that the network is given.

    An engine on a GPU draws the canvas itself. The host's copy is drawn at first use.
    """

    picture: Picture
    to_canvas: np.ndarray  # (3, 3) from original pixels
    canvas_size: Size  # multiples of 32
    resizing: Resizing | None = None  # None for a view through any other homography

    @cached_property
    def _drawn(self) -> tuple[np.ndarray, np.ndarray]:
        if self.resizing:
            return draw_resized(self.picture.grey, self.resizing)
        return draw_warped(self.picture.grey, self.to_canvas, self.canvas_size)

    @property
    def canvas(self) -> np.ndarray:
        """(H, W) uint8, which never shares memory with the picture."""
        return self._drawn[0]

    @property
    def statistics(self) -> np.ndarray:
        """(2,) float32 mean and deviation in 0..1, padding left out."""
        return self._drawn[1]

    @cached_property
    def half(self) -> np.ndarray:
        """(H/2, W/2) the canvas at half resolution."""
        return downsample(self.canvas, 2)

    @property
    def pixel_count(self) -> int:
        return self.canvas_size[0] * self.canvas_size[1]

    @property
    def global_grid_size(self) -> Size:
        """Columns and rows of the global match's cells."""
        return self.canvas_size[0] // GLOBAL_CELL, self.canvas_size[1] // GLOBAL_CELL

    @cached_property
    def to_original(self) -> np.ndarray:
        return inverse(self.to_canvas)

    @cached_property
    def pixel_size(self) -> float:
        """Original pixels per canvas pixel, at the canvas's centre."""
        return float(local_scale(self.to_original, np.array([self.canvas_size]) / 2)[0])

    @cached_property
    def usable_cells(self) -> np.ndarray:
        """(H/8, W/8) whether a cell's centre is on the picture and not masked."""
        shape = self.canvas_size[1] // CELL, self.canvas_size[0] // CELL
        if self.resizing and self.resizing.size == self.canvas_size and self.picture.mask is None:
            return np.ones(shape, bool)
        return self.picture.contains(transform(self.to_original, grid_points(self.canvas_size, CELL))).reshape(shape)

    def is_blank(self, statistics: np.ndarray) -> bool:
        """By the (2,) `statistics` of the canvas, from wherever it was drawn."""
        return bool(statistics[1] < BLANK_DEVIATION or not self.usable_cells.any())

    def is_on_canvas(self, points: np.ndarray, margin: float = 0.0) -> np.ndarray:
        """(N,) for (N, 2) canvas pixels."""
        (x, y), (width, height) = points.T, self.canvas_size
        return (x >= margin) & (y >= margin) & (x <= width - 1 - margin) & (y <= height - 1 - margin)

    def global_cells(self) -> np.ndarray:
        """(M, 2) the centres of the global match's cells, row by row, in original pixels."""
        return transform(self.to_original, grid_points(self.canvas_size, GLOBAL_CELL))


@lru_cache(maxsize=8)
def _get_cell_centres(size: Size, step: int) -> np.ndarray:
    y, x = np.mgrid[: size[1] // step, : size[0] // step]
    return np.stack([x.ravel(), y.ravel()], 1) * step + (step - 1) / 2


def grid_points(size: Size, step: int) -> np.ndarray:
    """(N, 2) centres of the cells of an image, row by row."""
    if step < CELL:  # too large to cache
        return _get_cell_centres.__wrapped__(size, step)
    return _get_cell_centres(tuple(size), step).copy()


def downsample(image: np.ndarray, factor: int) -> np.ndarray:
    return cv2.resize(image, (image.shape[1] // factor, image.shape[0] // factor), interpolation=cv2.INTER_AREA)


def working_size(size: Size, pixels: float) -> Size:
    """The size of about `pixels` pixels that keeps the shape and suits the network."""
    scale = (pixels / (size[0] * size[1])) ** 0.5
    width, height = (max(MIN_WORKING_SIDE, round(side * scale / SIDE_MULTIPLE) * SIDE_MULTIPLE) for side in size)
    return width, height


def layout(sizes: list[Size], max_pixels: int) -> tuple[list[Size], Size]:
    """Working sizes of one area, so that the images are at a comparable scale, and the canvas that holds each."""
    pixels: float = min(max_pixels, max(MIN_WORKING_PIXELS, *(width * height for width, height in sizes)))
    while True:
        working = [working_size(size, pixels) for size in sizes]
        canvas = max(size[0] for size in working), max(size[1] for size in working)
        if canvas[0] * canvas[1] <= 2 * max_pixels:  # exceeded only by long strips
            return working, canvas
        pixels *= 0.8


def needs_antialiasing(source_size: Size, size: Size) -> bool:
    return size[0] < MIN_UNFILTERED_SCALE * source_size[0] and size[1] <= source_size[1]


def resize(grey: np.ndarray, size: Size) -> np.ndarray:
    shrinks = needs_antialiasing((grey.shape[1], grey.shape[0]), size)
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)


def mean_and_deviation(grey: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
    """(2,) the mean and deviation in 0..1, over the pixels at which `where` is not zero."""
    return (np.ravel(cv2.meanStdDev(grey, mask=where)) / 255).astype(np.float32)


def resized_view(picture: Picture, size: Size, canvas_size: Size) -> View:
    """The upright picture at `size`, in the top-left corner of the canvas."""
    turns = picture.quarter_turns % 4
    width, height = upright(size, turns)
    to_canvas = scaling(width / picture.size[0], height / picture.size[1])
    for _ in range(turns):
        to_canvas = np.array([[0, -1, height - 1], [1, 0, 0], [0, 0, 1]]) @ to_canvas
        width, height = height, width
    return View(picture, to_canvas, canvas_size, Resizing(size, canvas_size, turns))


def blank_view(canvas_size: Size) -> View:
    return resized_view(Picture(np.zeros(canvas_size[::-1], np.uint8)), canvas_size, canvas_size)


def resized_views(pictures: list[Picture], max_pixels: int) -> list[View]:
    sizes, canvas_size = layout([picture.upright_size for picture in pictures], max_pixels)
    return [resized_view(picture, size, canvas_size) for picture, size in zip(pictures, sizes, strict=True)]


def warped_view(picture: Picture, to_canvas: np.ndarray, canvas_size: Size) -> View:
    """The picture through any homography, with the picture's mean where the canvas runs past it."""
    return View(picture, to_canvas, canvas_size)


def draw_resized(grey: np.ndarray, resizing: Resizing) -> tuple[np.ndarray, np.ndarray]:
    """The (H, W) uint8 canvas and its (2,) statistics."""
    size, canvas_size, turns = resizing
    canvas = resize(grey, upright(size, turns))
    if turns:
        canvas = cv2.rotate(canvas, TURNS[turns])
    statistics = mean_and_deviation(canvas)
    if size != canvas_size:
        below, right = canvas_size[1] - size[1], canvas_size[0] - size[0]
        canvas = cv2.copyMakeBorder(canvas, 0, below, 0, right, cv2.BORDER_CONSTANT, value=float(statistics[0]) * 255)
    return canvas, statistics


def plan_warp(source_size: Size, to_canvas: np.ndarray, canvas_size: Size) -> tuple[Size, np.ndarray]:
    """Warping does not filter. This gives the size to shrink to first, and the (3, 3) map from that to the canvas."""
    scale = 1 / float(local_scale(np.linalg.inv(to_canvas), np.array([canvas_size]) / 2)[0])
    if not scale < MIN_UNFILTERED_SCALE:
        return source_size, to_canvas
    size = max(1, round(source_size[0] * scale)), max(1, round(source_size[1] * scale))
    return size, to_canvas @ scaling(source_size[0] / size[0], source_size[1] / size[1])


def draw_warped(grey: np.ndarray, to_canvas: np.ndarray, canvas_size: Size) -> tuple[np.ndarray, np.ndarray]:
    """The (H, W) uint8 canvas and its (2,) statistics."""
    size, from_source = plan_warp((grey.shape[1], grey.shape[0]), to_canvas, canvas_size)
    source = grey if size == grey.shape[::-1] else cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    canvas = cv2.warpPerspective(
        source, from_source, canvas_size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    covered = cv2.warpPerspective(np.ones_like(source), from_source, canvas_size, flags=cv2.INTER_NEAREST)
    statistics = mean_and_deviation(canvas, covered)
    canvas[covered == 0] = round(float(statistics[0]) * 255)
    return canvas, statistics
