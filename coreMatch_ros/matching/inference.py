"""The network's passes, with NumPy arrays in and out. No other file of matching/ handles a tensor.

A pass is one run of the network over two views. It first finds the field, which says roughly where each cell of one
view lies in the other, and then refines windows of 8x8 pixels to sub-pixel matches. With fixed iterations, each method
waits for the device once, when it downloads its result.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.pair_runner import PairRunner, count_repeats
from coreMatch_ros.engines.queries import Alignments
from coreMatch_ros.engines.stage_runner import (
    CONFIDENCE,
    ERROR,
    SOURCE,
    TARGET,
    DeviceFlow,
    StageRunner,
    run_in_batches,
)
from coreMatch_ros.geometry.transforms import local_scale, transform
from coreMatch_ros.imaging.view import CELL, Size, View
from coreMatch_ros.matching.coarse_flow import CoarseFlow
from coreMatch_ros.matching.result import Candidates
from coreMatch_ros.matching.thresholds import SIGMA_FLOOR_PX
from coreMatch_ros.network.semantic import Describer, fastest_dtype

ALIGNMENT_BATCH_SIZES = (128,)


@dataclass(frozen=True)
class WindowMatches:
    candidates: Candidates  # one for each window in image 0
    field: CoarseFlow
    iterations: int  # update steps that ran
    is_blank: bool  # whether either view is
    mirror_scores: np.ndarray  # (2,) by axis, as `pair_checks.score_mirroring` gives them
    samples: Candidates  # a few of the candidates
    peak_counts: np.ndarray  # for each sample, the places near it in image 1 that look the same, its own included
    half1: Tensor  # for `count_repeats`


@dataclass(frozen=True)
class FollowedPoints:
    candidates: Candidates  # one for each point asked for
    iterations: int  # update steps that ran


@dataclass(frozen=True)
class Corners:
    """The strongest in each of a view's N cells."""

    points: np.ndarray  # (N, 2) canvas pixels
    strengths: np.ndarray  # (N,) the response in squared grey levels; 0 for a cell without a corner
    planes: Tensor  # the view, for `align_corners`


class Inference:
    """Runs passes on one engine."""

    def __init__(self, engine: Engine, describer: Describer | None = None) -> None:
        """The `describer` of M or L runs in torch, on the engine's device."""
        if describer is not None:
            describer.to(engine.device).backbone.to(fastest_dtype(engine.device, engine.precision))
        self._has_describer = describer is not None
        self._engine = engine
        self._runner = StageRunner(engine, describer)
        self._pair_runner = PairRunner(engine)

    def clear_cache(self) -> None:
        """Forgets the features of recent images."""
        self._pair_runner.clear_cache()

    def warm_up(self, canvas: Size, occasional_canvases: list[Size], with_prior: bool) -> None:
        """Has the engine prepare for a stream, so that no later frame or change of setting has to wait."""
        with self._engine.prepare(canvas, compiling=True):
            self._runner.warm_up(canvas, with_prior)
        with self._engine.prepare(canvas, compiling=False):
            for other in occasional_canvases:
                self._runner.warm_up(other, with_prior=False)

    def prepare(self, stream: Size) -> AbstractContextManager[None]:
        """What runs inside this block is compiled for the stream with this canvas."""
        return self._engine.prepare(stream, compiling=True)

    def warm_up_pairs(
        self, views: Sequence[View], settings: MatcherSettings, stream: Size, refine: bool = True
    ) -> None:
        """Prepares the first pass for views of these sizes, as part of the `stream` with this canvas."""
        with self.prepare(stream):
            self._pair_runner.warm_up((views[0], views[1]), settings, self._engine.window_counts[0] * refine)

    def measure_step_ms(self, canvas: Size) -> float:
        """How long one iteration takes."""
        return self._runner.measure_step_ms(canvas)

    def semantic_milliseconds(self) -> float | None:
        """What the descriptors of M or L add to a pass; None where there are none."""
        return 2 * self._runner.describe_ms if self._has_describer else None

    def match_windows(self, view0: View, view1: View, settings: MatcherSettings, refine: bool = True) -> WindowMatches:
        """Matches the most promising windows of image 0. Without `refine` there is only the flow, and no candidate."""
        outputs = self._pair_runner.match((view0, view1), window_count(view0, settings) if refine else 0, settings)
        candidates = to_candidates(outputs.rows, view0, view1)
        return WindowMatches(
            candidates=candidates,
            field=CoarseFlow.from_outputs(view0, view1, outputs.flow_arrays, outputs.device_flow),
            iterations=outputs.device_flow.iterations,
            is_blank=view0.is_blank(outputs.statistics[0]) or view1.is_blank(outputs.statistics[1]),
            mirror_scores=outputs.mirror_scores,
            samples=candidates[outputs.sample_rows],
            peak_counts=outputs.peak_counts,
            half1=outputs.half1,
        )

    def count_repeats(self, first: WindowMatches, points: np.ndarray) -> np.ndarray:
        """(K,) as `WindowMatches.peak_counts`, around (K, 2) pixels of the pass's second canvas."""
        return self._engine.download(count_repeats(self._engine, first.half1, self._upload(points))[0])

    def detect_corners(self, view: View) -> Corners:
        planes = self._make_planes(view)
        (peaks,) = self._engine.run("detect_corners", planes[:1])
        strengths, indices = self._engine.download(peaks).reshape(2, -1)
        points = np.column_stack(np.divmod(indices.astype(int), view.canvas_size[0])[::-1]).astype(float)
        return Corners(points, strengths, planes)

    def align_corners(self, corners: Corners, target: View, queries: np.ndarray) -> Alignments:
        """Aligns grey windows of the corners' view with `target`, for `queries` from `make_queries`."""
        planes = corners.planes, self._make_planes(target)
        (rows,) = run_in_batches(self._engine, "align_pair", planes, self._upload(queries), ALIGNMENT_BATCH_SIZES)
        return Alignments.from_rows(self._engine.download(rows).astype(float))

    def _make_planes(self, view: View) -> Tensor:
        return self._engine.run("make_planes", self._runner.draw_canvas(view)[0])[0]

    def fields_both_ways(self, view0: View, view1: View, settings: MatcherSettings, semantic: bool) -> list[CoarseFlow]:
        """A pass that refines nothing yet. Its two directions share the encoder and the global transformer.

        With `semantic`, M and L add their descriptors to the global match.
        """
        forward, backward = self._estimate_both_flows(view0, view1, settings, semantic)
        arrays = self._engine.download_all(*self._get_flow_tensors(forward), *self._get_flow_tensors(backward))
        return [
            CoarseFlow.from_outputs(view0, view1, arrays[:4], forward),
            CoarseFlow.from_outputs(view1, view0, arrays[4:], backward),
        ]

    def reverse(self, forward: CoarseFlow, settings: MatcherSettings) -> CoarseFlow:
        """The other direction of a pass that has run."""
        pair = forward.on_device.pair.swapped()
        flow = self._runner.estimate_flow(pair, settings.iterations, settings.convergence_px)
        arrays = self._engine.download_all(*self._get_flow_tensors(flow))
        return CoarseFlow.from_outputs(forward.target, forward.source, arrays, flow)

    def refine_cells(
        self, fields: Sequence[CoarseFlow], centres: Sequence[np.ndarray], settings: MatcherSettings
    ) -> list[Candidates]:
        """For each of a pass's two directions, the best match in each of its (K, 2) canvas cells, K being over 0."""
        refined = []
        for field, back, cells in zip(fields, fields[::-1], centres, strict=True):
            mutual = back.on_device if settings.selection == "mutual" else None
            refined.append(self._runner.refine_best(field.on_device, self._upload(cells - (CELL - 1) / 2), mutual))
        rows = self._engine.download_all(*refined)
        return [to_candidates(part, field.source, field.target) for part, field in zip(rows, fields, strict=True)]

    def refine_points(self, field: CoarseFlow, points: np.ndarray) -> Candidates:
        """Follows (N, 2) original pixels of the field's source, N being over 0."""
        rows = self._runner.refine_points(field.on_device, self._upload(transform(field.source.to_canvas, points)))
        return to_candidates(self._engine.download(rows), field.source, field.target)

    def cell_features(self, views: Sequence[View]) -> list[np.ndarray]:
        """For each view, (M, 256) the encoder's features of its `global_cells`. They cost a small part of a pass."""
        features = [self._runner.encode(view).sixteenth[0].float() for view in views]
        return [part.reshape(len(part), -1).T for part in self._engine.download_all(*features)]

    def follow_points(
        self, source: View, target: View, points: np.ndarray, settings: MatcherSettings
    ) -> FollowedPoints:
        """Finds (N, 2) original pixels of the source in the target."""
        pair = self._runner.condition(self._runner.encode(source), self._runner.encode(target))
        flow = self._runner.estimate_flow(pair, settings.iterations, settings.convergence_px)
        rows = self._runner.refine_points(flow, self._upload(transform(source.to_canvas, points)))
        return FollowedPoints(to_candidates(self._engine.download(rows), source, target), flow.iterations)

    def follow_points_both_ways(
        self, views: Sequence[View], points: Sequence[np.ndarray], settings: MatcherSettings
    ) -> list[Candidates]:
        """Finds each view's (N, 2) original pixels in the other. In each result, `points0` are the ones asked for."""
        flows = self._estimate_both_flows(views[0], views[1], settings)
        on_canvas = [transform(view.to_canvas, each) for view, each in zip(views, points, strict=True)]
        refined = (self._runner.refine_points(flow, self._upload(x)) for flow, x in zip(flows, on_canvas, strict=True))
        rows0, rows1 = self._engine.download_all(*refined)
        from0, from1 = to_candidates(rows0, views[0], views[1]), to_candidates(rows1, views[1], views[0])
        # An aligned view may show only a part of its picture.
        from0.confidence[~views[0].is_on_canvas(on_canvas[0])] = 0
        from1.confidence[~views[1].is_on_canvas(on_canvas[1])] = 0
        return [from0, from1]

    def _estimate_both_flows(
        self, view0: View, view1: View, settings: MatcherSettings, semantic: bool = False
    ) -> tuple[DeviceFlow, DeviceFlow]:
        pair = self._runner.condition(self._runner.encode(view0), self._runner.encode(view1), semantic)
        forward = self._runner.estimate_flow(pair, settings.iterations, settings.convergence_px)
        backward = self._runner.estimate_flow(pair.swapped(), settings.iterations, settings.convergence_px)
        return forward, backward

    def _get_flow_tensors(self, flow: DeviceFlow) -> tuple[Tensor, ...]:
        """What `CoarseFlow.from_outputs` takes."""
        return flow.flow, flow.logit, *self._runner.correlate(flow)

    def _upload(self, array: np.ndarray) -> Tensor:
        return self._engine.upload(np.nan_to_num(array.astype(np.float32)))


def window_count(view: View, settings: MatcherSettings) -> int:
    return max(1, min(settings.max_matches, int(settings.top_k_ratio * view.usable_cells.size)))


def to_candidates(rows: np.ndarray, view0: View, view1: View) -> Candidates:
    """The refiner's (K, 6) rows in original pixels. Those that end off the canvas, the image or its mask get zero."""
    sources, targets = rows[:, SOURCE].astype(float), rows[:, TARGET].astype(float)
    points0, points1 = transform(view0.to_original, sources), transform(view1.to_original, targets)
    on_canvas = view1.is_on_canvas(targets, margin=-0.5)
    valid = np.isfinite(rows).all(1) & on_canvas & view0.picture.contains(points0) & view1.picture.contains(points1)
    sigma = np.hypot(rows[:, ERROR], SIGMA_FLOOR_PX)
    return Candidates(
        points0=points0,
        points1=points1,
        confidence=np.where(valid, rows[:, CONFIDENCE], 0.0),
        sigma0=sigma * local_scale(view0.to_original, sources),
        sigma1=sigma * local_scale(view1.to_original, targets),
    )
