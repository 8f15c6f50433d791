import json
import os
import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from known import CAMERA, Corner, errors, needs, pair, pose, run_command

for module in ("poselib", "matplotlib"):
    pytest.importorskip(module)

from coreMatch_ros import InputError
from coreMatch_ros.geometry.transforms import scaling
from coreMatch_ros.io.megadepth import read_scene_info
from coreMatch_ros.tools.evaluation.methods import find_method
from coreMatch_ros.tools.evaluation.pairs import HPATCHES, MEGADEPTH, OWN, SCANNET, read_sets
from coreMatch_ros.tools.evaluation.runner import score_pair
from coreMatch_ros.tools.evaluation.scoring import auc

FROM_WORLD = [np.linalg.inv(x) for x in (pose((0.02, 0.05, 0), (-0.2, 0, 0)), pose((0, -0.15, 0.05), (0.5, 0.1, 0.1)))]
MOTION = FROM_WORLD[1] @ np.linalg.inv(FROM_WORLD[0])


def write_views(*paths):
    for path, from_world in zip(paths, FROM_WORLD, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), Corner().render(np.linalg.inv(from_world)))


def words(*arrays):
    return " ".join(str(value) for array in arrays for value in np.ravel(array))


def loftr_megadepth(root):
    names = [f"Undistorted_SfM/0015/images/{name}.jpg" for name in "ab"]
    write_views(*(root / "megadepth_test_1500" / name for name in names))
    (root / "scene_info").mkdir()
    (root / "scene_info/megadepth_test_1500.txt").write_text("0015_0.1_0.3\n")
    scene = {"image_paths": np.array(names, object), "intrinsics": [CAMERA.matrix] * 2, "poses": FROM_WORLD}
    scene["pair_infos"] = [(np.array([0, 1]), np.float64(0.2), np.zeros(4))]
    (root / "scene_info/0015_0.1_0.3.npz").write_bytes(pickle.dumps(scene))


def glue_factory_megadepth(root):
    write_views(root / "images/0015/a.jpg", root / "images/0015/b.jpg")
    lines = (
        f"0015/{n}.jpg {words(x[:3, :3], x[:3, 3])} PINHOLE 320 256 260 260 159.5 127.5\n"
        for n, x in zip("ab", FROM_WORLD, strict=True)
    )
    (root / "views.txt").write_text("".join(lines))
    (root / "pairs.txt").write_text("0015/a.jpg 0015/b.jpg\n")


def loftr_scannet(root):
    write_views(root / "scene0707_00/color/15.jpg", root / "scene0707_00/color/585.jpg")
    np.savez(root / "test.npz", name=np.array([[707, 0, 15, 585]], np.uint16), rel_pose=MOTION[:3].reshape(1, 12))
    np.savez(root / "intrinsics.npz", scene0707_00=scaling(2, 480 / 256) @ CAMERA.matrix)


def glue_factory_scannet(root):
    write_views(root / "s/a.jpg", root / "s/b.jpg")
    (root / "pairs_calibrated.txt").write_text(f"s/a.jpg s/b.jpg {words(CAMERA.matrix, CAMERA.matrix, MOTION)}\r\n")


def hpatches(root):
    first, second, homography = pair()
    for scene in (root / "v_wall", root / "v_talent"):  # the second is one of the eight that are left out
        scene.mkdir()
        for number in range(1, 7):
            cv2.imwrite(str(scene / f"{number}.ppm"), cv2.cvtColor(second if number > 1 else first, cv2.COLOR_GRAY2BGR))
            np.savetxt(scene / f"H_1_{number}", homography)


@pytest.mark.parametrize(
    ("write", "protocol", "count"),
    [
        (loftr_megadepth, MEGADEPTH, 1),
        (glue_factory_megadepth, MEGADEPTH, 1),
        (loftr_scannet, SCANNET, 1),
        (glue_factory_scannet, SCANNET, 1),
        (hpatches, HPATCHES, 5),
    ],
)
def test_each_benchmark_layout_scores_right_matches_well_and_swapped_ones_badly(
    tmp_path, matcher, write, protocol, count
):
    write(tmp_path)
    (found,) = read_sets(tmp_path)
    assert found.protocol is protocol and len(found.pairs) == count
    assert score_pair(found.pairs[0], protocol, matcher.match, 640 * 480)["error"] < 1
    assert score_pair(found.pairs[0], protocol, lambda a, b: matcher.match(b, a), 640 * 480)["error"] > 10


def test_hpatches_keeps_the_top_thousand(tmp_path):
    hpatches(tmp_path)
    points = np.random.default_rng(0).uniform(0, 400, (3000, 2))
    assert score_pair(read_sets(tmp_path)[0].pairs[0], HPATCHES, lambda a, b: (points, points), 0)["matches"] == 1000


@pytest.mark.quick
def test_auc_is_the_area_under_steps_or_under_the_benchmarks_lines():
    assert auc([1, 3, np.inf, 7], 5, OWN) == pytest.approx(100 * (2 * 0.25 + 2 * 0.5) / 5)
    assert auc([1, 3, np.inf, 7], 5, MEGADEPTH) == pytest.approx(100 * (0.125 + 2 * 0.375 + 2 * 0.5) / 5)
    assert auc([np.inf], 5, MEGADEPTH) == 0


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_a_scene_file_is_read_in_each_pickle_protocol(tmp_path, protocol):
    poses = np.arange(32.0).reshape(2, 4, 4)
    (tmp_path / "scene.npz").write_bytes(pickle.dumps({"poses": poses}, protocol))
    assert np.array_equal(read_scene_info(tmp_path / "scene.npz")["poses"], poses)


def test_a_scene_file_cannot_run_code(tmp_path):
    class Harmless:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    loftr_megadepth(tmp_path)
    (tmp_path / "scene_info/0015_0.1_0.3.npz").write_bytes(pickle.dumps(Harmless()))
    with pytest.raises(InputError, match="only arrays"):
        read_sets(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([], "at least one"),
        ([{"a": "x", "b": "y"}], "pair 1: 'Ka' is missing"),
        ([{"a": "x", "b": "y", "H": np.eye(3).tolist()}], "x is missing"),
    ],
)
def test_a_bad_pair_list_names_its_fault(tmp_path, entries, cause):
    (tmp_path / "pairs.json").write_text(json.dumps(entries))
    with pytest.raises(InputError, match=cause):
        read_sets(tmp_path)


PLUG_IN = """
from pathlib import Path
from coreMatch_ros.tools.evaluation.methods import sift

def counted(image0, image1):
    calls = Path(__file__).with_name("calls")
    with calls.open("a") as file:
        file.write("x")
    if calls.read_text() == "xx":
        raise KeyboardInterrupt
    return sift(image0, image1)
"""


def test_eval_resumes_and_writes_its_report(tmp_path, own_set):
    (tmp_path / "mine.py").write_text(PLUG_IN)
    methods = [part for name in ("corematch", "orb", "klt", f"{tmp_path}/mine.py:counted") for part in ("-m", name)]
    arguments = "eval", own_set, "-o", tmp_path / "out", "--engine", "torch", "--max-pixels", 320 * 256, *methods
    run_command(*arguments, status=1)
    assert "counted" in run_command(*arguments) and (tmp_path / "calls").read_text() == "xxx"
    scores = {row["method"]: row["auc"][0] for row in json.loads((tmp_path / "out/results.json").read_text())}
    assert scores["corematch"] > 90 and scores["counted"] > 85 and scores["orb"] > 40 and scores["klt"] > 40
    assert (tmp_path / "out/curves.png").exists() and len(list((tmp_path / "out/worst").iterdir())) == 8
    assert "--overwrite" in run_command(*arguments, status=1)


def test_an_ablation_is_one_command(tmp_path, own_set):
    run_command(
        "eval", own_set, "-o", tmp_path, "--engine", "torch", "--max-pixels", 320 * 256, "--ablate", "iterations"
    )
    scores = [row["auc"][0] for row in json.loads((tmp_path / "results.json").read_text())]
    assert len(scores) == 4 and scores[0] < min(scores[1:])


SIZE_REPORTER = """
from pathlib import Path
def reporter(first, second):
    Path(__file__).with_name("pixels").write_text(str(first.size))
    return [], []
"""


def test_image_pixels_sets_the_size_that_methods_get_whatever_the_network_works_at(tmp_path, own_set):
    (tmp_path / "mine.py").write_text(SIZE_REPORTER)
    arguments = "eval", own_set, "-o", tmp_path, "-m", f"{tmp_path}/mine.py:reporter", "--max-pixels", 160 * 128
    for options, pixels in (((), 160 * 128), (("--image-pixels", 320 * 256), 320 * 256)):
        run_command(*arguments, *options, "--overwrite")
        assert int((tmp_path / "pixels").read_text()) == pixels


@needs("kornia")
@pytest.mark.parametrize(("peer", "weights"), [("xfeat", "xfeat.pt"), ("lightglue", "aliked_lightglue*")])
def test_the_learned_peers_follow_a_known_homography(peer, weights):
    if not any(Path(torch.hub.get_dir(), "checkpoints").glob(weights)):
        pytest.skip(f"the weights of {peer} are not cached: run corematch eval -m {peer} once")
    points0, points1 = find_method(peer)(*pair()[:2])
    assert len(points0) > 100 and np.median(errors(points0, points1, pair()[2])) < 2


def test_real_stereo_pairs_are_precise_and_sigma_is_honest(tmp_path, data):
    run_command("eval", data / "middlebury", "-o", tmp_path, "--engine", "torch", "--every", 2)
    (row,) = json.loads((tmp_path / "results.json").read_text())
    assert max(pair["error"] for pair in row["pairs"]) < 0.4 and 1 / 1.5 < row["mean_sigma"] / row["mean_error"] < 1.5


def test_real_indoor_pairs_give_their_poses(tmp_path, data):
    run_command("eval", data / "hololens", "-o", tmp_path, "--engine", "torch", "--every", 10)
    assert json.loads((tmp_path / "results.json").read_text())[0]["auc"][1] > 70


def test_the_pose_find_and_warp_are_scored_on_the_sets_that_can_tell(tmp_path, own_set):
    glue_factory_megadepth(tmp_path)
    options = "--engine", "torch", "--max-pixels", 320 * 256
    run_command("eval", tmp_path, own_set, "-o", tmp_path / "out", "-m", "pose", "-m", "find", "-m", "warp", *options)
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert [result["method"] for result in results] == ["pose", "find", "find", "warp"]
    assert all(result["within"] == 100 and result["auc"][0] > 80 for result in results)
    own_pose, in_depth, on_plane, warp = (result["figures"] for result in results)
    assert own_pose == {"% open": 0} and in_depth["% of those wrong"] == on_plane["% of those wrong"] == 0
    assert on_plane["% found"] > 80 and warp["% valid"] > 80 and warp["px off"] < 0.2
    assert "needs a set with a true pose" in run_command("eval", own_set, "-o", tmp_path / "no", "-m", "pose", status=1)
