"""The CUDA graph engine: on a stand-in everywhere, and on a real GPU where there is one."""

import gc
from collections import Counter
from functools import partial
from types import SimpleNamespace
from unittest import mock

import cv2
import numpy as np
import pytest
import stand_ins
import torch
from known import SIZE, Corner, assert_right, pair, panned, photo, pose, texture, walk
from stand_ins import SMALL, TINY, events, gpu_on_the_cpu, needs_a_gpu

from coreMatch_ros import Effort, Matcher, SetupError, Tracker
from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.engines import base, cuda_graphs
from coreMatch_ros.engines.probe import disagreement, probe, probe_views
from coreMatch_ros.imaging.view import Picture
from coreMatch_ros.network.weights import load_network
from coreMatch_ros.pipeline.frames import NANOSECONDS, Frame, Job
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.pipeline.statistics import Statistics
from coreMatch_ros.tracking import klt, warm_up


@pytest.fixture
def gpu():
    gc.collect()  # or an earlier test's graphs would be counted as evictions
    with gpu_on_the_cpu():
        yield


def assert_same(first, second, *fields):
    assert len(first) > 50
    for field in fields:
        np.testing.assert_array_equal(getattr(first, field), getattr(second, field))


def encode(engine, width, times=1):
    canvas, statistics = np.zeros((1, 1, 32, width), np.uint8), np.ones(2, np.float32)
    for _ in range(times):
        engine.run("encode", engine.upload(canvas), engine.upload(statistics))


def test_graphs_give_exactly_eagers_matches_and_no_setting_captures_again(eager, gpu):
    graphs, image = Matcher(max_passes=1, **SMALL), cv2.resize(photo(), SIZE)
    graphs.warm_up(SIZE)
    captures, upside_down = events["captures"], image[::-1, ::-1]
    for images, settings in (
        (pair()[:2], {"iterations": 0, "max_matches": 161}),
        (pair(1)[:2], {"iterations": 3, "max_matches": 1000, "top_k_ratio": 1.0, "selection": "mutual"}),
        (pair()[:2], {"convergence_px": 0.3, "max_matches": 300, "selection": "top1"}),
        ((image, upside_down), {"iterations": 2, "convergence_px": 0.0}),
    ):
        replays, found = events["replays"], []
        for matcher in (graphs, eager):
            matcher.configure(max_passes=20, **settings)
            found.append(matcher.match(*images))
        assert_same(*found, "points0", "points1", "confidence", "sigma", "inliers", "passes")
        assert events["replays"] > replays
    assert found[0].passes > 2 and events["captures"] == captures


@pytest.mark.quick
@pytest.mark.parametrize("light_first", [False, True])
def test_graphs_give_exactly_eagers_stereo_tracks(gpu, light_first):
    trackers = [
        Tracker(each, max_tracks=161, light_first=light_first)
        for each in (Matcher(**TINY), stand_ins.eager_gpu_matcher(**TINY))
    ]
    scene, captures = Corner(), None
    for index, camera_pose in enumerate(walk(5)):
        left, right = scene.render(camera_pose), scene.render(camera_pose @ pose(position=(0.2, 0, 0)))
        graphs, expected = (tracker.update(left, index / 20, right) for tracker in trackers)
        captures = captures or events["captures"]
        np.testing.assert_array_equal(graphs.ids, expected.ids)
        np.testing.assert_array_equal(graphs.points, expected.points)
        np.testing.assert_array_equal(graphs.second.points, expected.second.points)
    assert graphs.second.found.sum() > 20
    assert graphs.ages.max() == 5
    assert events["captures"] == captures


def test_graphs_agree_in_half_precision(eager, gpu):
    engine = Matcher(device="cpu").engine
    assert str(engine) == "torch float16 on cpu" and events["replays"]
    assert disagreement(probe(engine, probe_views()), probe(eager.engine, probe_views())) < 0.05


def test_few_tracks_are_not_padded_to_many_windows():
    assert all(min(count for count in base.GPU_WINDOW_COUNTS if count >= n) < 1.6 * n for n in range(101, 513))


def count_calls(engine, call):
    """The engine's transfers and launches during the call, and the inputs that were copied into a stage's graph."""
    before = Counter(engine.call_counts)
    with mock.patch.object(
        cuda_graphs.InputBuffer, "fill", autospec=True, side_effect=cuda_graphs.InputBuffer.fill
    ) as fill:
        result = call()
    return result, {**(engine.call_counts - before), "stage_copies": fill.call_count}


def assert_frames_stay_on_the_device(matcher, convert):
    """For a pair, a mono frame and a stereo frame, each of whose images goes through `convert`."""
    matcher.warm_up(SIZE)
    images = [convert(image) for image in pair()[:2]]
    matches, counts = count_calls(matcher.engine, lambda: matcher.match(*images))
    assert_right(matches, pair()[2], median=0.8, count=50)
    assert counts == {"uploads": 1, "downloads": 1, "launches": 7, "stage_copies": 0}
    for camera_count in (1, 2):
        tracker, scene = Tracker(matcher, light_first=False, max_tracks=20), texture((400, 256))
        for index in range(4):
            first, *second = (convert(scene[:, index + shift :][:, :320].copy()) for shift in (0, 12)[:camera_count])
            tracks, counts = count_calls(matcher.engine, partial(tracker.update, first, index / 20, *second))
        assert (tracks.effort, tracks.keyframe, (tracks.ages == 4).sum()) == (Effort.PRIOR, False, 20)
        assert (counts["uploads"], counts["downloads"], counts["stage_copies"]) == (1, 1, 0)
    disparities = (tracks.points - tracks.second.points)[tracks.second.found]
    assert np.median(disparities, axis=0) == pytest.approx((12, 0), abs=0.3)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_an_ordinary_frame_is_one_upload_and_one_download(gpu, monkeypatch, convert):
    monkeypatch.setattr(
        Picture, "grey", property(lambda self: self.pixels if isinstance(self.pixels, np.ndarray) else 1 / 0)
    )
    assert_frames_stay_on_the_device(Matcher(**TINY), convert)


@pytest.mark.parametrize("is_klt_slow", [False, True])
def test_light_first_auto_takes_the_measured_faster_way(eager, monkeypatch, is_klt_slow):
    clock, track_points = iter(range(10**6)), klt.track_points
    delay = [0.0]

    def track_slowly(*arguments):
        delay[0] += 100 if is_klt_slow else -0.5
        return track_points(*arguments)

    monkeypatch.setattr(klt, "track_points", track_slowly)
    monkeypatch.setattr(warm_up, "time", SimpleNamespace(perf_counter=lambda: next(clock) + delay[0]))
    tracker = Tracker(eager)
    assert [tracker.update(panned(index), index / 20).passes for index in range(2)] == [0, int(is_klt_slow)]
    tracker.configure(light_first=True)
    assert tracker.update(panned(2), 0.1).passes == 0


def test_no_other_shape_evicts_a_streams_graphs_and_evictions_are_safe(gpu, monkeypatch):
    monkeypatch.setattr(base, "SHAPES_KEPT", 2)
    pipeline = Pipeline(PipelineSettings(mode="stereo_track", **TINY), Statistics())
    pipeline.start()
    pipeline.warm_up([(752, 480)] * 2)
    assert events["captures"] > 40 and not events["evictions"]
    for width in (32, 64, 96, 128, 160):
        encode(pipeline.matcher.engine, width, times=cuda_graphs.FIRST_CAPTURE_AT)
    assert events["evictions"] == 3

    captures, scene = events["captures"], texture((800, 480))
    for index in range(3):
        frames = (Frame(scene[:, 4 * index + shift :][:, :752], (1 + index) * NANOSECONDS // 10) for shift in (0, 12))
        tracks = pipeline.process(Job(tuple(frames), 0)).output
    disparities = (tracks.points - tracks.second.points)[tracks.second.found]
    assert np.median(disparities, axis=0) == pytest.approx((12, 0), abs=0.3) and events["captures"] == captures


def test_the_stand_in_catches_an_unsafe_eviction_and_a_missing_copy(gpu, monkeypatch):
    monkeypatch.setattr(base, "SHAPES_KEPT", 1)
    engine = cuda_graphs.CudaGraphEngine(load_network(), torch.device("cpu"), "float32")
    engine._recorder.side_stream = engine._recorder._capture_stream
    encode(engine, 32, times=cuda_graphs.FIRST_CAPTURE_AT)
    with pytest.raises(AssertionError, match="workspace was freed"):
        encode(engine, 64, times=cuda_graphs.FIRST_CAPTURE_AT)

    call = cuda_graphs.CapturedStage.__call__
    monkeypatch.setattr(cuda_graphs.CapturedStage, "__call__", lambda self, inputs, keep: call(self, inputs, False))
    with pytest.raises(SetupError, match="px from float32 torch"):
        Matcher(**TINY)


def test_a_shape_runs_eagerly_until_it_recurs_and_many_shapes_do_not_keep_capturing(gpu, monkeypatch):
    monkeypatch.setattr(base, "SHAPES_KEPT", 2)
    engine = Matcher(**TINY).engine
    events.clear()
    encode(engine, 32, times=cuda_graphs.FIRST_CAPTURE_AT - 1)
    assert not events["captures"]
    encode(engine, 32, times=3)
    assert (events["captures"], events["replays"]) == (1, 3)
    for _ in range(40):
        for width in (32, 64, 96):
            encode(engine, width)
    assert events["captures"] < 10


def test_after_a_failed_capture_the_engine_goes_on_eagerly_and_says_so(gpu, monkeypatch):
    monkeypatch.setattr(stand_ins, "NEED_THE_HOST", {"grid_sampler_2d"})
    matcher = Matcher(**SMALL)
    captures = events["captures"]
    matcher.warm_up(SIZE)
    assert_right(matcher.match(*pair()[:2]), pair()[2])
    assert "not permitted" in matcher.engine.notices["capture"] and events["captures"] == captures


@pytest.mark.parametrize("mode", [torch.inference_mode, partial(torch.autocast, "cpu", torch.bfloat16)])
def test_graphs_captured_inside_the_callers_mode_work_outside_it(eager, gpu, mode):
    with mode():
        matcher = Matcher(**SMALL)
        matcher.warm_up(SIZE)
        inside = matcher.match(*pair()[:2])
    assert_same(inside, eager.match(*pair()[:2]), "points1")
    assert_same(matcher.match(*pair(1)[:2]), eager.match(*pair(1)[:2]), "points1")


def test_a_turned_mono_camera_is_warmed_up_for_the_canvas_that_it_uses(gpu):
    settings = PipelineSettings(mode="mono", rotation0=90, latency_budget_ms=10000, **TINY)
    pipeline = Pipeline(settings, Statistics())
    pipeline.warm_up([SIZE])
    captures = events["captures"]
    for index in range(5):
        result = pipeline.process(Job((Frame(pair()[index % 2], (1 + index) * NANOSECONDS),), 0))
    assert len(result.output) > 50 and events["captures"] == captures


@needs_a_gpu
def test_real_graphs_agree_with_the_cpu_and_outlive_evictions(matcher, monkeypatch):
    monkeypatch.setattr(base, "SHAPES_KEPT", 1)
    on_gpu = Matcher(engine="torch", device="cuda")
    on_gpu.warm_up(SIZE)
    for width in (32, 64, 96):
        encode(on_gpu.engine, width, times=cuda_graphs.FIRST_CAPTURE_AT)
    torch.cuda.empty_cache()
    monkeypatch.setattr(torch.cuda, "CUDAGraph", None)
    assert disagreement(probe(on_gpu.engine, probe_views()), probe(matcher.engine, probe_views())) < 0.05
    for iterations, limit in ((1, 100), (4, 400), (2, 2000)):
        on_gpu.configure(iterations=iterations, max_matches=limit)
        assert_right(on_gpu.match(*pair()[:2]), pair()[2], count=80)
    assert not on_gpu.engine.notices


@needs_a_gpu
@pytest.mark.parametrize("is_resident", [False, True])
def test_real_frames_stay_on_the_device(is_resident):
    matcher = Matcher(engine="torch", device="cuda", max_pixels=160 * 128)
    assert_frames_stay_on_the_device(matcher, lambda image: torch.from_numpy(image).cuda() if is_resident else image)
    assert not matcher.engine.notices
