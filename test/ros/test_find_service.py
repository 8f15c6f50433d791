"""The ~/find service, beside a stream of tracks."""

import os
import signal
from array import array
from pathlib import Path

import cv2
import numpy as np
import pytest
from known import CAMERA, Corner, panned, pose
from message_rules import check_lengths
from nodes import image_message, start

from coreMatch_ros.ros.find_service import MAX_IMAGE_BYTES, MAX_REQUESTS

# isort: split
from corematch_msgs.srv import Find
from sensor_msgs.msg import CameraInfo, Image

SCENE, MOVED = Corner(), pose((0.03, -0.12, 0.1), (0.45, 0.1, 0.1))
INFO = CameraInfo(width=320, height=256, distortion_model="plumb_bob", k=CAMERA.matrix.ravel())
POINTS = cv2.goodFeaturesToTrack(SCENE.render(np.eye(4)), 100, 0.01, 8)[:, 0] + np.float32(0.25)
Answer = Find.Response


def request(moved=MOVED, **fields):
    images = {f"image{k}": image_message(SCENE.render(x), 50 + k) for k, x in enumerate((np.eye(4), moved))}
    return Find.Request(**{**images, "points0": array("f", POINTS.ravel()), **fields})


def finder_of(client):
    """The id of the process that answers."""
    children = [
        x for task in Path(f"/proc/{client.process.pid}/task").glob("*/children") for x in task.read_text().split()
    ]
    (finder,) = (int(x) for x in children if "spawn_main" in Path(f"/proc/{x}/cmdline").read_text())
    return finder


def ask_and_see_it_arrive(client):
    client.diagnostics = {}
    client.until(lambda: client.diagnostics)
    requests, future = client.count("find_requests"), client.ask(Find, "find", request())
    client.until(lambda: client.count("find_requests") > requests)
    return future


@pytest.fixture(scope="module")
def client():
    with start(mode="mono_track") as running:
        yield running.ready()
        running.call(Find, "find", request())
        finder = finder_of(running)
        os.kill(finder, signal.SIGSTOP)
        ask_and_see_it_arrive(running)  # it must not hold up the end
        assert running.stop() == 0 and "Traceback" not in running.log and not Path(f"/proc/{finder}").exists()


def assert_true_motion(answer):
    true = np.linalg.inv(MOVED)
    assert answer.has_rotation and answer.has_direction and not answer.message
    assert np.abs(answer.rotation.reshape(3, 3) - true[:3, :3]).max() < 0.01
    assert answer.direction @ true[:3, 3] / np.linalg.norm(true[:3, 3]) > np.cos(np.radians(3))


def test_points_are_found_row_for_row_with_the_true_motion(client):
    asked = np.vstack([POINTS, [[-50, 10], [np.nan, 5]]]).astype(np.float32)
    answer = client.call(Find, "find", request(points0=array("f", asked.ravel()), camera_info0=INFO, camera_info1=INFO))
    found, points1 = np.array(answer.found, bool), np.reshape(answer.points1, (-1, 2))
    assert answer.status == Answer.STATUS_OK and len(answer.sigma) == len(answer.confidence) == len(found) == 102
    assert found.sum() > 60 and not found[-2:].any() and np.isnan(points1[~found]).all()
    errors = np.linalg.norm(points1[found] - SCENE.transfer(asked[found], np.eye(4), MOVED), axis=1)
    assert np.median(errors) < 0.4 and np.mean(errors < 2) > 0.95
    assert_true_motion(answer)
    check_lengths(answer.matches)
    assert (answer.matches.header0.stamp.sec, answer.matches.header1.stamp.sec) == (50, 51)


def test_what_is_missing_from_an_answer_is_explained(client):
    cameras = {"camera_info0": INFO, "camera_info1": INFO}
    answer = client.call(Find, "find", request(camera_info0=INFO, points0=[]))
    assert len(answer.matches.sigma) > 200 and not answer.has_rotation and "image1 has no calib" in answer.message
    answer = client.call(Find, "find", request(pose((0, 0.1, 0)), **cameras))
    assert answer.has_rotation and not answer.has_direction and "only turned" in answer.message
    answer = client.call(Find, "find", request(image1=image_message(np.zeros((256, 320), np.uint8), 1), **cameras))
    assert answer.status == Answer.STATUS_NO_OVERLAP and list(answer.found) == [0] * 100 and not answer.has_rotation


def test_camera_0s_calibration_applies_when_it_is_asked_for(client):
    client.publish("camera_info0", INFO)
    client.until(lambda: client.count("camera_info0"))
    assert_true_motion(client.call(Find, "find", request(from_camera0=True)))
    assert not client.call(Find, "find", request()).has_rotation


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"image1": Image()}, "image1: it is empty"),
        ({"image0": Image(width=64, height=64, step=64, encoding="mono8", data=[1])}, "image0: the image has 1 bytes"),
        ({"image0": Image(width=10**6, height=64, encoding="mono8", data=[1])}, "over the limit"),
        ({"image1": Image(encoding="h264", data=[1])}, "'h264' is not supported"),
        ({"points0": [1.0, 2.0, 3.0]}, "has 3 values"),
        ({"points0": array("f", bytes(8 * 8193))}, "8193 points"),
        ({"camera_info1": CameraInfo(width=300, height=100, k=INFO.k)}, "image1: the calibration is for 300x100"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(client, fields, cause):
    answer = client.call(Find, "find", request(**fields))
    assert answer.status == Answer.STATUS_REFUSED and cause in answer.message and not answer.found


def test_an_oversized_image_is_refused(client):
    answer = client.call(Find, "find", request(image1=Image(data=array("B", bytes(MAX_IMAGE_BYTES + 1)))))
    assert answer.status == Answer.STATUS_REFUSED and "over the limit" in answer.message


def test_tracks_go_on_while_requests_wait_and_a_flood_is_refused(client):
    client.call(Find, "find", request())
    finder, sent = finder_of(client), request()
    assert os.getpriority(os.PRIO_PROCESS, finder) > os.getpriority(os.PRIO_PROCESS, client.process.pid)
    client.exchange(image_message(panned(0), 1))
    os.kill(finder, signal.SIGSTOP)  # as if the pair were endlessly hard
    futures = [client.ask(Find, "find", sent) for _ in range(MAX_REQUESTS + 5)]
    client.until(lambda: sum(future.done() for future in futures) == 5)
    client.exchange(image_message(panned(1), 1.1))
    os.kill(finder, signal.SIGCONT)
    client.until(lambda: all(future.done() for future in futures) and client.count("find_busy") == 5)
    statuses = [future.result().status for future in futures]
    assert statuses == [Answer.STATUS_OK] * MAX_REQUESTS + [Answer.STATUS_BUSY] * 5
    tracks = client.exchange(image_message(panned(2), 1.2))
    assert (np.array(tracks.ages) == 3).sum() > 100 and not tracks.restart


def test_a_killed_finder_fails_one_request_and_starts_again(client):
    client.call(Find, "find", request())
    os.kill(finder := finder_of(client), signal.SIGSTOP)
    future = ask_and_see_it_arrive(client)
    os.kill(finder, signal.SIGKILL)
    client.until(future.done)
    assert future.result().status == Answer.STATUS_FAILED and "ended" in future.result().message
    assert sum(client.call(Find, "find", request()).found) > 60
