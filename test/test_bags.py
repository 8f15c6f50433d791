"""Bags as recorders leave them: unfinished, rectified, or in librealsense's own layout."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from known import CAMERA, panned, pose, run_command

pytest.importorskip("rosbags")

from bags import read_results, write_bag
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from coreMatch_ros import InputError
from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.geometry.camera import relative_pose
from coreMatch_ros.geometry.transforms import to_quaternion
from coreMatch_ros.io.replay import open_recording

pytestmark = pytest.mark.compatibility

FAST = ("--engine", "torch", "--no-video")


def opened(path):
    return open_recording([path], PipelineSettings(), None, [], None, 30)


def first_pixels(recording):
    return [bytes(event.data.data.data[:320]) for event in recording.events if event.kind == "image"]


def rows_of(steps):
    return [panned(step)[0].tobytes() for step in steps]


def assert_rays(tracks, focal, centre):
    assert len(tracks.ids) > 100
    np.testing.assert_allclose(tracks.rays.reshape(-1, 2) * focal + centre, tracks.points.reshape(-1, 2), atol=1e-3)


@pytest.mark.parametrize("kind", ["sqlite3", "mcap"])
def test_a_folder_without_metadata_runs(tmp_path, kind):
    bag = write_bag(tmp_path, kind, {"/cam/image_raw": range(2)})
    (bag / "metadata.yaml").unlink()
    run_command("run", bag, "-o", tmp_path / "out", *FAST)
    _, second = read_results(tmp_path / "out/bag")
    assert_rays(second, 260, (159.5, 127.5))


@pytest.mark.parametrize(("kind", "suffix"), [("sqlite3", "db3"), ("mcap", "mcap")])
def test_all_the_files_of_a_split_bag_are_read_without_metadata(tmp_path, kind, suffix):
    (tmp_path / "split").mkdir()
    for part, steps in ((9, [0]), (10, [1])):
        bag = write_bag(tmp_path, kind, {"/cam/image_raw": steps}, start=part * 10**9)
        (bag / f"in.{suffix}").rename(tmp_path / f"split/drive_{part}.{suffix}")
        shutil.rmtree(bag)
    assert first_pixels(opened(tmp_path / "split")) == rows_of([0, 1])


def test_an_mcap_whose_recorder_was_killed_gives_all_that_is_whole(tmp_path):
    bag = write_bag(tmp_path, "mcap", {"/cam/image_raw": range(30)})  # a chunk holds 1 MiB, which is 13 frames
    (bag / "metadata.yaml").unlink()
    cut = (bag / "in.mcap").read_bytes()[: 3 * 2**19]
    (bag / "in.mcap").write_bytes(cut)
    recording = opened(bag)
    assert first_pixels(recording) == rows_of(range(13)) and "is cut short" in recording.damage
    assert (bag / "in.mcap").read_bytes() == cut


def test_messages_left_in_sqlites_log_are_not_passed_over(tmp_path):
    bag = write_bag(tmp_path, "sqlite3", {"/cam/image_raw": range(2)})
    with closing(sqlite3.connect(bag / "in.db3")) as recorder:
        recorder.executescript(
            "PRAGMA journal_mode = WAL;"
            "INSERT INTO messages (topic_id, timestamp, data) SELECT topic_id, timestamp + 9, data FROM messages"
        )
        killed = shutil.copytree(bag, tmp_path / "killed", ignore=shutil.ignore_patterns("metadata.yaml"))
    with pytest.raises(InputError, match=r"was not closed.*vacuum"):
        opened(killed)
    with closing(sqlite3.connect(killed / "in.db3")) as remedy:
        remedy.execute("vacuum")
    assert first_pixels(opened(killed)) == rows_of([0, 1, 0, 1])


def test_a_rectified_topic_takes_the_projection_matrix(tmp_path):
    projection = (240, 0, 150, 0, 0, 240, 120, 0, 0, 0, 1, 0)
    bag = write_bag(tmp_path, "mcap", {"/cam/image_rect": [0]}, (-0.2, 0.05, 0, 0, 0), projection)
    run_command("run", bag, "-o", tmp_path / "out", *FAST)
    assert_rays(*read_results(tmp_path / "out/bag"), 240, (150, 120))


def write_realsense(path, from_reference, model="Brown Conrady"):
    """Two infrared streams and a depth stream, as librealsense's ros_writer lays them out."""
    store = get_typestore(Stores.ROS1_NOETIC)
    make = lambda name, *fields: store.types[name.replace("/", "/msg/")](*fields)  # noqa: E731
    header = make("std_msgs/Header", 0, make("builtin_interfaces/Time", 100, 0), "1")
    matrices = np.zeros(5), CAMERA.matrix.ravel(), np.zeros(9), np.zeros(12)
    roi = make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    with rosbag1.Writer(path) as writer:
        for step, name in enumerate(("Depth_0", "Infrared_1", "Infrared_2")):
            values = to_quaternion(from_reference[name]).tolist()
            move, turn = make("geometry_msgs/Vector3", *values[:3]), make("geometry_msgs/Quaternion", *values[3:])
            image = make("sensor_msgs/Image", header, 256, 320, "8UC1", 0, 320, panned(2 * step).ravel())
            for topic, message in (
                ("info/camera_info", make("sensor_msgs/CameraInfo", header, 256, 320, model, *matrices, 0, 0, roi)),
                ("tf/0", make("geometry_msgs/Transform", move, turn)),
                ("image/data", image),
            ):
                kind = message.__msgtype__
                connection = writer.add_connection(f"/device_0/sensor_0/{name}/{topic}", kind, typestore=store)
                depth_units = bytes(4 if message is image else 0)
                writer.write(connection, 1, bytes(store.serialize_ros1(message, kind)) + depth_units)
    return path


LEVEL_RIG = {"Depth_0": np.eye(4), "Infrared_1": np.eye(4), "Infrared_2": pose(position=(-0.05, 0, 0))}


def test_realsenses_own_bag_gives_calibrated_stereo_tracks(tmp_path):
    run_command("run", write_realsense(tmp_path / "d435.bag", LEVEL_RIG), "-o", tmp_path / "out", *FAST)
    (tracks,) = read_results(tmp_path / "out/bag")
    assert_rays(tracks, 260, (159.5, 127.5))
    disparities = (tracks.rays - tracks.rays1).reshape(-1, 2)[tracks.found1 > 0]
    assert len(disparities) > 100 and np.abs(np.median(disparities, 0) * 260 - (12, 0)).max() < 0.1


def test_realsenses_poses_give_the_one_between_the_cameras_and_an_unknown_lens_is_named(tmp_path):
    first, between = pose((0.1, 0, 0.2), (0.01, 0.02, 0)), pose((0, 0.02, 0), (-0.05, 0, 0))
    bag = write_realsense(tmp_path / "a.bag", {**LEVEL_RIG, "Infrared_1": first, "Infrared_2": between @ first})
    np.testing.assert_allclose(relative_pose(*opened(bag).cameras), between, atol=1e-9)
    recording = opened(write_realsense(tmp_path / "b.bag", LEVEL_RIG, "Ftheta"))
    assert not recording.cameras and "'Ftheta'" in recording.notes[0]


def test_realsenses_db3_states_its_calibration_as_text(tmp_path):
    store, stream = get_typestore(Stores.ROS2_HUMBLE), "/device_0/sensor_1/Color_0"
    make = lambda name, *fields: store.types[name.replace("/", "/msg/")](*fields)  # noqa: E731
    header = make("std_msgs/Header", make("builtin_interfaces/Time", 100, 0), "")
    text = "width=320;height=256;fx=260;ppx=159.5;fy=261;ppy=127.5;model=Brown Conrady;coeffs=0.1,0,0,0,0"
    with rosbag2.Writer(tmp_path / "in", version=8) as writer:
        for topic, message in (
            ("camera_info", make("std_msgs/String", text)),
            ("image/data", make("sensor_msgs/Image", header, 256, 320, "mono8", 0, 320, panned(0).ravel())),
        ):
            connection = writer.add_connection(f"{stream}/{topic}", message.__msgtype__, typestore=store)
            writer.write(connection, 1, store.serialize_cdr(message, message.__msgtype__))
    (camera,) = opened(tmp_path / "in/in.db3").cameras
    assert camera.matrix[:2].tolist() == [[260, 0, 159.5], [0, 261, 127.5]] and camera.distortion[0] == 0.1


@pytest.mark.parametrize("name", ["flight#3", "what?", "50%25", "a b"])
@pytest.mark.parametrize("compression", [None, "file"])
def test_open_bag_accepts_uri_characters_in_path(tmp_path, name, compression):
    bag = write_bag(tmp_path, "sqlite3", {"/cam/image_raw": range(2)}, compression=compression).rename(tmp_path / name)
    (file,) = bag.glob("in.db3*")
    file.rename(bag / file.name.replace("in", name))
    metadata = (bag / "metadata.yaml").read_text()
    (bag / "metadata.yaml").write_text(metadata.replace(file.name, repr(file.name.replace("in", name))))
    assert first_pixels(opened(bag)) == rows_of([0, 1])


@pytest.mark.parametrize("kind", ["sqlite3", "mcap"])
@pytest.mark.parametrize("compression", ["file", "message"])
def test_open_bag_decompresses_with_and_without_metadata(tmp_path, kind, compression):
    bag = write_bag(tmp_path, kind, {"/cam/image_raw": range(2)}, compression=compression)
    assert first_pixels(opened(bag)) == rows_of([0, 1])
    (bag / "metadata.yaml").unlink()
    for path in (bag, *bag.iterdir()):
        assert first_pixels(opened(path)) == rows_of([0, 1])


@pytest.mark.parametrize(
    ("old", "new"),
    [("storage_identifier: mcap", 'storage_identifier: ""'), ("in.mcap", "renamed.mcap"), ("version: 8", "version: [")],
)
def test_open_bag_tolerates_bad_metadata(tmp_path, old, new):
    bag = write_bag(tmp_path, "mcap", {"/cam/image_raw": range(2)})
    metadata = (bag / "metadata.yaml").read_text()
    assert old in metadata
    (bag / "metadata.yaml").write_text(metadata.replace(old, new))
    assert first_pixels(opened(bag)) == rows_of([0, 1])


def test_open_bag_names_missing_file_of_split_bag(tmp_path):
    bag = write_bag(tmp_path, "mcap", {"/cam/image_raw": range(2)})
    (bag / "metadata.yaml").write_text(
        (bag / "metadata.yaml").read_text().replace("- in.mcap", "- in.mcap\n  - b.mcap")
    )
    with pytest.raises(InputError, match=r"missing: b\.mcap"):
        opened(bag)


@pytest.mark.parametrize("name", ["flight#1", "what?mode=ro", "50%25%d"])
def test_run_writes_to_path_with_uri_characters(tmp_path, name):
    bag = write_bag(tmp_path, "mcap", {"/cam/image_raw": range(2)})
    run_command("run", bag, "-o", tmp_path / name, "--format", "sqlite3", "--engine", "torch")
    assert {path.name for path in tmp_path.iterdir()} == {"in", name}
    output = (tmp_path / name).rename(tmp_path / "out")
    assert len(read_results(output / "bag")) == 2
    assert (output / "overlay.mp4").stat().st_size > 0
