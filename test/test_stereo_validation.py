"""Stereo pairs with an ambiguous depth, and faulty stereo input, are not published."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from known import CAMERA, SIZE, panned, pose, texture

from coreMatch_ros import Tracker
from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.engines.queries import score_pairs_on_host
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.pipeline.frames import Frame, Job
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.pipeline.statistics import Statistics
from coreMatch_ros.tracking.camera_lag import LagDetector
from coreMatch_ros.tracking.pair_validation import is_distinct, is_on_one_surface
from coreMatch_ros.tracking.stereo_monitor import is_depth_image

RIGHT = replace(CAMERA, from_rig=pose(position=(-0.1, 0, 0)))
BACKGROUND_DISPARITY = 4
ALONG_ROWS = np.array([1, 0])


def render_fence(frame_index, is_mesh, period, disparity):
    """Both cameras' images."""
    rng, (y, x) = np.random.default_rng(frame_index), np.mgrid[:256, :500]
    is_fence = ((x + y) % period < 3) | ((x - y) % period < 3) if is_mesh else x % period < 12
    alpha, images = cv2.GaussianBlur(is_fence.astype(np.float32), (0, 0), 0.8), []
    for camera_index in range(2):
        fence = alpha[:, 2 * frame_index + camera_index * disparity :][:, :320]
        background = texture((500, 256))[:, 2 * frame_index + camera_index * BACKGROUND_DISPARITY :][:, :320]
        image = 215 * fence + (1 - fence) * background + rng.normal(0, 1.5, fence.shape)
        images.append(image.clip(0, 255).astype(np.uint8))
    return images


def render_depth(has_holes):
    """(H, W) uint16 millimetres, aligned with `panned(0)`."""
    depth = 1500 + 600 * (cv2.medianBlur(panned(0).copy(), 9) // 64).astype(np.uint16)
    if has_holes:
        depth += np.random.default_rng(0).integers(0, 20, depth.shape, np.uint16)
        depth[100:130, 100:140] = 0
    return depth


def find_corners(image):
    mask = np.pad(np.ones((216, 240), np.uint8), ((20, 20), (40, 40)))
    return cv2.goodFeaturesToTrack(image, 60, 0.01, 10, mask=mask)[:, 0]


@pytest.mark.parametrize(("offset", "is_expected"), [(12, True), (18, False)])
def test_is_distinct_accepts_only_the_true_disparity(offset, is_expected):
    points = find_corners(panned(0))
    scores = score_pairs_on_host([panned(0), panned(2)], points, points - (offset, 0), ALONG_ROWS)
    assert (is_distinct(scores, allow_inversion=False) == is_expected).mean() > 0.9


@pytest.mark.parametrize(("row", "is_expected"), [(150, True), (127, False)])
def test_is_on_one_surface_rejects_a_window_across_a_depth_edge(row, is_expected):
    image0 = np.random.default_rng(0).integers(0, 256, (256, 340), np.uint8)
    image1 = np.vstack([image0[:126, 12:332], image0[126:, 5:325]])
    points = np.array([[x, row + 1.0] for x in range(60, 260, 20)])
    scores = score_pairs_on_host([image0[:, :320], image1], points, points - (5, 0), ALONG_ROWS)
    assert (is_on_one_surface(scores) == is_expected).mean() >= 0.8


@pytest.mark.parametrize(("is_mesh", "period", "disparity"), [(False, 40, 50), (True, 30, 36)])
def test_tracker_reports_no_disparity_between_a_fence_and_its_background(matcher, is_mesh, period, disparity):
    tracker, wrong_count = Tracker(matcher, CAMERA, RIGHT), 0
    for index in range(2):
        image0, image1 = render_fence(index, is_mesh, period, disparity)
        tracks = tracker.update(image0, index / 20, image1)
        measured = (tracks.points - tracks.second.points)[tracks.second.found, :1]
        wrong_count += (np.abs(measured - (disparity, BACKGROUND_DISPARITY)).min(1) > 2).sum()
    assert len(tracks) > 100
    assert wrong_count <= 4


def test_tracker_reports_a_jump_of_disparity_only_when_the_next_frame_confirms_it(matcher):
    tracker = Tracker(matcher, CAMERA, RIGHT)
    frames = [tracker.update(panned(0), index / 20, panned(step)) for index, step in enumerate((1, 5, 5))]
    is_continued = np.isin(frames[1].ids, frames[0].ids[frames[0].second.found])
    assert not frames[1].second.found[is_continued].any()
    assert frames[2].second.found.mean() > 0.7


def test_tracker_reports_no_rig_fault_for_an_exact_rig_that_faces_bars(matcher):
    tracker = Tracker(matcher, CAMERA, RIGHT)
    image0, image1 = render_fence(0, is_mesh=False, period=30, disparity=24)
    tracks = tracker.update(image0, 0.0, image1)
    finding = tracker.stereo_monitor.finding
    assert ((tracks.second.unchecked - tracks.points)[:, 0] > 4).sum() > 20  # pairs that are one period off
    assert finding is None or finding.fault is None


@pytest.mark.parametrize(
    ("fault", "baseline", "image1"),
    [
        ("identical_images", 0.1, lambda: panned(0)),
        ("baseline", 60.0, lambda: panned(2)),
        ("baseline", 0.0003, lambda: panned(2)),
        ("depth_image", 0.1, lambda: render_depth(has_holes=True)),
    ],
)
def test_tracker_names_faulty_stereo_input_and_withholds_the_pairs(matcher, fault, baseline, image1):
    tracker = Tracker(matcher, CAMERA, replace(CAMERA, from_rig=pose(position=(-baseline, 0, 0))))
    tracks = tracker.update(panned(0), 0.0, image1())
    assert list(tracks.faults) == [fault]
    assert not tracks.second.found.any()
    assert len(tracks) > 100


def test_tracker_names_a_wrong_rig_and_withholds_the_pairs_that_fit_it(matcher):
    rolled = replace(CAMERA, from_rig=pose((0, 0, 0.02), (-0.1, 0, 0)))
    tracker = Tracker(matcher, CAMERA, rolled, max_tracks=60)
    frames = [tracker.update(panned(0), index / 5, panned(2)) for index in range(5)]
    assert frames[0].second.found.any()
    assert "roll" in frames[-1].faults["rig"]
    assert not frames[-1].second.found.any()


def test_pipeline_warns_of_a_depth_image():
    warnings = []
    settings = PipelineSettings(mode="stereo_track", engine="torch", warm_up_width=SIZE[0], warm_up_height=SIZE[1])
    pipeline = Pipeline(settings, Statistics(warnings.append), [CAMERA, RIGHT])
    pipeline.process(Job((Frame(panned(0), 1), Frame(render_depth(has_holes=True), 1)), 0))
    assert [text.split(".")[0] for text in warnings] == ["no stereo output: image1 is a depth image"]


@pytest.mark.parametrize("has_holes", [False, True])
def test_is_depth_image_accepts_measured_and_rendered_depth(has_holes):
    assert is_depth_image(render_depth(has_holes))
    assert is_depth_image(render_depth(has_holes).astype(np.float32) / 1000)


@pytest.mark.parametrize(("gain", "offset"), [(1, 8000), (256, 0), (16, -1000)])
def test_is_depth_image_rejects_thermal_and_16_bit_intensity_images(gain, offset):
    image = gain * (panned(0) + np.random.default_rng(0).normal(0, 2, SIZE[::-1])) + offset
    assert not is_depth_image(image.clip(0, 65535).astype(np.uint16))


def add_shaken_frames(detector, frame_indices, lag_frames):
    points = np.random.default_rng(0).uniform(0, 250, (50, 2))
    for index in frame_indices:
        rng = np.random.default_rng(index)
        paths = [20 * np.sin(np.array([0.3, 0.47]) * time) for time in (index, index - lag_frames)]
        pairs = np.hstack([points + paths[0], points + paths[1] - (10 + 0.1 * index, 0)])
        detector.add_frame(index / 20, np.arange(50), pairs + rng.normal(0, 0.2, pairs.shape))
        detector.update_decision()


@pytest.mark.parametrize("lag_frames", [0, 0.5, 1, 3, -1])
def test_lag_detector_measures_the_lag_of_either_camera(lag_frames):
    add_shaken_frames(detector := LagDetector(), range(20), lag_frames)
    assert detector.lag_seconds == pytest.approx(lag_frames / 20, abs=0.005)


def test_lag_detector_clears_when_the_cameras_are_synchronised_again():
    add_shaken_frames(detector := LagDetector(), range(20), lag_frames=1)
    add_shaken_frames(detector, range(20, 50), lag_frames=0)
    assert detector.lag_seconds == 0


def test_tracker_names_a_lagging_camera_and_withholds_the_pairs(matcher):
    tracker, scene = Tracker(matcher, CAMERA, RIGHT, max_tracks=40), texture((500, 256))
    offsets = np.rint(40 + 4 * np.sin(0.6 * np.arange(18))).astype(int)
    for index in range(1, 18):
        tracks = tracker.update(
            scene[:, offsets[index] :][:, :320], index / 20, scene[:, offsets[index - 1] + 15 :][:, :320]
        )
    assert "image1 lags image0 by 50 ms" in tracks.faults["camera_lag"]
    assert not tracks.second.found.any()


def test_tracker_keeps_the_pairs_of_a_real_thermal_camera(matcher, data):
    pair = json.loads((data / "roadscene/pairs.json").read_text())[10]
    tracks = Tracker(matcher).update(data / "roadscene" / pair["a"], 0.0, data / "roadscene" / pair["b"])
    found = tracks.second.found
    errors = transform(np.array(pair["H"]), tracks.points[found]) - tracks.second.points[found]
    assert found.mean() > 0.7
    assert np.median(np.linalg.norm(errors, axis=1)) < 4
