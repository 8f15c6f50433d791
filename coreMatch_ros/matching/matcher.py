"""Images in, matches in original pixels out."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.choice import choose_engine
from coreMatch_ros.engines.device_input import convert_to_grey, is_resident
from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.motion import RayPairs
from coreMatch_ros.geometry.verification import MIN_POINTS, Geometry, verify
from coreMatch_ros.imaging.arrays import ImageLike, as_image, as_mask, as_points, get_planes
from coreMatch_ros.imaging.grey import Stretcher, check_size, joined_masks, single_channel
from coreMatch_ros.imaging.resample import resampled
from coreMatch_ros.imaging.view import Picture, Size, View, layout, resized_view, upright
from coreMatch_ros.matching.ambiguity import count_interpretations
from coreMatch_ros.matching.budget import LatencyBudget
from coreMatch_ros.matching.cascade import match_at_low_resolution, warm_up_cascade
from coreMatch_ros.matching.dense import dense_map
from coreMatch_ros.matching.inference import Inference
from coreMatch_ros.matching.locate import locate
from coreMatch_ros.matching.overlap import Overlap
from coreMatch_ros.matching.recovery import warm_up_canvases
from coreMatch_ros.matching.result import Candidates, FoundPoints, Matches, Status, Warp
from coreMatch_ros.matching.thresholds import (
    CASCADE_INLIER_RATIO,
    CHOSEN_SIGMA_SCALE,
    GEOMETRY_CONFIDENCE,
    OVERLAP_INLIERS,
)
from coreMatch_ros.matching.verdict import borne_out
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.network.weights import load_describer, load_network


class Matcher:
    """Keywords are the node's parameter names, all optional. One thread at a time may use a matcher."""

    def __init__(self, **settings: Any) -> None:
        self.settings = MatcherSettings.parse(settings)
        files = self.settings.variant, self.settings.weights, self.settings.backbone
        network = load_network(*files)
        self.engine = self.create_engine(network)
        self.inference = Inference(self.engine, load_describer(*files))
        self._budget = LatencyBudget()
        self._warmed_up_for: tuple[list[Size], bool] | None = None
        self._step_ms: dict[Size, float] = {}  # by canvas

    def create_engine(self, network: CoReMatch) -> Engine:
        return choose_engine(network, self.settings.device, self.settings.engine, self.settings.precision)

    def __str__(self) -> str:
        """What runs where."""
        variant = self.settings.variant
        return str(self.engine) if variant == "S" else f"{self.engine}, and {variant}'s DINOv2 in torch"

    def match(
        self,
        image0: ImageLike,
        image1: ImageLike,
        *,
        masks: Sequence[ImageLike | None] = (None, None),
        cameras: Sequence[Camera | None] = (None, None),
        rotations: Sequence[int] | None = None,
    ) -> Matches:
        """Matches two images of any sizes: grey, BGR or BGRA arrays, RGB tensors, PIL images or paths.

        A mask has its image's size, and is zero where no match may lie. With both cameras, inliers are those of an
        essential matrix. `rotations` stands in for the settings rotation0 and rotation1.
        """
        start = time.perf_counter()
        pictures = self._checked_pictures([image0, image1], masks, cameras, rotations)
        return self._match(pictures, cameras, start, allow_cascade=True)[0]

    def find(
        self,
        image0: ImageLike,
        points0: Any,
        image1: ImageLike,
        *,
        masks: Sequence[ImageLike | None] = (None, None),
        cameras: Sequence[Camera | None] = (None, None),
        rotations: Sequence[int] | None = None,
    ) -> FoundPoints:
        """Locates (N, 2) pixels of image 0 in image 1, row for row. The rest is as for `match`."""
        start, points0 = time.perf_counter(), as_points(points0)
        pictures = self._checked_pictures([image0, image1], masks, cameras, rotations)
        matches, overlap = self._match(pictures, cameras, start)
        return locate(self.inference, matches, overlap, points0, self.settings)

    def warp(
        self,
        image0: ImageLike,
        image1: ImageLike,
        *,
        masks: Sequence[ImageLike | None] = (None, None),
        cameras: Sequence[Camera | None] = (None, None),
        rotations: Sequence[int] | None = None,
    ) -> Warp:
        """Draws image 1 into image 0's pixels, with its own values. The rest is as for `match`."""
        start = time.perf_counter()
        pictures = self._checked_pictures([image0, image1], masks, cameras, rotations)
        matches, overlap = self._match(pictures, cameras, start)
        if overlap:
            points1, valid = dense_map(self.engine, overlap.fields(self.inference, self.settings), overlap.found)
        else:
            shape = pictures[0].size[::-1]
            points1, valid = np.full((*shape, 2), np.nan, np.float32), np.zeros(shape, bool)
        return Warp(resampled(image1, points1, valid, pictures[1].size), valid, points1, pictures[1].size, matches)

    def _match(
        self, pictures: list[Picture], cameras: Sequence[Camera | None], start: float, allow_cascade: bool = False
    ) -> tuple[Matches, Overlap | None]:
        """The matches, and the pass that they rest on, unless the pictures do not overlap or do so in several ways."""
        settings = self._settings_within_budget(pictures)
        views = self.views(pictures)
        if self.engine.on_host and any(view.is_blank(view.statistics) for view in views):
            return Matches.empty(Status.NO_OVERLAP, milliseconds=milliseconds_since(start)), None

        # On a CPU, an easy pair needs the network only at low resolution.
        if allow_cascade and settings.cascade and self.engine.on_host:
            easy = match_at_low_resolution(self.inference, views, self.settings)
            if easy is not None:
                candidates, iterations = easy
                found, geometry = fit_geometry(candidates, views, cameras, settings)
                if geometry.inliers.sum() >= max(OVERLAP_INLIERS, CASCADE_INLIER_RATIO * len(found)):
                    return build_matches(found, geometry, views, cameras, settings, iterations, 1, start), None

        # One pass of the network is all that most other pairs need.
        first = self.inference.match_windows(views[0], views[1], settings)
        if first.is_blank:  # a GPU has the statistics only now
            return Matches.empty(Status.NO_OVERLAP, milliseconds=milliseconds_since(start)), None
        self._budget.learn(first.iterations)

        # Evidence decides whether the images overlap. A weak pair is aligned and matched again.
        verdict = borne_out(self.inference, first, settings, self._budget)

        # The matches must also fit one geometry.
        found, geometry = fit_geometry(verdict.found, views, cameras, settings)
        if geometry.inliers.sum() < min(OVERLAP_INLIERS, max(MIN_POINTS, len(first.candidates) / 2)):
            return Matches.empty(Status.NO_OVERLAP, first.iterations, verdict.passes, milliseconds_since(start)), None

        # Where everything repeats, the matches are one of several interpretations.
        interpretation_count = count_interpretations(self.inference, first, found.points1[geometry.inliers])
        found = replace(found, confidence=found.confidence / interpretation_count)
        matches = build_matches(found, geometry, views, cameras, settings, first.iterations, verdict.passes, start)
        overlap = Overlap(verdict, found, geometry, (views[0].pixel_size, views[1].pixel_size), cameras)
        return matches, overlap if interpretation_count == 1 else None

    def configure(self, **changes: Any) -> None:
        """Changes live settings, such as `iterations`, from the next match on. Nothing is rebuilt."""
        self.settings = self.settings.changed(changes)

    def warm_up(self, size0: Size, size1: Size | None = None, *, tracking: bool = False) -> float:
        """Prepares for a stream of images of this width and height. Returns the milliseconds of one iteration."""
        sizes = self._upright([size0, size1] if size1 else [size0])
        for size in sizes:
            check_size(*size)
        canvas = layout(sizes, self.settings.max_pixels)[1]

        if (sizes, tracking) != self._warmed_up_for:
            # Recovery's canvases are included whatever `max_passes` is now, as it may be raised at any time.
            self.inference.warm_up(canvas, warm_up_canvases(sizes, canvas), tracking)
            if not tracking:
                self._warm_up_pairs([size0, size1] if size1 else [size0], canvas)
            self._step_ms.pop(canvas, None)
            self._warmed_up_for = sizes, tracking
        return self._step_milliseconds(canvas)

    def _warm_up_pairs(self, sizes: list[Size], canvas: Size) -> None:
        """One size stands for a single camera, both of whose frames have its rotation."""
        rotations = self.settings.rotation0, self.settings.rotation1
        pictures = [
            Picture(np.zeros(size[::-1], np.uint8), None, rotation // 90)
            for size, rotation in zip(sizes, rotations, strict=False)
        ]
        views = self.views([pictures[0], pictures[-1]])
        self.inference.warm_up_pairs(views, self.settings, canvas)
        if self.engine.on_host:
            warm_up_cascade(self.inference, views, self.settings)

    def _step_milliseconds(self, canvas: Size) -> float:
        if canvas not in self._step_ms:
            self._step_ms[canvas] = self.inference.measure_step_ms(canvas)
        return self._step_ms[canvas]

    def _upright(self, sizes: list[Size]) -> list[Size]:
        rotations = self.settings.rotation0, self.settings.rotation1
        return [upright(size, rotation // 90) for size, rotation in zip(sizes, rotations, strict=False)]

    def views(self, pictures: list[Picture], sizes: list[Size] | None = None) -> list[View]:
        """The pictures on one canvas, which stays that of a rig's `sizes` when its second picture is missing."""
        wanted = self._upright(sizes) if sizes else [picture.upright_size for picture in pictures]
        working, canvas = layout(wanted, self.settings.max_pixels)
        return [resized_view(picture, size, canvas) for picture, size in zip(pictures, working, strict=False)]

    def load_picture(
        self, image: ImageLike, masks: list[np.ndarray | None], rotation: int, stretcher: Stretcher
    ) -> Picture:
        """The image in 8-bit grey, under all of its `masks`. A tensor on the engine's GPU stays there."""
        if is_resident(self.engine, image):
            mask = joined_masks(masks, get_planes(image)[0])
            return Picture(convert_to_grey(self.engine, image, stretcher, mask), mask, rotation // 90)
        grey = single_channel(as_image(image))
        mask = joined_masks(masks, grey)
        return Picture(stretcher(grey, mask), mask, rotation // 90)

    def _checked_pictures(
        self,
        images: list[ImageLike],
        masks: Sequence[ImageLike | None],
        cameras: Sequence[Camera | None],
        rotations: Sequence[int] | None,
    ) -> list[Picture]:
        """Raises on bad input before any state has changed."""
        rotations = rotations or (self.settings.rotation0, self.settings.rotation1)
        pictures = [
            self.load_picture(image, [as_mask(mask)], rotation, Stretcher(memory=0.0))
            for image, mask, rotation in zip(images, masks, rotations, strict=True)
        ]
        for camera, picture in zip(cameras, pictures, strict=True):
            if camera:
                camera.check_size(picture.size)
        return pictures

    def _settings_within_budget(self, pictures: list[Picture]) -> MatcherSettings:
        """Starts the budget's clock, and returns the settings with as many iterations as fit."""
        if self.settings.latency_budget_ms:
            _, canvas = layout([picture.upright_size for picture in pictures], self.settings.max_pixels)
            self._budget.step_ms = self._step_milliseconds(canvas)
        return self.settings.with_iterations(self._budget.begin(self.settings))


def fit_geometry(
    candidates: Candidates, views: list[View], cameras: Sequence[Camera | None], settings: MatcherSettings
) -> tuple[Candidates, Geometry]:
    """The candidates that take part, the most confident first, and their model."""
    found = candidates[candidates.confidence > min(settings.min_confidence, GEOMETRY_CONFIDENCE)].best_first()
    pixel_sizes = views[0].pixel_size, views[1].pixel_size
    return found, verify(found.points0, found.points1, settings.inlier_threshold_px, pixel_sizes, cameras)


def build_matches(
    found: Candidates,
    geometry: Geometry,
    views: list[View],
    cameras: Sequence[Camera | None],
    settings: MatcherSettings,
    iterations: int,
    passes: int,
    start: float,
) -> Matches:
    is_published = found.confidence > settings.min_confidence
    points, pixel_sizes = (found.points0, found.points1), (views[0].pixel_size, views[1].pixel_size)
    return Matches(
        points0=found.points0[is_published].astype(np.float32),
        points1=found.points1[is_published].astype(np.float32),
        confidence=found.confidence[is_published].astype(np.float32),
        sigma=(CHOSEN_SIGMA_SCALE * found.sigma1[is_published]).astype(np.float32),
        inliers=geometry.inliers[is_published],
        model=geometry.model,
        matrix=geometry.matrix,
        status=Status.OK,
        iterations=iterations,
        passes=passes,
        ray_pairs=RayPairs.of(points, geometry, settings.inlier_threshold_px, pixel_sizes, cameras),
        milliseconds=milliseconds_since(start),
    )


def milliseconds_since(start: float) -> float:
    return 1000 * (time.perf_counter() - start)
