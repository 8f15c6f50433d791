import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from known import Corner, assert_right, pair, pose, run_command

from coreMatch_ros.cli import COMMANDS
from coreMatch_ros.io.tables import table
from coreMatch_ros.tools import doctor


@pytest.mark.quick
def test_match_writes_right_matches_and_a_picture_and_overwrites_nothing(tmp_path, own_set):
    (tmp_path / "c.yaml").write_text("/**:\n  ros__parameters: {iterations: 3, max_matches: 300, mode: mono}")
    arguments = "match", own_set / "a0.png", own_set / "b0.png", "-o", tmp_path / "out", "--config", tmp_path / "c.yaml"
    run_command(*arguments, "--iterations", 1)
    matches = SimpleNamespace(**np.load(tmp_path / "out.npz"))
    assert_right(matches, pair()[2])
    assert matches.iterations == 1 and len(matches.sigma) <= 300 and matches.status == "ok"
    assert cv2.imread(str(tmp_path / "out.png")).shape == (256, 640, 3)
    assert "--overwrite" in run_command(*arguments, status=1)
    assert "would replace an input" in run_command(*arguments[:3], "-o", own_set / "a0", "--overwrite", status=2)


def test_match_honours_the_nodes_masks_rotations_and_calibration(tmp_path):
    poses = np.eye(4), pose((0, -0.05, 0), (0.3, 0, 0))
    for index, to_world in enumerate(poses):
        cv2.imwrite(str(tmp_path / f"{index}.png"), np.rot90(Corner().render(to_world), 2 * index))
    cv2.imwrite(str(tmp_path / "mask.png"), np.pad(np.full((256, 220), 255, np.uint8), ((0, 0), (100, 0))))
    lens = {"camera_model": "pinhole", "distortion_model": "none", "intrinsics": [260, 260, 159.5, 127.5]}
    (tmp_path / "rig.yaml").write_text(json.dumps({f"cam{c}": {**lens, "resolution": [320, 256]} for c in (0, 1)}))
    (tmp_path / "c.yaml").write_text(f"/**:\n  ros__parameters: {{mask0: {tmp_path}/mask.png, rotation1: 180}}")
    arguments = "match", tmp_path / "0.png", tmp_path / "1.png", "--config", tmp_path / "c.yaml", "--max-passes", 1
    run_command(*arguments, "-o", tmp_path / "out", "--calibration", tmp_path / "rig.yaml")
    matches = SimpleNamespace(**np.load(tmp_path / "out.npz"))
    offsets = (319, 255) - Corner().transfer(matches.points0, *poses) - matches.points1
    assert len(offsets) > 200 and np.median(np.linalg.norm(offsets, axis=1)) < 0.3
    assert matches.points0[:, 0].min() >= 99.5 and matches.model == "essential"


def test_mistakes_are_one_line(tmp_path, own_set):
    (tmp_path / "notes.png").write_text("not an image")
    images = own_set / "a0.png", tmp_path / "notes.png"
    assert "notes.png: the data is not an image" in run_command("match", *images, "-o", tmp_path / "m", status=1)
    assert "iterations = 12" in run_command(
        "match", images[0], images[0], "-o", tmp_path / "m", "--iterations", 12, status=1
    )


def test_help_needs_no_extra_and_the_library_no_ros():
    code = f"""
import sys
for name in "rclpy rosbags poselib gtsam evo matplotlib h5py pycolmap numba transformers onnx psutil".split():
    sys.modules[name] = None
from click.testing import CliRunner
from coreMatch_ros.cli import main
for command in {list(COMMANDS)}:
    result = CliRunner().invoke(main, [command, "--help"], catch_exceptions=False)
    assert result.exit_code == 0 and "Cannot be loaded" not in result.output
assert 'pip install ".[odometry]"' in CliRunner().invoke(main, ["odometry", "."]).output
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_doctor_runs_the_engines_and_gives_remedies(monkeypatch, tmp_path):
    monkeypatch.setattr(
        doctor, "CHECKS", (doctor.libraries, doctor.torch_and_cuda, doctor.weights, doctor.engines, doctor.extras)
    )
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert "ok    torch float32 on cpu: 0." in run_command("doctor")
    monkeypatch.setattr(doctor, "CHECKS", (doctor.torch_and_cuda,))
    monkeypatch.setattr(doctor, "JETSON_MARK", tmp_path)
    assert "NVIDIA's torch for your JetPack" in run_command("doctor", status=1)


def test_doctor_survives_a_broken_torch_and_a_crashing_cv_bridge(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('libcudnn.so.9: cannot open shared object file')")
    (tmp_path / "cv_bridge.py").write_text("import os; os.abort()")

    def corematch(*arguments):
        command, environment = [sys.executable, "-m", "coreMatch_ros"], os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run([*command, *arguments], capture_output=True, text=True, check=False, env=environment)

    result = corematch("doctor")
    assert result.returncode == 1 and "libcudnn" in result.stdout and "cv_bridge fails" in result.stdout
    result = corematch("--help")
    assert result.returncode == 0 and "Say what works on this machine" in result.stdout
    result = corematch("match", "a.png", "b.png", "--iterations", "1")
    assert result.returncode == 1 and "libcudnn" in result.stderr and "Traceback" not in result.stderr


def test_bench_times_ours_beside_its_peers(tmp_path):
    for module in ("psutil", "transformers"):
        pytest.importorskip(module)
    options = "--size", "160x128", "--iterations", 1, "--engine", "torch", "--seconds", 0, "--device", "cpu"
    run_command("bench", "-o", tmp_path / "b.json", *options, "--peer", "eloftr", "--peer", "nonesuch")
    rows = {
        (row["method"].split()[0], row["what"].split(":")[0]): row
        for row in json.loads((tmp_path / "b.json").read_text())["rows"]
    }
    assert {
        ("CoReMatch-S,", "pair"),
        ("CoReMatch-S,", "tracked frame"),
        ("Efficient", "pair"),
        ("nonesuch", "not run"),
    } <= set(rows)
    assert rows["CoReMatch-S,", "stage step"]["gflop"] > 0.1
    assert rows["CoReMatch-S,", "pair"]["gpu_operations"] > 500
    assert rows["CoReMatch-S,", "host"]["host_ms"] > 0
    assert 1 <= rows["CoReMatch-S,", "host"]["downloads"] <= 4


def test_bench_times_a_config_with_its_own_settings(tmp_path):
    pytest.importorskip("psutil")
    options = "--size", "448x320", "--iterations", 2, "--engine", "torch", "--seconds", 0, "--device", "cpu"
    config = Path(__file__).parents[1] / "config" / "fast.yaml"
    run_command(
        "bench", "-o", tmp_path / "b.json", *options, "--peer", "none", "--no-stages", "--no-host", "--config", config
    )
    default, fast = (row for row in json.loads((tmp_path / "b.json").read_text())["rows"] if row["what"] == "pair")
    assert "fast config" in fast["method"] and fast["iterations"] == 1 and fast["gpu_mb"] < 0.7 * default["gpu_mb"]


def test_a_users_text_stays_text_in_a_table():
    assert table(["a"], [["x|y\n<b>"]]).splitlines()[2] == r"| x\|y \<b> |"
    assert "| 0.10 " in table(["a"], [["0.10"]])
