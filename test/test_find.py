import runpy
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from known import CAMERA, SIZE, Corner, errors, pair, photo, pose, texture

from coreMatch_ros import Camera, InputError, Status
from coreMatch_ros.geometry.transforms import transform, translation

POINTS = np.random.default_rng(0).uniform(0, np.array(SIZE) - 1, (400, 2))


def inside(points, margin=0):
    return ((points >= margin) & (points <= np.array(SIZE) - 1 - margin)).all(1)


def assert_found(located, homography, visible, share=0.85, points=POINTS):
    assert located.found[visible].mean() > share
    missed = errors(points[located.found], located.points1[located.found], homography)
    assert np.median(missed) < 0.4 and missed.max() < 2.5


@pytest.mark.quick
def test_points_are_found_row_for_row_beside_the_pairs_matches(matcher):
    first, second, homography = pair()
    located, truth = matcher.find(first, POINTS, second), transform(homography, POINTS)
    assert_found(located, homography, inside(truth, 4))
    assert len(located) == len(POINTS) and not located.found[~inside(truth, -1)].any()
    assert located.points1.dtype == located.confidence.dtype == located.sigma.dtype == np.float32
    missed = np.linalg.norm(located.points1 - truth, axis=1)[located.found]
    assert np.mean(missed < 2 * located.sigma[located.found]) > 0.95 and np.median(located.sigma) < 0.3
    lost = ~located.found
    assert np.isnan(located.points1[lost]).all() and np.isinf(located.sigma[lost]).all()
    assert np.array_equal(located.confidence > 0, located.found)
    assert np.array_equal(located.matches.points1, matcher.match(first, second).points1)


@pytest.mark.parametrize(("degrees", "zoom"), [(90, 1), (180, 1), (40, 0.7), (0, 2.5)])
def test_a_hard_pair_is_recovered(matcher, degrees, zoom):
    homography = np.vstack([cv2.getRotationMatrix2D((160, 128), degrees, zoom), [0, 0, 1]])
    second = cv2.warpPerspective(texture(SIZE), homography, SIZE, flags=cv2.INTER_CUBIC)
    located = matcher.find(texture(SIZE), POINTS, second)
    assert_found(located, homography, inside(transform(homography, POINTS), 12) & inside(POINTS, 6), share=0.75)


@pytest.mark.parametrize("cover", [texture((120, 100), 9), 128])
def test_covered_points_are_not_found(matcher, cover):
    first, second, homography = pair()
    second = second.copy()
    second[80:180, 100:220] = cover
    located, truth = matcher.find(first, POINTS, second), transform(homography, POINTS)
    depth = (np.array([60, 50]) - np.abs(truth - (159.5, 129.5))).min(1)
    assert (depth > 1).sum() > 30 and not located.found[depth > 1].any()
    assert_found(located, homography, inside(truth, 4) & (depth < -12))


def test_a_twin_does_not_stand_in_for_what_has_left_the_view(matcher):
    scene = texture((400, 256))
    first, second = scene[:, :320], scene[:, 80:].copy()
    second[90:170, 10:80] = first[90:170, :70]
    located = matcher.find(first, POINTS, second)
    assert not located.found[POINTS[:, 0] < 79].any()
    assert_found(located, translation(-80, 0), POINTS[:, 0] > 180)


def test_points_that_are_nowhere_or_masked_keep_their_rows(matcher):
    first, second, homography = pair()
    nowhere = [[np.nan, 50], [50, np.inf], [-5, 50], [50, 256], [1e30, -1e30]]
    points = np.vstack([nowhere, POINTS])
    left, top = np.zeros((2, 256, 320), bool)
    left[:, :200], top[:170] = True, True
    located = matcher.find(first, points, second, masks=(left, top))
    with np.errstate(invalid="ignore"):
        x, y = points[:, 0], transform(homography, points)[:, 1]
    assert not located.found[:5].any() and not located.found[(x > 200) | (y > 171)].any()
    assert_found(located, homography, (x > 30) & (x < 195) & (y > 5) & (y < 160), points=points)


def test_any_number_of_points_is_taken(matcher):
    first, second, homography = pair()
    assert matcher.find(first, [], second).points1.shape == (0, 2)
    assert errors([150, 120], matcher.find(first, [(150, 120)], second).points1, homography) < 1
    many = np.vstack([np.full((40000, 2), np.nan), np.tile(POINTS, (6, 1))])
    again = matcher.find(first, many, second).points1[40000:].reshape(6, -1, 2)
    assert np.allclose(again, matcher.find(first, POINTS, second).points1, atol=0.01, equal_nan=True)


@pytest.mark.parametrize("points", [np.zeros((2, 5)), np.zeros((2, 5, 2)), [1, 2], [cv2.KeyPoint(1, 2, 3)], None])
def test_points_of_another_shape_are_refused(matcher, points):
    with pytest.raises(InputError, match=r"shape \(N, 2\)"):
        matcher.find(pair()[0], points, pair()[1])


def test_nothing_is_found_in_an_unrelated_mirrored_or_blank_image(matcher):
    first = photo("astronaut")
    for second in (photo("camera"), first[:, ::-1], 0 * first):
        located = matcher.find(first, POINTS, second)
        assert located.status == Status.NO_OVERLAP and len(located) == len(POINTS) and not located.found.any()


def test_nothing_is_found_or_warped_where_everything_repeats(matcher):
    y, x = np.mgrid[:256, :400]
    board = cv2.GaussianBlur(40.0 + 170 * ((x // 16 + y // 16) % 2), (0, 0), 0.8)
    noise = np.random.default_rng(0).normal(0, 2, (2, 256, 320))
    first, second = (np.array([board[:, :320], board[:, 40:360]]) + noise).astype(np.uint8)
    assert not matcher.find(first, POINTS, second).found.any()
    assert not matcher.warp(first, second).valid.any()


def test_a_distorted_turned_camera_gives_points_and_a_pose_in_its_own_frame(matcher):
    camera = Camera(CAMERA.matrix, np.array([-0.25, 0.05, 0, 0]), size=SIZE)
    scene, poses = Corner(camera), (pose(), pose((0, -0.1, np.pi), (0.5, 0, 0)))
    located = matcher.find(
        scene.render(poses[0]), POINTS, scene.render(poses[1]), cameras=(camera, camera), rotations=(0, 180)
    )
    truth, motion = scene.transfer(POINTS, *poses), np.linalg.inv(poses[1])
    assert located.matches.passes == 1 and located.found[inside(truth, 4)].mean() > 0.85
    assert np.linalg.norm(located.points1 - truth, axis=1)[located.found].max() < 2
    assert np.allclose(located.rotation, motion[:3, :3], atol=0.01)
    assert np.allclose(located.direction, motion[:3, 3] / 0.5, atol=0.03)


def test_the_example_relocalises_a_turned_camera_and_refuses_another_place(matcher, tmp_path, monkeypatch, capsys):
    scene, keyframe, query = Corner(), pose((0, 0.05, 0), (-0.2, 0, 0)), pose((0.05, -0.2, 1.2), (0.6, 0.1, 0.3))
    monkeypatch.chdir(tmp_path)
    images = {"key": scene.render(keyframe), "query": scene.render(query), "elsewhere": texture(SIZE, 8)}
    for name, image in images.items():
        cv2.imwrite(f"{name}.png", image)
    np.savetxt("landmarks.txt", np.hstack([POINTS, scene.hit(keyframe, CAMERA.rays(POINTS))]))
    Path("camera.yaml").write_text(
        "cam0: {camera_model: pinhole, intrinsics: [260, 260, 159.5, 127.5], resolution: [320, 256],"
        " distortion_model: radtan, distortion_coeffs: [0, 0, 0, 0]}"
    )
    monkeypatch.setattr(sys, "argv", ["relocalise.py", "key.png", "landmarks.txt", "query.png", "camera.yaml"])
    example = runpy.run_path(Path(__file__).parents[1] / "examples" / "relocalise.py", run_name="__main__")
    assert np.allclose(np.loadtxt(capsys.readouterr().out.splitlines()), query, atol=0.02)
    assert example["relocalise"](matcher, "key.png", np.loadtxt("landmarks.txt"), "elsewhere.png", CAMERA) is None


def test_no_point_is_wrong_without_iterations_either(matcher):
    first, second, homography = pair()
    matcher.configure(iterations=0)
    located = matcher.find(first, POINTS, second)
    assert located.found.sum() > 100 and errors(POINTS, located.points1, homography)[located.found].max() < 2.5
