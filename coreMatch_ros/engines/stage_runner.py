"""Runs the stages in order. Everything stays on the engine's device until the caller downloads a result."""

import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.canvas import draw_resized_canvas, draw_warped_canvas
from coreMatch_ros.engines.torch_modes import plain_torch
from coreMatch_ros.imaging.view import Picture, Size, View, blank_view
from coreMatch_ros.network.refiner import FOLLOWED_PIXEL
from coreMatch_ros.network.selection import CONFIDENT

Describe = Callable[[Tensor, Tensor], tuple[Tensor, ...]]  # of variants M and L: see `semantic.Describer`

# The columns of the refiner's (K, 6) rows. Positions and the error are in canvas pixels.
SOURCE, TARGET, CONFIDENCE, ERROR = slice(0, 2), slice(2, 4), 4, 5
MUTUAL_PX = 1.0  # the largest cycle error under mutual selection, in canvas pixels


class Appearance(NamedTuple):
    half: Tensor  # (1, 1, H/2, W/2) in 0..1
    directions: Tensor  # (1, 2, H/2, W/2)
    textured: Tensor  # (1, 1, H/8, W/8) bool


@dataclass
class ImageFeatures:
    image: Tensor  # (1, 1, H, W) in 0..1
    fine: Tensor  # (1, 16, H/2, W/2)
    eighth: Tensor  # (1, 128, H/8, W/8)
    sixteenth: Tensor  # (1, 256, H/16, W/16)
    statistics: Tensor  # (2,) the image's mean and deviation
    # These are computed at first use.
    features_alone: Tensor | None = None  # (1, 96, H/8, W/8)
    semantic: Tensor | None = None  # (1, 128, H/16, W/16) of variants M and L
    appearance: Appearance | None = None


@dataclass(frozen=True)
class PairFeatures:
    """Two images whose features are ready to be compared."""

    images: tuple[ImageFeatures, ImageFeatures]
    features: tuple[Tensor, ...]
    descriptors: tuple[Tensor, ...]  # empty where the global transformer was skipped

    def swapped(self) -> "PairFeatures":
        return PairFeatures(self.images[::-1], self.features[::-1], self.descriptors[::-1])


@dataclass(frozen=True)
class DeviceFlow:
    """Where each 1/8 cell of the first image lies in the second."""

    pair: PairFeatures
    flow: Tensor  # (1, 2, H/8, W/8)
    logit: Tensor  # (1, 1, H/8, W/8)
    iterations: int


class StageRunner:
    def __init__(self, engine: Engine, describer: Describe | None = None) -> None:
        self.engine = engine
        self._describer = describer
        self.describe_ms = 0.0  # what the last image's semantic descriptors took
        self._uploaded: weakref.WeakKeyDictionary[Picture, Tensor] = weakref.WeakKeyDictionary()

    def draw_canvas(self, view: View) -> tuple[Tensor, Tensor]:
        """The view's (1, 1, H, W) uint8 canvas and (2,) statistics. A picture is uploaded once for all of its views."""
        engine, picture = self.engine, view.picture
        if engine.on_host:
            return engine.upload(view.canvas[None, None]), engine.upload(view.statistics)
        if picture not in self._uploaded:
            is_resident = isinstance(picture.pixels, Tensor)
            self._uploaded[picture] = picture.pixels if is_resident else engine.upload(np.array(picture.pixels))
        with plain_torch(engine.device):
            if view.resizing:
                return draw_resized_canvas(engine, self._uploaded[picture], view.resizing)
            return draw_warped_canvas(engine, self._uploaded[picture], view.to_canvas, view.canvas_size)

    def encode(self, view: View) -> ImageFeatures:
        canvas, statistics = self.draw_canvas(view)
        image, fine, eighth, sixteenth = self.engine.run("encode", canvas, statistics)
        return ImageFeatures(image, fine, eighth, sixteenth, statistics)

    def condition(self, first: ImageFeatures, second: ImageFeatures, semantic: bool = False) -> PairFeatures:
        """With `semantic`, the global match also compares the descriptors of M or L, if there are any."""
        outputs = self.engine.run("condition", first.eighth, first.sixteenth, second.eighth, second.sixteenth)
        descriptors = outputs[2:]
        if semantic:
            descriptors = self._append_semantic(outputs[2], first), self._append_semantic(outputs[3], second)
        return PairFeatures((first, second), outputs[:2], descriptors)

    def _append_semantic(self, descriptors: Tensor, image: ImageFeatures) -> Tensor:
        if self._describer is None:
            return descriptors
        with plain_torch(self.engine.device):
            if image.semantic is None:
                is_timed = self.engine.on_host or self.engine.stream  # a GPU is waited for only during warm-up
                start = time.perf_counter()
                (image.semantic,) = self._describer(image.image, image.statistics)
                if is_timed:
                    self.engine.wait()
                    self.describe_ms = 1000 * (time.perf_counter() - start)
            return torch.cat([descriptors, image.semantic.to(descriptors.dtype)], 1)

    def condition_alone(self, first: ImageFeatures, second: ImageFeatures) -> PairFeatures:
        """Skips the global transformer, so the flow must start from a prior."""
        features = []
        for image in (first, second):
            if image.features_alone is None:
                (image.features_alone,) = self.engine.run("condition_alone", image.eighth, image.sixteenth)
            features.append(image.features_alone)
        return PairFeatures((first, second), tuple(features), ())

    def estimate_flow(
        self, pair: PairFeatures, iterations: int, convergence_px: float = 0.0, prior: Tensor | None = None
    ) -> DeviceFlow:
        """Starts from the global match, or `prior` (1, 2, H/16, W/16). Only `convergence_px` makes the host wait."""

        def is_kept(step_count: int) -> bool:
            return step_count == iterations or convergence_px > 0  # any other state only feeds the next step

        if prior is None:
            hidden, flow, logit = self.engine.run("initialise", *pair.descriptors, keep=is_kept(0))
        else:
            hidden, flow, logit = self.engine.run("from_prior", prior, keep=is_kept(0))
        for step_count in range(1, iterations + 1):
            before = flow
            hidden, flow, logit = self.engine.run("step", *pair.features, hidden, flow, logit, keep=is_kept(step_count))
            if convergence_px and step_count < iterations and compute_mean_update(before, flow, logit) < convergence_px:
                return DeviceFlow(pair, flow, logit, step_count)
        return DeviceFlow(pair, flow, logit, iterations)

    def measure_appearance(self, first: ImageFeatures, second: ImageFeatures) -> tuple[Appearance, Appearance, Tensor]:
        """Each image's appearance, which it keeps, and the pair's (2,) mirror scores."""
        *outputs, mirror_scores = self.engine.run("measure_appearance", first.image, second.image)
        first.appearance, second.appearance = Appearance(*outputs[::2]), Appearance(*outputs[1::2])
        return first.appearance, second.appearance, mirror_scores

    def correlate(self, flow: DeviceFlow) -> tuple[Tensor, Tensor]:
        """(1, 1, H/8, W/8) each: the cells' gradient correlation under the flow, and whether they are textured."""
        source, target = (image.appearance for image in flow.pair.images)
        if source is None or target is None:
            source, target, _ = self.measure_appearance(*flow.pair.images)
        return self.engine.run("correlate_gradients", source.directions, target.half, flow.flow)[0], source.textured

    def select(self, logit: Tensor, usable: Tensor, textured: Tensor, count: int) -> Tensor:
        """(count, 2) corners of confident, textured, well-spread windows. The inputs are (1, 1, H/8, W/8)."""
        corners = self.engine.run("select", logit, usable, textured)[0][:count]
        if self.engine.on_host:  # row by row, the refiner finds more of its features in the cache
            corners = corners[np.lexsort(corners.numpy().T)]
        return corners

    def refine(self, flow: DeviceFlow, corners: Tensor) -> tuple[Tensor, ...]:
        """Each window's best pixel and its followed pixel, both (K, 6) as `stages.Refine` lays them out."""
        first, second = flow.pair.images
        inputs = first.image, second.image, first.fine, second.fine, flow.flow, flow.logit
        return run_in_batches(self.engine, "refine", inputs, corners, self.engine.window_counts)

    def refine_best(self, flow: DeviceFlow, corners: Tensor, backward: DeviceFlow | None) -> Tensor:
        """(K, 6) rows for the best pixel of each window. Those that `backward` does not return get zero confidence."""
        rows, _ = self.refine(flow, corners)
        if backward is None:
            return rows
        returned = self.refine_points(backward, rows[:, TARGET])
        is_mutual = (returned[:, TARGET] - rows[:, SOURCE]).norm(dim=1) < MUTUAL_PX
        return torch.column_stack([rows[:, SOURCE], rows[:, TARGET], rows[:, CONFIDENCE] * is_mutual, rows[:, ERROR]])

    def refine_points(self, flow: DeviceFlow, points: Tensor) -> Tensor:
        """(K, 6) rows for exactly these (K, 2) canvas points."""
        return self.refine(flow, points - FOLLOWED_PIXEL)[1]

    def warm_up(self, canvas_size: Size, with_prior: bool) -> None:
        """Runs every stage of a pass, and the refiner at every window count."""
        image = self.encode(blank_view(canvas_size))
        flow = self.estimate_flow(self.condition(image, image), 1)
        if self._describer is not None:
            for _ in range(1 if self.engine.on_host else 2):  # a GPU's first run is no measure of its time
                image.semantic = None
                self.estimate_flow(self.condition(image, image, semantic=True), 0)
        if with_prior:
            prior = self.engine.upload(np.zeros((1, 2, *image.sixteenth.shape[2:]), np.float32))
            self.estimate_flow(self.condition_alone(image, image), 1, prior=prior)
        _, textured = self.correlate(flow)
        corner = self.select(flow.logit, textured, textured, 1)
        for count in self.engine.window_counts:
            self.refine(flow, corner.repeat(count, 1))

    def measure_step_ms(self, canvas_size: Size) -> float:
        image = self.encode(blank_view(canvas_size))
        pair = self.condition(image, image)
        state, times = self.engine.run("initialise", *pair.descriptors), []
        for _ in range(2):
            self.engine.wait()
            start = time.perf_counter()
            self.engine.run("step", *pair.features, *state)
            self.engine.wait()
            times.append(time.perf_counter() - start)
        return 1000 * min(times)


def round_up_count(count: int, batch_sizes: tuple[int, ...]) -> int:
    """The rows that `run_in_batches` runs for `count` rows, padding included."""
    full_batches, remainder = divmod(max(count, 1) - 1, batch_sizes[-1])
    return full_batches * batch_sizes[-1] + next(size for size in batch_sizes if size > remainder)


def run_in_batches(
    engine: Engine, stage: str, shared_inputs: tuple[Tensor, ...], rows: Tensor, batch_sizes: tuple[int, ...]
) -> tuple[Tensor, ...]:
    """Runs a stage whose last input is `rows` (K, C), on batches that are padded to one of `batch_sizes`."""
    padding = round_up_count(len(rows), batch_sizes) - len(rows)
    padded = F.pad(rows, (0, 0, 0, padding)) if padding else rows
    results = [engine.run(stage, *shared_inputs, batch) for batch in padded.split(batch_sizes[-1])]
    outputs = results[0] if len(results) == 1 else map(torch.cat, zip(*results, strict=True))
    return tuple(output[: len(rows)] for output in outputs)


def compute_mean_update(before: Tensor, after: Tensor, logit: Tensor) -> float:
    """Pixels that a step moved the confident cells; infinite while there are none."""
    confident = logit[:, 0].sigmoid() > CONFIDENT
    return float((((after - before).norm(dim=1) * confident).sum() / confident.sum()).nan_to_num(torch.inf))
