import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("rosbags")

from bags import read_results, write_bag

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.fixture
def checkout(tmp_path):
    """The working tree as a repository of its own, so that no build litters the real one."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    listed = subprocess.check_output(
        ["git", "ls-files", "--cached", "--others", "--exclude-standard"], cwd=ROOT, text=True
    )
    for name in listed.splitlines():
        if not (ROOT / name).exists():
            continue
        (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "source" / name, follow_symlinks=False)
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        subprocess.run(
            ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments],
            cwd=tmp_path / "source",
            check=True,
        )
    return tmp_path / "source"


@pytest.mark.parametrize("route", [pytest.param("wheel", marks=pytest.mark.compatibility), "git"])
def test_an_install_outside_the_checkout_runs_a_bag(tmp_path, checkout, route):
    package = f"git+file://{checkout}"
    if route == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "-w", tmp_path, checkout], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*PIP, "install", *OFFLINE, "--target", tmp_path / "site", package], check=True)
    shutil.rmtree(checkout)
    command = [
        tmp_path / "site/bin/corematch",
        "run",
        write_bag(tmp_path, "mcap", {"/image": range(3)}),
        "--engine",
        "torch",
    ]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}, check=True)
    assert (read_results(tmp_path / "corematch_run/bag")[-1].ages == 3).sum() > 100
    assert all(
        (tmp_path / "site/coreMatch_ros" / name).exists()
        for name in ("weights/MODEL_CARD.md", "tools/training/recipes/ours.yaml")
    )


def test_colcon_builds_with_symlinks_too(tmp_path, checkout):
    if not shutil.which("colcon"):
        pytest.skip("needs colcon")
    subprocess.run(["colcon", "build", "--symlink-install", "--base-paths", checkout], cwd=tmp_path, check=True)
    code = "import corematch_msgs.msg as m, coreMatch_ros.network.weights as w; w.load_network()"
    code += "; print(m.__file__, w.__file__)"
    printed = subprocess.check_output(
        ["bash", "-c", f"source install/setup.bash && python -c '{code}'"], cwd=tmp_path, text=True
    )
    assert all(path.startswith(str(tmp_path)) for path in printed.split())
