"""Runs every segment of a tracked frame before the first one, and measures whether Lucas-Kanade saves time."""

import time
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.engines.queries import make_queries
from coreMatch_ros.engines.track_runner import ANALYSES, CAPACITIES, FRAME_SLOTS, SECOND_SLOT, TrackRunner
from coreMatch_ros.imaging.view import Size, View
from coreMatch_ros.tracking import klt
from coreMatch_ros.tracking.frame_context import CameraFrame

TIMED_RUN_COUNT = 3


def make_noise_image(size: Size) -> np.ndarray:
    """(H, W) uint8 with corners everywhere."""
    return cv2.resize(np.random.default_rng(0).integers(0, 256, (96, 128), np.uint8), size)


def warm_up_tracking(runner: TrackRunner, views: list[View], settings: MatcherSettings) -> bool:
    """For a textured view of each camera. Returns whether Lucas-Kanade is faster than a pass from the prior.

    It overwrites the runner's frames, but not its templates.
    """
    engine, view = runner.engine, views[0]
    points = np.random.default_rng(0).uniform(0.1, 0.9, (CAPACITIES[0], 2)) * view.canvas_size
    prior = np.zeros((2, *view.global_grid_size[::-1]))
    one_step = settings.model_copy(update={"iterations": 1, "convergence_px": 0.0})

    def load_frames(slot: str, frame_views: list[View]) -> list[CameraFrame]:
        return [CameraFrame(each, runner, name) for each, name in zip(frame_views, (slot, SECOND_SLOT), strict=False)]

    def run_network(slots: tuple[str, str], capacity: int, pass_settings: MatcherSettings, from_prior: bool) -> None:
        queries = make_queries(points, points, capacity=capacity, indices=np.arange(len(points)))
        runner.follow_tracks(slots, queries, pass_settings, 0.0, prior if from_prior else None)

    def run_klt(previous: CameraFrame, current: CameraFrame) -> None:
        klt.track_points(runner, previous, current, points, points + 2)
        runner.align_tracks((previous.slot, current.slot), make_queries(points, points))

    runner.discard_requests()
    with engine.prepare(view.canvas_size, compiling=True):
        # The first upload holds every input, so that all later ones share its buffer.
        previous = load_frames(FRAME_SLOTS[1], views)[0]
        runner.fit_local_motion(points, points, np.ones(len(points), bool))
        for slot in FRAME_SLOTS:
            current = load_frames(slot, views)[0]
            run_klt(previous, current)
            for name in ANALYSES:
                current.read(name)
            if len(views) == 2:
                runner.align_stereo(slot, make_queries(points, points))
                runner.score_pairs(slot, make_queries(points[:1], points[:1]))
            if engine.on_host:  # the matcher has warmed the network up, which on a CPU is always the slower
                return True
            variants = [(CAPACITIES[0], one_step, False), (CAPACITIES[0], one_step, True)]
            variants += [(capacity, settings.with_iterations(0), True) for capacity in CAPACITIES[1:]]
            for capacity, pass_settings, from_prior in variants if engine.captures_segments else variants[1:2]:
                run_network((previous.slot, slot), capacity, pass_settings, from_prior)
                if len(views) == 2:
                    runner.launch_stereo_flow(slot, pass_settings, from_prior and engine.captures_segments)
                    runner.refine_stereo(slot, capacity)
                    runner.refine_stereo(slot, capacity, make_queries(points, points))
                runner.read_measurements(np.arange(1))
            previous = current
        resident = [replace(x, picture=replace(x.picture, pixels=engine.upload(x.picture.pixels))) for x in views]
        for slot in FRAME_SLOTS:  # a caller's tensor has a buffer of its own
            load_frames(slot, resident)[0].read("statistics")

    def measure_seconds(track: Callable[[CameraFrame], None]) -> float:
        durations = []
        for _ in range(TIMED_RUN_COUNT):
            start = time.perf_counter()
            track(load_frames(FRAME_SLOTS[0], [view])[0])
            runner.read_measurements(np.arange(1))
            durations.append(time.perf_counter() - start)
        return min(durations)

    previous = load_frames(FRAME_SLOTS[1], [view])[0]
    network_seconds = measure_seconds(
        lambda current: run_network((previous.slot, current.slot), len(points), settings, True)
    )
    return measure_seconds(lambda current: run_klt(previous, current)) < network_seconds
