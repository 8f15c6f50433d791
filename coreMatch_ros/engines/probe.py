"""Runs an engine on the built-in pair, to compare it with torch in pixels."""

import numpy as np
import torch

from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.stage_runner import TARGET, Describe, ImageFeatures, StageRunner
from coreMatch_ros.imaging.synthetic import synthetic_pair
from coreMatch_ros.imaging.view import Picture, Size, View, grid_points, resized_view

PROBE_SIZE = (320, 256)
PROBE_WINDOWS = 160
# The largest median distance from float32 torch that counts as agreement, in pixels.
TOLERANCE = {"float32": 0.01, "float16": 0.05, "int8": 0.1}


def probe_views(size: Size = PROBE_SIZE, seed: int = 0) -> list[View]:
    """Two different images: an image against itself would hide a graph that reads one input twice."""
    return [resized_view(Picture(image), size, size) for image in synthetic_pair(PROBE_SIZE, seed)[:2]]


def get_probe_points(view: View, count: int) -> np.ndarray:
    """(count, 2) float32 across the canvas."""
    cells = grid_points(view.canvas_size, 8)
    return cells[np.linspace(0, len(cells) - 1, count).astype(int)].astype(np.float32)


def probe(
    engine: Engine, views: list[View], windows: int = PROBE_WINDOWS, describer: Describe | None = None
) -> np.ndarray:
    """(2, windows, 2) targets of fixed points: from the global match, and from a prior."""
    runner, images = StageRunner(engine, describer), []
    for view in views:  # every engine gets the host's canvas, so that only the stages differ
        canvas, statistics = engine.upload(view.canvas[None, None]), engine.upload(view.statistics)
        image, fine, eighth, sixteenth = engine.run("encode", canvas, statistics)
        images.append(ImageFeatures(image, fine, eighth, sixteenth, statistics))
    matched = runner.estimate_flow(runner.condition(images[0], images[1], semantic=True), 2)
    prior = torch.nn.functional.avg_pool2d(matched.flow, 2).contiguous()
    guided = runner.estimate_flow(runner.condition_alone(*images), 1, prior=prior)
    points = engine.upload(get_probe_points(views[0], windows))
    return np.stack([engine.download(runner.refine_points(flow, points))[:, TARGET] for flow in (matched, guided)])


def disagreement(targets: np.ndarray, reference: np.ndarray) -> float:
    """The median distance in pixels on the worst of the probe's paths; infinite if any value is not finite."""
    distances = np.linalg.norm(targets - reference, axis=2)
    return float(np.median(distances, axis=1).max()) if np.isfinite(distances).all() else np.inf
