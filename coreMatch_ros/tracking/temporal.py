"""Finds the tracks in camera 0's new image, by strategies that go from the cheapest to the most expensive.

A strategy says roughly where each track went. The track's template then localises it, and the checks follow.
"""

from collections import deque
from dataclasses import dataclass, field

import cv2
import numpy as np

from coreMatch_ros.engines.queries import make_queries
from coreMatch_ros.engines.track_runner import TrackRunner
from coreMatch_ros.geometry.verification import MIN_POINTS
from coreMatch_ros.imaging.view import SIDE_MULTIPLE, grid_points, warped_view
from coreMatch_ros.matching.alignment import rough_alignment
from coreMatch_ros.matching.inference import Inference, to_candidates
from coreMatch_ros.matching.recovery import Recovery
from coreMatch_ros.matching.result import Candidates
from coreMatch_ros.tracking import klt
from coreMatch_ros.tracking.fixed_pattern import (
    STILL_PX,
    estimate_difference_noise,
    find_pattern_tracks,
    find_rigid_tracks,
)
from coreMatch_ros.tracking.frame_context import CameraFrame, FrameContext
from coreMatch_ros.tracking.motion import MotionModel, PriorJudge
from coreMatch_ros.tracking.outlier_rejection import MotionOutlierFilter
from coreMatch_ros.tracking.result import Effort
from coreMatch_ros.tracking.stereo import predict_directions
from coreMatch_ros.tracking.table import TrackTable
from coreMatch_ros.tracking.templates import apply_measurements, get_prior_variance
from coreMatch_ros.tracking.torn_frame import find_stale_rows, is_in_rows

# Fitted on the sequences of docs/tracking.md.
MIN_LOCALISED_RATIO = 0.93  # of the visible tracks, for each step: with fewer, the network runs
MIN_INLIER_RATIO = 0.5  # of the localised tracks: if fewer fit one geometry, they were localised wrongly
# A view that keeps growing this fast, as from a car at 10 Hz, needs the network, or one camera's scale drifts.
FAST_ZOOM = 0.025  # in a step
ZOOM_FRAMES = 30  # over which that is averaged
KLT_VARIANCE, PREDICTION_VARIANCE = 0.1, 2.0  # of a step along each axis, in squared working pixels
PRIOR_CELL = SIDE_MULTIPLE  # canvas pixels between the points at which the motion is predicted
MAX_PRIOR_PX = 1e4  # a prediction near its homography's horizon has no bound


@dataclass
class TrackingState:
    """One frame's search for N tracks. Its arrays hold the best answer so far."""

    frame: FrameContext
    previous: CameraFrame
    table: TrackTable  # as of the previous frame
    moved: TrackTable
    visible: np.ndarray  # (N,) bool: expected in view, with enough contrast to be found
    localised: np.ndarray  # (N,) bool: visible, and recognised there
    camera_fixed: np.ndarray  # (N,) bool: localised, but on something that is fixed to the camera
    found: np.ndarray  # (N,) bool: localised, and part of the static scene
    measurement_count: int = 0
    stale_rows: tuple[float, float] | None = None  # the range of y that shows an earlier frame, if it is torn
    last_pass: Candidates = field(default_factory=Candidates.empty)

    @property
    def image(self) -> CameraFrame:
        return self.frame.images[0]

    @property
    def is_lost(self) -> bool:
        """Whether too few are left to check by any geometry. More effort would not help the camera-fixed ones."""
        return bool((self.found | self.camera_fixed).sum() < MIN_POINTS)

    def get_outliers(self) -> np.ndarray:
        """(K, 2) where tracks were recognised, but did not move as the scene does."""
        return self.moved.points[self.localised & ~self.found]


class TemporalTracker:
    def __init__(self, inference: Inference, runner: TrackRunner) -> None:
        self._inference = inference
        self._runner = runner
        self.motion = MotionModel()
        self._prior_gate = PriorJudge()
        self._outlier_filter = MotionOutlierFilter()
        self._pass_ms = 0.0
        self._zooms: deque[float] = deque(maxlen=ZOOM_FRAMES)
        self._found_any_last_time = True

    def restart(self) -> None:
        self.motion.reset()
        self._zooms.clear()
        self._prior_gate = PriorJudge()
        self._outlier_filter = MotionOutlierFilter()
        self._found_any_last_time = True

    def track(self, frame: FrameContext, previous: CameraFrame, table: TrackTable) -> TrackingState:
        self.motion.advance(frame.cameras[0], frame.previous_stamp, frame.stamp)
        none = np.zeros(len(table), bool)
        state = TrackingState(
            frame, previous, table, table, visible=~none, localised=none, camera_fixed=none, found=none
        )
        if frame.use_klt:
            self._track_with_klt(state)
        is_prior_accepted = False
        if frame.tracker_settings.motion_prior and self._prior_gate.trusted and self._needs_network(state):
            self._track_with_network(state, self._predict_flow(state))
            is_prior_accepted = self._prior_gate.accepts(state.found, state.visible)
        if not is_prior_accepted and self._needs_network(state):
            self._track_with_network(state, prior=None)
            self._update_prior_gate(state)
        # Not twice in a row, or a view that cannot be tracked would pay for a recovery in every frame.
        if state.is_lost and self._found_any_last_time and len(state.last_pass) and not state.image.is_featureless:
            self._recover(state)
        static = state.found if state.found.sum() >= MIN_POINTS else state.localised
        self.motion.check_gyro(table.points[static], state.moved.points[static])
        self.motion.learn(table.points[state.found], state.moved.points[state.found])
        self._found_any_last_time = bool(state.found.any())
        return state

    def _needs_network(self, state: TrackingState) -> bool:
        frame, localised_count = state.frame, state.localised.sum()
        if state.is_lost:  # losing every track costs more than a late frame
            is_first_request = not (self._runner.engine.on_host or frame.use_klt or frame.passes)
            return is_first_request or not state.image.is_featureless  # a GPU is not waited for to save it a pass
        is_recognised = localised_count >= MIN_LOCALISED_RATIO**frame.step_count * state.visible.sum()
        is_coherent = (state.found | state.camera_fixed).sum() >= MIN_INLIER_RATIO * localised_count
        is_zooming = frame.passes == 0 and abs(sum(self._zooms)) > FAST_ZOOM * len(self._zooms)
        return (is_zooming or not (is_recognised and is_coherent)) and frame.budget.allows(self._pass_ms)

    def _track_with_klt(self, state: TrackingState) -> None:
        previous, image, points = state.previous, state.image, state.table.points
        expected = self.motion.predict(points) if state.frame.tracker_settings.motion_prior else points
        result = klt.track_points(self._runner, previous, image, previous.to_canvas(points), image.to_canvas(expected))
        self._zooms.append(result.zoom / state.frame.step_count)
        visible = image.is_visible(image.to_original(result.points))
        if result.found[visible].sum() >= MIN_INLIER_RATIO * visible.sum():  # or else the network will run anyway
            variance = get_prior_variance(state.table, image) + np.where(
                result.found, KLT_VARIANCE, PREDICTION_VARIANCE
            )
            queries = self._make_queries(state, result.points, result.found, variance)
            self._runner.align_tracks((previous.slot, image.slot), queries)
            self._apply_measurements(state, np.zeros(len(points)), np.zeros(len(points)))

    def _predict_flow(self, state: TrackingState) -> np.ndarray:
        """(2, H/16, W/16) canvas pixels."""
        view = state.previous.view
        cells = grid_points(view.canvas_size, PRIOR_CELL)
        targets = state.image.to_canvas(self.motion.predict(state.previous.to_original(cells)))
        displacements = np.nan_to_num(targets - cells).clip(-MAX_PRIOR_PX, MAX_PRIOR_PX).astype(np.float32)
        grid = displacements.reshape(view.canvas_size[1] // PRIOR_CELL, -1, 2)
        return cv2.resize(grid, view.global_grid_size).transpose(2, 0, 1)

    def _track_with_network(self, state: TrackingState, prior: np.ndarray | None) -> None:
        """One pass from the previous frame. Where it is not confident, an earlier strategy's positions stand."""
        frame, previous, image, start_ms = state.frame, state.previous, state.image, state.frame.budget.elapsed_ms()
        min_confidence = frame.tracker_settings.track_confidence
        variance = get_prior_variance(state.table, image)
        queries = self._make_queries(state, image.to_canvas(state.moved.points), state.localised, variance)
        slots = previous.slot, image.slot
        iterations = self._runner.follow_tracks(slots, queries, frame.matcher_settings, min_confidence, prior)
        frame.count_pass(Effort.GLOBAL if prior is None else Effort.PRIOR, iterations)
        if frame.before_download:
            frame.before_download()
            frame.before_download = None
        rows = self._runner.read_network_rows(state.table.template_rows)
        matches = state.last_pass = to_candidates(rows, previous.view, image.view)
        self._apply_measurements(state, matches.confidence * (matches.confidence > min_confidence), matches.sigma1)
        self._pass_ms = frame.budget.elapsed_ms() - start_ms

    def _update_prior_gate(self, state: TrackingState) -> None:
        expected = self.motion.predict(state.table.points[state.found])
        errors = np.linalg.norm(expected - state.moved.points[state.found], axis=1) / state.image.view.pixel_size
        self._prior_gate.learn(errors, state.visible.sum())

    def _recover(self, state: TrackingState) -> None:
        """Aligns the image with the previous frame by the matcher's recovery, and follows the tracks into that."""
        frame, previous, current = state.frame, state.previous.view, state.image.view
        settings = frame.matcher_settings
        recovery = Recovery(self._inference, [previous, current], state.last_pass, settings, frame.search_budget)
        recovered = recovery.run()
        if recovery.passes:
            frame.effort = Effort.RECOVERY
            frame.passes += recovery.passes
        alignment = None if recovered is None else rough_alignment(recovered, current.picture)
        if alignment is None:
            return
        aligned = warped_view(current.picture, previous.to_canvas @ np.linalg.inv(alignment), previous.canvas_size)
        followed = self._inference.follow_points(previous, aligned, state.table.points, settings)
        frame.count_pass(Effort.RECOVERY, followed.iterations)
        matches = followed.candidates
        is_confident = matches.confidence > frame.tracker_settings.track_confidence
        variance = get_prior_variance(state.table, state.image) + (matches.sigma1 / current.pixel_size) ** 2
        queries = self._make_queries(state, state.image.to_canvas(matches.points1), is_confident, variance)
        self._runner.align_tracks((state.previous.slot, state.image.slot), queries)
        self._apply_measurements(state, matches.confidence * is_confident, matches.sigma1)

    def _make_queries(
        self, state: TrackingState, targets: np.ndarray, is_known: np.ndarray, variance: np.ndarray
    ) -> np.ndarray:
        table, frame = state.table, state.frame
        return make_queries(
            state.previous.to_canvas(table.points),
            targets,
            is_known=is_known,
            variance=variance,
            affines=table.affines,
            is_stale=table.is_stale,
            directions=predict_directions(frame, table) if frame.before_download else None,
            capacity=frame.capacity,
            indices=table.template_rows,
        )

    def _apply_measurements(self, state: TrackingState, confidence: np.ndarray, step_sigma: np.ndarray) -> None:
        """Reads the tracks' positions from the device, and checks them."""
        frame, image = state.frame, state.image
        measured = self._runner.read_measurements(state.table.template_rows)
        noise_variance = estimate_difference_noise(state.previous, image)
        moved, is_recognised, is_faint = apply_measurements(
            state.table, image, measured, confidence, step_sigma, noise_variance
        )
        visible = image.is_visible(moved.points)
        localised = visible & is_recognised & (moved.confidence > frame.tracker_settings.track_confidence)
        if not state.stale_rows and localised.any():
            state.stale_rows = find_stale_rows(moved.trails[localised], moved.points[localised], image.view.pixel_size)
        if state.stale_rows:
            visible &= ~is_in_rows(moved.points, state.stale_rows)
            localised &= visible
        camera_fixed = localised.copy()
        if localised.any():
            trails, points, pixel_size = moved.trails[localised], moved.points[localised], image.view.pixel_size
            steps = np.linalg.norm(points - trails[:, 0], axis=1) / pixel_size
            is_fixed = find_pattern_tracks(measured.residuals.select(localised), steps, noise_variance)
            is_fixed |= find_rigid_tracks(trails, points, pixel_size)
            if (is_still := steps < STILL_PX).any():  # while the gyroscope shows a rotation
                is_fixed[is_still] |= self.motion.least_turn_px(trails[is_still, 0]) > 2 * STILL_PX * pixel_size
            camera_fixed[localised] = is_fixed
        found = localised & ~camera_fixed
        is_easy = frame.passes == 0 or (not frame.use_klt and frame.effort <= Effort.PRIOR)
        found[found] = self._outlier_filter(moved[found], frame.cameras[0], frame.get_inlier_threshold(image), is_easy)
        visible &= localised | ~is_faint  # no more effort would keep a track that has faded into the noise
        state.moved, state.visible, state.measurement_count = moved, visible, state.measurement_count + 1
        state.localised, state.camera_fixed, state.found = localised, camera_fixed, found
