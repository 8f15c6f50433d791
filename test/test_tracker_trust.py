"""Streams on which a tracker could be wrong in silence. Its tracks must follow the scene, or end."""

import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest
from known import CAMERA, SIZE, Corner, panned, photo, pose, texture, walk

from coreMatch_ros import Camera, Effort, Status, Tracker, read_calibration
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.imaging.decode import read_image
from coreMatch_ros.imaging.grey import to_grey
from coreMatch_ros.io.sequences import read_sequence
from coreMatch_ros.tracking.motion import MotionModel
from coreMatch_ros.tracking.outlier_rejection import fit_static_scene

RIGHT = replace(CAMERA, from_rig=pose(position=(-0.1, 0, 0)))
PAN = np.array([-6, 0])  # of `panned`, in a step
FAINT_STEP = np.array([2.3, 1.1])


def noisy(image, rng, deviation=2):
    return np.clip(np.rint(image + rng.normal(0, deviation, image.shape)), 0, 255).astype(np.uint8)


def continued(before, after):
    _, old, new = np.intersect1d(before.ids, after.ids, return_indices=True)
    return before.points[old], after.points[new]


def step_errors(tracker, images, true_step=PAN):
    frames = [tracker.update(image, k / 20) for k, image in enumerate(images)]
    steps = np.concatenate([np.subtract(*continued(*pair)[::-1]) for pair in itertools.pairwise(frames)])
    return np.linalg.norm(steps - true_step, axis=1)


def test_tracks_at_rest_do_not_drift_through_keyframes_or_flicker(matcher):
    rng, scene, tracker = np.random.default_rng(0), texture(SIZE).copy(), Tracker(matcher)
    scene[:110] = 200  # with so few tracks, keyframes keep coming
    frames = [tracker.update(noisy(scene * (1 - 0.1 * (k % 2)), rng), k / 20) for k in range(41)]
    born, last = continued(frames[0], frames[-1])
    assert sum(tracks.keyframe for tracks in frames) > 5 and len(last) > 0.9 * len(frames[0]) > 40
    assert np.median(np.linalg.norm(last - born, axis=1)) < 0.1 and born[:, 1].min() > 90
    assert frames[0].sigma.min() > 0 and np.median(frames[-1].sigma) < 1.2 * np.median(frames[1].sigma)


@pytest.mark.parametrize("quality", [100, 60])
def test_a_dim_compressed_colour_camera_at_rest_keeps_its_tracks(matcher, quality):
    rng = np.random.default_rng(0)
    images = [cv2.cvtColor(noisy(20 + 0.25 * texture(SIZE), rng, 4), cv2.COLOR_BayerBG2GRAY) for _ in range(4)]
    images = [cv2.imdecode(cv2.imencode(".jpg", x, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 0) for x in images]
    errors = step_errors(Tracker(matcher), images, true_step=0)
    assert len(errors) > 250 and np.median(errors) < 0.5


def test_sigma_grows_with_each_new_anchor_and_bounds_the_error(matcher):
    tracker, turns = Tracker(matcher), [cv2.getRotationMatrix2D((160, 128), 3 * k, 1) for k in range(16)]
    images = [cv2.warpAffine(texture(SIZE), turn, SIZE, borderMode=cv2.BORDER_REFLECT) for turn in turns]
    frames = [tracker.update(image, k / 20) for k, image in enumerate(images)]
    born, last = continued(frames[0], frames[-1])
    sigma = frames[-1].sigma[frames[-1].ages == 16]
    errors = np.linalg.norm(transform(np.vstack([turns[-1], [0, 0, 1]]), born) - last, axis=1)
    assert len(last) > 50 and np.median(sigma) > 1.5 * np.median(frames[1].sigma) and (errors < 3 * sigma).mean() > 0.9


def sensor_pattern(rng, contrast):
    pattern = rng.normal(0, 2, (1, 320)) + rng.normal(0, 2, (256, 320))
    scenes = (cv2.GaussianBlur(panned(k) * contrast / 50, (0, 0), 2) for k in range(5))
    return [(8000 + scene + pattern + rng.normal(0, 2, scene.shape)).astype(np.uint16) for scene in scenes]


def ghost(rng, strength):
    return [noisy(0.5 * panned(k) + 0.5 * strength * texture(SIZE, 7), rng) for k in range(5)]


def dots(rng, brightness):
    lit = cv2.GaussianBlur((rng.random((256, 320)) < 0.012) * 4.0 * brightness, (0, 0), 0.8)
    return [noisy(0.25 * panned(k) + lit, rng, 1) for k in range(5)]


def hot_pixels(rng, contrast):
    hot = (rng.random((256, 320)) < 0.002) * rng.uniform(20, 120, (256, 320))
    return [noisy(panned(k) * contrast / 50 + hot, rng) for k in range(5)]


def bonnet(rng, rows):
    return [noisy(np.vstack([panned(k)[:-rows], texture(SIZE, 7)[-rows:]]), rng) for k in range(5)]


@pytest.mark.parametrize(
    ("fault", "strength", "least_steps"),
    [
        (sensor_pattern, 3.0, 0),
        (sensor_pattern, 10.0, 0),
        (sensor_pattern, 50.0, 200),
        (ghost, 1, 0),
        (ghost, 0.1, 300),
        (dots, 120, 0),
        (hot_pixels, 8.0, 200),
        (bonnet, 70, 250),
    ],
)
def test_what_is_fixed_to_the_camera_is_not_taken_for_scenery(matcher, fault, strength, least_steps):
    errors = step_errors(Tracker(matcher, CAMERA), fault(np.random.default_rng(0), strength))
    assert (errors > 1).sum() <= 0.05 * len(errors) and len(errors) >= least_steps


@pytest.mark.parametrize(("rate", "goes_on"), [(0.08, True), (0.6, False)])
def test_a_gyro_tells_a_view_that_turns_with_the_camera_from_its_own_bias(matcher, rate, goes_on):
    rng, tracker = np.random.default_rng(0), Tracker(matcher, replace(CAMERA, from_imu=np.eye(4)))
    for stamp in np.arange(0, 0.2, 0.005):
        tracker.add_gyro(stamp, (0, rate, 0))
    steps = len(step_errors(tracker, [noisy(texture(SIZE), rng) for _ in range(3)]))
    assert steps > 200 if goes_on else steps == 0


@pytest.mark.quick
@pytest.mark.parametrize("scale", [0.5, 1, 2])
@pytest.mark.parametrize("resting", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_moving_third_of_the_view_does_not_bend_the_geometry(scale, resting, seed):
    rng, camera = np.random.default_rng(seed), Camera(np.diag([scale, scale, 1]) @ CAMERA.matrix)
    pixels = rng.uniform(0, SIZE, (150, 2))
    pixels[:30, 0] /= 3  # it is rich in corners
    on_mover, pixels = pixels[:, 0] < SIZE[0] / 3, scale * pixels
    world = np.column_stack([camera.rays(pixels), np.ones(150)]) * (4 + np.sin(pixels[:, 1:] / (40 * scale)))
    places = []
    for k, to_world in enumerate(walk(9, 0 if resting else 0.6)):
        seen = (world - to_world[:3, 3]) @ to_world[:3, :3]
        places.append(camera.project(seen[:, :2] / seen[:, 2:]) + rng.normal(0, 0.08, (150, 2)))
        places[-1][on_mover] = pixels[on_mover] + k * scale * np.array([2, 2])
    seen = on_mover | (places[-1][:, 0] > places[-1][on_mover, 0].max())  # it hides what passes behind it
    kept = fit_static_scene(np.stack(places[-2::-1], 1)[seen], places[-1][seen], camera, 1.0)[0]
    assert kept[~on_mover[seen]].mean() > 0.95 and kept[on_mover[seen]].mean() < 0.1


@pytest.mark.parametrize(("deviation", "size"), [(3, SIZE), (12, SIZE), (8, (160, 120)), (20, (800, 600))])
def test_noisy_darkness_seeds_nothing_and_runs_no_network(matcher, deviation, size):
    rng, tracker = np.random.default_rng(0), Tracker(matcher)
    assert len(tracker.update(texture(size), 0.0)) > 50
    for k in (1, 2):
        tracks = tracker.update(noisy(np.full(size[::-1], 30), rng, deviation), k / 20)
        assert (len(tracks), tracks.passes, tracks.status) == (0, 0, Status.NO_OVERLAP)


def test_plain_parts_get_no_tracks_while_corners_suffice(matcher):
    scene = texture(SIZE).astype(float)
    scene[128:] = 128 + (scene[128:] - 128) / 14
    assert Tracker(matcher, max_tracks=40).update(scene.astype(np.uint8), 0.0).points[:, 1].max() < 132


def test_a_live_tracker_does_not_search_for_longer_than_a_few_frames(matcher):
    passes = {}
    for live in (False, True):
        tracker = Tracker(matcher, live=live)
        tracker.update(photo("astronaut"), 0.0)
        passes[live] = tracker.update(photo("astronaut")[::-1, ::-1], 1e-6).passes  # no search fits three such frames
    assert passes[True] == 1 < passes[False]


def test_tracks_resume_after_a_long_freeze_but_not_after_a_gap(matcher):
    tracker = Tracker(matcher)
    first = tracker.update(panned(0), 0.0)
    for stamp in np.arange(0.1, 3, 0.1):
        tracker.hold(stamp)
    resumed = tracker.update(panned(1), 3.0)
    before, after = continued(first, resumed)
    assert not resumed.restart and len(after) > 100 and np.abs(np.median(after - before, axis=0) - PAN).max() < 0.1
    tracker.hold(5.0)
    assert tracker.update(panned(2), 5.1).restart


@pytest.mark.parametrize("stage", ["make_planes", "measure_tracks", "score_pairs", "condition"])
def test_an_error_within_a_frame_loses_no_track(matcher, monkeypatch, stage):
    tracker, run = Tracker(matcher, CAMERA, RIGHT), matcher.engine.run
    tracker.warm_up(SIZE, SIZE)
    first = tracker.update(panned(0), 0.0)

    def failing(name, *inputs, keep=True):
        if name == stage:
            raise MemoryError
        return run(name, *inputs)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(matcher.engine, "run", failing)
        tracker.update(panned(2), 0.05, panned(3))
    tracks = tracker.update(panned(1), 0.1, panned(2))
    before, after = continued(first, tracks)
    assert len(after) > 100 and np.abs(after - before - PAN).max() < 1 and tracks.second.found.mean() > 0.8


def test_a_changed_calibration_restarts_and_an_equal_or_a_first_one_does_not(matcher):
    tracker, restarts = Tracker(matcher), []
    for k, camera in enumerate([None, CAMERA, replace(CAMERA), replace(CAMERA, distortion=[0.1, 0, 0, 0])]):
        tracker.cameras[0] = camera
        tracks = tracker.update(panned(k), k / 20)
        restarts.append((tracks.restart, tracks.ages.max()))
    assert restarts == [(False, 1), (False, 2), (False, 3), (True, 1)]


@pytest.mark.parametrize("size1", [SIZE, (400, 200)])
def test_a_second_camera_that_joins_ends_no_track(matcher, size1):
    tracker = Tracker(matcher)
    first = tracker.update(panned(0), 0.0)
    tracks = tracker.update(panned(1), 0.05, cv2.resize(panned(2), size1))
    before, after = continued(first, tracks)
    assert not tracks.restart and len(after) > 100 and np.median(np.abs(after - before - PAN)) < 0.1


def test_a_restart_forgets_the_last_streams_range(matcher):
    tracker, image = Tracker(matcher), panned(0).astype(np.uint16)
    tracker.update(200 * image, 5.0)
    np.testing.assert_array_equal(tracker.update(image, 1.0).points, Tracker(matcher).update(image, 1.0).points)


def test_masked_pixels_do_not_set_the_stretch(matcher):
    mask = np.arange(264)[:, None] < np.full(320, 256)
    images = [np.pad(29300 + 3 * panned(k).astype(np.uint16), ((0, 8), (0, 0))) for k in range(3)]
    assert np.ptp(to_grey(images[0], mask)[:256]) == 255
    errors = step_errors(Tracker(matcher, mask=mask), images)
    assert len(errors) > 200 and np.median(errors) < 0.2


@pytest.mark.parametrize("whole_wall", [False, True])
def test_tiles_give_no_wrong_disparity(matcher, whole_wall):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:256, :400]
    wall = cv2.GaussianBlur(np.where((x % 28 < 3) | (y % 28 < 3), 60.0, 190.0), (0, 0), 0.8)
    scene, tracker = np.where(whole_wall | (y > 128), wall, texture((400, 256))), Tracker(matcher, CAMERA, RIGHT)
    for k in range(2):
        tracks = tracker.update(noisy(scene[:, k:][:, :320], rng), k / 20, noisy(scene[:, 36 + k :][:, :320], rng))
        disparities = (tracks.points - tracks.second.points)[tracks.second.found]
        assert len(tracks) > 60 and (np.abs(disparities - (36, 0)) < 1).all() and (whole_wall or len(disparities) > 30)


@pytest.mark.parametrize(("width", "height", "direction"), [(32, 14, (1, 0)), (20, 9, (0.8, 0.6))])
def test_tracks_do_not_slip_by_a_brick_as_the_camera_speeds_up(matcher, width, height, direction):
    y, x = np.mgrid[:400, :500]
    joints = ((x + width // 2 * (y // height % 2)) % width < 2) | (y % height < 2)
    wall, rng = cv2.GaussianBlur(np.where(joints, 200.0, 90.0), (0, 0), 0.8), np.random.default_rng(0)
    places, tracker = np.arange(11)[:, None] ** 2 / 2 * direction, Tracker(matcher)
    images = [noisy(cv2.warpAffine(wall, np.column_stack([np.eye(2), -place]), SIZE), rng) for place in places]
    frames = [tracker.update(image, k / 20) for k, image in enumerate(images)]
    for pair, step in zip(itertools.pairwise(frames), np.diff(places, axis=0), strict=True):
        before, after = continued(*pair)
        assert len(after) > 50 and np.abs(before - after - step).max() < 1.5


def test_pairs_that_a_wrong_rig_refuses_are_kept_unchecked(matcher):
    scene, beside = Corner(), pose(position=(0.1, 0, 0))
    tracker = Tracker(matcher, RIGHT, CAMERA)  # swapped
    for k, to_world in enumerate(walk(2)):
        tracks = tracker.update(scene.render(to_world), k / 20, scene.render(to_world @ beside))
        errors = np.linalg.norm(
            scene.transfer(tracks.points, to_world, to_world @ beside) - tracks.second.unchecked, axis=1
        )
        assert not tracks.second.found.any() and (errors < 0.5).mean() > 0.7


def test_a_real_gyro_with_an_unknown_bias_improves_the_prior(matcher, data):
    sequence = read_sequence(data / "euroc_mh01").every(2)
    camera = read_calibration(data / "euroc_mh01/camchain-imucam.yaml")[0]
    tracker, models = Tracker(matcher, camera), {"gyro": MotionModel(), "none": MotionModel()}
    for nanoseconds, *rates in np.loadtxt(data / "euroc_mh01/imu.csv", delimiter=",")[:, :4]:
        tracker.add_gyro(nanoseconds / 1e9, rates)
        models["gyro"].gyro.add(nanoseconds / 1e9, rates)
    stamps, misses = sequence.stamps[60:85], {name: [] for name in models}
    frames = [tracker.update(read_image(files[0]), t) for files, t in zip(sequence.files[60:], stamps, strict=False)]
    for interval, pair in zip(itertools.pairwise(stamps), itertools.pairwise(frames), strict=True):
        before, after = continued(*pair)
        assert len(after) > 80 and pair[1].effort < Effort.RECOVERY
        for name, model in models.items():
            model.advance(camera, *interval)
            misses[name].append(np.median(np.linalg.norm(model.predict(before) - after, axis=1)))
            model.learn(before, after)
    assert np.mean(misses["gyro"][1:]) < 0.7 * np.mean(misses["none"][1:])


def render_faint_wall(frame_index, rng):
    """A few corners on a surface whose shading is about as weak as the noise, moving by FAINT_STEP."""
    wall = cv2.GaussianBlur(texture((500, 400), 3).astype(np.float32), (0, 0), 4) / 7 + 100
    wall[:110] = texture((500, 400), 4)[:110]
    shift = np.column_stack([np.eye(2), FAINT_STEP * frame_index + 20])
    return noisy(cv2.warpAffine(wall, shift, SIZE, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP), rng, 1.5)


@pytest.mark.parametrize("light_first", [True, False])
def test_tracks_on_a_faint_surface_do_not_drift(matcher, light_first):
    rng, tracker = np.random.default_rng(0), Tracker(matcher, light_first=light_first)
    frames = [tracker.update(render_faint_wall(index, rng), index / 30) for index in range(16)]
    first, last = continued(frames[0], frames[-1])
    errors = np.linalg.norm(last + 15 * FAINT_STEP - first, axis=1)
    assert (first[:, 1] > 110).sum() > 15
    assert (errors > 2).mean() < 0.03
    assert (errors < 3 * frames[-1].sigma[frames[-1].ages == 16]).mean() > 0.97
    assert {tracks.effort for tracks in frames[2:]} == {Effort.LIGHT if light_first else Effort.PRIOR}
