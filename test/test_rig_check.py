"""A stated rig is compared with the true one, whose pairs are known exactly."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known import CAMERA, Corner, pose, run_command, walk

from coreMatch_ros import Camera, read_calibration
from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.geometry.camera import relative_pose
from coreMatch_ros.geometry.rig_check import FINDINGS, RigCheck
from coreMatch_ros.geometry.rig_faults import Fault, examine
from coreMatch_ros.imaging.decode import read_image
from coreMatch_ros.pipeline.frames import Decoded, Frame, Job
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.pipeline.rig import RigWatch
from coreMatch_ros.pipeline.statistics import Statistics

LEFT = Camera(np.array([[450, 0, 370], [0, 450, 245], [0, 0, 1]]), [-0.2, 0.05, 0, 0], from_rig=np.eye(4))
RIGHT = Camera(np.array([[455, 0, 382], [0, 454, 236], [0, 0, 1]]), [-0.21, 0.05, 0, 0])
TRUE = pose((0.012, -0.004, 0.003), (-0.12, 0.001, 0.002))  # from camera 0 to camera 1
PARALLEL = pose(position=(-0.12, 0, 0))
TOLERANCE = 2**0.5 / 450
SCENES = {"room": (1.5, 8), "wall": (3, 3), "far": (200, 900), "close": (0.5, 1)}  # nearest and farthest depth
seeds = st.integers(0, 10**6)


def rig(stated, right=RIGHT):
    return LEFT, replace(right, from_rig=stated)


def pairs(rng, true=TRUE, scene="room", right=RIGHT, noise=0.2, wrong=0.15):
    rays = rng.uniform((-0.7, -0.45), (0.7, 0.45), (150, 2))
    moved = np.column_stack([rays, np.ones(150)]) * rng.uniform(*SCENES[scene], (150, 1)) @ true[:3, :3].T + true[:3, 3]
    points1 = right.project(moved[:, :2] / moved[:, 2:]) + rng.normal(0, noise, (150, 2))
    return LEFT.project(rays), points1 + (rng.random((150, 1)) < wrong) * rng.normal(0, 15, (150, 2))


def verdict(frames, cameras):
    check = RigCheck()
    for stamp, points in enumerate(frames):
        check.add(stamp, examine(*points, cameras, TOLERANCE))
    return check.verdict


def stream(seed, **options):
    rng = np.random.default_rng(seed)
    return [pairs(rng, **options) for _ in range(FINDINGS)]


@given(seeds, st.sampled_from(list(SCENES)), st.floats(0, 0.5))
def test_a_right_rig_raises_no_alarm(seed, scene, noise):
    assert verdict(stream(seed, scene=scene, noise=noise), rig(TRUE)).fault is None


@given(seeds, st.sampled_from(["room", "wall"]), st.integers(0, 2), st.sampled_from([-0.3, 0.3, 1, -4]))
def test_a_turn_about_any_axis_is_measured(seed, scene, axis, degrees):
    turn = degrees * np.eye(3)[axis]
    found = verdict(stream(seed, scene=scene), rig(pose(np.radians(turn)) @ TRUE))
    assert found.fault is Fault.TURNED and np.abs(found.turn + turn).max() < 0.08
    assert ("pitch", "yaw", "roll")[axis] in str(found) and f"{found.degrees:.2f}°" in str(found)


@pytest.mark.quick
@settings(max_examples=9)
@given(seeds, st.sampled_from(["room", "wall", "close"]))
def test_each_slip_is_named(seed, scene):
    frames = stream(seed, scene=scene)
    swapped = verdict([points[::-1] for points in frames], rig(TRUE))
    assert swapped.fault is Fault.SWAPPED and swapped.baseline_degrees > 175 and swapped.fitting_true > 100
    assert verdict(frames, rig(np.linalg.inv(TRUE))).fault is Fault.INVERTED
    assert verdict(frames, rig(pose(position=-2 * TRUE[:3, 3]) @ TRUE)).fault is Fault.OTHER_SIDE
    rectified = stream(seed, scene=scene, true=PARALLEL, right=LEFT)
    assert verdict([points[::-1] for points in rectified], rig(PARALLEL, LEFT)).fault is Fault.REVERSED


def test_inverted_poses_to_the_imu_and_another_rigs_pose_are_named():
    from_imu = pose((0.1, 0, 1.5), (0.02, 0.06, 0))
    inverted = [np.linalg.inv(x) for x in (from_imu, TRUE @ from_imu)]
    cameras = tuple(replace(x, from_rig=None, from_imu=y) for x, y in zip((LEFT, RIGHT), inverted, strict=True))
    assert verdict(stream(0), cameras).fault is Fault.IMU_INVERTED
    other = verdict(stream(0), rig(pose(position=(0, 0.12, 0))))
    assert other.fault is Fault.MOVED and other.baseline_degrees == pytest.approx(90, abs=5)


def test_pairs_that_are_few_or_at_random_give_no_verdict():
    assert verdict(stream(0, wrong=1), rig(TRUE)) is None
    assert verdict([(a[:10], b[:10]) for b, a in stream(0)], rig(TRUE)) is None
    assert verdict([(np.zeros((0, 2)),) * 2] * FINDINGS, rig(TRUE)) is None


@pytest.mark.parametrize("line", [(0, 0), (1, 0), (1, 1)])
@pytest.mark.parametrize("shift", [(0, 0), (30, 0), (0, 50), (1e9, np.nan)])
def test_pairs_on_one_point_or_line_raise_no_exception(line, shift):
    points = 200 + np.arange(100.0)[:, None] * line
    found = examine(points, points + shift, rig(TRUE), TOLERANCE)
    assert found is None or np.isfinite([found.degrees, found.baseline_degrees]).all()


def test_a_knock_is_named_and_its_mending_too_but_not_a_passing_or_changing_turn():
    rng = np.random.default_rng(0)

    def pitched(*degrees):
        return verdict([pairs(rng, pose(np.radians([x, 0, 0])) @ TRUE) for x in [0] * 5 + list(degrees)], rig(TRUE))

    assert pitched(*[0.5] * 5).fault is Fault.TURNED
    assert pitched(*[0.5] * 5, *[0] * 5).fault is None
    assert pitched(2, 2, 2).fault is None
    assert pitched(0.6, -0.5, 0.4, 1.2, 0.3, -0.7).fault is None  # as cameras that fire apart show while they shake


@pytest.mark.parametrize(("tiled", "fault"), [(False, "reversed"), (True, "not checked yet")])
def test_pairs_that_are_one_tile_off_do_not_blame_the_rig(tiled, fault):
    rng, watch = np.random.default_rng(0), RigWatch(Statistics())
    image = np.tile(rng.integers(0, 255, (32, 32), np.uint8), (8, 10)) if tiled else Corner().render(np.eye(4))
    watch.cameras([CAMERA, replace(CAMERA, from_rig=PARALLEL)])
    for second in range(FINDINGS):
        points = rng.uniform(20, 230, (100, 2))
        inputs = [Decoded(Frame(None, second * 10**9), image, False)] * 2
        watch.see(inputs, points, np.add(points, (32 - 10, 0)), PipelineSettings())
    assert str(watch) == fault


def rendered(true, count):
    return [[Corner().render(at @ offset) for offset in (np.eye(4), np.linalg.inv(true))] for at in walk(count, 0.5)]


def process(pipeline, frames, period):
    jobs = (Job(tuple(Frame(x, round(k * period * 1e9)) for x in images), 0) for k, images in enumerate(frames, 1))
    return [pipeline.process(job).output for job in jobs]


def make_pipeline(mode, cameras, errors):
    settings = PipelineSettings(mode=mode, engine="torch", warm_up_width=320, warm_up_height=256)
    return Pipeline(settings, Statistics(on_error=errors.append), list(cameras))


@pytest.mark.parametrize("mode", ["stereo_track", "pair"])
def test_the_pipeline_names_a_pitch_within_a_second_and_a_new_calibration_ends_the_error(mode):
    errors, true = [], pose(position=(-0.2, 0, 0))
    pipeline = make_pipeline(mode, [CAMERA, replace(CAMERA, from_rig=pose(np.radians([0.3, 0, 0])) @ true)], errors)
    frames = rendered(true, 10)
    process(pipeline, frames[:5], 0.2)
    assert len(errors) == 1 and "pitch" in errors[0] and pipeline.rig.verdict.degrees == pytest.approx(0.3, abs=0.04)
    pipeline.inputs[1].calibration = replace(CAMERA, from_rig=true)
    process(pipeline, frames[5:], 0.2)
    assert len(errors) == 1 and str(pipeline.rig) == "as stated" and "rig" not in pipeline.statistics.problems()


@pytest.mark.parametrize("side", [-0.2, 0.2])
def test_a_positive_tx_works_whichever_side_camera_1_is_on(side):
    errors, unsure = [], replace(CAMERA, from_rig=pose(position=(0.2, 0, 0)), side_known=False)
    pipeline = make_pipeline("stereo_track", [CAMERA, unsure], errors)
    results = process(pipeline, rendered(pose(position=(side, 0, 0)), 7), 0.2)
    assert all(tracks.second.found.mean() > 0.7 for tracks in results[1:])
    assert not errors and str(pipeline.rig) == "as stated"


@pytest.mark.parametrize(("order", "status", "rig_text"), [("lr", 0, "as stated"), ("rl", 3, "reversed")])
def test_even_a_short_run_gives_the_rigs_state_in_its_output_summary_and_status(tmp_path, order, status, rig_text):
    true = pose(position=(-0.2, 0, 0))
    for index, images in enumerate(rendered(true, 3)):
        for side, image in zip("lr", images, strict=True):
            (tmp_path / side).mkdir(exist_ok=True)
            cv2.imwrite(str(tmp_path / f"{side}/{index}.png"), image)
    lens = {"camera_model": "pinhole", "distortion_model": "none", "intrinsics": [260, 260, 159.5, 127.5]}
    lens["resolution"] = [320, 256]
    (tmp_path / "rig.yaml").write_text(json.dumps({"cam0": lens, "cam1": {**lens, "T_cn_cnm1": true.tolist()}}))
    options = ("--calibration", tmp_path / "rig.yaml", "--format", "arrays", "--no-video", "--engine", "torch")
    printed = run_command("run", *(tmp_path / x for x in order), "-o", tmp_path / "out", *options, status=status)
    facts = json.loads((tmp_path / "out/summary.json").read_text())
    assert (facts["rig"], facts["results"], facts["stopped"]) == (rig_text, 3, None)
    assert ("swapped" in printed) == ("180°" in (facts["rig_fault"] or "")) == bool(status)
    assert facts["mean_stereo_points"] < 5 if status else facts["mean_stereo_points"] > 0.7 * facts["mean_points"]
    efforts = [str(np.load(path)["effort"]) for path in (tmp_path / "out/arrays").iterdir()]
    assert facts["efforts"]["global"] == pytest.approx(efforts.count("global") / 3, abs=0.001) and "global" in efforts


@pytest.mark.parametrize(
    ("case", "fault"),
    [("right", None), ("swapped", Fault.SWAPPED), ("inverted", Fault.INVERTED), ("pitch", Fault.TURNED)],
)
def test_on_eurocs_real_images(data, case, fault):
    folder = data / "euroc_mh01"
    left, right = read_calibration(folder / "camchain-imucam.yaml")
    true = relative_pose(left, right)
    stated = {"inverted": np.linalg.inv(true), "pitch": pose(np.radians([0.3, 0, 0])) @ true}.get(case, true)
    pipeline = make_pipeline("stereo_track", [replace(left, from_rig=np.eye(4)), replace(right, from_rig=stated)], [])
    keys = ("right", "file") if case == "swapped" else ("file", "right")
    listed = json.loads((folder / "sequence.json").read_text())["frames"][100:120:4]
    process(pipeline, [[read_image(folder / frame[key]) for key in keys] for frame in listed], 0.2)
    assert pipeline.rig.verdict.fault is fault
    assert case != "pitch" or pipeline.rig.verdict.degrees == pytest.approx(0.3, abs=0.05)
