"""Runs the examples as processes of their own, beside the real node."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from known import SIZE, texture
from nodes import image_message, start

# isort: split
from ament_index_python.packages import get_packages_with_prefixes
from sensor_msgs.msg import Image

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
WIDTH, HEIGHT = SIZE
STEP, DISPARITY = 3, 8  # pixels


def view(left):
    return texture((900, 700), 5)[100 : 100 + HEIGHT, left : left + WIDTH]


def stereo_frame(index):
    """A wall that slides past. Camera 1's stamps are a little late."""
    left, stamp = 100 + STEP * index, 1 + 0.05 * index
    return image_message(view(left), stamp), image_message(view(left + DISPARITY), stamp + 0.002)


@contextmanager
def running(command, client, log, **environment):
    arguments = ["--ros-args", "-r", f"__ns:={client.namespace}"]
    with log.open("w") as file:
        process = subprocess.Popen([*command, *arguments], stdout=file, stderr=file, env=os.environ | environment)
    try:
        yield
    finally:
        process.kill()
        process.wait()
        print(log.read_text())


@pytest.mark.parametrize("filters", ["real", "stand-in"])
def test_the_python_example_draws_matches_on_their_own_images(filters, tmp_path):
    pytest.importorskip("cv_bridge")
    paths = os.environ.get("PYTHONPATH", "")
    if filters == "real":
        pytest.importorskip("message_filters")
    else:
        paths = f"{HERE / 'stand_in'}{os.pathsep}{paths}"

    command = [sys.executable, EXAMPLES / "draw_matches.py"]
    with start(max_matches=32) as client, running(command, client, tmp_path / "log", PYTHONPATH=paths):
        client.ready().exchange(*stereo_frame(0))
        pictures = client.listen(Image, "matches_image", node="draw_matches")
        # Its images are best effort, so some may be lost. The second frame is there before the first one's matches.
        for index in range(1, 41, 2):
            client.send(*stereo_frame(index))
            client.exchange(*stereo_frame(index + 1))
            if pictures:
                break
        client.until(lambda: pictures, "picture")
        client.until(lambda: pictures[0].header in [matches.header for matches in client.results])

    matches = next(matches for matches in client.results if matches.header == pictures[0].header)
    picture = np.reshape(pictures[0].data, (HEIGHT, 2 * WIDTH, 3))
    green = (picture == (0, 255, 0)).all(2)
    left = 100 + STEP * round((matches.header.stamp.sec - 1 + 1e-9 * matches.header.stamp.nanosec) / 0.05)
    assert np.array_equal(picture[~green, 0], np.hstack([view(left), view(left + DISPARITY)])[~green])
    x, y = np.rint(np.reshape(matches.points0, (-1, 2))[np.array(matches.inliers, bool)]).astype(int).T
    assert len(x) >= 20 and green[y, x].all() and green.mean() < 0.15
    assert np.mean(green[y, WIDTH + x - DISPARITY - 1]) > 0.9  # each line reaches the true place in image 1


@pytest.mark.parametrize("library", ["rclcpp", "rcl"])
def test_the_cpp_example_reads_the_true_motion_and_disparity(library, tmp_path):
    if library not in get_packages_with_prefixes():
        pytest.skip(f"needs {library}")
    source = EXAMPLES / "tracks_reader" if library == "rclcpp" else HERE / "tracks_on_rcl"
    subprocess.run(["cmake", "-S", source, "-B", tmp_path], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)

    log = tmp_path / "log"
    moved = re.compile(r"(\d+) tracks, ([1-9]\d*) moved by (\S+) px, (\d+) in camera 1 at (\S+) px\n")
    with start(mode="stereo_track") as client, running([tmp_path / "tracks_reader"], client, log):
        client.ready().until(lambda: client.count("subscribers") == 2, "sign of the reader")
        for index in range(40):  # the reader may match the node later than the node matched it
            client.exchange(*stereo_frame(index))
            if moved.search(log.read_text()):
                break
        client.until(lambda: moved.search(log.read_text()), "tracks to the reader")
    tracks, continued, motion, in_camera1, disparity = map(float, moved.search(log.read_text()).groups())
    assert tracks >= 50 and 0.8 * tracks < continued <= tracks and 0.8 * tracks < in_camera1 <= tracks
    assert motion == pytest.approx(STEP, abs=0.2) and disparity == pytest.approx(DISPARITY, abs=0.2)
