"""--overwrite replaces only a command's own earlier results, and only once the new ones are complete."""

import json
import shutil

import pytest
from known import CAMERA, needs, run_command

from coreMatch_ros import InputError


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def command_lines(tmp_path, own_set):
    frames = [{"file": str(own_set / name), "stamp": k} for k, name in enumerate(["a0.png", "b0.png", "a0.png"])]
    (tmp_path / "sequence.json").write_text(json.dumps({"K": CAMERA.matrix.tolist(), "frames": frames}))
    out = tmp_path / "out"
    out.mkdir()
    return {
        "match": ("match", own_set / "a0.png", own_set / "b0.png", "-o", out),
        "colmap": ("sfm", own_set, "-o", out),
        "hloc": ("sfm", own_set, "-o", out, "--format", "hloc"),
        "odometry": ("odometry", tmp_path, "-o", out, "--front-end", "klt"),
        "eval": ("eval", own_set, "-o", out),
        "bench": ("bench", "-o", out / "times.json"),
        "export": ("export", out, "--size", "128x96", "--windows", 32),
        "fetch": ("fetch", "M", out),
    }


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("match", "matches.png"),
        ("match", "matches.npz"),
        ("match", "matches_warp.png"),
        ("export", "manifest.json"),
        ("fetch", "config.json"),
        ("fetch", "model.safetensors"),
        pytest.param("colmap", "database.db", marks=needs("pycolmap", "h5py")),
        pytest.param("hloc", "pairs.txt", marks=needs("pycolmap", "h5py")),
        pytest.param("odometry", "klt.tum", marks=needs("gtsam", "evo")),
        pytest.param("eval", "results.json", marks=needs("poselib", "matplotlib")),
        pytest.param("bench", "times.json", marks=needs("psutil")),
    ],
)
def test_a_users_own_file_under_our_name_is_never_replaced(tmp_path, command_lines, command, name):
    (tmp_path / "out" / name).write_text('{"precious": 1}')
    before = contents(tmp_path)
    assert "never replaced" in run_command(*command_lines[command], "--overwrite", status=1)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("command", "last_step", "change"),
    [
        ("match", "cli.match.write_picture", ("--max-matches", 64)),
        pytest.param("odometry", "tools.odometry.trajectory.plot", ("--max-tracks", 60), marks=needs("gtsam", "evo")),
    ],
)
def test_a_late_failure_leaves_the_earlier_results(tmp_path, command_lines, monkeypatch, command, last_step, change):
    def fail(*_):
        raise InputError("the disk is full")

    run_command(*command_lines[command])
    before = contents(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(f"coreMatch_ros.{last_step}", fail)
        run_command(*command_lines[command], "--overwrite", *change, status=1)
    assert contents(tmp_path) == before
    run_command(*command_lines[command], "--overwrite", *change)
    assert contents(tmp_path).keys() == before.keys() and contents(tmp_path) != before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("match", "matches.png"),
        ("match", "matches_overlay.png"),
        pytest.param("hloc", "pairs.txt", marks=needs("pycolmap", "h5py")),
        pytest.param("odometry", "klt.tum", marks=needs("gtsam", "evo")),
    ],
)
def test_overwrite_preserves_user_file_beside_earlier_result(tmp_path, command_lines, command, name):
    run_command(*command_lines[command], "--engine", "torch")
    (tmp_path / "out" / name).write_bytes((tmp_path / "out" / name).read_bytes() + b"\n")
    before = contents(tmp_path)
    assert "never replaced" in run_command(*command_lines[command], "--overwrite", status=1)
    assert contents(tmp_path) == before


def test_match_overwrite_recognises_result_without_checksums(tmp_path, own_set, command_lines):
    run_command(*command_lines["match"])
    shutil.rmtree(tmp_path / "out/.corematch")
    run_command(*command_lines["match"], "--overwrite")
    shutil.rmtree(tmp_path / "out/.corematch")
    shutil.copy(own_set / "a0.png", tmp_path / "out/matches.png")
    assert "never replaced" in run_command(*command_lines["match"], "--overwrite", status=1)
