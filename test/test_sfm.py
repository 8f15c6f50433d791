import shutil

import cv2
import numpy as np
import pytest
import yaml
from known import Corner, pose, run_command, texture

pycolmap, h5py = pytest.importorskip("pycolmap"), pytest.importorskip("h5py")

from coreMatch_ros import InputError
from coreMatch_ros.tools.sfm.formats import all_pairs, read_pairs

POSES = [pose((0, -0.08 * k, 0), (0.3 * k - 0.4, 0.1 * (k % 2), 0)) for k in range(4)]
NAMES = [f"day/{k}.png" for k in range(4)]
HLOC = ("--format", "hloc", "--engine", "torch")


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "images/day").mkdir(parents=True)
    for name, to_world in zip(NAMES, POSES, strict=True):
        cv2.imwrite(str(tmp_path / "images" / name), Corner().render(to_world))
    return tmp_path / "images"


def assert_unbiased(points0, points1):
    offsets = Corner().transfer(points0, POSES[0], POSES[3]) - points1
    assert (
        len(offsets) > 300
        and np.median(np.linalg.norm(offsets, axis=1)) < 0.3
        and np.abs(np.median(offsets, 0)).max() < 0.06
    )


def write_camera(folder):
    camera = {
        "camera_model": "pinhole",
        "intrinsics": [260, 260, 159.5, 127.5],
        "distortion_model": "none",
        "resolution": [320, 256],
    }
    (folder / "camera.yaml").write_text(yaml.safe_dump({"cam0": camera}))
    return folder / "camera.yaml"


def test_colmap_registers_every_image_at_its_true_pose(tmp_path, photos):
    run_command("sfm", photos, "-o", tmp_path, "--calibration", write_camera(tmp_path), "--engine", "torch")
    with pycolmap.Database.open(tmp_path / "database.db") as database:
        assert database.read_all_cameras()[0].params.tolist() == [260, 260, 160, 128]
        first, last = (database.read_image_with_name(NAMES[k]).image_id for k in (0, 3))
        rows, points = database.read_matches(first, last), [database.read_keypoints(x) - 0.5 for x in (first, last)]
    assert np.array_equal(points[0][:100], points[0][:100].round())  # an image's own corners are at whole pixels
    assert_unbiased(points[0][rows[:, 0]], points[1][rows[:, 1]])
    options = pycolmap.IncrementalPipelineOptions(ba_refine_focal_length=False, min_model_size=3, random_seed=0)
    model = pycolmap.incremental_mapping(tmp_path / "database.db", photos, tmp_path, options)[0]
    turns = {image.name: image.cam_from_world().rotation.matrix() for image in model.images.values()}
    for name, to_world in zip(NAMES, POSES, strict=True):
        np.testing.assert_allclose(turns[NAMES[0]] @ turns[name].T, to_world[:3, :3], atol=0.005)


@pytest.mark.quick
def test_hlocs_files_hold_right_matches(tmp_path, photos):
    (tmp_path / "list.txt").write_text("day/3.png day/0.png\n")
    run_command(
        "sfm", photos, "-o", tmp_path / "out", "--format", "hloc", "--pairs", tmp_path / "list.txt", "--engine", "torch"
    )
    assert (tmp_path / "out/pairs.txt").read_text() == "day/0.png day/3.png\n"
    with h5py.File(tmp_path / "out/features.h5") as features, h5py.File(tmp_path / "out/matches.h5") as matches:
        partner, scores = (matches["day-0.png/day-3.png"][name][:] for name in ("matches0", "matching_scores0"))
        points0, points1 = (features[NAMES[k]]["keypoints"][:] for k in (0, 3))
    assert partner.dtype == np.int32 and len(partner) == len(points0) and np.array_equal(scores > 0, partner >= 0)
    assert_unbiased(points0[partner >= 0], points1[partner[partner >= 0]])


def hloc_pair(folder, first, second):
    """The (M, 2) matched points of each image."""
    with h5py.File(folder / "features.h5") as features, h5py.File(folder / "matches.h5") as matches:
        partner = matches[f"day-{first}.png/day-{second}.png/matches0"][:]
        points0, points1 = (features[NAMES[k]]["keypoints"][:] for k in (first, second))
    return points0[partner >= 0], points1[partner[partner >= 0]]


def test_a_pairs_matches_do_not_depend_on_the_other_images(tmp_path, photos):
    (tmp_path / "list.txt").write_text("day/0.png day/3.png\n")
    run_command("sfm", photos, "-o", tmp_path / "alone", "--pairs", tmp_path / "list.txt", *HLOC, "--anchors", 100)
    run_command("sfm", photos, "-o", tmp_path / "all", *HLOC, "--anchors", 100)
    alone, among_all = hloc_pair(tmp_path / "alone", 0, 3), hloc_pair(tmp_path / "all", 0, 3)
    assert 100 < len(alone[0]) <= 200
    np.testing.assert_allclose(among_all, alone, atol=0.01)


def test_the_mask_and_rotation_hold_for_every_image(tmp_path, photos):
    for name in NAMES:
        cv2.imwrite(str(photos / name), np.rot90(cv2.imread(str(photos / name))))
    cv2.imwrite(str(tmp_path / "mask.png"), np.pad(np.full((280, 256), 255, np.uint8), ((40, 0), (0, 0))))
    (tmp_path / "list.txt").write_text("day/0.png day/3.png\n")
    options = "--pairs", tmp_path / "list.txt", "--mask0", tmp_path / "mask.png", "--rotation0", 90
    run_command("sfm", photos, "-o", tmp_path, *options, *HLOC)
    points = np.array(hloc_pair(tmp_path, 0, 3))
    assert points[..., 1].min() >= 39.5
    assert_unbiased(*np.stack([319 - points[..., 1], points[..., 0]], -1))


def test_images_that_do_not_overlap_get_no_matches(tmp_path, photos):
    cv2.imwrite(str(photos / NAMES[1]), texture((320, 256), 9))
    (tmp_path / "list.txt").write_text("day/0.png day/1.png\n")
    arguments = "sfm", photos, "-o", tmp_path / "out", "--pairs", tmp_path / "list.txt", *HLOC
    assert "no pair of the images" in run_command(*arguments, status=1) and not list(tmp_path.glob("out/*"))


def test_what_does_not_fit_the_last_image_is_refused_before_any_matching(tmp_path, photos, monkeypatch):
    monkeypatch.setattr("coreMatch_ros.cli.sfm.Matcher", lambda **_: pytest.fail("the matcher was built"))
    cv2.imwrite(str(photos / NAMES[3]), texture((320, 200)))
    cv2.imwrite(str(tmp_path / "mask.png"), np.full((256, 320), 255, np.uint8))
    for option in (("--calibration", write_camera(tmp_path)), ("--mask0", tmp_path / "mask.png")):
        printed = run_command("sfm", photos, "-o", tmp_path / "out", *option, status=1)
        assert "3.png" in printed and option[0].strip("-0") in printed


def test_overwrite_replaces_our_database_but_not_one_that_colmap_or_hloc_made(tmp_path, photos):
    (tmp_path / "list.txt").write_text("day/0.png day/1.png\n")
    arguments = "sfm", photos, "-o", tmp_path, "--pairs", tmp_path / "list.txt", "--engine", "torch", "--overwrite"
    for anchors in (64, 32):
        run_command(*arguments, "--anchors", anchors)
        with pycolmap.Database.open(tmp_path / "database.db") as database:
            assert anchors < database.num_matches() <= 2 * anchors
    (tmp_path / "database.db").unlink()
    with pycolmap.Database.open(tmp_path / "database.db"):
        pass
    assert "never replaced" in run_command(*arguments, status=1)


@pytest.mark.parametrize(
    "text", ["a.png b/c.png\nb/c.png a.png", "\ufeff# pairs\r\n./a.png\tb\\c.png \r\n\r\n", '"a.png","b/c.png",']
)
def test_pair_lists_read_the_same_however_they_are_saved(tmp_path, text):
    (tmp_path / "pairs.txt").write_bytes(text.encode())
    assert read_pairs(tmp_path / "pairs.txt", ["a.png", "x.png", "b/c.png"]) == [(0, 2)]


def test_bad_pair_lists_and_too_many_pairs_are_refused(tmp_path):
    for text, cause in (("a.png", "two images"), ("a.png z.png", "'z.png' is not one"), ("a.png a.png", "no pair")):
        (tmp_path / "pairs.txt").write_text(text)
        with pytest.raises(InputError, match=cause):
            read_pairs(tmp_path / "pairs.txt", ["a.png", "b.png"])
    with pytest.raises(InputError, match="--neighbours"):
        all_pairs(5000, None)
    assert all_pairs(4, 2) == [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3)]


def test_read_pairs_accepts_names_with_comment_and_delimiter_characters(tmp_path):
    (tmp_path / "pairs.txt").write_text("# a comment\n#1.png a,b.png\n#c.png a,b.png\n")
    assert read_pairs(tmp_path / "pairs.txt", ["#1.png", "c.png", "a,b.png"]) == [(0, 2)]


def test_sfm_verifies_pairs_whose_paths_have_uri_characters(tmp_path):
    images, output = tmp_path / "in#?%20", tmp_path / "out#?%20"
    images.mkdir()
    for index in range(2):
        cv2.imwrite(str(images / f"#{index}%d.png"), Corner().render(POSES[index]))
    arguments = "sfm", images, "-o", output, "--engine", "torch", "--anchors", 64, "--overwrite"
    run_command(*arguments)
    with pycolmap.Database.open(output / "database.db") as database:
        assert database.num_inlier_matches() > 64
    assert set(tmp_path.iterdir()) == {images, output}
    assert "as a comment" in run_command(*arguments, "--format", "hloc")


def test_sfm_rejects_full_disk_before_matching(tmp_path, photos, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10**5)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr("coreMatch_ros.cli.sfm.Matcher", lambda **_: pytest.fail("the matcher was built"))
    assert "the disk is full" in run_command("sfm", photos, "-o", tmp_path / "out", status=1)
