"""Folders and videos: every frame gets its true time and partner, and what is missing is said."""

import json
import re
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known import panned, run_command

from coreMatch_ros import InputError
from coreMatch_ros.io.folders import folder_streams, stamp_in
from coreMatch_ros.io.recordings import open_files, open_sequence
from coreMatch_ros.io.sequences import read_sequence

pytestmark = pytest.mark.compatibility

ARRAYS = ("--format", "arrays", "--no-video", "--engine", "torch")
START = 1_403_636_586 * 10**9


def folder_of(path, names):
    path.mkdir()
    for name in names:
        (path / f"{name}.png").touch()
    return path


@pytest.mark.parametrize(
    ("name", "stamp"),
    [
        ("1403636586", START),
        ("1403636586.25", START + 250_000_000),
        ("1403636586250", START + 250_000_000),
        ("1403636586250.5", START + 250_500_000),
        ("1403636586250001", START + 250_001_000),
        ("cam0_1403636586250000001_left", START + 250_000_001),
        ("1403636586_250000001", START + 250_000_001),
        ("0000000017", None),
        ("frame17", None),
        ("IMG_20240131120000", None),
        ("2024013112", None),
    ],
)
def test_names_are_stamps_in_any_unit_but_counters_and_dates_are_not(name, stamp):
    assert stamp_in(name) == stamp


def test_a_stray_picture_does_not_cost_a_folder_its_stamps(tmp_path):
    stamps, notes = [START + 10**8 * step for step in (0, 1, 5)], []
    folder = folder_of(tmp_path / "us", ["mask", *(stamp // 1000 for stamp in stamps)])
    (frames,) = folder_streams([folder], 30, notes.append, notes.append)
    assert [frame.stamp for frame in frames] == stamps and "mask.png" in notes[0]


@pytest.mark.quick
@given(
    st.sampled_from([("{:06}", "{:06}"), ("left{}", "right{}"), ("cam0_{:03}", "cam1_{:03}"), ("{}_L", "{:04}_R")]),
    st.tuples(*[st.sets(st.integers(0, 11), max_size=3)] * 2),
)
def test_files_pair_by_number_whichever_are_missing(tmp_path_factory, patterns, missing):
    root, notes = tmp_path_factory.mktemp("stereo"), []
    numbers = [[k for k in range(12) if k not in gone] for gone in missing]
    folders = [folder_of(root / str(c), map(patterns[c].format, numbers[c])) for c in (0, 1)]
    streams = folder_streams(folders, 10, notes.append, notes.append)
    left, right = ({frame.stamp: k for frame, k in zip(streams[c], numbers[c], strict=True)} for c in (0, 1))
    pairs = [(left[stamp], right[stamp]) for stamp in left if stamp in right]
    assert pairs == [(k, k) for k in numbers[0] if k in numbers[1]]
    assert bool(notes) == (missing[0] != missing[1])


def test_unrelated_names_pair_in_order_only_if_none_can_be_missing(tmp_path):
    folders = [folder_of(tmp_path / "a", ["DSC11", "DSC12"]), folder_of(tmp_path / "b", ["IMG71", "IMG72"])]
    assert "paired in order" in open_files(folders, 10, 0).notes[0]
    (tmp_path / "b/IMG73.png").touch()
    with pytest.raises(InputError, match="do not say which belong together"):
        open_files(folders, 10, 0)


@pytest.mark.parametrize(
    ("naming", "missing"),
    [(lambda k, _: f"{k:06}", "right"), (lambda k, offset: START // 1000 + 4000 * k + offset, "left")],
    ids=["numbers", "microseconds at 250 Hz"],
)
def test_one_missing_file_does_not_shift_the_other_pairs(tmp_path, naming, missing):
    for side, offset in (("left", 0), ("right", 2)):
        (tmp_path / side).mkdir()
        for step in range(5):
            if (side, step) != (missing, 1):
                cv2.imwrite(str(tmp_path / side / f"{naming(step, offset)}.png"), panned(step + offset))
    printed = run_command("run", tmp_path / "left", tmp_path / "right", "-o", tmp_path / "out", *ARRAYS)
    frames = [SimpleNamespace(**np.load(path)) for path in sorted((tmp_path / "out/arrays").iterdir())]
    disparities = [np.median((x.points - x.points1)[x.found1 > 0], 0) for x in frames]
    np.testing.assert_allclose(disparities, [(12, 0)] * 4, atol=0.1)
    assert "1 unpaired" in printed


def test_tartanairs_sides_pair_by_name(tmp_path):
    for side, numbers in (("left", (0, 1, 2)), ("right", (0, 2))):
        folder_of(tmp_path / f"image_{side}", [f"{k:06}_{side}" for k in numbers])
    assert [file.name for file in read_sequence(tmp_path).files[2]] == ["000002_left.png", "000002_right.png"]


def write_video(path, codec, count):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), 20, (320, 256))
    for step in range(count):
        video.write(cv2.cvtColor(panned(7 * step % 30), cv2.COLOR_GRAY2BGR))
    video.release()
    return path


@pytest.mark.parametrize(("name", "codec"), [("v.avi", "MJPG"), ("v.mkv", "mp4v"), ("v.mp4", "mp4v")])
def test_a_whole_video_is_whole_and_a_cut_one_is_cut(tmp_path, name, codec):
    path = write_video(tmp_path / name, codec, 20)
    whole = open_files([path], 30, 0)
    assert [event.data.stamp for event in whole.events] == [step * 50_000_000 for step in range(20)]
    assert whole.damage is None and not whole.notes
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    try:
        said = open_files([path], 30, 0).damage
    except InputError as error:  # an MP4 has lost its index
        said = str(error)
    assert "is cut short" in said


def test_a_run_over_a_cut_video_keeps_its_results_and_fails(tmp_path):
    path = write_video(tmp_path / "v.avi", "MJPG", 8)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "is cut short" in run_command("run", path, "-o", tmp_path / "out", *ARRAYS, status=1)
    facts = json.loads((tmp_path / "out/summary.json").read_text())
    assert "is cut short" in facts["stopped"] and 3 <= facts["results"] == len(list(tmp_path.glob("out/arrays/*"))) <= 5


def test_open_files_rejects_unrelated_names_that_skip_different_frames(tmp_path):
    left = folder_of(tmp_path / "a", [f"DSC{k}" for k in (11, 12, 14, 15, 16)])
    right = folder_of(tmp_path / "b", [f"IMG{k}" for k in (71, 72, 73, 74, 76)])
    with pytest.raises(InputError, match=r"DSC14\.png and IMG73\.png"):
        open_files([left, right], 10, 0)


def test_run_warns_of_pairing_by_order(tmp_path):
    for side, name, step in (("left", "DSC11", 0), ("right", "IMG71", 2)):
        (tmp_path / side).mkdir()
        cv2.imwrite(str(tmp_path / f"{side}/{name}.png"), panned(step))
    run_command("run", tmp_path / "left", tmp_path / "right", "-o", tmp_path / "out", *ARRAYS)
    assert "paired in order" in json.loads((tmp_path / "out/summary.json").read_text())["warnings"][0]


def erase_frames(path, first, stop):
    """Zeroes an MJPEG video from the end of frame `first` - 1 to the end of frame `stop` - 1."""
    data = bytearray(path.read_bytes())
    ends = [match.end() for match in re.finditer(b"\xff\xd9", data)]
    data[ends[first - 1] : ends[stop - 1]] = bytes(ends[stop - 1] - ends[first - 1])
    path.write_bytes(data)


@pytest.mark.parametrize("name", ["v.avi", "v.mkv", "v.mov"])
def test_open_files_counts_damaged_video_frames_and_keeps_timestamps(tmp_path, name):
    path = write_video(tmp_path / name, "MJPG", 12)
    intact = {event.data.stamp: event.data.data for event in open_files([path], 30, 0).events}
    erase_frames(path, 4, 7)
    recording = open_files([path], 30, 0)
    events = list(recording.events)
    frames = [event.data for event in events if event.kind == "image"]
    assert [frame.stamp // 50_000_000 for frame in frames] == [0, 1, 2, 3, 7, 8, 9, 10, 11]
    assert all(np.array_equal(frame.data, intact[frame.stamp]) for frame in frames)
    assert [event.kind for event in events].count("corrupt") == 3
    assert recording.notes == [f"3 frames of {path} are damaged or missing"]


def test_run_reports_damaged_video_frames_within_duration(tmp_path):
    path = write_video(tmp_path / "v.mov", "MJPG", 12)
    erase_frames(path, 1, 3)
    assert "2 rejected" in run_command("run", path, "-o", tmp_path / "out", "--duration", 0.2, *ARRAYS)
    assert "2 frames" in json.loads((tmp_path / "out/summary.json").read_text())["notes"][0]


@pytest.mark.parametrize("has_index", [True, False])
def test_open_sequence_accepts_euroc_layout_without_calibration(tmp_path, has_index):
    for camera in ("cam0", "cam1"):
        (tmp_path / "mav0" / camera).mkdir(parents=True)
        folder_of(tmp_path / "mav0" / camera / "data", [START, START + 10**9])
        if has_index:
            (tmp_path / "mav0" / camera / "data.csv").write_text(f"{START};{START}.png\n")
    recording = open_sequence(tmp_path, None)
    assert [event.data.stamp for event in recording.events] == [START] * 2 + [START + 10**9] * 2 * (not has_index)
    assert recording.cameras == []
    with pytest.raises(InputError, match=r"cam0/sensor\.yaml is missing"):
        read_sequence(tmp_path)
