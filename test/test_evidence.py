"""A match with status OK rests on what the images show, and not on the network's confidence."""

from itertools import pairwise

import cv2
import numpy as np
import pytest
import torch
from known import assert_right, errors, pair, photo, texture

from coreMatch_ros import Status
from coreMatch_ros.geometry.transforms import translation

UNRELATED = [("camera", "astronaut"), ("coffee", "chelsea"), ("rocket", "coins")]


def small(name):
    return cv2.resize(photo(name), (320, 256), interpolation=cv2.INTER_AREA)


def noisy(image, seed):
    return np.clip(image + np.random.default_rng(seed).normal(0, 2, image.shape), 0, 255).astype(np.uint8)


def caption(image):
    for shade, thickness in ((0, 4), (255, 2)):
        cv2.putText(image, "2027-01-02 14:20 CAM 1", (6, 24), 0, 0.7, shade, thickness, cv2.LINE_AA)
    return image


def fisheye_border(image):
    y, x = np.mgrid[:256, :320]
    return np.where(np.hypot(x - 160, y - 128) < 130, image, 0).astype(np.uint8)


def white_bars(image):
    image[:36] = image[-36:] = 255
    return image


def logo(image):
    image[8:88, -88:-8] = texture((80, 80), 4)
    return image


def faint_watermark(image):
    return cv2.add(image, cv2.putText(np.zeros_like(image), "SAMPLE", (30, 150), 0, 2.2, 70, 6, cv2.LINE_AA))


OVERLAYS = [caption, fisheye_border, white_bars, logo, faint_watermark]


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_a_shared_overlay_is_no_overlap(matcher, overlay):
    for names in UNRELATED:
        matches = matcher.match(*(overlay(small(name)) for name in names))
        assert (matches.status, len(matches)) == (Status.NO_OVERLAP, 0)


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_scene_decides_the_geometry_under_an_overlay(matcher, overlay):
    first, second, homography = pair()
    matches = matcher.match(overlay(first.copy()), overlay(second.copy()))
    assert matches.inliers.sum() > 100
    assert np.mean(errors(matches.points0, matches.points1, homography)[matches.inliers] < 2) > 0.95


@pytest.mark.parametrize("change", [lambda x: x, lambda x: x * 0.5, lambda x: 255 - x, lambda x: x // 16 + 100])
def test_a_camera_at_rest_is_not_taken_for_an_overlay(matcher, change):
    image = small("camera")
    assert_right(matcher.match(noisy(image, 0), noisy(change(image), 1)), np.eye(3), median=1, count=100)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["camera", "astronaut", "coffee", "rocket", "brick"])
def test_a_mirror_image_is_refused(matcher, name, axis):
    assert matcher.match(small(name), np.flip(small(name), axis)).status == Status.NO_OVERLAP


def test_with_one_pass_a_mirror_image_is_refused_but_a_wall_from_its_other_side_is_not(matcher):
    matcher.configure(max_passes=1)
    assert len(matcher.match(small("astronaut"), small("astronaut")[:, ::-1])) == 0
    wall, corners = texture((320, 256), 6), np.float32([[0, 0], [320, 0], [320, 256], [0, 256]])
    slants = [corners + np.float32([[0, a], [0, b], [0, -b], [0, -a]]) for a, b in ((0, 30), (30, 0))]
    left, right = (cv2.getPerspectiveTransform(corners, slant) for slant in slants)
    matches = matcher.match(*(cv2.warpPerspective(wall, view, (320, 256)) for view in (left, right)))
    assert_right(matches, right @ np.linalg.inv(left), median=1, count=100)


def test_a_nearly_symmetric_scene_matches_itself_but_not_its_mirror_image(matcher):
    half = texture((170, 256), 2)
    scene = np.hstack([half, half[:, ::-1]])
    scene[140:] = texture((340, 116), 3)
    assert_right(matcher.match(scene[:, :320], scene[:, 12:332]), translation(-12, 0))
    assert matcher.match(scene[:, :320], scene[:, 331:11:-1]).status == Status.NO_OVERLAP


def test_unrelated_pairs_take_few_passes(matcher):
    names = ["camera", "astronaut", "coffee", "chelsea", "rocket", "coins", "moon", "page", "camera"]
    results = [matcher.match(photo(first), photo(second)) for first, second in pairwise(names)]
    assert not any(map(len, results)) and np.mean([matches.passes for matches in results]) <= 4


def test_a_sky_gets_no_matches_while_there_is_land(matcher):
    land = texture((400, 130), 1)
    images = []
    for seed, shift in ((0, 0), (1, 15)):
        clouds = cv2.resize(
            np.random.default_rng(seed).normal(190, 8, (4, 8)), (320, 126), interpolation=cv2.INTER_CUBIC
        )
        images.append(np.vstack([clouds.astype(np.uint8), land[:, shift : shift + 320]]))
    matches = matcher.match(*images)
    assert_right(matches, translation(-15, 0))
    assert matches.points0[:, 1].min() > 110


@pytest.mark.parametrize("cloudy", [(True, True), (True, False)])
@pytest.mark.parametrize("seed", range(3))
def test_clouds_that_have_changed_get_no_matches(matcher, seed, cloudy):
    land, rng = texture((700, 280), seed), np.random.default_rng(seed)
    images = []
    for has_clouds, shift in zip(cloudy, (0, 30), strict=True):
        clouds = cv2.resize(rng.normal(180, 20 * has_clouds, (25, 80)), (640, 200), interpolation=cv2.INTER_CUBIC)
        images.append(np.vstack([clouds.clip(0, 255).astype(np.uint8), land[:, shift : shift + 640]]))
    matches = matcher.match(*images)
    assert_right(matches, translation(-30, 0))
    assert (matches.points0[:, 1] < 180).sum() <= 2


@pytest.mark.parametrize("period", [20, 32])
def test_confidence_is_low_where_everything_repeats(matcher, period):
    y, x = np.mgrid[:256, :400]
    tiles = cv2.GaussianBlur(np.where((x % period < 3) | (y % period < 3), 60, 190).astype(np.uint8), (0, 0), 0.8)
    matches = matcher.match(noisy(tiles[:, :320], 0), noisy(tiles[:, 40:360], 1))
    assert len(matches) > 100 and matches.confidence.max() < 0.3

    tiles[:, :140] = texture((140, 256), 1)  # which settles where the tiles belong
    matches = matcher.match(noisy(tiles[:, :320], 0), noisy(tiles[:, 8:328], 1))
    assert_right(matches, translation(-8, 0))
    assert np.median(matches.confidence) > 0.6


@pytest.mark.parametrize("seed", range(5))
def test_gradient_correlation_ignores_light_and_has_no_chance_peaks(matcher, seed):
    def correlate(*images):
        tensors = (torch.from_numpy(image / np.float32(255))[None, None] for image in images)
        _, half1, directions0, *_ = matcher.engine.run("measure_appearance", *tensors)
        return matcher.engine.run("correlate_gradients", directions0, half1, torch.zeros(1, 2, 32, 40))[0].numpy()

    first, other = texture((320, 256), seed), texture((320, 256), seed + 10)
    relit = (first * np.linspace(0.5, 1, 320)).astype(np.uint8)
    assert np.median(correlate(first, 255 - relit)) > 0.8
    assert abs(correlate(first, other).mean()) < 0.03
    assert np.mean(correlate(first, other) > 0.4) < 0.02
