"""The warp from a rig's learned or loaded alignment, and its file."""

import json
import os

import cv2
import numpy as np
import pytest
from known import SIZE, errors, panned

from coreMatch_ros import InputError, Matches, Model, Status, Warp
from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.geometry.transforms import transform, translation
from coreMatch_ros.pipeline.alignment_file import create_alignment, read_alignment, write_alignment
from coreMatch_ros.pipeline.frames import Frame, Job
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.pipeline.rig_alignment import RigAlignment
from coreMatch_ros.pipeline.statistics import Statistics

pytestmark = pytest.mark.quick

SIZES, HOMOGRAPHY = [SIZE, SIZE], translation(-18, 0)
CORNERS = np.array([[0, 0], [319, 0], [0, 255], [319, 255]])
BLACK = np.zeros(SIZE[::-1], np.uint8)
NO_MASKS = [None, None]


def create_thermal_image(step):
    return 7000 + 5 * panned(step).astype(np.uint16)


def create_pipeline(**settings):
    pipeline = Pipeline(PipelineSettings(engine="torch", max_passes=1, **settings), Statistics())
    pipeline.warping = True
    return pipeline


def process_pair(pipeline, image0, image1, reset_count=0):
    return pipeline.process(Job((Frame(image0, 0), Frame(image1, 0)), 0, reset_count=reset_count))


def create_matches(homography, extent=SIZE):
    points0, ones = np.random.default_rng(0).uniform((0, 0), np.subtract(extent, 1), (200, 2)), np.ones(200)
    points1 = transform(homography, points0)
    return Matches(points0, points1, ones, ones, ones > 0, Model.HOMOGRAPHY, homography, Status.OK, 2, 1, 0.0)


def create_rig_alignment(statistics=None, **settings):
    return RigAlignment(PipelineSettings(**settings), statistics or Statistics(), live=False)


def measure_file_error(path, expected):
    return errors(CORNERS, transform(expected, CORNERS), np.array(read_alignment(path).homography)).max()


def assert_warp_is_correct(warp, step):
    assert warp.valid[:, 19:].mean() > 0.98
    assert not warp.valid[:, :17].any()
    assert warp.image.dtype == np.uint16
    assert np.median(np.abs(warp.image.astype(int) - create_thermal_image(step))[warp.valid]) < 10


@pytest.fixture
def path(tmp_path):
    write_alignment(tmp_path / "rig.json", create_alignment(HOMOGRAPHY, SIZES))
    return tmp_path / "rig.json"


def test_pipeline_warps_by_the_learned_alignment_in_darkness_until_a_reset(tmp_path):
    pipeline = create_pipeline(save_alignment=tmp_path / "rig.json")
    assert not process_pair(pipeline, BLACK, create_thermal_image(2)).warp.valid.any()
    process_pair(pipeline, panned(0), create_thermal_image(3))
    assert measure_file_error(tmp_path / "rig.json", HOMOGRAPHY) < 0.5

    noise = np.random.default_rng(0).poisson(4, BLACK.shape).astype(np.uint8)
    for step, dark_image in enumerate([noise, BLACK, BLACK], 1):  # the last one counts as frozen
        result = process_pair(pipeline, dark_image, create_thermal_image(step + 3))
        assert len(result.output) == 0
        assert_warp_is_correct(result.warp, step)
    assert pipeline.statistics.total("alignment_warps") == 3
    assert not process_pair(pipeline, BLACK, create_thermal_image(6)).warp.valid.any()  # the thermal shutter is closed
    assert process_pair(pipeline, noise, create_thermal_image(6)).warp is None
    assert not process_pair(pipeline, BLACK, create_thermal_image(7), reset_count=1).warp.valid.any()


def test_pipeline_warps_by_a_loaded_alignment_without_the_network(path, monkeypatch):
    pipeline = create_pipeline(load_alignment=path, steady_alignment=True)
    for method in ("warm_up", "match", "warp"):
        monkeypatch.setattr(pipeline.matcher, method, None)
    pipeline.start()
    result = process_pair(pipeline, BLACK, create_thermal_image(3))
    assert_warp_is_correct(result.warp, 0)
    np.testing.assert_array_equal(result.output.matrix, HOMOGRAPHY)
    np.testing.assert_array_equal(result.alignment.matrix, HOMOGRAPHY)


def test_pipeline_flags_a_frozen_thermal_image_in_darkness_with_a_loaded_alignment(path):
    pipeline = create_pipeline(load_alignment=path)
    statuses = [process_pair(pipeline, BLACK, create_thermal_image(step)).output.status for step in (3, 4, 4)]
    assert statuses == [Status.OK, Status.OK, Status.FROZEN]


def test_rig_alignment_rejects_other_image_sizes_than_its_files(path):
    with pytest.raises(InputError, match="320x256 and 320x256, but they are 640x512 and 320x256"):
        create_rig_alignment(load_alignment=path).create_matches([(640, 512), SIZE])


def test_rig_alignment_warp_excludes_masked_pixels(path):
    masks = [np.ones_like(BLACK), np.ones_like(BLACK)]
    masks[0][:100], masks[1][:, 200:] = 0, 0
    warp = create_rig_alignment(load_alignment=path).create_warp(panned(0), Matches.empty(Status.OK), masks)
    assert cv2.boundingRect(warp.valid.astype(np.uint8)) == (18, 100, 200, 156)


@pytest.mark.parametrize(("valid_row_count", "expected"), [(0, True), (32, True), (128, False)])
def test_rig_alignment_replaces_only_a_sparse_dense_warp(path, valid_row_count, expected):
    valid = np.zeros(BLACK.shape, bool)
    valid[:valid_row_count] = True
    warp = Warp(BLACK, valid, None, SIZE, Matches.empty(Status.OK))
    assert create_rig_alignment(load_alignment=path).is_warp_sparse(warp, NO_MASKS) == expected


def test_rig_alignment_does_not_extrapolate_from_a_small_region():
    alignment = create_rig_alignment()
    for _ in range(5):
        alignment.update(create_matches(HOMOGRAPHY, extent=(80, 64)), SIZES)
    assert not alignment.is_available(SIZES)


def test_rig_alignment_resumes_from_its_file_and_then_follows_the_rig(path):
    alignment, moved = create_rig_alignment(load_alignment=path, save_alignment=path), translation(-10, 3)
    np.testing.assert_array_equal(alignment.update(create_matches(moved), SIZES).matrix, HOMOGRAPHY)
    assert measure_file_error(path, HOMOGRAPHY) == 0
    for _ in range(24):
        alignment.update(create_matches(moved), SIZES)
    assert measure_file_error(path, moved) < 0.01


def test_rig_alignment_needs_its_file_unless_it_also_saves_there(tmp_path):
    path = tmp_path / "new.json"
    assert str(create_rig_alignment(load_alignment=path, save_alignment=path)) == "none"
    with pytest.raises(InputError, match="cannot read the alignment"):
        create_rig_alignment(load_alignment=path)


@pytest.mark.parametrize(("name", "cause"), [("notes.json", "replace another file"), ("none/rig.json", "directory")])
def test_rig_alignment_rejects_an_unsafe_output_path(tmp_path, name, cause):
    (tmp_path / "notes.json").write_text("{}")
    with pytest.raises(InputError, match=cause):
        create_rig_alignment(save_alignment=tmp_path / name)


def test_rig_alignment_keeps_the_previous_file_if_a_write_fails(path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    statistics = Statistics()
    monkeypatch.setattr(os, "fsync", fail)
    create_rig_alignment(statistics, save_alignment=path).update(create_matches(translation(5, 5)), SIZES)
    assert "No space left" in statistics.problems()["save_alignment"]
    assert measure_file_error(path, HOMOGRAPHY) == 0
    assert list(path.parent.iterdir()) == [path]


VERSION_1 = {
    "format": "corematch_alignment",
    "format_version": 1,
    "size0": [640, 480],
    "size1": [160, 120],
    "homography": [[0.25, 0, 1], [0, 0.25, 2], [0, 0, 1]],
}


def test_read_alignment_reads_format_version_1(path):
    path.write_text(json.dumps(VERSION_1))
    assert read_alignment(path) == create_alignment(np.array(VERSION_1["homography"]), [(640, 480), (160, 120)])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(VERSION_1)[:50], "not an alignment file"),
        ("[]", "not an alignment file"),
        (json.dumps(VERSION_1 | {"format_version": 2}), "format_version 2"),
        (json.dumps(VERSION_1 | {"size1": [0, 120]}), "invalid size1"),
        (json.dumps(VERSION_1 | {"homography": [[float("nan")] * 3] * 3}), "invalid homography"),
        (json.dumps(VERSION_1 | {"homography": [[1, 1, 1]] * 3}), "singular"),
        (json.dumps(VERSION_1 | {"homography": [[1, 0, 0], [0, 1, 0], [-0.01, 0, 1]]}), "infinity"),
    ],
)
def test_read_alignment_names_the_fault(path, content, cause):
    path.write_text(content)
    with pytest.raises(InputError, match=cause):
        read_alignment(path)
