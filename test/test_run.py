import json
import os
import shutil
import signal
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known import assert_right, panned, run_command

pytest.importorskip("rosbags")

from bags import read_results, write_bag

from coreMatch_ros.geometry.transforms import translation
from coreMatch_ros.io import replay
from coreMatch_ros.io.excerpt import Excerpt
from coreMatch_ros.io.results import Summary
from coreMatch_ros.pipeline.frames import Frame, Job

FAST = ("--engine", "torch")


def assert_tracks_pan(first, last, steps):
    _, old, new = np.intersect1d(first.ids, last.ids, return_indices=True)
    moves = np.reshape(last.points, (-1, 2))[new] - np.reshape(first.points, (-1, 2))[old]
    assert len(old) > 80 and np.median(np.linalg.norm(moves - (-6 * steps, 0), axis=1)) < 0.2


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.mark.quick
@pytest.mark.parametrize(("kind", "storage"), [("ros1", "mcap"), ("sqlite3", "sqlite3"), ("mcap", "mcap")])
def test_a_bag_gives_calibrated_tracks_a_video_and_a_summary(tmp_path, kind, storage):
    bag = write_bag(tmp_path, kind, {"/cam/image_raw": range(5), "/cam/depth/image_raw": range(5)})
    assert "mono_track on /cam/image_raw" in run_command("run", bag, "-o", tmp_path / "out", "--format", storage, *FAST)
    tracks = read_results(tmp_path / "out/bag")
    assert_tracks_pan(tracks[0], tracks[4], 4)
    np.testing.assert_allclose(
        tracks[4].rays.reshape(-1, 2) * 260 + (159.5, 127.5), tracks[4].points.reshape(-1, 2), atol=1e-3
    )
    assert (tracks[4].header.stamp.sec, tracks[4].header.stamp.nanosec, tracks[4].header.frame_id) == (
        100,
        400_000_000,
        "cam",
    )
    assert cv2.VideoCapture(str(tmp_path / "out/overlay.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 5
    facts = summary(tmp_path / "out")
    assert (facts["results"], facts["input_hz"], facts["track_length"]["longest"], facts["stopped"]) == (5, 10, 5, None)


def test_ambiguous_topics_are_listed_and_chosen_ones_pair_with_the_nodes_config(tmp_path):
    bag = write_bag(tmp_path, "mcap", {"/a/image": range(2), "/b/image/compressed": range(3, 5), "/c/image": range(2)})
    for options in ((), ("--image0", "/d/image")):
        assert "/a/image\n  /b/image/compressed\n  /c/image" in run_command(
            "run", bag, "-o", tmp_path / "out", *options, status=1
        )
    (tmp_path / "node.yaml").write_text("coreMatch:\n  ros__parameters: {mode: pair, iterations: 1, engine: torch}")
    arguments = (
        "run",
        bag,
        "-o",
        tmp_path / "out",
        "--config",
        tmp_path / "node.yaml",
        "--image0",
        "a/image",
        "--image1",
        "/b/image/compressed",
    )
    run_command(*arguments)
    for matches in read_results(tmp_path / "out/bag"):
        assert_right(matches, translation(-18, 0))
        assert matches.iterations == 1
    assert "--overwrite" in run_command(*arguments, status=1)
    assert "would replace the input" in run_command(
        "run", tmp_path / "out/bag", "-o", tmp_path / "out", "--overwrite", status=1
    )
    run_command(*arguments, "--overwrite", "--format", "arrays", "--no-video")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [".corematch", "arrays", "summary.json"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def frames(tmp_path):
    (tmp_path / "frames").mkdir()
    for step in range(2):
        cv2.imwrite(str(tmp_path / f"frames/{step}.png"), panned(step))
    return tmp_path / "frames"


def test_overwrite_replaces_only_what_a_run_wrote(tmp_path, frames):
    out = tmp_path / "out"
    (out / "bag").mkdir(parents=True)
    for name in ("bag/bag.db3", "overlay.mp4"):  # the user's own, under our names
        (out / name).write_text("precious")
    own, arrays = contents(out), ("--format", "arrays", "--no-video")
    for _ in range(2):
        for options in (("--no-video",), ("--format", "arrays")):
            assert "never replaced" in run_command("run", frames, "-o", out, "--overwrite", *options, status=1)
        run_command("run", frames, "-o", out, "--overwrite", *arrays, *FAST)
        assert own.items() < contents(out).items()

    (out / "arrays/notes.txt").write_text("precious")
    before = contents(out)
    assert "never replaced" in run_command("run", frames, "-o", out, "--overwrite", *arrays, status=1)
    assert contents(out) == before


@pytest.mark.parametrize("name", ["overlay.mp4", "arrays/00000001.npz"])
def test_run_overwrite_preserves_output_that_user_replaced(tmp_path, frames, name):
    arguments = "run", frames, "-o", tmp_path / "out", "--format", "arrays", "--overwrite", *FAST
    run_command(*arguments)
    (tmp_path / "out" / name).write_bytes((tmp_path / "out" / name).read_bytes() + b"edited")
    before = contents(tmp_path)
    assert "never replaced" in run_command(*arguments, status=1)
    assert contents(tmp_path) == before


def test_old_results_stay_until_new_ones_are_complete(tmp_path, frames):
    out = tmp_path / "out"
    run_command("run", frames, "-o", out, *FAST)
    unlisted = {name: value for name, value in summary(out).items() if name != "outputs"}  # as 0.1.0 wrote it
    (out / "summary.json").write_text(json.dumps(unlisted))
    shutil.rmtree(out / ".corematch")
    before = contents(out)
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/0.png").write_bytes(b"junk")
    assert "are unchanged" in run_command("run", tmp_path / "broken", "-o", out, "--overwrite", *FAST, status=1)
    assert before.items() < contents(out).items()
    run_command("run", frames, "-o", out, "--overwrite", "--fps", 5, *FAST)
    assert summary(out)["input_hz"] == 5 and len(read_results(out / "bag")) == 2


def test_a_folder_is_read_in_natural_order_past_a_corrupt_and_a_blank_frame(tmp_path):
    for step in (8, 9, 11):
        cv2.imwrite(str(tmp_path / f"frame{step}.PNG"), panned(step))
    (tmp_path / "frame10.png").write_bytes(b"\x89PNG")
    cv2.imwrite(str(tmp_path / "frame12.png"), 0 * panned(0))
    printed = run_command("run", tmp_path, "-o", tmp_path / "out", "--format", "arrays", "--fps", 10, *FAST)
    frames = [SimpleNamespace(**np.load(path)) for path in sorted((tmp_path / "out/arrays").iterdir())]
    assert_tracks_pan(frames[0], frames[2], 3)
    assert "frame10.png" in printed and "1 rejected" in printed and frames[2].stamp == 300_000_000
    assert summary(tmp_path / "out")["weak_stretches"] == [{"from": 0.4, "to": 0.4, "frames": 1}]


@pytest.mark.compatibility
def test_two_videos_give_stereo_tracks(tmp_path):
    for name, offset in (("left.avi", 0), ("right.avi", 2)):
        video = cv2.VideoWriter(str(tmp_path / name), cv2.VideoWriter_fourcc(*"FFV1"), 20, (320, 256), False)
        for step in range(3):
            video.write(np.ascontiguousarray(panned(step + offset)))
        video.release()
    run_command("run", tmp_path / "left.avi", tmp_path / "right.avi", "-o", tmp_path / "out", *FAST)
    last = read_results(tmp_path / "out/bag")[2]
    disparities = (last.points - last.points1).reshape(-1, 2)[last.found1 > 0]
    assert len(disparities) > 100 and np.abs(np.median(disparities, 0) - (12, 0)).max() < 0.1
    assert last.header.stamp.nanosec == 100_000_000


@pytest.mark.parametrize(
    ("mishap", "status", "reason"), [("interrupt", 130, "interrupted"), ("full", 1, "disk is full")]
)
def test_ctrl_c_or_a_full_disk_leaves_a_readable_result(tmp_path, monkeypatch, mishap, status, reason):
    add, usage = Summary.add, shutil.disk_usage(tmp_path)

    def add_then_fail(self, result):
        add(self, result)
        if self.results == 2 and mishap == "interrupt":
            os.kill(os.getpid(), signal.SIGINT)
        elif self.results == 2:
            monkeypatch.setattr(replay.shutil, "disk_usage", lambda _: usage._replace(free=0))

    monkeypatch.setattr(Summary, "add", add_then_fail)
    assert reason in run_command(
        "run", write_bag(tmp_path, "mcap", {"/image": range(6)}), "-o", tmp_path / "out", *FAST, status=status
    )
    assert_tracks_pan(*read_results(tmp_path / "out/bag"), 1)
    assert cv2.VideoCapture(str(tmp_path / "out/overlay.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 2
    assert reason in summary(tmp_path / "out")["stopped"]


def test_what_is_no_recording_is_named(tmp_path):
    for name, cause in (("x.bag", "cannot read the bag"), ("x.mcap", "cannot read the bag"), ("x.txt", "not a bag")):
        (tmp_path / name).write_bytes(b"#ROS" * 100)
        assert cause in run_command("run", tmp_path / name, "-o", tmp_path / "out", status=1)


def test_start_duration_and_stride_keep_pairs_together_and_make_no_gap(tmp_path):
    bag = write_bag(tmp_path, "mcap", {"/left/image": range(10), "/right/image": range(2, 12)})
    part = ("--start", 0.2, "--duration", 0.6, "--stride", 2, "--max-gap", 0.15)
    run_command("run", bag, "-o", tmp_path / "out", *part, *FAST)
    tracks = read_results(tmp_path / "out/bag")
    assert [(x.header.stamp.nanosec, x.header1.stamp.nanosec) for x in tracks] == [(k * 10**8,) * 2 for k in (2, 4, 6)]
    assert_tracks_pan(tracks[0], tracks[2], 4)
    facts = summary(tmp_path / "out")
    assert [facts[x] for x in ("skipped", "restarts", "lost0", "unpaired0", "unpaired1")] == [5, 0, 0, 0, 0]
    assert "10 frames in 0.90 s" in run_command("run", bag, "-o", tmp_path / "late", "--start", 5, *FAST, status=1)
    between = ("--start", 0.22, "--duration", 0.05)
    assert "next is at 0.30 s" in run_command("run", bag, "-o", tmp_path / "none", *between, *FAST, status=1)


@given(st.integers(0, 30), st.integers(1, 30), st.integers(1, 5), st.integers(0, 99))
def test_an_excerpt_is_a_slice_whatever_the_jitter_and_though_the_stamps_loop(start, count, stride, seed):
    stamps = 10**18 + np.arange(40) * 10**8 + np.random.default_rng(seed).integers(-(10**5), 10**5, 40)
    stamps[20:] -= 10**12  # takes no time, so that frames 19 and 20 count as one moment
    excerpt, moments = Excerpt(start / 10, count / 10, stride), [*range(20), *range(19, 39)]
    chosen = [k for k, stamp in enumerate(stamps.tolist()) if excerpt.choose(Job((Frame(None, stamp),), 0))]
    assert chosen == [k for k, moment in enumerate(moments) if start <= moment < start + count][::stride]


def test_warp_writes_camera_1s_own_values_in_camera_0s_pixels(tmp_path):
    thermal = lambda step: 7000 + 5 * panned(step).astype(np.uint16)  # noqa: E731
    for name, images in (("rgb", map(panned, (0, 1))), ("ir", map(thermal, (3, 4)))):
        (tmp_path / name).mkdir()
        for index, image in enumerate(images):
            cv2.imwrite(str(tmp_path / f"{name}/{index}.png"), image)
    command = ("run", tmp_path / "rgb", tmp_path / "ir", "-o", tmp_path / "out", *FAST)
    assert "needs mode pair" in run_command(*command, "--warp", "--mode", "stereo_track", status=2)
    run_command(*command, "--warp")
    image, valid, overlay = (
        cv2.imread(str(tmp_path / f"out/warp/00000001_{name}"), cv2.IMREAD_UNCHANGED)
        for name in ("image.png", "valid.png", "overlay.jpg")
    )
    assert (valid > 0).mean() > 0.8 and np.median(np.abs(image.astype(int) - thermal(1))[valid > 0]) < 10
    assert overlay.shape == (256, 320, 3)
    run_command(*command, "--overwrite", "--duration", 0.01)
    assert not (tmp_path / "out/warp").exists()
