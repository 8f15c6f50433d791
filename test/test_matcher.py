import cv2
import numpy as np
import pytest
from known import CAMERA, SIZE, Corner, assert_right, errors, pair, photo, pose, texture

from coreMatch_ros import InputError, Matcher, Model, SetupError, Status
from coreMatch_ros.geometry.transforms import scaling, transform, translation
from coreMatch_ros.geometry.verification import epipolar_errors


@pytest.mark.quick
def test_matches_follow_a_known_homography(matcher):
    first, second, homography = pair()
    matches = matcher.match(first, second)
    assert_right(matches, homography)
    assert (matches.status, matches.model, matches.passes, matches.iterations) == (Status.OK, Model.HOMOGRAPHY, 1, 2)
    assert np.median(errors(matches.points0, matches.points1, matches.matrix)) < 0.3
    assert matches.points0.dtype == matches.points1.dtype == matches.sigma.dtype == np.float32
    assert np.all(np.diff(matches.confidence) <= 0) and 0 < matches.confidence[-1] <= matches.confidence[0] <= 1


@pytest.mark.compatibility
@pytest.mark.parametrize(
    ("size0", "size1"),
    [((1280, 720), (1280, 720)), ((752, 480), (641, 479)), ((1280, 720), (160, 120)), ((300, 500), (500, 400))],
)
def test_answers_are_unbiased_in_original_pixels(matcher, size0, size1):
    scene = texture((1400, 900))
    crops = scene[:840, :1320], scene[37:877, 53:1373]
    images = [
        cv2.resize(crop, size, interpolation=cv2.INTER_AREA) for crop, size in zip(crops, (size0, size1), strict=True)
    ]
    scale0, scale1 = (scaling(width / 1320, height / 840) for width, height in (size0, size1))
    matches = Matcher(engine="torch").match(*images)
    offsets = matches.points1 - transform(scale1 @ translation(-53, -37) @ np.linalg.inv(scale0), matches.points0)
    assert len(matches) > 300
    assert np.abs(np.median(offsets, axis=0)).max() < 0.1
    for points, size in ((matches.points0, size0), (matches.points1, size1)):
        assert points.min() >= 0 and (points <= np.array(size) - 1).all()


def test_a_very_large_frame_is_reduced(matcher):
    first, second, homography = pair()
    scale = scaling(2272 / 320, 1704 / 256)
    matches = matcher.match(*(cv2.resize(x, (2272, 1704), interpolation=cv2.INTER_CUBIC) for x in (first, second)))
    assert_right(matches, scale @ homography @ np.linalg.inv(scale), median=2)
    assert 0.8 < np.median(matches.sigma) < 3  # in the original's pixels too


@pytest.mark.compatibility
@pytest.mark.parametrize(
    "convert",
    [
        lambda grey: cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR),
        lambda grey: cv2.cvtColor(grey, cv2.COLOR_GRAY2BGRA),
        lambda grey: grey[..., None],
        lambda grey: grey.astype(np.uint16) * 257,
        lambda grey: (grey.astype(np.uint16) + 7800).astype(">u2"),
        lambda grey: grey / 255.0,
        lambda grey: np.asfortranarray(grey),
    ],
)
def test_every_kind_of_array_matches(matcher, convert):
    first, second, homography = pair()
    assert_right(matcher.match(first, convert(second)), homography)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (None, "cv2.imread"),
        (np.zeros((8, 8), np.uint8), "at least 16"),
        (np.zeros((3, 64, 64), np.uint8), "shape"),
        (np.full((64, 64), np.nan), "not finite"),
        (np.zeros((64, 64), bool), "integers or floats"),
        (np.broadcast_to(np.uint8(0), (9000, 9000)), "over the limit"),
    ],
)
def test_a_bad_image_names_its_fault(matcher, image, cause):
    with pytest.raises(InputError, match=cause):
        matcher.match(pair()[0], image)


@pytest.mark.parametrize("shape", [(17, 17), (16, 4000)])
def test_odd_shapes_stay_inside_the_image(matcher, shape):
    image = cv2.resize(texture((4000, 400))[: 8 * shape[0], : 8 * shape[1]], shape[::-1], interpolation=cv2.INTER_AREA)
    matches = matcher.match(image, image)
    assert len(matches) > 20
    assert np.median(np.abs(matches.points1 - matches.points0)) < 0.5
    assert matches.points1.min() >= 0 and (matches.points1 <= np.array(shape[::-1]) - 1).all()


@pytest.mark.compatibility
@pytest.mark.parametrize("level", [0, 128, 255])
def test_blank_frames_give_an_empty_result_with_the_usual_shapes(matcher, level):
    blank = np.full(SIZE[::-1], level, np.uint8)
    for other in (blank, pair()[0]):
        matches = matcher.match(other, blank)
        assert matches.status == Status.NO_OVERLAP
        assert matches.points0.shape == matches.points1.shape == (0, 2) and matches.points0.dtype == np.float32
        assert matches.confidence.shape == matches.sigma.shape == matches.inliers.shape == (0,)


def test_sensor_noise_gives_no_matches(matcher):
    first, second = np.random.default_rng(0).normal(20, 3, (2, 256, 320)).astype(np.uint8)
    assert len(matcher.match(first, second)) == 0


@pytest.mark.parametrize(
    "names", [("camera", "astronaut"), ("coffee", "chelsea"), ("rocket", "coins"), ("grass", "gravel")]
)
def test_unrelated_photographs_give_no_matches(matcher, names):
    matches = matcher.match(*map(photo, names))
    assert (len(matches), matches.status) == (0, Status.NO_OVERLAP)


def test_a_threshold_that_nothing_passes_is_survived(matcher):
    first, second, homography = pair()
    matcher.configure(min_confidence=1)
    assert matcher.match(first, second).points1.shape == (0, 2)
    matcher.configure(min_confidence=0.02)
    assert_right(matcher.match(first, second), homography)


def test_iterations_run_as_asked_and_improve_the_field(matcher):
    first, second, homography = pair()
    median = {}
    for iterations in (0, 1, 8):
        matcher.configure(iterations=iterations, max_passes=1)
        matches = matcher.match(first, second)
        assert matches.iterations == iterations
        median[iterations] = np.median(errors(matches.points0, matches.points1, homography))
    assert median[8] < 0.3 and median[1] < median[0] < 5


def test_iterating_stops_on_convergence(matcher):
    first, second, homography = pair()
    matcher.configure(iterations=8, convergence_px=0.3)
    matches = matcher.match(first, second)
    assert 2 <= matches.iterations < 8
    assert_right(matches, homography)


def test_the_ratio_and_the_limit_bound_the_count_and_matches_stay_spread(matcher):
    first, second, _ = pair()
    matcher.configure(top_k_ratio=0.1)
    assert 100 < len(matcher.match(first, second)) <= 128
    matcher.configure(max_matches=40)
    matches = matcher.match(first, second)
    assert 30 < len(matches) <= 40
    assert len(np.unique(matches.points0 // (80, 64), axis=0)) >= 15  # of 16 blocks


@pytest.mark.compatibility
def test_mutual_selection_drops_matches_into_a_covered_part(matcher):
    first, second, homography = pair()
    second = second.copy()
    second[60:200, 80:240] = texture((160, 140), 9)
    wrong = {}
    for selection in ("top1", "mutual"):
        matcher.configure(selection=selection, top_k_ratio=1, max_matches=1280, min_confidence=0, max_passes=1)
        matches = matcher.match(first, second)
        assert len(matches) > 500
        wrong[selection] = np.sum(errors(matches.points0, matches.points1, homography) > 2)
    assert wrong["mutual"] < wrong["top1"] / 2


@pytest.mark.quick
def test_masks_keep_matches_out(matcher):
    first, second, homography = pair()
    left, top = np.zeros((2, 256, 320), np.uint8)
    left[:, :150], top[:170] = 255, 1
    matches = matcher.match(first, second, masks=(left, top))
    assert_right(matches, homography, count=100)
    assert matches.points0[:, 0].max() < 150 and matches.points1[:, 1].max() < 170
    assert len(matcher.match(first, second, masks=(0 * left, None))) == 0
    with pytest.raises(InputError, match="mask has shape"):
        matcher.match(first, second, masks=(left[::2], None))


@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_a_mounting_rotation_needs_no_search(rotation):
    first, second, homography = pair()
    turned = np.rot90(second, rotation // 90)  # anticlockwise, which the setting undoes
    height, width, to_turned = *second.shape, np.eye(3)
    for _ in range(rotation // 90):
        to_turned, width, height = np.array([[0, 1, 0], [-1, 0, width - 1], [0, 0, 1]]) @ to_turned, height, width
    matches = Matcher(engine="torch", rotation1=rotation).match(first, turned)
    assert matches.passes == 1
    assert_right(matches, to_turned @ homography)


@pytest.mark.compatibility
def test_a_scene_with_depth_gets_an_epipolar_model(matcher):
    scene, poses = Corner(), (pose(), pose((0, -0.1, 0), (0.5, 0, 0)))
    images = [scene.render(to_world) for to_world in poses]
    for cameras, model in (((None, None), Model.FUNDAMENTAL), ((CAMERA, CAMERA), Model.ESSENTIAL)):
        matches = matcher.match(*images, cameras=cameras)
        truth = matches.points0, scene.transfer(matches.points0, *poses)
        assert matches.model == model and matches.inliers.mean() > 0.9
        assert np.median(np.linalg.norm(truth[1] - matches.points1, axis=1)) < 0.3
        residuals = epipolar_errors(matches.matrix, *(map(CAMERA.rays, truth) if cameras[0] else truth))
        assert np.median(residuals) * (CAMERA.focal if cameras[0] else 1) < 0.2


def test_a_stream_encodes_each_frame_once_even_from_a_reused_buffer(matcher, monkeypatch):
    stages, run = [], matcher.engine.run
    monkeypatch.setattr(
        matcher.engine, "run", lambda stage, *inputs, keep=True: stages.append(stage) or run(stage, *inputs)
    )
    scene, buffers = texture((400, 300)), np.zeros((2, 256, 320), np.uint8)
    for step in range(3):
        buffers[:] = [scene[:256, 7 * k : 7 * k + 320] for k in (step, step + 1)]
        assert_right(matcher.match(*buffers), translation(-7, 0))
    assert stages.count("encode") == 4


def test_a_missing_device_is_named():
    with pytest.raises(SetupError, match="device cuda:99 was asked for"):
        Matcher(device="cuda:99")


def test_a_tight_budget_runs_one_iteration_and_one_pass(matcher):
    first, second, _ = pair()
    matcher.configure(iterations=6, latency_budget_ms=0.001)
    assert [matcher.match(first, second).iterations for _ in range(2)] == [1, 1]
    assert matcher.match(first, second[::-1, ::-1]).passes == 1
    matcher.configure(latency_budget_ms=10000)
    assert matcher.match(first, second).iterations == 6
