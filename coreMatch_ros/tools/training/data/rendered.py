"""Batches of ray-traced pairs."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import torch

from coreMatch_ros.tools.training.data.batch import Batch, auto_exposed, camera_model
from coreMatch_ros.tools.training.data.textures import Atlas
from coreMatch_ros.tools.training.scenes import columns as column
from coreMatch_ros.tools.training.scenes.draw import draw_scenes
from coreMatch_ros.tools.training.scenes.render import render_cpu, render_cuda_kernel

# Numba's CUDA launches can crash the process when there is one for every step.
BATCHES_PER_LAUNCH = 16


def rendered_batches(atlas: Atlas, batch: int, width: int, height: int, extremes: float, seed: int) -> Iterator[Batch]:
    device = atlas.texels.device
    pairs = batch * (BATCHES_PER_LAUNCH if device.type == "cuda" else 1)
    table = np.random.default_rng(0).uniform(-1, 1, (256, 256)).astype(np.float32)
    shapes = torch.zeros(pairs, column.SHAPES + 1, column.SHAPE_COLUMNS, device=device)
    views = torch.zeros(pairs, 2, column.VIEW_COLUMNS, device=device)
    images, truth = (
        torch.zeros(2 * pairs, 1, height, width, device=device),
        torch.ones(pairs, 4, height, width, device=device),
    )
    buffers = [shapes, views, atlas.texels, torch.tensor(table, device=device), images, truth]
    if device.type == "cuda":
        from numba import cuda

        cuda.select_device(device.index)
        render = cuda.jit(fastmath=True)(render_cuda_kernel())[(width // 16, height // 8, 2 * pairs), (16, 8, 1)]
        arrays = [cuda.as_cuda_array(buffer, sync=False) for buffer in buffers]
    else:
        render, arrays = render_cpu, [buffer.numpy() for buffer in buffers]

    def draw(number: int) -> tuple[np.ndarray, np.ndarray]:
        textures = atlas.photos, atlas.skyless, atlas.thermal_pairs
        return draw_scenes(pairs, width, height, textures, table, number % 2**32, extremes)

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(draw, seed)
        for number in count(seed + 1):
            for buffer, drawn in zip((shapes, views), coming.result(), strict=True):
                buffer.copy_(torch.from_numpy(drawn))
            render(*arrays)
            coming = pool.submit(draw, number)
            for chosen in (slice(start, start + batch) for start in range(0, pairs, batch)):
                view, both = views[chosen, 0], images.unflatten(0, (2, -1))[:, chosen].flatten(0, 1)
                exact = (view[:, column.FIRST] == 0).float()  # real thermal pairs are aligned only to a few pixels
                yield Batch.of(camera_model(auto_exposed(both), view[:, column.CALM]), truth[chosen], exact)
