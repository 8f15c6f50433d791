"""The device's part of tracking, with NumPy arrays in canvas pixels in and out.

The previous frame and the tracks' templates stay on the device. On a GPU, a frame that starts with the network is one
upload and one download, which also brings the corners and the second camera's matches.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.engines import track_segments as segments
from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.queries import Alignments, PairScores, make_queries
from coreMatch_ros.engines.segments import launch_iterations, start_globally
from coreMatch_ros.engines.stage_runner import run_in_batches
from coreMatch_ros.engines.torch_modes import plain_torch
from coreMatch_ros.engines.track_segments import STEREO, TEMPORAL
from coreMatch_ros.imaging.view import View
from coreMatch_ros.network.templates import TEMPLATE_SHAPE
from coreMatch_ros.network.track_stages import QUERY_WIDTH

CAPACITIES = (160, 512, 1024)  # the numbers of tracks that the stages run on. The last holds MAX_TRACKS
SCORE_BATCH_SIZE = 8
FRAME_SLOTS, SECOND_SLOT = ("even", "odd"), "second"  # camera 0's frames alternate between two slots
ANALYSES = ("corners", "faint_corners", "texture")


class PatchResiduals(NamedTuple):
    """(N,) each, over the smoothed windows around the tracks. Variances are in squared grey levels."""

    contrast: np.ndarray  # the variance of the previous frame's window
    static_variance: np.ndarray  # of its difference from the current frame, at the same pixels
    moved_variance: np.ndarray  # and where the track moved to
    detail_energy: np.ndarray  # of what smoothing removed from the previous frame's window
    static_detail: np.ndarray  # its product with the current frame's, at the same pixels
    moved_detail: np.ndarray  # and where the track moved to
    min_shift_variance: np.ndarray  # what a shift of one pixel causes, in the direction where that is least

    def select(self, rows: np.ndarray) -> "PatchResiduals":
        return PatchResiduals(*(column[rows] for column in self))


@dataclass(frozen=True)
class TrackMeasurements:
    alignments: Alignments
    affines: np.ndarray  # (N, 2, 2) from each template to the current frame
    residuals: PatchResiduals


@dataclass(frozen=True)
class StereoRows:
    rows: np.ndarray  # (N, 6) the refiner's
    scores: PairScores | None  # if they were computed


def get_capacity(track_count: int) -> int:
    return next(capacity for capacity in CAPACITIES if capacity >= track_count)


class TrackRunner:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._workspace = engine.create_workspace()
        self._pending_uploads: dict[str, Any] = {}
        self._pending_launches: list[tuple[Any, ...]] = []
        self._pending_downloads: list[str] = []
        self._downloaded: dict[str, np.ndarray] = {}
        self._computed: set[str] = set()  # the names in the slots that belong to their current images
        self._prior = np.zeros(0, np.float32)

    def discard_requests(self) -> None:
        """Forgets what a failed frame had queued."""
        self._pending_uploads, self._pending_launches, self._pending_downloads = {}, [], []

    def load_frame(self, slot: str, view: View) -> None:
        """Puts a resized view into a slot. It is uploaded with the next request that needs the device."""
        source_name, (columns, rows) = "source1" if slot == SECOND_SLOT else "source0", view.global_grid_size
        if source_name in self._pending_uploads:
            self._flush()
        self._computed = {name for name in self._computed if not name.startswith(slot)}
        self._downloaded = {name: x for name, x in self._downloaded.items() if not name.startswith(slot)}
        self._pending_downloads = [name for name in self._pending_downloads if not name.startswith(slot)]
        self._pending_uploads[source_name] = view.picture.pixels
        self._pending_launches.append((segments.prepare_frame, slot, source_name, view.resizing))
        self._pending_downloads += [f"{slot}.statistics", f"{slot}.noise"]
        if self._prior.shape[2:] != (rows, columns):
            self._prior = np.zeros((1, 2, rows, columns), np.float32)
        if not self.engine.on_host and slot != SECOND_SLOT:  # most frames need them, and a GPU's cost is in waiting
            self._pending_launches.append((segments.analyse_frame, slot, ANALYSES))
            self._pending_downloads += [f"{slot}.{name}" for name in ANALYSES]

    def read_frame(self, slot: str, name: str) -> np.ndarray:
        """The slot's canvas, statistics, noise, or one of ANALYSES. Each is computed and downloaded once."""
        key = f"{slot}.{name}"
        if key not in self._downloaded:
            self._flush()
            if key not in self._pending_downloads:
                if name in ANALYSES:
                    self._workspace.launch(segments.analyse_frame, slot, (name,))
                self._pending_downloads.append(key)
            self._download()
        return self._downloaded[key]

    def align_tracks(self, slots: tuple[str, str], queries: np.ndarray) -> None:
        """Starts the alignment of the templates, which have a row each in `queries` (capacity, QUERY_WIDTH)."""
        self._upload_queries(queries)
        self._allocate_templates(len(queries))
        self._workspace.launch(segments.align_tracks, slots, len(queries))
        self._request("measurements")

    def follow_tracks(
        self,
        slots: tuple[str, str],
        queries: np.ndarray,
        settings: MatcherSettings,
        min_confidence: float,
        prior: np.ndarray | None,
    ) -> int:
        """As `align_tracks`, after a pass from `prior` (2, H/16, W/16) or the global match. Returns its iterations."""
        if prior is not None:
            self._prior = np.ascontiguousarray(prior[None], np.float32)
        self._upload_queries(queries, min_confidence)
        self._allocate_templates(len(queries))
        iterations = self._launch_flow(TEMPORAL, slots, settings, from_prior=prior is not None)
        self._workspace.launch(segments.refine_tracks, slots, len(queries))
        self._request("measurements", "temporal.rows")
        return iterations

    def read_measurements(self, indices: np.ndarray) -> TrackMeasurements:
        """Those of the last `align_tracks` or `follow_tracks`, for these rows."""
        rows = self._read("measurements")[indices].astype(float)
        affines = rows[:, 6:10].reshape(-1, 2, 2)
        return TrackMeasurements(Alignments.from_rows(rows), affines, PatchResiduals(*rows[:, 10:].T))

    def read_network_rows(self, indices: np.ndarray) -> np.ndarray:
        """(N, 6) the refiner's rows in the last `follow_tracks`."""
        return self._read("temporal.rows")[indices]

    def fit_local_motion(
        self, sources: np.ndarray, targets: np.ndarray, is_known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For (N, 2) `sources`: the targets (N, 2) and affine maps (N, 2, 2) that their known neighbours predict."""
        capacity = get_capacity(len(sources))
        self._upload_queries(make_queries(sources, targets, is_known=is_known, capacity=capacity))
        self._workspace.launch(segments.fit_neighbour_motion, capacity)
        self._request("motion")
        motion = self._read("motion")[: len(sources)].astype(float)
        return motion[:, :2], motion[:, 2:].reshape(-1, 2, 2)

    def align_stereo(self, slot: str, queries: np.ndarray) -> Alignments:
        """Aligns the windows of camera 0's `slot` with camera 1, for `queries` (N, QUERY_WIDTH)."""
        self._upload_queries(queries)
        self._workspace.launch(segments.align_stereo, (slot, SECOND_SLOT), get_capacity(len(queries)))
        self._request("stereo.aligned")
        return Alignments.from_rows(self._read("stereo.aligned")[: len(queries)].astype(float))

    def launch_stereo_flow(self, slot: str, settings: MatcherSettings, from_prior: bool) -> int:
        """Starts a pass to camera 1, from the last such pass's flow or the global match. Returns its iterations."""
        self._flush()
        return self._launch_flow(STEREO, (slot, SECOND_SLOT), settings, from_prior)

    def refine_stereo(
        self, slot: str, capacity: int, queries: np.ndarray | None = None, min_confidence: float = 0.0
    ) -> None:
        """Starts to find the sources of `queries` in camera 1, or else the points that `follow_tracks` is finding."""
        if queries is not None:
            self._upload_queries(queries, min_confidence)
        points_name, scored = "measurements" if queries is None else "queries", not self.engine.on_host
        self._workspace.launch(segments.refine_stereo, (slot, SECOND_SLOT), capacity, points_name, scored)
        self._request("stereo.rows", *["stereo.scores"] * scored)

    def read_stereo_rows(self, indices: np.ndarray) -> StereoRows:
        scores = None if self.engine.on_host else PairScores(*self._read("stereo.scores")[indices].T)
        return StereoRows(self._read("stereo.rows")[indices], scores)

    def score_pairs(self, slot: str, queries: np.ndarray) -> PairScores:
        """For `queries` (N, QUERY_WIDTH) from camera 0's `slot` to camera 1."""
        with plain_torch(self.engine.device):
            planes = tuple(self._workspace[f"{name}.planes"][:1] for name in (slot, SECOND_SLOT))
            rows = self.engine.upload(queries)
            (scores,) = run_in_batches(self.engine, "score_pairs", planes, rows, (SCORE_BATCH_SIZE,))
        return PairScores(*self.engine.download(scores).T)

    def _launch_flow(self, link: str, slots: tuple[str, str], settings: MatcherSettings, from_prior: bool) -> int:
        for segment in (segments.encode_frame, segments.condition_frame)[: 1 + from_prior]:
            for slot in slots:
                if (name := f"{slot}.{segment.__name__}") not in self._computed:
                    self._workspace.launch(segment, slot)
                    self._computed.add(name)
        if from_prior:
            self._workspace.launch(segments.start_from_prior, link)
        else:
            self._workspace.launch(start_globally, link, slots)
        feature_names = tuple(f"{slot}.alone" for slot in slots) if from_prior else ()
        return launch_iterations(self._workspace, link, settings.iterations, settings.convergence_px, feature_names)

    def _allocate_templates(self, capacity: int) -> None:
        if (name := f"templates{capacity}") not in self._workspace:
            with plain_torch(self.engine.device):
                shape = TEMPLATE_SHAPE[0], capacity, TEMPLATE_SHAPE[1]
                self._workspace[name] = torch.zeros(shape, device=self.engine.device)

    def _upload_queries(self, queries: np.ndarray, min_confidence: float = 0.0) -> None:
        """The array has one shape for every capacity, so that the graphs that read it do not multiply."""
        padded = np.zeros((CAPACITIES[-1], QUERY_WIDTH + 1), np.float32)
        padded[: len(queries), :QUERY_WIDTH] = queries
        # Unused rows lie at the origin, and no confidence makes them known.
        padded[:, QUERY_WIDTH] = np.where(padded[:, :2].any(1), min_confidence, np.inf)
        self._pending_uploads |= {"prior": self._prior, "queries": padded}
        self._flush()

    def _flush(self) -> None:
        uploads, launches = self._pending_uploads, self._pending_launches
        self._pending_uploads, self._pending_launches = {}, []
        if uploads:
            self._workspace.upload(uploads)
        for launch in launches:
            self._workspace.launch(*launch)

    def _request(self, *names: str) -> None:
        for name in names:
            self._downloaded.pop(name, None)
            if name not in self._pending_downloads:
                self._pending_downloads.append(name)

    def _read(self, name: str) -> np.ndarray:
        if name not in self._downloaded:
            self._download()
        return self._downloaded[name]

    def _download(self) -> None:
        names, self._pending_downloads = self._pending_downloads, []
        self._downloaded |= zip(names, self._workspace.download(*names), strict=True)
