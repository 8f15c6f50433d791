"""Finds the tracks in camera 1: from their last disparities, and by the global match when that finds too few."""

from dataclasses import dataclass

import numpy as np

from coreMatch_ros.engines.queries import PairScores, make_queries
from coreMatch_ros.engines.track_runner import SCORE_BATCH_SIZE, TrackRunner
from coreMatch_ros.geometry.consistency import epipolar_directions, fits_rig
from coreMatch_ros.geometry.verification import MIN_POINTS
from coreMatch_ros.matching.inference import to_candidates
from coreMatch_ros.tracking import klt
from coreMatch_ros.tracking.frame_context import FrameContext
from coreMatch_ros.tracking.pair_validation import MAX_PERIODICITY, SpectrumEstimator, is_distinct, is_on_one_surface
from coreMatch_ros.tracking.result import Effort
from coreMatch_ros.tracking.table import StereoPairs, TrackTable

MIN_SUCCESS_RATIO = 0.8  # of what the global match last found, or it runs again
SAME_DISPARITY_PX = 3.0  # working pixels: a pair this near to its prediction is the last frame's pair
DISPARITY_CHANGE_RATIO = 0.25  # of a disparity: what a fast approach may add to that in a frame
PREDICTION_VARIANCE = 4.0  # squared working pixels
MAX_ALIGNMENT_ERROR_PX = 1.5  # fitted on euroc_mh01, where the estimate runs high on slanted surfaces
MIN_NARROW_ZNCC = 0.5
PRIOR_BACKOFF_FRAMES = 10  # of global matches, after a pass from the prior has failed


@dataclass(frozen=True)
class StereoCandidates:
    points: np.ndarray  # (N, 2) original pixels of camera 1, or NaN
    scores: PairScores | None = None  # if they came with the points
    affines: np.ndarray | None = None  # (N, 2, 2) between the canvases, if they did


class StereoMatcher:
    def __init__(self, runner: TrackRunner) -> None:
        self._runner = runner
        self._global_success_ratio = 1.0  # of the tracks that the global match last found
        self._pass_ms = 0.0
        self._flow_stamp: float | None = None  # of the frame whose stereo flow is on the device
        self._is_flow_from_prior = False
        self._backoff_frames = 0
        self.spectrum = SpectrumEstimator()

    def restart(self) -> None:
        self._flow_stamp, self.spectrum = None, SpectrumEstimator()

    def prefetch(self, frame: FrameContext) -> None:
        """Queues this camera's pass behind camera 0's, so that one download serves both."""
        self._launch_flow(frame, allow_prior=True)
        self._runner.refine_stereo(frame.images[0].slot, frame.capacity)

    def match(self, frame: FrameContext, table: TrackTable, is_prefetched: bool) -> StereoPairs:
        """`is_prefetched` says that every track is where it was when `prefetch` queued its work."""
        pairs = StereoPairs.none(len(table))
        if len(table) == 0 or frame.images[1].is_blank:
            return pairs
        expected = table.points + table.disparities  # NaN for a track that had no pair
        has_global_flow = False
        if not frame.use_klt:
            if self._flow_stamp != frame.stamp:
                self._launch_flow(frame, allow_prior=True)
            pairs = self._validate(frame, table, expected, self._refine(frame, table, is_prefetched))
            has_global_flow = not self._is_flow_from_prior
        elif np.isfinite(expected[:, 0]).sum() >= MIN_POINTS:
            candidates, expected = self._align(frame, table)
            pairs = self._validate(frame, table, expected, candidates)

        too_few = pairs.found.mean() < MIN_SUCCESS_RATIO * self._global_success_ratio
        is_lost = pairs.matched.sum() < MIN_POINTS
        if not has_global_flow and (is_lost or (too_few and frame.budget.allows(self._pass_ms))):
            start_ms, has_global_flow = frame.budget.elapsed_ms(), True
            self._backoff_frames = PRIOR_BACKOFF_FRAMES
            self._launch_flow(frame, allow_prior=False)
            candidates = self._refine(frame, table, is_prefetched=False)
            if (np.isnan(candidates.points) & np.isfinite(pairs.points)).any():
                candidates = StereoCandidates(np.where(np.isnan(candidates.points), pairs.points, candidates.points))
            pairs, self._pass_ms = (
                self._validate(frame, table, expected, candidates),
                frame.budget.elapsed_ms() - start_ms,
            )
        if has_global_flow:
            self._global_success_ratio = pairs.found.mean()
        return pairs

    def _launch_flow(self, frame: FrameContext, allow_prior: bool) -> None:
        has_prior = self._flow_stamp == frame.previous_stamp and frame.tracker_settings.motion_prior
        from_prior = allow_prior and has_prior and self._backoff_frames == 0
        self._backoff_frames, self._flow_stamp = max(0, self._backoff_frames - 1), None
        iterations = self._runner.launch_stereo_flow(frame.images[0].slot, frame.matcher_settings, from_prior)
        self._flow_stamp, self._is_flow_from_prior = frame.stamp, from_prior
        frame.count_pass(Effort.PRIOR if from_prior else Effort.GLOBAL, iterations)

    def _refine(self, frame: FrameContext, table: TrackTable, is_prefetched: bool) -> StereoCandidates:
        """The network's matches under the flow that is on the device."""
        (image0, image1), indices = frame.images, table.template_rows
        if not is_prefetched:
            points, indices = image0.to_canvas(table.points), np.arange(len(table))
            queries = make_queries(points, points, directions=predict_directions(frame, table))
            self._runner.refine_stereo(image0.slot, frame.capacity, queries, frame.tracker_settings.track_confidence)
        stereo = self._runner.read_stereo_rows(indices)
        matches = to_candidates(stereo.rows, image0.view, image1.view)
        is_confident = matches.confidence > frame.tracker_settings.track_confidence
        return StereoCandidates(np.where(is_confident[:, None], matches.points1, np.nan), stereo.scores)

    def _align(self, frame: FrameContext, table: TrackTable) -> tuple[StereoCandidates, np.ndarray]:
        """Aligns camera 0's windows with camera 1. Also returns (N, 2) where the last pairs were predicted to be."""
        image0, image1 = frame.images
        is_known = np.isfinite(table.disparities[:, 0])
        points, previous = image0.to_canvas(table.points), np.where(is_known[:, None], table.trails[:, 0], table.points)
        previous0, previous1 = image0.to_canvas(previous), image1.to_canvas(previous + table.disparities)
        from_neighbours, affines = self._runner.fit_local_motion(previous0, previous1, is_known)
        starts = np.where(
            is_known[:, None], previous1 + (affines @ (points - previous0)[..., None])[..., 0], from_neighbours
        )
        expected = np.where(is_known[:, None], image1.to_original(starts), np.nan)

        is_measured = is_known.copy()
        if (is_new := ~is_known & image1.view.is_on_canvas(starts)).any():
            images = klt.normalise_images(image0, image1)
            moved, residuals = klt.run_lucas_kanade(*images, points[is_new], starts[is_new], klt.PYRAMID_LEVELS)
            is_measured[is_new] = np.isfinite(residuals)
            starts[is_new] = np.where(is_measured[is_new, None], moved, starts[is_new])

        # A thermal camera may show a known pair's contrast inverted.
        queries = make_queries(
            points,
            starts,
            is_known=is_measured,
            variance=PREDICTION_VARIANCE,
            affines=affines,
            allow_inversion=is_known,
        )
        aligned = self._runner.align_stereo(image0.slot, queries)
        points1 = image1.to_original(aligned.points)
        found = aligned.is_accepted & (aligned.error < MAX_ALIGNMENT_ERROR_PX) & (aligned.zncc[:, 0] > MIN_NARROW_ZNCC)
        points1[~(found & image1.is_visible(points1))] = np.nan
        return StereoCandidates(points1, affines=affines), expected

    def _validate(
        self, frame: FrameContext, table: TrackTable, expected: np.ndarray, candidates: StereoCandidates
    ) -> StereoPairs:
        """A pair must fit the rig, be a distinct optimum on one surface, and continue the previous frame's pair."""
        points1, image1 = candidates.points, frame.images[1]
        matched = np.isfinite(points1[:, 0])
        threshold = frame.get_inlier_threshold(image1)
        matched[matched] = fits_rig(table.points[matched], points1[matched], frame.cameras, threshold)
        changes = np.linalg.norm(points1 - expected, axis=1) / image1.view.pixel_size  # NaN for a first pair
        is_continued = changes < SAME_DISPARITY_PX
        discontinuity, ages = np.where(matched & is_continued, table.discontinuity, np.nan), table.pair_ages + 1

        rows = np.flatnonzero(matched)
        if candidates.scores is not None:
            scores = PairScores(*(column[rows] for column in candidates.scores))
        elif len(rows):  # the new pairs, and then those with the oldest validation until a batch is full
            count = ((matched & ~is_continued).sum() // SCORE_BATCH_SIZE + 1) * SCORE_BATCH_SIZE
            rows = rows[np.lexsort((-ages[rows], is_continued[rows]))[:count]]
            scores = self._score_pairs(frame, table, candidates, rows)
        if len(rows):
            self.spectrum.update(scores)
            matched[rows] = is_distinct(scores, allow_inversion=self.spectrum.is_inverted)
            is_valid = matched[rows] & is_on_one_surface(scores, was_valid=np.isfinite(discontinuity[rows]))
            if self.spectrum.is_uncorrelated:  # grey values can then neither confirm nor refute the network's match
                matched[rows] = is_valid = scores.periodicity < MAX_PERIODICITY
            discontinuity[rows], ages[rows] = np.where(is_valid, scores.discontinuity, np.nan), 0

        # A pair whose disparity jumped is reported once the next frame confirms it.
        disparities = np.linalg.norm(image1.to_canvas(points1) - frame.images[0].to_canvas(table.points), axis=1)
        has_jumped = changes > SAME_DISPARITY_PX + DISPARITY_CHANGE_RATIO * disparities
        return StereoPairs(points1, matched, discontinuity, np.isfinite(discontinuity) & ~has_jumped, ages)

    def _score_pairs(
        self, frame: FrameContext, table: TrackTable, candidates: StereoCandidates, rows: np.ndarray
    ) -> PairScores:
        image0, image1 = frame.images
        points0, points1 = image0.to_canvas(table.points), image1.to_canvas(candidates.points)
        affines = candidates.affines
        if affines is None:
            _, affines = self._runner.fit_local_motion(points0, points1, np.isfinite(points1[:, 0]))
        directions = compute_directions(frame, candidates.points[rows])
        queries = make_queries(points0[rows], points1[rows], affines=affines[rows], directions=directions)
        return self._runner.score_pairs(image0.slot, queries)


def compute_directions(frame: FrameContext, points1: np.ndarray) -> np.ndarray:
    """(N, 2) unit vectors on camera 1's canvas, along the epipolar lines at its (N, 2) original pixels."""
    steps = epipolar_directions(points1, frame.cameras) @ frame.images[1].view.to_canvas[:2, :2].T
    return steps / np.linalg.norm(steps, axis=1, keepdims=True)


def predict_directions(frame: FrameContext, table: TrackTable) -> np.ndarray:
    """As `compute_directions`, before the tracks are found in camera 1. The lines' direction varies slowly."""
    zero_disparity_points = frame.images[1].to_original(frame.images[0].to_canvas(table.points))
    return compute_directions(
        frame, np.where(np.isnan(table.disparities), zero_disparity_points, table.points + table.disparities)
    )
