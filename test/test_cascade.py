"""On a CPU, easy pairs are matched at low resolution, and every other pair by the full-size pass."""

import cv2
import numpy as np
import pytest
from known import assert_right, errors, texture

from coreMatch_ros import Matcher, Status
from coreMatch_ros.geometry.transforms import translation

SIZE = (640, 480)


@pytest.fixture(scope="module")
def full_size_matcher():
    return Matcher(engine="torch", device="cpu", max_passes=1)


@pytest.fixture
def match(full_size_matcher, monkeypatch):
    """Returns the matches, and the widths of the canvases that were encoded."""
    widths, run, before = [], full_size_matcher.engine.run, full_size_matcher.settings

    def record_width(stage, *inputs, keep=True):
        widths.extend(inputs[0].shape[3:] if stage == "encode" else ())
        return run(stage, *inputs)

    def match_images(image0, image1, masks=(None, None), **settings):
        full_size_matcher.configure(**settings)
        return full_size_matcher.match(image0, image1, masks=masks), widths

    monkeypatch.setattr(full_size_matcher.engine, "run", record_width)
    yield match_images
    full_size_matcher.settings = before
    full_size_matcher.inference.clear_cache()


def make_easy_pair(seed=0):
    rng = np.random.default_rng(seed)
    rotation = np.vstack([cv2.getRotationMatrix2D((320, 240), rng.uniform(-2, 2), rng.uniform(0.98, 1.02)), [0, 0, 1]])
    homography, image = translation(*rng.uniform(-30, 30, 2)) @ rotation, texture(SIZE, seed)
    moved = cv2.warpPerspective(image, homography, SIZE, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return image, np.clip(0.8 * moved + 20 + rng.normal(0, 2, moved.shape), 0, 255).astype(np.uint8), homography


@pytest.mark.compatibility
@pytest.mark.parametrize("seed", range(3))
def test_cascade_matches_an_easy_pair_to_full_precision(match, seed):
    *images, homography = make_easy_pair(seed)
    matches, widths = match(*images)
    assert widths == [320, 320]
    assert (matches.passes, matches.iterations) == (1, 2)
    assert_right(matches, homography, median=0.1, count=400)
    assert (errors(matches.points0, matches.points1, homography) < 3 * matches.sigma).mean() > 0.99


def test_cascade_keeps_to_masks_and_max_matches(match):
    *images, homography = make_easy_pair()
    left, top = np.ones((2, 480, 640), bool)
    left[:, :150], top[:100] = False, False
    matches, widths = match(*images, masks=(left, top), max_matches=100)
    assert widths == [320, 320]
    assert 40 <= len(matches) <= 100
    assert matches.points0[:, 0].min() > 149
    assert matches.points1[:, 1].min() > 99
    assert_right(matches, homography, count=40)


@pytest.mark.parametrize("settings", [{"cascade": False}, {"selection": "mutual"}, {"iterations": 0}])
def test_cascade_is_skipped_by_settings(match, settings):
    assert match(*make_easy_pair()[:2], **settings)[1] == [640, 640]


def test_cascade_leaves_a_blurred_pair_to_the_full_size_pass(match):
    image, moved, homography = make_easy_pair()
    noise = np.random.default_rng(0).normal(0, 12, moved.shape)
    matches, widths = match(image, np.clip(cv2.GaussianBlur(moved, (0, 0), 3) + noise, 0, 255).astype(np.uint8))
    assert widths == [320, 320, 640, 640]
    assert_right(matches, homography, median=1.5, count=100)


def test_cascade_is_not_tried_on_unrelated_images(match):
    matches, widths = match(texture(SIZE, 1), texture(SIZE, 2))
    assert (matches.status, widths) == (Status.NO_OVERLAP, [640, 640])


def test_cascade_gives_no_confidence_to_a_repeating_wall(match):
    wall = np.tile(texture((48, 48), 5), (11, 15))
    matches, _ = match(wall[:480, :640].copy(), wall[5:485, 9:649].copy())
    assert np.median(matches.confidence) < 0.3
