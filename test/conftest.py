import json
import os
import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from known import pair, texture

from coreMatch_ros import Matcher

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

DATA = Path(os.environ.get("COREMATCH_DATA", Path(__file__).parents[2] / "shared" / "data"))
FIXTURE_MARKERS = {"data": pytest.mark.real_data, "backbone": pytest.mark.backbone}


def pytest_addoption(parser):
    parser.addoption("--require-backbone", action="store_true", help="fail a test marked `backbone` if it skips")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        for name in FIXTURE_MARKERS.keys() & item.fixturenames:
            item.add_marker(FIXTURE_MARKERS[name])


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.skipped and item.config.getoption("--require-backbone") and item.get_closest_marker("backbone"):
        report.outcome = "failed"
        report.longrepr = f"--require-backbone forbids this skip: {report.longrepr}"


@pytest.fixture(scope="session")
def shared_matcher():
    return Matcher(engine="torch", device="cpu", max_pixels=320 * 256)


@pytest.fixture
def matcher(shared_matcher):
    """A small matcher whose settings a test may change."""
    before = shared_matcher.settings
    yield shared_matcher
    shared_matcher.settings = before
    shared_matcher.inference.clear_cache()


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip(f"the real evaluation sets are not in {DATA}: set COREMATCH_DATA")
    return DATA


@pytest.fixture(scope="session")
def megadepth(tmp_path_factory):
    """Two cameras side by side before a wall, 8 pixels of disparity apart, with a hole in the depth."""
    h5py = pytest.importorskip("h5py")
    root, scene = tmp_path_factory.mktemp("megadepth"), texture((200, 128))
    matrix, poses = np.array([[200, 0, 96], [0, 200, 64], [0, 0, 1.0]]), [np.eye(4), np.eye(4)]
    poses[1][0, 3] = -0.2
    for view in range(2):
        cv2.imwrite(str(root / f"{view}.png"), scene[:, 8 * view : 8 * view + 192])
        with h5py.File(root / f"{view}.h5", "w") as file:
            file["depth"] = np.pad(np.full((108, 192), 5.0), ((20, 0), (0, 0)))
    views = {
        "image_paths": ["0.png", "1.png"],
        "depth_paths": ["0.h5", "1.h5"],
        "intrinsics": [matrix] * 2,
        "poses": poses,
    }
    (root / "scene_info").mkdir()
    np.savez(
        root / "scene_info/0001.npz",
        overlap_matrix=[[1, 0.5], [0, 1]],
        **{k: np.array(v, object if "paths" in k else float) for k, v in views.items()},
    )
    for name in ("0002_0.1_0.3.npz", "0015_0.1_0.3.npz"):
        (root / "scene_info" / name).write_bytes(pickle.dumps({**views, "pair_infos": [((0, 1), 0.3, np.zeros(4))]}))
    return root


@pytest.fixture(scope="session")
def own_set(tmp_path_factory):
    """Two pairs of a plane, in our own layout."""
    folder, entries = tmp_path_factory.mktemp("planes"), []
    for seed in range(2):
        *images, homography = pair(seed)
        for side, image in zip("ab", images, strict=True):
            cv2.imwrite(str(folder / f"{side}{seed}.png"), image)
        entries.append({"a": f"a{seed}.png", "b": f"b{seed}.png", "H": homography.tolist()})
    (folder / "pairs.json").write_text(json.dumps(entries))
    return folder


@pytest.fixture
def eager():
    import stand_ins

    return stand_ins.eager_gpu_matcher(**stand_ins.SMALL)
