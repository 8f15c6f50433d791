"""Draws canvases on an engine's device. On a CPU that is OpenCV's job, whose uint8 kernels are the faster."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.torch_modes import plain_torch
from coreMatch_ros.imaging.view import CELL, Resizing, Size, draw_resized, needs_antialiasing, plan_warp, upright
from coreMatch_ros.network.grid import cell_centres


def resize_image(grey: Tensor, size: Size) -> Tensor:
    """(1, 1, height, width) float32 from (H, W) uint8."""
    image, source_size = grey[None, None].float(), (grey.shape[1], grey.shape[0])
    if size == source_size:
        return image
    return F.interpolate(image, size[::-1], mode="bicubic", antialias=needs_antialiasing(source_size, size))


def quantise_image(image: Tensor) -> Tensor:
    return image.round().clamp(0, 255).to(torch.uint8)


def draw_resized_canvas(engine: Engine, grey: Tensor, resizing: Resizing) -> tuple[Tensor, Tensor]:
    """The (1, 1, H, W) uint8 canvas of (h, w) uint8, and its (2,) mean and deviation in 0..1, padding left out."""
    if engine.on_host:
        canvas, statistics = draw_resized(grey.numpy(), resizing)
        return torch.from_numpy(canvas)[None, None], torch.from_numpy(statistics)
    (width, height), (canvas_width, canvas_height), turns = resizing
    image = resize_image(grey, upright((width, height), turns))
    deviation, mean = torch.std_mean(image, correction=0)
    if turns:
        image = image.rot90(-turns, (2, 3))
    if (width, height) != (canvas_width, canvas_height):
        image = F.pad(image - mean, (0, canvas_width - width, 0, canvas_height - height)) + mean
    is_unchanged = resizing == (grey.shape[::-1], grey.shape[::-1], 0)
    return grey[None, None] if is_unchanged else quantise_image(image).contiguous(), torch.stack(
        [mean, deviation]
    ) / 255


def make_sampling_grid(engine: Engine, to_source: np.ndarray, source_size: Size, size: Size) -> Tensor:
    """(1, H, W, 2) for `grid_sample`, from the (3, 3) map of an image of `size` to one of `source_size`."""
    width, height = source_size
    to_unit_square = np.array([[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1], [0, 0, 1]])
    matrix = engine.upload((to_unit_square @ to_source).astype(np.float32))
    x, y = cell_centres(size[1], size[0], 1, engine.device)[..., None].unbind(1)
    mapped = x * matrix[:, 0] + y * matrix[:, 1] + matrix[:, 2]  # (1, H, W, 3)
    return (mapped[..., :2] / mapped[..., 2:]).nan_to_num(2).clamp(-2, 2)


def upsample_cells(
    engine: Engine, cells: np.ndarray, to_pixels: np.ndarray, size: Size, zero_outside: bool
) -> np.ndarray:
    """(H, W) or (H, W, C) float32 of `size`, from (h, w, C) float32 `cells` that are CELL pixels wide.

    `to_pixels` (3, 3) takes the result's pixels to those.
    """
    if engine.on_host:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        border = cv2.BORDER_CONSTANT if zero_outside else cv2.BORDER_REPLICATE
        # A warp rounds its positions to 1/32 of a sample, so the cells are enlarged first. OpenCV has no vector code
        # for two channels, which makes them four times slower together than apart.
        enlarged = (cv2.resize(plane, None, fx=CELL, fy=CELL) for plane in cv2.split(cells))
        return cv2.merge([cv2.warpPerspective(x, to_pixels, size, flags=flags, borderMode=border) for x in enlarged])
    with plain_torch(engine.device):
        grid = make_sampling_grid(engine, to_pixels, (CELL * cells.shape[1], CELL * cells.shape[0]), size)
        planes = engine.upload(cells).permute(2, 0, 1)[None]
        sampled = F.grid_sample(planes, grid, padding_mode="zeros" if zero_outside else "border", align_corners=False)
        return engine.download(sampled[0].permute(1, 2, 0).squeeze(2).contiguous())


def draw_warped_canvas(engine: Engine, grey: Tensor, to_canvas: np.ndarray, canvas_size: Size) -> tuple[Tensor, Tensor]:
    """As `draw_resized_canvas`, through the (3, 3) homography `to_canvas`. Uncovered pixels get the mean."""
    (width, height), from_source = plan_warp((grey.shape[1], grey.shape[0]), to_canvas, canvas_size)
    grid = make_sampling_grid(engine, np.linalg.inv(from_source), (width, height), canvas_size)
    image = F.grid_sample(resize_image(grey, (width, height)), grid, "bicubic", "border", align_corners=False)
    is_covered = (grid.abs() <= 1).all(3)[:, None]
    pixel_count = is_covered.sum().clamp(min=1)
    mean = (image * is_covered).sum() / pixel_count
    centred = (image - mean) * is_covered
    deviation = (centred.square().sum() / pixel_count).sqrt()
    return quantise_image(centred + mean), torch.stack([mean, deviation]) / 255
