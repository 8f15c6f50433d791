"""The stages without weights, against OpenCV and known geometry, and as OpenVINO compiles them."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from known import SIZE, needs, pair, panned, texture

from coreMatch_ros import Matcher, Tracker
from coreMatch_ros.engines.queries import Alignments, make_queries
from coreMatch_ros.network.filters import compute_zncc_map
from coreMatch_ros.network.stages import IMAGE_STAGES

pytestmark = pytest.mark.compatibility


def run_stage(matcher, stage, *arrays):
    return [output.numpy() for output in matcher.engine.run(stage, *map(torch.from_numpy, arrays))]


def make_planes(matcher, image):
    return run_stage(matcher, "make_planes", np.ascontiguousarray(image)[None, None])[0]


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_detect_corners_finds_opencvs_strongest_peak_in_each_cell(shared_matcher, seed):
    image = cv2.blur(np.random.default_rng(seed).integers(0, 256, (64, 96), np.uint8), (3, 3))
    strengths, indices = run_stage(shared_matcher, "detect_corners", image[None, None].astype(np.float32))[0][0]
    response = cv2.cornerMinEigenVal(image, 3)
    peaks = response * (response >= cv2.dilate(response, np.ones((3, 3))))
    expected = peaks.reshape(8, 8, 12, 8).max((1, 3))[1:-1, 1:-1]
    np.testing.assert_allclose(strengths[1:-1, 1:-1] / (32 * 255**2), expected, rtol=1e-2, atol=1e-7)
    np.testing.assert_allclose(peaks.ravel()[indices.astype(int)][1:-1, 1:-1], expected, rtol=1e-2, atol=1e-7)


def test_zncc_map_equals_opencvs():
    image = texture(SIZE)[:60, :80].astype(np.float32)
    template = image[20:36, 30:50]
    zncc = compute_zncc_map(torch.from_numpy(image)[None, None], torch.from_numpy(template)[None, None])
    np.testing.assert_allclose(zncc[0, 0], cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED), atol=2e-3)


def test_remove_hot_pixels_changes_only_isolated_peaks(matcher):
    image = cv2.GaussianBlur(texture(SIZE) // 2, (0, 0), 2)
    corrupted = image.copy()
    corrupted[10::20, 10::20] += 120
    (cleaned,) = run_stage(matcher, "remove_hot_pixels", corrupted[None, None])
    assert np.abs(cleaned[0, 0].astype(int) - image).max() < 10
    assert np.array_equal(run_stage(matcher, "remove_hot_pixels", image[None, None])[0][0, 0], image)


@pytest.mark.parametrize(("period", "expected"), [(20, 49), (40, 9), (1000, 1)])
def test_count_repeats_counts_the_periods_within_the_search_radius(matcher, period, expected):
    half = cv2.GaussianBlur(np.random.default_rng(0).random((period // 2,) * 2).astype(np.float32), (0, 0), 1)
    half = np.tile(half, (1 + 400 // period,) * 2)[:128, :160]
    samples = np.tile(np.float32([160, 128]), (16, 1))
    assert run_stage(matcher, "count_repeats", half[None, None].copy(), samples)[0][0] == expected


@pytest.mark.parametrize("seed", range(3))
def test_fit_local_motion_ignores_outliers_and_unknown_rows(matcher, seed):
    rng = np.random.default_rng(seed)
    sources, affine = rng.uniform(0, SIZE, (160, 2)), rng.normal(np.eye(2), 0.1)
    expected = sources @ affine.T + 5
    targets, is_known = expected.copy(), np.arange(160) < 140
    targets[:8] += rng.normal(0, 15, (8, 2))
    targets[~is_known] = 1000
    (motion,) = run_stage(matcher, "fit_local_motion", make_queries(sources, targets, is_known=is_known))
    assert np.median(np.abs(motion[~is_known, :2] - expected[~is_known])) < 0.1
    assert np.median(np.abs(motion[:, 2:] - affine.ravel())) < 0.01


@pytest.mark.parametrize(("gain", "allow_inversion"), [(0.5, False), (-0.7, True)])
@pytest.mark.parametrize("seed", range(3))
def test_align_pair_recovers_an_affine_warp_under_a_change_of_light(matcher, seed, gain, allow_inversion):
    rng, image = np.random.default_rng(seed), texture(SIZE, seed)
    matrix = cv2.getRotationMatrix2D((160, 128), rng.uniform(-20, 20), rng.uniform(0.9, 1.1))
    warped = 128 + gain * (cv2.warpAffine(image, matrix, SIZE, flags=cv2.INTER_CUBIC) - 128.0)
    sources = cv2.goodFeaturesToTrack(image[70:-70, 90:-90], 50, 0.01, 8)[:, 0] + (90, 70)
    expected = sources @ matrix[:, :2].T + matrix[:, 2]
    affines = np.tile(matrix[:, :2], (len(sources), 1, 1))
    starts = expected + rng.uniform(-1.2, 1.2, sources.shape)
    queries = make_queries(sources, starts, affines=affines, allow_inversion=allow_inversion)
    planes = make_planes(matcher, image), make_planes(matcher, np.rint(warped).astype(np.uint8))
    aligned = Alignments.from_rows(run_stage(matcher, "align_pair", *planes, queries)[0])
    assert aligned.is_accepted.mean() > 0.95
    assert np.median(np.linalg.norm(aligned.points - expected, axis=1)) < 0.1

    unrelated = planes[0], make_planes(matcher, texture(SIZE, seed + 10))
    queries = make_queries(sources, starts, affines=affines, is_known=False)
    assert Alignments.from_rows(run_stage(matcher, "align_pair", *unrelated, queries)[0]).is_accepted.mean() < 0.1


@needs("openvino", "onnx")
def test_openvino_agrees_with_torch_on_every_image_stage(matcher, monkeypatch):
    recorded, run = {}, matcher.engine.run
    monkeypatch.setattr(
        matcher.engine, "run", lambda stage, *x, keep=True: recorded.update({stage: x}) or run(stage, *x)
    )
    matcher.match(*pair()[:2])
    tracker = Tracker(matcher)
    for index in range(2):
        tracker.update(panned(index), index / 20, panned(index + 2))
    openvino = Matcher(engine="openvino", precision="float32").engine
    for stage in IMAGE_STAGES:
        for actual, expected in zip(openvino.run(stage, *recorded[stage]), run(stage, *recorded[stage]), strict=True):
            rows = slice(50) if stage in ("align_pair", "measure_tracks") and expected.ndim == 2 else slice(None)
            if stage == "detect_corners":  # a cell without a peak has no index
                actual, expected = (x * (expected[:, :1] > 1) for x in (actual, expected))
            is_close = np.isclose(actual[rows].float(), expected[rows].float(), rtol=1e-2, atol=1e-2)
            assert is_close.mean() > 0.99, stage
