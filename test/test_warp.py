import json

import cv2
import numpy as np
import pytest
from known import SIZE, Corner, needs, pair, pose, run_command, texture

from coreMatch_ros import InputError, Status, colour_overlay
from coreMatch_ros.geometry.transforms import scaling, transform
from coreMatch_ros.imaging.view import grid_points

PIXELS = grid_points(SIZE, 1)


def misses(warp, truth):
    return np.linalg.norm(warp.points1 - truth.reshape(warp.points1.shape), axis=2)[warp.valid]


@pytest.mark.quick
def test_a_scene_with_depth_is_warped_far_better_than_by_a_homography(matcher):
    scene, poses = Corner(), (pose(), pose((0, -0.1, 0), (0.5, 0, 0)))
    first, second = map(scene.render, poses)
    warp, truth = matcher.warp(first, second), scene.transfer(PIXELS, *poses)
    plane = cv2.findHomography(PIXELS[::37], truth[::37])[0]
    assert warp.valid.mean() > 0.8
    assert misses(warp, truth).mean() < np.linalg.norm(transform(plane, PIXELS) - truth, axis=1).mean() / 4
    assert np.abs(warp.image.astype(int) - first)[warp.valid].mean() < 4 and not warp.image[~warp.valid].any()
    assert np.array_equal(warp.matches.points1, matcher.match(first, second).points1)


@pytest.mark.compatibility
@pytest.mark.parametrize(
    "convert",
    [
        lambda grey: grey.astype(np.uint16) * 4 + 29000,
        lambda grey: (grey.astype(np.uint16) + 7800).astype(">u2"),
        lambda grey: grey.astype(np.float32) / 10 - 5,
        lambda grey: grey.astype(np.int32) - 100000,
        lambda grey: grey[..., None],
        lambda grey: np.dstack([grey // 2, grey, 255 - grey // 4, 0 * grey + 77]),
    ],
)
def test_values_channels_and_type_survive(matcher, convert):
    first = texture((400, 300))[:256, :320]
    second, wanted = convert(texture((400, 300))[10:266, 24:344]), convert(first)
    warp = matcher.warp(first, second)
    assert warp.image.shape == wanted.shape and warp.image.dtype == wanted.dtype.newbyteorder("=")
    assert warp.valid[16:, 30:].mean() > 0.98 and not warp.valid[:9].any() and not warp.valid[:, :23].any()
    assert np.abs(warp.image.astype(float) - wanted)[warp.valid].mean() < np.ptp(wanted) / 200
    assert second.min() <= warp.image[warp.valid].min() and warp.image[warp.valid].max() <= second.max()


def test_a_small_upside_down_image_fills_a_large_one(matcher):
    first, second, homography = pair()
    large, small = cv2.resize(first, (960, 768)), cv2.resize(second, (160, 128), interpolation=cv2.INTER_AREA)
    warp = matcher.warp(large, small[::-1, ::-1], rotations=(0, 180))
    truth = (159, 127) - transform(scaling(0.5, 0.5) @ homography @ scaling(1 / 3, 1 / 3), grid_points((960, 768), 1))
    assert warp.image.shape == (768, 960) and warp.valid.mean() > 0.8 and misses(warp, truth).mean() < 0.1
    assert np.array_equal(warp.draw(small[::-1, ::-1]), warp.image)
    with pytest.raises(InputError, match="160x128"):
        warp.draw(large)


def test_a_recovered_pair_is_warped(matcher):
    homography = np.vstack([cv2.getRotationMatrix2D((160, 128), 100, 1.5), [0, 0, 1]])
    warp = matcher.warp(texture(SIZE), cv2.warpPerspective(texture(SIZE), homography, SIZE))
    assert warp.matches.passes > 1 and 0.38 < warp.valid.mean() < 1 / 1.5**2
    assert np.percentile(misses(warp, transform(homography, PIXELS)), 99) < 1.5


def test_covered_and_masked_places_are_not_valid(matcher):
    first, second, homography = pair()
    second, (left, top) = second.astype(np.uint16), np.ones((2, 256, 320), bool)
    second[60:140, 80:180], second[220:], left[:, 280:], top[220:] = texture((100, 80), 9), 60000, False, False
    warp = matcher.warp(first, second, masks=(left, top))
    x, y = transform(homography, PIXELS).T.reshape(2, 256, 320)
    assert warp.valid.mean() > 0.5 and not warp.valid[(x > 90) & (x < 170) & (y > 70) & (y < 130)].any()
    assert not warp.valid[:, 280:].any() and warp.image.max() < 256


def test_an_unrelated_image_gives_nothing_in_the_usual_shape(matcher):
    warp = matcher.warp(texture(SIZE), np.dstack([texture((300, 200), 7).astype(np.uint16)] * 3))
    assert warp.status == Status.NO_OVERLAP and not warp.valid.any() and not warp.image.any()
    assert warp.image.shape == (256, 320, 3) and warp.image.dtype == np.uint16
    assert np.array_equal(colour_overlay(texture(SIZE), warp.image, warp.valid)[..., 1], texture(SIZE))


def test_the_overlay_colours_the_valid_range_and_leaves_the_rest_grey():
    valid = PIXELS[:, 1].reshape(256, 320) < 200
    warm = np.where(valid, 30000 + np.arange(320), 0).astype(np.uint16)
    overlay = colour_overlay(np.full((256, 320), 100, np.uint8), warm, valid).astype(int)
    assert (overlay[~valid] == 100).all()
    assert overlay[0, 0].max() < 60 and overlay[0, 290, 2] > overlay[0, 290, 0] + 50  # dark, and then yellow


@pytest.mark.parametrize(("kind", "suffix"), [(np.uint16, "png"), (np.float32, "tiff")])
def test_the_command_writes_the_warp_at_its_own_depth(tmp_path, kind, suffix):
    first, second, _ = pair()
    cv2.imwrite(str(tmp_path / "a.png"), first)
    cv2.imwrite(str(tmp_path / f"b.{suffix}"), second.astype(kind) + 29000)
    run_command("match", tmp_path / "a.png", tmp_path / f"b.{suffix}", "-o", tmp_path / "m")
    warped, valid = cv2.imread(str(tmp_path / f"m_warp.{suffix}"), -1), np.load(tmp_path / "m.npz")["valid"]
    assert warped.dtype == kind and valid.mean() > 0.8
    assert np.abs(warped - (0.8 * first + 29020))[valid].mean() < 4
    assert cv2.imread(str(tmp_path / "m_overlay.png")).shape == (256, 320, 3)


@needs("poselib", "matplotlib")
def test_the_warp_beats_a_homography_on_real_stereo_pairs(data, tmp_path):
    run_command("eval", data / "middlebury", "-o", tmp_path, "-m", "warp", "--every", 2, "--engine", "torch")
    figures = json.loads((tmp_path / "results.json").read_text())[0]["figures"]
    assert figures["px off"] < figures["px by a least-squares homography"] / 4 and figures["% valid"] > 85
