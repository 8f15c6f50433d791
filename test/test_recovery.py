import cv2
import numpy as np
import pytest
from known import assert_right, pair, photo

from coreMatch_ros import Matcher
from coreMatch_ros.matching.harvest import spread
from coreMatch_ros.matching.result import Candidates


def turned(image, degrees, zoom=1.0):
    matrix = cv2.getRotationMatrix2D(((image.shape[1] - 1) / 2, (image.shape[0] - 1) / 2), degrees, zoom)
    return cv2.warpAffine(image, matrix, image.shape[::-1], flags=cv2.INTER_CUBIC), np.vstack([matrix, [0, 0, 1]])


@pytest.mark.parametrize("degrees", [45, 90, 135, 180, 225, 270, 315])
def test_a_pair_turned_by_any_angle_matches(matcher, degrees):
    image = photo("astronaut")
    other, homography = turned(image, degrees)
    assert_right(matcher.match(image, other), homography, median=0.6, count=150)


@pytest.mark.compatibility
def test_a_large_zoom_matches_with_further_passes(matcher):
    image = photo("astronaut")
    close, homography = turned(image, 10, zoom=5)
    matches = matcher.match(image, close)
    assert matches.passes > 1
    assert_right(matches, homography, median=2.5, count=150)


def test_further_iterations_do_not_change_what_recovery_finds(matcher):
    image = photo("astronaut")
    close, homography = turned(image, 10, zoom=5)
    usual = matcher.match(image, close)
    matcher.configure(iterations=4)
    longer = matcher.match(image, close)
    assert_right(longer, homography, median=2.5, count=150)
    assert longer.passes == usual.passes and np.array_equal(longer.points1, usual.points1)


def test_max_passes_bounds_the_search(matcher):
    for limit in (1, 2, 3):
        matcher.configure(max_passes=limit)
        matches = matcher.match(photo("camera"), photo("astronaut"))
        assert (matches.passes, len(matches)) == (limit, 0)


def test_a_thorough_search_takes_more_guesses(matcher):
    images = photo("camera"), photo("astronaut")
    quick = matcher.match(*images)
    matcher.configure(search="thorough")
    thorough = matcher.match(*images)
    assert quick.passes <= 5 < 9 <= thorough.passes and len(quick) == len(thorough) == 0


def test_a_turn_is_found_where_contrast_is_reversed(matcher):
    """SIFT cannot, as between colour and thermal."""
    image = photo("astronaut")
    other, homography = turned(255 - image, 180)
    assert_right(matcher.match(image, other), homography, median=2, count=100)


def test_a_raised_weak_below_gives_a_fair_pair_one_look_at_half_the_area(monkeypatch):
    matcher = Matcher(engine="torch", device="cpu", max_pixels=512 * 512, weak_below=1)
    areas, look = [], matcher.inference.fields_both_ways

    def recorded_look(view0, *others):
        areas.append(view0.canvas.size)
        return look(view0, *others)

    monkeypatch.setattr(matcher.inference, "fields_both_ways", recorded_look)
    image = photo("astronaut")
    other, homography = turned(image, 5)
    matches = matcher.match(image, other)
    assert matches.passes == 2 and areas == [pytest.approx(512 * 512 / 2, rel=0.1)]
    assert_right(matches, homography, median=0.6, count=150)


def test_an_easy_pair_waits_for_the_device_once(matcher):
    download_count = matcher.engine.call_counts["downloads"]
    assert matcher.match(*pair()[:2]).passes == 1
    assert matcher.engine.call_counts["downloads"] == download_count + 1


def test_spreading_keeps_lone_matches_and_drops_repeats():
    rng = np.random.default_rng(0)
    points = np.concatenate([rng.uniform(0, 30, (500, 2)), [[300, 300], [300, 300], [0, 300], [300, 0]]])
    confidence = np.concatenate([np.full(500, 0.9), np.full(4, 0.1)])
    kept = spread(Candidates(points, points, confidence, confidence, confidence), 50)
    assert len(kept) == 50 and (kept.confidence == 0.1).sum() == 3
