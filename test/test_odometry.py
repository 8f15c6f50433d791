import json

import cv2
import numpy as np
import pytest
from known import CAMERA, SIZE, Corner, pose, run_command, walk

for module in ("gtsam", "poselib", "evo"):
    pytest.importorskip(module)

from evo.tools import file_interface

from coreMatch_ros.tools.odometry.estimator import Odometry, by_id
from coreMatch_ros.tools.odometry.trajectory import aligned_error

RIGHT = pose(position=(0.2, 0, 0))
POINTS = np.random.default_rng(0).uniform((-3, -2, 3), (5, 2, 8), (150, 3))


def sighted(to_world, rng, first_id=0):
    seen = (POINTS - to_world[:3, 3]) @ to_world[:3, :3]
    return by_id(
        first_id + np.arange(len(POINTS)), seen[:, :2] / seen[:, 2:] + rng.normal(0, 0.2 / 400, (len(POINTS), 2))
    )


@pytest.mark.quick
@pytest.mark.parametrize("stereo", [False, True])
def test_noisy_tracks_give_the_true_path(stereo):
    rng, poses = np.random.default_rng(1), np.array(walk(30))
    poses[:, 1, 3] += 0.1 * np.sin(np.arange(30) / 5)
    odometry = Odometry(400, np.linalg.inv(RIGHT) if stereo else None)
    for to_world in poses:
        odometry.add(sighted(to_world, rng), sighted(to_world @ RIGHT, rng))
    assert all(odometry.located) and not odometry.breaks and odometry.unscaled_frames == (0 if stereo else 30)
    assert aligned_error(odometry.trajectory, poses, with_scale=not stereo)[0] < 0.003


def test_losing_every_track_is_a_break_and_odometry_goes_on():
    rng, odometry = np.random.default_rng(1), Odometry(400, np.linalg.inv(RIGHT))
    for index, to_world in enumerate(walk(8)):
        first_id = 1000 * (index >= 4)
        odometry.add(sighted(to_world, rng, first_id), sighted(to_world @ RIGHT, rng, first_id))
    assert odometry.breaks == 1 and odometry.located == [True] * 4 + [False] + [True] * 3


@pytest.mark.parametrize(
    ("rig", "lost_from", "cause"),
    [(np.linalg.inv(RIGHT), 4, "too few points"), (RIGHT, 0, "order of the cameras"), (None, 0, "no pose")],
    ids=["camera 1 goes dark", "inverted pose", "no pose"],
)
def test_falling_back_to_one_camera_is_logged_once(caplog, rig, lost_from, cause):
    rng, odometry, scaled = np.random.default_rng(1), Odometry(400, rig), []
    for index, to_world in enumerate(walk(8)):
        dark = 0 < lost_from <= index
        odometry.add(sighted(to_world, rng, 1000 * dark), {} if dark else sighted(to_world @ RIGHT, rng))
        scaled.append(odometry.has_scale)
    assert scaled == [True] * lost_from + [False] * (8 - lost_from) and odometry.unscaled_frames == 8 - lost_from
    (message,) = caplog.messages
    assert "camera 0 alone" in message and cause in message


def write_sequence(tmp_path, poses, left_to_right):
    scene, frames = Corner(), []
    for index, to_world in enumerate(poses):
        for name, offset in (("l", np.eye(4)), ("r", RIGHT)):
            cv2.imwrite(str(tmp_path / f"{name}{index}.png"), scene.render(to_world @ offset))
        frames.append(
            {"file": f"l{index}.png", "right": f"r{index}.png", "stamp": index / 10, "T_wc": to_world.tolist()}
        )
    right = {"K": CAMERA.matrix.tolist(), "T_lr": left_to_right.tolist()}
    (tmp_path / "sequence.json").write_text(json.dumps({"K": right["K"], "right": right, "frames": frames}))


@pytest.mark.parametrize(("stated", "cause"), [(RIGHT, "camera 0 alone in 3 of 3"), (np.eye(4), "needs the pose")])
def test_the_command_refuses_a_stereo_run_that_has_no_stereo(tmp_path, stated, cause):
    write_sequence(tmp_path, walk(3), stated)
    assert cause in run_command("odometry", tmp_path, "-o", tmp_path / "out", "--stereo", "--engine", "torch", status=1)
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("options", [[], ["--stereo"]])
def test_the_command_writes_trajectories_that_evo_reads(tmp_path, options):
    poses = walk(10, 1.5)
    write_sequence(tmp_path, poses, np.linalg.inv(RIGHT))
    printed = run_command("odometry", tmp_path, "-o", tmp_path / "out", "--engine", "torch", *options)
    assert printed.count("10/10") == 2 and (tmp_path / "out/trajectory.png").exists()
    assert ("camera 0 alone" in printed) == (not options)
    for front_end in ("corematch", "klt"):
        found = np.array(file_interface.read_tum_trajectory_file(tmp_path / f"out/{front_end}.tum").poses_se3)
        assert np.abs(found[:, :3, :3] - np.array(poses)[:, :3, :3]).max() < 0.01
        assert not options or np.abs(found - poses).max() < 0.02


def test_a_bag_gives_the_true_path_and_a_missing_or_wrong_rig_is_named(tmp_path):
    pytest.importorskip("rosbags")
    from bags import write_bag

    scene, poses = Corner(), walk(10, 1.5)
    render = lambda topic, step: scene.render(poses[step] @ (RIGHT if "right" in topic else np.eye(4)))  # noqa: E731
    bag = write_bag(tmp_path, "mcap", {"/left/image": range(10), "/right/image": range(10)}, render=render)
    lens = {"camera_model": "pinhole", "distortion_model": "none", "intrinsics": [260, 260, 159.5, 127.5]}
    for name, stated in (("rig", np.linalg.inv(RIGHT)), ("inverted", RIGHT)):
        cameras = {"cam0": lens, "cam1": {**lens, "T_cn_cnm1": stated.tolist()}}
        (tmp_path / f"{name}.yaml").write_text(json.dumps({k: {**v, "resolution": SIZE} for k, v in cameras.items()}))
    command = ("odometry", bag, "-o", tmp_path / "out", "--engine", "torch", "--overwrite")

    assert "needs the pose" in run_command(*command, "--stereo", status=1)
    wrong = ("--calibration", tmp_path / "inverted.yaml", "--stride", 2)
    assert "wrong rig" in run_command(*command, "--stereo", *wrong, status=1) and not list(tmp_path.glob("out/*"))
    run_command(*command, "--stereo", "--calibration", tmp_path / "rig.yaml")
    for front_end in ("corematch", "klt"):
        found = file_interface.read_tum_trajectory_file(tmp_path / f"out/{front_end}.tum")
        assert np.allclose(found.timestamps, 100 + np.arange(10) / 10)
        assert np.abs(np.array(found.poses_se3) - poses).max() < 0.02

    assert "camera 0 alone" in run_command(*command, "--start", 1, "--every", 2)  # by the bag's own CameraInfo
    found = np.array(file_interface.read_tum_trajectory_file(tmp_path / "out/corematch.tum").poses_se3)
    assert np.abs(found - np.linalg.inv(poses[1]) @ poses[1::2])[:, :3, :3].max() < 0.01


def test_a_cut_video_gives_the_poses_so_far_and_leaves_complete_results_alone(tmp_path):
    video, scene = cv2.VideoWriter(str(tmp_path / "in.avi"), cv2.VideoWriter_fourcc(*"FFV1"), 10, SIZE, False), Corner()
    for to_world in walk(8, 2):
        video.write(scene.render(to_world))
    video.release()
    lens = {"camera_model": "pinhole", "distortion_model": "none", "intrinsics": [260, 260, 159.5, 127.5]}
    (tmp_path / "lens.yaml").write_text(json.dumps({"cam0": {**lens, "resolution": SIZE}}))
    options = ("--calibration", tmp_path / "lens.yaml", "--engine", "torch", "--front-end", "corematch", "--overwrite")
    run_command("odometry", tmp_path / "in.avi", "-o", tmp_path / "out", *options)
    whole = (tmp_path / "in.avi").read_bytes()
    (tmp_path / "in.avi").write_bytes(whole[: 2 * len(whole) // 3])
    assert "cut short" in run_command("odometry", tmp_path / "in.avi", "-o", tmp_path / "out", *options, status=1)
    (partial,) = tmp_path.glob("out/unfinished-*/corematch.tum")
    assert 3 <= len(np.loadtxt(partial)) < len(np.loadtxt(tmp_path / "out/corematch.tum")) == 8


def test_images_without_a_calibration_are_refused(tmp_path):
    cv2.imwrite(str(tmp_path / "0.png"), Corner().render(np.eye(4)))
    assert "--calibration" in run_command("odometry", tmp_path, "-o", tmp_path / "out", "--engine", "torch", status=1)


def test_real_drone_footage_at_a_low_rate_beats_klt(tmp_path, data):
    printed = run_command(
        "odometry", data / "euroc_mh01", "-o", tmp_path, "--every", 8, "--stretch", 2, "--engine", "torch"
    )
    ours, klt = (
        [cell.strip() for cell in line.split("|")] for line in printed.splitlines() if "/" in line and "|" in line
    )
    assert float(ours[4]) < min(0.02, 0.7 * float(klt[4]))
    assert float(ours[5].split(",")[0]) > 2 * float(klt[5].split(",")[0])
