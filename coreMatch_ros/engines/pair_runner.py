"""A pair's first pass with its checks: one upload, and one download."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from torch import Tensor

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.engines.base import Engine, StageCache
from coreMatch_ros.engines.canvas import draw_resized_canvas
from coreMatch_ros.engines.segments import IMAGE_TENSORS, launch_iterations, load_flow, start_globally, store_tensors
from coreMatch_ros.engines.stage_runner import TARGET, DeviceFlow, StageRunner, round_up_count, run_in_batches
from coreMatch_ros.engines.workspace import Workspace
from coreMatch_ros.imaging.view import Resizing, View
from coreMatch_ros.network.pair_checks import REPEAT_SAMPLE_COUNT

SLOTS, LINK = ("a", "b"), "pair"
TRANSIENT_WORKSPACE_COUNT = 4  # beyond those of the streams
FLOW_NAMES = ("pair.flow", "pair.logit", "correlation", "textured0")


@dataclass(frozen=True)
class PairOutputs:
    rows: np.ndarray  # (K, 6) the refiner's
    flow_arrays: list[np.ndarray]  # those of FLOW_NAMES
    mirror_scores: np.ndarray  # (2,)
    sample_rows: np.ndarray  # (S,) the rows around whose targets `peak_counts` were counted
    peak_counts: np.ndarray  # (S,)
    statistics: list[np.ndarray]  # (2,) of each canvas
    # These two are valid until the next pair on this canvas.
    device_flow: DeviceFlow
    half1: Tensor  # (1, 1, H/2, W/2) image 1


def encode_source(workspace: Workspace, slot: str, source_name: str, resizing: Resizing) -> None:
    canvas, statistics = draw_resized_canvas(workspace.engine, workspace[source_name], resizing)
    workspace[f"{slot}.statistics"] = statistics
    store_tensors(workspace, slot, IMAGE_TENSORS, workspace.engine.run("encode", canvas, statistics))


def get_sample_rows(row_count: int) -> slice:
    stride = max(1, row_count // REPEAT_SAMPLE_COUNT)
    return slice(0, stride * REPEAT_SAMPLE_COUNT, stride)


def check_flow(workspace: Workspace, slots: tuple[str, str]) -> None:
    runner, flow = StageRunner(workspace.engine), load_flow(workspace, LINK, slots)
    _, target, workspace["mirror_scores"] = runner.measure_appearance(*flow.pair.images)
    workspace["correlation"], workspace["textured0"] = runner.correlate(flow)
    workspace["half1"] = target.half


def refine_windows(workspace: Workspace, slots: tuple[str, str], count: int, mutual_iterations: int | None) -> None:
    runner = StageRunner(workspace.engine)
    flow = load_flow(workspace, LINK, slots, reversible=mutual_iterations is not None)
    backward = None if mutual_iterations is None else runner.estimate_flow(flow.pair.swapped(), mutual_iterations)
    corners = runner.select(flow.logit, workspace["usable"], workspace["textured0"], count)
    workspace["rows"] = rows = runner.refine_best(flow, corners, backward)
    samples = rows[get_sample_rows(len(rows)), TARGET]
    (workspace["peak_counts"],) = count_repeats(workspace.engine, workspace["half1"], samples)


def count_repeats(engine: Engine, half: Tensor, points: Tensor) -> tuple[Tensor, ...]:
    return run_in_batches(engine, "count_repeats", (half,), points, (REPEAT_SAMPLE_COUNT,))


class PairWorkspace:
    """A workspace that knows which images its slots hold, so that a stream encodes each frame once."""

    def __init__(self, engine: Engine) -> None:
        self.workspace = engine.create_workspace()
        self.sources: dict[str, tuple[np.ndarray, Resizing]] = {}

    def find_slot(self, pixels: Any, resizing: Resizing) -> str | None:
        """The pixels are the key, so a caller may reuse its buffers."""
        for slot, (cached, cached_resizing) in self.sources.items():
            may_match = isinstance(pixels, np.ndarray) and cached_resizing == resizing
            if may_match and np.array_equal(cached[::16], pixels[::16]) and np.array_equal(cached, pixels):
                return slot
        return None


class PairRunner:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._workspaces: StageCache[PairWorkspace] = StageCache(TRANSIENT_WORKSPACE_COUNT)

    def clear_cache(self) -> None:
        for entry in self._workspaces.get_values():
            entry.sources.clear()

    def match(self, views: tuple[View, View], count: int, settings: MatcherSettings) -> PairOutputs:
        """Matches the `count` most promising windows of the first of two resized views. 0 finds only the flow."""
        sources = [self._get_source(view) for view in views]
        entry = self._get_workspace(sources)
        workspace, slots = entry.workspace, self._encode_sources(entry, sources, views[0].usable_cells)
        workspace.launch(start_globally, LINK, slots)
        iterations = launch_iterations(workspace, LINK, settings.iterations, settings.convergence_px)
        workspace.launch(check_flow, slots)
        names = [*FLOW_NAMES, "mirror_scores", *(f"{slot}.statistics" for slot in slots)]
        if count:
            # The cells are ranked, so a GPU's few fixed counts serve every `max_matches`.
            padded_count = count if self._engine.on_host else round_up_count(count, self._engine.window_counts)
            workspace.launch(
                refine_windows, slots, padded_count, iterations if settings.selection == "mutual" else None
            )
            names += ["rows", "peak_counts"]
        arrays = dict(zip(names, workspace.download(*names), strict=True))
        rows = arrays.get("rows", np.zeros((0, 6), np.float32))
        sample_rows = np.arange(count)[get_sample_rows(len(rows))]
        return PairOutputs(
            rows=rows[:count],
            flow_arrays=[arrays[name] for name in FLOW_NAMES],
            mirror_scores=arrays["mirror_scores"],
            sample_rows=sample_rows,
            peak_counts=arrays.get("peak_counts", sample_rows)[: len(sample_rows)],
            statistics=[arrays[f"{slot}.statistics"] for slot in slots],
            device_flow=load_flow(workspace, LINK, slots, iterations, reversible=True),
            half1=workspace["half1"],
        )

    def warm_up(self, views: tuple[View, View], settings: MatcherSettings, count: int) -> None:
        """Runs every segment for views of these sizes: with either slot cached, and at every window count."""
        settings = settings.model_copy(update={"iterations": 1, "convergence_px": 0.0, "selection": "top1"})
        self.match(views, count, settings)
        self.clear_cache()
        if not self._engine.captures_segments:
            return
        sources = [self._get_source(view) for view in views]
        workspace = self._get_workspace(sources).workspace
        for convert in (self._engine.upload, np.asarray):  # a caller's tensor has a buffer of its own
            workspace.upload({f"source{index}": convert(pixels) for index, (pixels, _) in enumerate(sources)})
            for slot, (index, (_, resizing)) in product(SLOTS, enumerate(sources)):
                workspace.launch(encode_source, slot, f"source{index}", resizing)
        for slots in (SLOTS, SLOTS[::-1]):
            workspace.launch(start_globally, LINK, slots)
            workspace.launch(check_flow, slots)
            for count in self._engine.window_counts:
                workspace.launch(refine_windows, slots, count, None)

    def _get_source(self, view: View) -> tuple[Any, Resizing]:
        """On a CPU the host's canvas serves, as it is smaller to compare and to keep than a large image."""
        assert view.resizing is not None
        if not self._engine.on_host:
            return view.picture.pixels, view.resizing
        width, height = view.resizing.size
        return view.canvas[:height, :width], view.resizing._replace(quarter_turns=0)

    def _get_workspace(self, sources: list[tuple[Any, Resizing]]) -> PairWorkspace:
        shapes = () if self._engine.on_host else tuple(tuple(pixels.shape) for pixels, _ in sources)
        key = sources[0][1].canvas_size, shapes
        return self._workspaces.get(key, lambda: PairWorkspace(self._engine), self._engine.stream)

    def _encode_sources(
        self, entry: PairWorkspace, sources: list[tuple[Any, Resizing]], usable: np.ndarray
    ) -> tuple[str, str]:
        """Uploads and encodes the images that no slot holds. Returns each image's slot."""
        cached = [entry.find_slot(*source) for source in sources]
        slots = SLOTS[::-1] if cached[0] == SLOTS[1] or (cached[0] is None and cached[1] == SLOTS[0]) else SLOTS
        missing = [index for index in range(2) if cached[index] != slots[index]]
        arrays = {"usable": usable[None, None]} | {f"source{index}": sources[index][0] for index in missing}
        entry.workspace.upload(arrays)
        for index in missing:
            (pixels, resizing), slot = sources[index], slots[index]
            entry.sources.pop(slot, None)
            entry.workspace.launch(encode_source, slot, f"source{index}", resizing)
            if isinstance(pixels, np.ndarray):
                entry.sources[slot] = pixels.copy(), resizing
        return slots
