"""What a killed command or a full disk leaves opens, can be replaced, and does not accumulate."""

import json
import shutil

import cv2
import numpy as np
import pytest
from known import panned, run_command

pytest.importorskip("rosbags")

from bags import read_results

from coreMatch_ros.io import bag_writer
from coreMatch_ros.io.files import claim, replacing
from coreMatch_ros.io.results import Summary, VideoWriter
from coreMatch_ros.io.unfinished import lock_directory

pytestmark = pytest.mark.compatibility

FAST = ("--engine", "torch", "--max-pixels", 160 * 128)


@pytest.fixture
def frames(tmp_path):
    (tmp_path / "frames").mkdir()
    for step in range(3):
        cv2.imwrite(str(tmp_path / f"frames/{step}.png"), panned(step))
    return tmp_path / "frames"


def run_until_killed(monkeypatch, frames, output, *options):
    """Leaves in `output` the bytes that were on disk after the second result, as SIGKILL would."""
    add_result, snapshot = Summary.add, output.with_name("snapshot")

    def add_and_copy(self, result):
        add_result(self, result)
        if self.results == 2:
            shutil.copytree(output, snapshot)

    with monkeypatch.context() as patch:
        patch.setattr(Summary, "add", add_and_copy)
        patch.setattr(bag_writer, "CHECKPOINT_INTERVAL_S", 0)
        run_command("run", frames, "-o", output, *FAST, *options)
    shutil.rmtree(output)
    snapshot.rename(output)


def read_summary(output):
    return json.loads((output / "summary.json").read_text())


def report_free_space(monkeypatch, directory, free_bytes):
    usage = shutil.disk_usage(directory)._replace(free=free_bytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)


@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
def test_run_killed_leaves_readable_bag_that_overwrite_replaces(tmp_path, monkeypatch, frames, storage):
    output = tmp_path / "out"
    run_until_killed(monkeypatch, frames, output, "--format", storage)
    assert [tracks.ages.max() for tracks in read_results(output / "bag")] == [1, 2]
    assert "killed" in read_summary(output)["stopped"]
    run_command("run", frames, "-o", output, "--overwrite", *FAST)
    assert len(read_results(output / "bag")) == 3


def test_run_overwrite_preserves_user_video_beside_killed_run(tmp_path, monkeypatch, frames):
    run_until_killed(monkeypatch, frames, tmp_path / "out")
    (tmp_path / "out/overlay.mp4").write_text("user data")
    assert "never replaced" in run_command("run", frames, "-o", tmp_path / "out", "--overwrite", status=1)
    assert (tmp_path / "out/overlay.mp4").read_text() == "user data"


def test_run_overwrite_rejects_directory_of_running_command(tmp_path, monkeypatch, frames):
    run_until_killed(monkeypatch, frames, tmp_path / "out")
    with lock_directory(tmp_path / "out"):
        assert "another run" in run_command("run", frames, "-o", tmp_path / "out", "--overwrite", status=1)


def test_video_writer_output_opens_before_close(tmp_path):
    writer, rng = VideoWriter(tmp_path / "overlay.mp4"), np.random.default_rng(0)
    writer._start(rng.integers(0, 255, (256, 320, 3), np.uint8), 10)
    for _ in range(29):
        writer._add(rng.integers(0, 255, (256, 320, 3), np.uint8))
    assert cv2.VideoCapture(str(tmp_path / "overlay.mp4")).read()[0]
    writer.close()
    assert cv2.VideoCapture(str(tmp_path / "overlay.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 30


def test_run_bounds_unfinished_directories(tmp_path, monkeypatch, frames):
    output, options = tmp_path / "out", ("--overwrite", "--format", "arrays", "--no-video")
    run_command("run", frames, "-o", output, *FAST, *options)
    user_directory = output / "unfinished-chapters"
    user_directory.mkdir()
    (user_directory / "summary.json").write_text("user data")
    for _ in range(3):
        run_until_killed(monkeypatch, frames, output, *options)
    assert len(set(output.glob("unfinished-*")) - {user_directory}) == 2
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/0.png").write_bytes(b"junk")
    run_command("run", tmp_path / "broken", "-o", output, *FAST, *options, status=1)
    (newest,) = set(output.glob("unfinished-*")) - {user_directory}
    assert read_summary(newest)["results"] == 0
    run_command("run", frames, "-o", output, *FAST, *options)
    assert list(output.glob("unfinished-*")) == [user_directory]


def test_run_on_full_disk_writes_nothing(tmp_path, monkeypatch, frames):
    report_free_space(monkeypatch, tmp_path, 2**20)
    assert "the disk is full" in run_command("run", frames, "-o", tmp_path / "out", *FAST, status=1)
    assert not list((tmp_path / "out").iterdir())


def test_claim_keeps_newest_unfinished_directory(tmp_path):
    for index in range(3):
        (tmp_path / f"unfinished-{index}").mkdir()
        with replacing(tmp_path / f"unfinished-{index}") as staging:
            (staging / "klt.tum").write_text("poses")
    (tmp_path / "unfinished-0/klt.tum").write_text("edited")
    claim([tmp_path / "klt.tum"], overwrite=True, is_ours=lambda path: True)
    assert sorted(path.read_text() for path in tmp_path.glob("unfinished-*/klt.tum")) == ["edited", "poses"]


def test_replacing_removes_stale_but_not_active_staging_directory(tmp_path):
    stale = tmp_path / ".corematch/staging-killed"
    stale.mkdir(parents=True)
    with replacing(tmp_path) as outer:
        (outer / "a.txt").write_text("a")
        with replacing(tmp_path) as inner:
            (inner / "b.txt").write_text("b")
    assert not stale.exists()
    assert (tmp_path / "a.txt").read_text() == "a"


def test_replacing_attributes_library_error_to_full_disk(tmp_path, monkeypatch):
    with pytest.raises(RuntimeError), replacing(tmp_path):
        raise RuntimeError("SQLite error: disk I/O error")
    report_free_space(monkeypatch, tmp_path, 0)
    with pytest.raises(OSError, match="the disk is full"), replacing(tmp_path):
        raise RuntimeError("SQLite error: disk I/O error")
    assert not list(tmp_path.iterdir())
