"""Faults of the gyroscope and of camera 0's stream are named, and tracking continues."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from known import CAMERA, SIZE, panned, pose, texture

from coreMatch_ros import Tracker
from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.pipeline.frames import Frame
from coreMatch_ros.pipeline.intake import Intake
from coreMatch_ros.pipeline.statistics import Statistics
from coreMatch_ros.tracking.gyro_monitor import HISTORY_FRAMES, GyroMonitor
from coreMatch_ros.tracking.torn_frame import find_stale_rows


def add_gyro_steps(monitor, corrupt, count):
    """A camera that shakes and moves sideways, with a biased gyroscope whose rates go through `corrupt`."""
    rng = np.random.default_rng(0)
    before, depths = rng.uniform(0, SIZE, (60, 2)), rng.uniform(2, 6, (60, 1))
    for rate in rng.normal(0, 0.2, (count, 3)):
        moved = np.column_stack([CAMERA.rays(before), np.ones(60)]) * depths @ pose(rate / 20)[:3, :3].T + (0.05, 0, 0)
        rotation = cv2.Rodrigues(corrupt(rate + 0.05) / 20)[0]
        monitor.add_step(CAMERA, rotation, 0.05, before, CAMERA.project(moved[:, :2] / moved[:, 2:]))


@pytest.mark.parametrize("corrupt", [np.degrees, np.negative, lambda rate: np.roll(rate, 1), lambda rate: 3 * rate])
def test_gyro_monitor_detects_wrong_units_and_axes_and_clears_afterwards(corrupt):
    add_gyro_steps(monitor := GyroMonitor(), corrupt, HISTORY_FRAMES)
    assert "rad/s" in monitor.fault
    add_gyro_steps(monitor, np.positive, 2 * HISTORY_FRAMES)
    assert monitor.fault is None


def test_gyro_monitor_accepts_bias_and_parallax():
    add_gyro_steps(monitor := GyroMonitor(), np.positive, HISTORY_FRAMES)
    assert monitor.fault is None


def test_tracker_ignores_a_gyro_in_degrees_per_second(matcher):
    rng, tracker = np.random.default_rng(0), Tracker(matcher, replace(CAMERA, from_imu=np.eye(4)))
    for stamp in np.arange(0, 0.4, 0.005):
        tracker.add_gyro(stamp, np.degrees([0.01, 0.005, 0.002]))
    for index in range(7):
        image = (texture(SIZE) + rng.normal(0, 1.5, SIZE[::-1])).clip(0, 255).astype(np.uint8)
        tracks = tracker.update(image, index / 20)
    assert "degrees per second" in tracks.faults["gyro"]
    assert (tracks.ages > 1).sum() > 80


@pytest.mark.parametrize("name", ["from_imu", "from_rig"])
def test_tracker_restarts_when_a_pose_changes_but_not_when_it_arrives(matcher, name):
    tracker, restarts = Tracker(matcher), []
    for index, value in enumerate([None, pose(), pose((0.1, 0, 0))]):
        tracker.cameras[0] = replace(CAMERA, **{name: value})
        restarts.append(tracker.update(panned(index), index / 20).restart)
    assert restarts == [False, False, True]


@pytest.mark.parametrize(("stale_rows", "age"), [(slice(128, 256), 3), (slice(0, 80), 1)])
def test_tracker_ends_the_tracks_in_the_stale_part_of_a_torn_frame(matcher, stale_rows, age):
    tracker, torn = Tracker(matcher, CAMERA), panned(5).copy()
    torn[stale_rows] = panned(5 - age)[stale_rows]
    frames = [tracker.update(image, index / 20) for index, image in enumerate([*map(panned, range(5)), torn])]
    rows = frames[-1].points[:, 1]
    assert [list(tracks.faults) for tracks in frames] == [[]] * 5 + [["torn_frame"]]
    assert not ((rows > stale_rows.start) & (rows < stale_rows.stop - 1)).any()
    assert (frames[-1].ages == 6).sum() > 40


def test_find_stale_rows_ignores_a_camera_that_returns_as_a_whole():
    points = np.random.default_rng(0).uniform(0, SIZE, (100, 2))
    assert find_stale_rows(points[:, None] + [[5, 0], [0, 0], [-5, 0]], points, 1.0) is None


@pytest.mark.parametrize(("frame_ids", "warning_count"), [("abab", 1), ("aabb", 0), ("abcd", 0)])
def test_intake_names_two_cameras_on_one_topic(frame_ids, warning_count):
    warnings = []
    intake = Intake(PipelineSettings(mode="mono_track"), Statistics(warnings.append))
    for index, frame_id in enumerate(frame_ids):
        intake.add(0, Frame(None, 10**9 + index * 25_000_000, frame_id))
    assert sum("more than one camera" in text for text in warnings) == warning_count
