import itertools

import cv2
import numpy as np
import pytest
from known import CAMERA, SIZE, Corner, photo, pose, texture, walk

from coreMatch_ros import Camera, Effort, InputError, Status, Tracker
from coreMatch_ros.geometry.consistency import consistent, fits_rig
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.network.stages import IMAGE_STAGES
from coreMatch_ros.tracking.feature_detection import find_uncrowded
from coreMatch_ros.tracking.motion import Gyro
from coreMatch_ros.tracking.result import effort_shares

RIGHT_TO_LEFT = pose(position=(0.2, 0, 0))
RIGHT = Camera(CAMERA.matrix, size=SIZE, from_rig=np.linalg.inv(RIGHT_TO_LEFT))
MOUNTING = pose((0.3, -1.1, 0.5))
WITH_IMU = Camera(CAMERA.matrix, size=SIZE, from_imu=MOUNTING, imu_time_shift=0.2)


def drift(scene, poses, frames):
    """Each last track's distance from where its first sighting truly went."""
    born = {}
    for to_world, tracks in zip(poses, frames, strict=True):
        for track, point in zip(tracks.ids, tracks.points, strict=True):
            born.setdefault(track, (point, to_world))
    truth = [scene.transfer(born[track][0][None], born[track][1], poses[-1])[0] for track in frames[-1].ids]
    return np.linalg.norm(truth - frames[-1].points, axis=1)


def stages_of(matcher, monkeypatch):
    stages, run = [], matcher.engine.run
    monkeypatch.setattr(
        matcher.engine, "run", lambda stage, *inputs, keep=True: stages.append(stage) or run(stage, *inputs)
    )
    return stages


@pytest.mark.quick
@pytest.mark.parametrize("speed", [0.5, 2])
def test_tracks_follow_their_points_and_ids_never_return(matcher, speed):
    scene, poses, tracker = Corner(), walk(12, speed), Tracker(matcher, CAMERA, max_tracks=80)
    frames = [tracker.update(scene.render(to_world), k / 20) for k, to_world in enumerate(poses)]
    lasting = frames[-1].ages == 12
    assert lasting.sum() >= 25 and len(frames[-1]) >= 70
    assert np.median(drift(scene, poses, frames)[lasting]) < 0.4 and drift(scene, poses, frames).max() < 3
    for before, after in itertools.pairwise(frames):
        assert np.all(after.ids[after.ages == 1] > before.ids.max()) and set(after.ids[after.ages > 1]) <= set(
            before.ids
        )
        _, old, new = np.intersect1d(before.ids, after.ids, return_indices=True)
        np.testing.assert_allclose(after.velocities[new], (after.rays[new] - before.rays[old]) * 20, atol=1e-4)
        assert not after.velocities[after.ages == 1].any() and not after.restart
    assert find_uncrowded(frames[0].points, 19.9).all()
    np.testing.assert_allclose(CAMERA.project(frames[-1].rays), frames[-1].points, atol=1e-3)


@pytest.mark.quick
def test_easy_stereo_frames_run_no_coarse_stage_and_a_jump_brings_the_network_back(matcher, monkeypatch):
    scene, tracker, poses = Corner(), Tracker(matcher, CAMERA, RIGHT), [*walk(4), pose((0, -0.35, 0.3))]

    def update(k):
        return tracker.update(scene.render(poses[k]), k / 20, scene.render(poses[k] @ RIGHT_TO_LEFT))

    frames = [update(0)]
    stages = stages_of(matcher, monkeypatch)
    frames += [update(k) for k in (1, 2, 3)]
    assert set(stages) <= set(IMAGE_STAGES)
    assert frames[-1].second.found.mean() > 0.7
    assert {(tracks.effort, tracks.passes, tracks.iterations) for tracks in frames[1:]} == {(Effort.LIGHT, 0, 0)}
    frames.append(jumped := update(4))
    assert (jumped.effort, jumped.iterations) == (Effort.GLOBAL, 2) and (jumped.ages > 1).sum() > 40
    assert np.median(drift(scene, poses, frames)[jumped.ages > 1]) < 0.4
    assert effort_shares(frames) == "light 60.0%, global 40.0%"


@pytest.mark.parametrize(("growth", "light"), [(1.01, True), (1.04, False)])
def test_a_view_that_keeps_growing_fast_gets_the_network(matcher, growth, light):
    tracker, zooms = Tracker(matcher), [cv2.getRotationMatrix2D((160, 128), 0, growth**k) for k in range(4)]
    first, *others = (tracker.update(cv2.warpAffine(texture(SIZE), x, SIZE), k / 10) for k, x in enumerate(zooms))
    assert [tracks.effort == Effort.LIGHT for tracks in others] == [light] * 3
    _, born, last = np.intersect1d(first.ids, others[-1].ids, return_indices=True)
    misses = transform(np.vstack([zooms[-1], [0, 0, 1]]), first.points[born]) - others[-1].points[last]
    assert len(born) > 70 and np.median(np.linalg.norm(misses, axis=1)) < 0.2


def test_a_good_prior_skips_the_transformer_and_a_jump_brings_it_back(matcher, monkeypatch):
    scene, tracker = Corner(), Tracker(matcher, light_first=False)
    poses = [*walk(6, 0.5), pose((0, -0.3, 0))]
    frames = [tracker.update(scene.render(to_world), k / 20) for k, to_world in enumerate(poses[:4])]
    stages = stages_of(matcher, monkeypatch)
    frames += [tracker.update(scene.render(poses[k]), k / 20) for k in (4, 5)]
    assert stages.count("encode") == 2 and "condition" not in stages and frames[-1].rays is None
    frames.append(tracker.update(scene.render(poses[6]), 6 / 20))
    old = frames[-1].ages > 1
    assert "condition" in stages and old.sum() > 50 and np.median(drift(scene, poses, frames)[old]) < 0.4


@pytest.mark.compatibility
def test_a_gyro_gives_the_prior_for_jerky_turns(matcher, monkeypatch):
    """The readings are synthetic: they are derived from the poses."""
    scene, tracker = Corner(), Tracker(matcher, WITH_IMU, light_first=False)
    turns = np.array([[0, 0.06, 0], [0.04, -0.07, 0.02], [-0.06, 0.05, -0.04], [0.02, -0.06, 0.05], [0.05, 0.04, 0]])
    poses = [pose()]
    for index, turn in enumerate(turns):
        poses.append(poses[-1] @ pose(turn))
        for moment in np.arange(0.0005, 0.05, 0.001):
            tracker.add_gyro(0.2 + index / 20 + moment, MOUNTING[:3, :3].T @ turn * 20)
    frames = [tracker.update(scene.render(poses[k]), k / 20) for k in range(2)]
    stages = stages_of(matcher, monkeypatch)
    frames += [tracker.update(scene.render(poses[k]), k / 20) for k in range(2, 6)]
    lasting = frames[-1].ages == 6
    assert "condition" not in stages and lasting.sum() > 80 and np.median(drift(scene, poses, frames)[lasting]) < 0.4


def test_a_gyro_with_a_hole_gives_no_rotation():
    gyro = Gyro()
    for stamp in (*np.arange(0.2, 0.3, 0.005), *np.arange(0.5, 0.6, 0.005)):
        gyro.add(stamp, (0, 0, 1))
    assert np.linalg.norm(cv2.Rodrigues(gyro.rotation(WITH_IMU, 0.01, 0.08))[0]) == pytest.approx(0.07)
    assert gyro.rotation(WITH_IMU, 0.05, 0.35) is None and gyro.rotation(CAMERA, 0.21, 0.28) is None


@pytest.mark.quick
@pytest.mark.parametrize("thermal", [False, True])
def test_tracks_are_found_in_the_second_camera(matcher, thermal):
    scene, tracker = Corner(), Tracker(matcher, CAMERA, RIGHT)
    for k, to_world in enumerate(walk(4)):
        second = scene.render(to_world @ RIGHT_TO_LEFT)
        second = 8300 - second.astype(np.uint16) if thermal else second
        tracks = tracker.update(scene.render(to_world), k / 20, second)
        found = tracks.second.found
        truth = scene.transfer(tracks.points[found], to_world, to_world @ RIGHT_TO_LEFT)
        assert found.mean() > 0.7 and np.median(np.linalg.norm(truth - tracks.second.points[found], axis=1)) < 0.5
        assert not tracks.second.points[~found].any() and not tracks.second.rays[~found].any()
    alone = tracker.update(scene.render(walk(5)[-1]), 0.2)
    assert alone.second is None and not alone.restart and (alone.ages == 5).sum() > 50


def test_the_calibration_rejects_stereo_pairs_off_the_line_or_behind_the_cameras():
    left = np.array([[100.0, 100]] * 4)
    right = left + np.array([[-20, 0], [0.3, 0], [-20, 3], [20, 0]])
    assert fits_rig(left, right, (CAMERA, RIGHT), 1.0).tolist() == [True, True, False, False]


@pytest.mark.parametrize("camera", [CAMERA, None])
@pytest.mark.parametrize("motion", ["still", "rotation", "plane", "depth"])
@pytest.mark.parametrize("seed", range(3))
def test_outliers_are_rejected_under_every_kind_of_motion(camera, motion, seed):
    rng = np.random.default_rng(seed)
    pixels = rng.uniform(0, SIZE, (150, 2))
    moved = pose(np.array([0.02, 0.05, 0.03]) * (motion != "still"), (0.4 * (motion in ("plane", "depth")), 0, 0))
    depths = rng.uniform(2, 8, (150, 1)) if motion == "depth" else 4
    seen = (np.column_stack([CAMERA.rays(pixels), np.ones(150)]) * depths - moved[:3, 3]) @ moved[:3, :3]
    targets = CAMERA.project(seen[:, :2] / seen[:, 2:]) + rng.normal(0, 0.15, (150, 2))
    angles = rng.uniform(0.5, 2.6, 12) * rng.choice([-1, 1], 12)  # across the epipolar lines
    targets[:12] += rng.uniform(10, 30, (12, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    kept = consistent(pixels, targets, (camera, camera), 1.0)
    assert not kept[:12].any() and kept[12:].mean() > 0.97


@pytest.mark.parametrize(("stamp", "shape"), [(0.0, (256, 320)), (7.0, (256, 320)), (5.1, (240, 320))])
def test_a_jump_in_time_or_size_restarts_with_new_ids(matcher, stamp, shape):
    image, tracker = texture(SIZE), Tracker(matcher)
    first = tracker.update(image, 5.0)
    second = tracker.update(image[: shape[0]], stamp)
    assert second.restart and not first.restart and second.ids.min() > first.ids.max()
    third = tracker.update(image[: shape[0]], stamp + 0.1)
    assert not third.restart and (third.ages == 2).mean() > 0.95


def test_bad_input_loses_no_track(matcher):
    image, tracker = texture(SIZE), Tracker(matcher, CAMERA)
    first = tracker.update(image, 1.0)
    for arguments, cause in (
        ((image, 1.0), "differ"),
        ((image, np.nan), "finite"),
        ((image[:200], 1.1), "calibration is for"),
    ):
        with pytest.raises(InputError, match=cause):
            tracker.update(*arguments)
    assert np.isin(first.ids, tracker.update(image, 1.1).ids).mean() > 0.95


def test_blank_and_unrelated_frames_end_the_tracks_and_tracking_resumes(matcher):
    tracker, dark = Tracker(matcher), np.random.default_rng(0).normal(20, 2, (256, 320)).astype(np.uint8)
    images = [texture(SIZE), 0 * dark, dark, texture(SIZE), texture(SIZE, 3), texture(SIZE, 3)]
    frames = [tracker.update(image, k / 10) for k, image in enumerate(images)]
    assert [len(tracks) > 0 for tracks in frames] == [True, False, False, True, True, True]
    assert [int(tracks.ages.max(initial=0)) for tracks in frames] == [1, 0, 0, 1, 1, 2]
    assert [tracks.status for tracks in frames[1:]] == [Status.NO_OVERLAP] * 2 + [
        Status.OK,
        Status.NO_OVERLAP,
        Status.OK,
    ]


@pytest.mark.compatibility
def test_tracks_recover_from_a_half_turn(matcher):
    image, tracker = photo("astronaut"), Tracker(matcher)
    first, second = tracker.update(image, 0.0), tracker.update(image[::-1, ::-1], 0.1)
    _, old, new = np.intersect1d(first.ids, second.ids, return_indices=True)
    assert len(old) > 80 and second.passes > 2 and second.effort == Effort.RECOVERY
    assert isinstance(second.keyframe, bool)  # a message refuses NumPy's bool
    assert np.median(np.linalg.norm(511 - first.points[old] - second.points[new], axis=1)) < 0.6


def test_masks_keep_tracks_out_and_faint_parts_get_seeds_too(matcher):
    scene = texture((400, 256)).astype(float)
    scene[128:] = 128 + (scene[128:] - 128) / 14  # too faint for a corner beside the upper half's
    mask = np.zeros((256, 320), np.uint8)
    mask[:, 100:] = 1
    tracker = Tracker(matcher, mask=mask)
    for step in range(3):
        tracks = tracker.update(scene[:, 10 * step : 10 * step + 320].astype(np.uint8), step / 10)
        assert tracks.points[:, 0].min() >= 99.5
    assert ((tracks.points[:, 1] > 140) & (tracks.ages == 3)).sum() >= 10


def test_a_mask_for_one_frame_ends_its_tracks_and_holds_no_longer(matcher):
    fixed, person = np.ones((2, SIZE[1], SIZE[0]), bool)
    fixed[:40], person[:, 100:200] = False, False
    tracker, image = Tracker(matcher, mask=fixed), texture(SIZE)
    first, masked = (
        tracker.update(image, 0.0),
        tracker.update(image, 0.05, image // 2, mask=person, mask1=person[:, ::-1]),
    )
    behind = np.abs(first.points[:, 0] - 149.5) < 50
    went_on = np.isin(first.ids, masked.ids)
    assert behind.sum() > 10 and not went_on[behind].any() and went_on[~behind].mean() > 0.9
    assert np.abs(masked.points[:, 0] - 149.5).min() > 50 and masked.points[:, 1].min() > 39
    assert np.abs(masked.second.points[masked.second.found, 0] - 169.5).min() > 50
    with pytest.raises(InputError, match="the mask has shape"):
        tracker.update(image, 0.1, mask=person[1:])
    later = [tracker.update(image, k / 20) for k in range(2, 8)][-1]
    assert (np.abs(later.points[:, 0] - 149.5) < 50).sum() > 10 and np.isin(masked.ids, later.ids).mean() > 0.9


@pytest.mark.compatibility
def test_a_fisheye_gives_no_track_without_a_ray(matcher):
    fisheye = Camera(np.array([[100, 0, 160], [0, 100, 128], [0, 0, 1]]), np.zeros(4), "equidistant")
    tracks = Tracker(matcher, fisheye).update(texture(SIZE), 0.0)
    assert len(tracks) > 80 and np.isfinite(tracks.rays).all()
    angles = np.linalg.norm(transform(np.linalg.inv(fisheye.matrix), tracks.points), axis=1)
    np.testing.assert_allclose(np.arctan(np.linalg.norm(tracks.rays, axis=1)), angles, atol=1e-4)


def test_the_budget_chooses_the_iterations_and_max_tracks_changes_live(matcher):
    tracker, scene, chosen = Tracker(matcher, light_first=False), Corner(), []
    for k, budget in enumerate((0, 0, 0.001, 10000)):
        matcher.configure(iterations=4, latency_budget_ms=budget)
        chosen.append(tracker.update(scene.render(walk(4)[k]), k / 20).iterations)
    assert chosen[1:] == [4, 1, 4]
    tracker.configure(max_tracks=30)
    assert len(tracker.update(scene.render(walk(5)[4]), 0.2)) == 30
