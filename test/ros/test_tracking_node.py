import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from known import SIZE, Corner, pose, walk
from message_rules import check_lengths
from nodes import PROGRAMS, SMALL, NodeClient, image_message, start
from vins_rules import VinsChecker

from coreMatch_ros import Camera, Tracks
from coreMatch_ros.geometry.transforms import from_quaternion
from coreMatch_ros.ros.vins import ID_LIMIT, Thinner, VinsOutput, feature_cloud

# isort: split
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry, Path
from sensor_msgs.msg import CameraInfo, Imu, PointCloud, PointCloud2
from std_msgs.msg import Bool

LENS = Camera(np.array([[260, 0, 159.5], [0, 260, 127.5], [0, 0, 1]]), [-0.2, 0.05, 0, 0, 0], size=SIZE)
BASELINE = pose(position=(0.2, 0, 0))
SCENE, POSES = Corner(LENS), walk(10)


def camera_info(camera):
    projection = np.column_stack([LENS.matrix, [-260 * 0.2 * camera, 0, 0]])
    fields = {"k": LENS.matrix.ravel(), "d": LENS.distortion.tolist(), "r": np.eye(3).ravel(), "p": projection.ravel()}
    return CameraInfo(width=320, height=256, distortion_model="plumb_bob", **fields)


def frames(index, stamp, cameras):
    return [image_message(SCENE.render(POSES[index] @ offset), stamp) for offset in (np.eye(4), BASELINE)[:cameras]]


def write_camchain(folder):
    camera = {
        "camera_model": "pinhole",
        "intrinsics": [260, 260, 159.5, 127.5],
        "distortion_model": "radtan",
        "distortion_coeffs": [-0.2, 0.05, 0, 0],
        "resolution": list(SIZE),
    }
    poses = {"cam0": np.eye(4), "cam1": np.linalg.inv(BASELINE)}
    chain = {name: {**camera, "T_cam_imu": from_imu.tolist()} for name, from_imu in poses.items()}
    (folder / "camchain.yaml").write_text(yaml.safe_dump(chain))
    return str(folder / "camchain.yaml")


@pytest.mark.parametrize(
    ("layout", "cameras", "restart_topic"), [("mono", 1, "feature_tracker/restart"), ("fusion", 2, "vins_restart")]
)
def test_every_message_keeps_the_vins_rules_through_drops_a_loop_and_a_gap(layout, cameras, restart_topic):
    with start(mode=("mono_track", "stereo_track")[cameras - 1], vins=layout, vins_rate=0) as client:
        clouds, restarts = client.listen(PointCloud, "feature_tracker/feature"), client.listen(Bool, restart_topic)
        client.ready()
        uncalibrated = client.exchange(*frames(0, 9.9, cameras))
        assert len(uncalibrated.points) > 200 and not uncalibrated.rays and not clouds
        for camera in range(cameras):
            client.publish(f"camera_info{camera}", camera_info(camera))
        client.until(lambda: all(client.count(f"camera_info{camera}") for camera in range(cameras)))
        assert client.log.count("withheld") == 1

        for index in (0, 1):
            tracks = client.exchange(*frames(index + 1, 10 + index / 20, cameras))
        # Even if DDS keeps only five, these outnumber the frames before, so the node does not try to catch up.
        burst = [frames(index, 10 + index / 20, cameras) for index in range(3, 10)]
        for messages in burst:  # faster than the node, which drops some
            client.send(*messages)
        client.until(lambda: client.results[-1].header == burst[-1][0].header and client.count("dropped"))
        tracks = client.results[-1]
        for index, stamp in ((1, 9.9), (2, 10.05), (2, 10.1), (3, 10.15), (4, 13.0), (5, 13.05)):  # loop, freeze, gap
            client.exchange(*frames(index, stamp, cameras))
        live = [result for result in client.results[1:] if result.status != result.STATUS_FROZEN]
        client.until(lambda: len(clouds) == len(live) and len(restarts) == 2)
        client.until(lambda: client.count("restarts") == 2)
        assert (
            "restart 1: the stamps went back" in client.log and "restart 2: the stamps have a gap of 2.85" in client.log
        )

    assert len(live) == len(client.results) - 2 and sum(result.restart for result in live) == 2
    checker = VinsChecker(layout, [LENS, LENS])
    for result, cloud in zip(live, clouds, strict=True):
        if result.restart:
            checker.restart()
        assert cloud.header == result.header
        checker.check(cloud)
    assert len(clouds[-1].points) > 100 * cameras

    first = client.results[0]
    _, old, new = np.intersect1d(first.ids, tracks.ids, return_indices=True)
    truth = SCENE.transfer(np.reshape(first.points, (-1, 2))[old], POSES[0], POSES[9])
    assert len(old) > 40 and np.median(np.linalg.norm(truth - np.reshape(tracks.points, (-1, 2))[new], axis=1)) < 0.5


def test_vins_gets_10_hz_with_true_velocities_while_every_frame_is_tracked_and_its_effort_told(tmp_path):
    with start(mode="mono_track", vins="fusion", calibration=write_camchain(tmp_path)) as client:
        clouds = client.listen(PointCloud, "feature_tracker/feature")
        efforts = client.listen(DiagnosticArray, "coreMatch/effort")
        client.ready()
        results = [client.exchange(*frames(index, 1 + index / 30, 1)) for index in range(10)]
        client.until(lambda: len(efforts) == client.count("published") == 10)
        client.until(lambda: clouds and clouds[-1].header == results[-1].header)
    assert [cloud.header for cloud in clouds] == [tracks.header for tracks in results[::3]]
    checker = VinsChecker("fusion", [LENS], thinned=True)
    for cloud in clouds:
        checker.check(cloud)
    _, _, u, v, vx, vy, *_ = (np.array(channel.values) for channel in clouds[-1].channels)
    pixels, velocities = np.column_stack([u, v]), np.column_stack([vx, vy])
    true = 30 * (LENS.rays(pixels) - LENS.rays(SCENE.transfer(pixels, POSES[9], POSES[8])))
    assert np.median(np.linalg.norm(velocities - true, axis=1) / np.linalg.norm(true, axis=1)) < 0.05

    names = [effort.status[0].message for effort in efforts]
    assert [effort.header for effort in efforts] == [tracks.header for tracks in results]
    assert [name == "light" for name in names] == [tracks.passes == 0 for tracks in results]
    assert float(client.diagnostics["effort_light"]) == names.count("light") / 10 > 0.5


@given(st.sampled_from([4, 10, 15, 20, 25, 30, 60, 200]), st.integers(0, 100))
def test_thinning_gives_10_hz_or_the_cameras_own_rate_with_no_burst_after_a_pause(hertz, seed):
    stamps = 1e9 + (np.arange(20 * hertz) + np.random.default_rng(seed).uniform(-0.05, 0.05, 20 * hertz)) / hertz
    stamps[10 * hertz :] += 0.77
    sent = list(filter(Thinner(10).takes, stamps))
    assert len(sent) == pytest.approx(20 * min(hertz, 10), abs=2) and np.diff(sent).min() > 0.05


BUSY_NODE = """
import threading
from coreMatch_ros.pipeline import worker
from coreMatch_ros.pipeline.worker import Worker
from coreMatch_ros.ros.node import main
from coreMatch_ros.tracking.tracker import Tracker

all_sent = threading.Event()

def submit(self, job, real=Worker.submit):
    real(self, job)
    if job.frames[0].stamp == 4 * 10**9:
        all_sent.set()

def update(self, image, stamp, image1, real=Tracker.update, **options):
    if stamp == 1.25:
        all_sent.wait()
    return real(self, image, stamp, image1, **options)

Worker.submit, Tracker.update, worker.BACKLOG = submit, update, 1
main()
"""


def test_neither_being_busy_nor_a_late_frame_restarts_vins():
    with NodeClient((sys.executable, "-c", BUSY_NODE), mode="mono_track", vins="mono", **SMALL) as client:
        restarts = client.listen(Bool, "feature_tracker/restart")
        client.ready().exchange(*frames(0, 1, 1))
        for sent, stamp in enumerate([1.25, 2, 1.5, 2.5, 3, 3.5, 4], 2):
            client.send(*frames(1 + (stamp == 4), stamp, 1))
            client.until(lambda sent=sent: client.count("received0") == sent)
        client.until(lambda: client.count("published") == len(client.results) == 3)
        assert [client.count(name) for name in ("dropped", "bad_stamp0", "restarts")] == [4, 1, 0] and not restarts
        assert (np.array(client.results[-1].ages) == 3).sum() > 80 and "0.500 s older" in client.log


def test_a_frozen_camera_1_keeps_every_length_and_the_check_would_see_a_short_one(tmp_path):
    with start(mode="stereo_track", calibration=write_camchain(tmp_path)) as client:
        client.ready().exchange(*frames(0, 1, 2))
        tracks = client.exchange(frames(1, 1.1, 1)[0], frames(0, 1.1, 2)[1])
    assert len(tracks.rays1) == 2 * len(tracks.found1) == 2 * len(tracks.ids) > 160 and not any(tracks.found1)
    tracks.found1 = []
    with pytest.raises(AssertionError, match="found1"):
        check_lengths(tracks)


def some_tracks(ids):
    rays, count = np.linspace(-0.3, 0.3, 2 * len(ids), dtype=np.float32).reshape(-1, 2), len(ids)
    return Tracks(np.array(ids), np.full(count, 2), LENS.project(rays), np.ones(count), np.ones(count), rays, 0 * rays)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda cloud: cloud.channels.pop(), "number of channels"),
        (lambda cloud: setattr(cloud.points[0], "z", 2.0), "z = 1"),
        (lambda cloud: setattr(cloud.header.stamp, "sec", 5), "time jumps"),
        (lambda cloud: cloud.channels[0].values.__setitem__(0, 2), "returns"),
        (lambda cloud: cloud.channels[1].values.__setitem__(0, 1), "without camera 0"),
        (lambda cloud: cloud.channels[4].values.__setitem__(0, 1), "velocity"),
    ],
)
def test_the_checker_catches_each_broken_rule(spoil, cause):
    checker, headers = VinsChecker("fusion", [LENS]), [frames(0, 1 + k / 10, 1)[0].header for k in range(3)]
    for header, ids in zip(headers, ([1, 2], [1, 3]), strict=False):
        checker.check(feature_cloud(header, some_tracks(ids), "fusion"))
    cloud = feature_cloud(headers[2], some_tracks([1, 3]), "fusion")
    spoil(cloud)
    with pytest.raises(AssertionError, match=cause):
        checker.check(cloud)


def test_ids_stay_exact_in_float32_and_their_wrap_restarts_the_estimator():
    class Recorder(list):
        publish = list.append

        def create_publisher(self, *_):
            return self

    sent, header = Recorder(), frames(0, 1, 1)[0].header
    output = VinsOutput(sent, "mono", rate=0)
    for ids in ([ID_LIMIT - 1], [ID_LIMIT - 1, ID_LIMIT + 1], [ID_LIMIT + 1]):
        output.publish(header, replace(some_tracks(ids), restart=False))
    assert [list(m.channels[0].values) if isinstance(m, PointCloud) else m.data for m in sent] == [
        [ID_LIMIT - 1],
        True,
        [ID_LIMIT - 1, 1],
        [1],
    ]


def test_the_example_node_turns_stereo_tracks_into_the_true_trajectory(tmp_path):
    camchain, trajectory = write_camchain(tmp_path), tmp_path / "poses.tum"
    with start(mode="stereo_track", calibration=camchain) as client:
        arguments = [
            "-r",
            f"__ns:={client.namespace}",
            "-p",
            f"calibration:={camchain}",
            "-p",
            f"trajectory:={trajectory}",
        ]
        with subprocess.Popen([PROGRAMS / "odometry_node", "--ros-args", *arguments]) as odometry:
            try:
                poses = client.listen(PoseStamped, "odometry/pose", node="odometry")
                odometries = client.listen(Odometry, "odometry/odometry", node="odometry")
                paths = client.listen(Path, "odometry/path", node="odometry")
                assert_rviz_finds_its_topics(client)
                client.until(lambda: client.count("subscribers") == 2)  # as the node sees it, which is what counts
                client.ready().publish("imu", Imu())  # the camchain has T_cam_imu, so the node listens
                for index in range(10):
                    client.exchange(*frames(index, 1 + index / 20, 2))
                client.until(lambda: len(poses) == len(odometries) == 10 and paths and len(paths[-1].poses) == 10)
            finally:
                odometry.terminate()
    rows = np.loadtxt(trajectory)
    assert odometry.returncode == 0 and np.allclose(rows[:, 0], 1 + np.arange(10) / 20)
    assert np.abs(from_quaternion(rows[:, 1:]) - POSES).max() < 0.01
    assert poses[-1].pose.position.x == pytest.approx(POSES[-1][0, 3], abs=0.01)
    assert paths[-1].poses == poses and [odometry.pose.pose for odometry in odometries] == [x.pose for x in poses]
    assert {(x.header.frame_id, x.child_frame_id) for x in odometries} == {("first_camera", "camera")}
    twists = [odometry.twist.twist for odometry in odometries[1:]]
    speeds = np.mean([[[v.x, v.y, v.z] for v in (twist.linear, twist.angular)] for twist in twists], 0)
    assert np.abs(speeds - [POSES[5][:3, :3].T @ (0.6, -0.2, 0.3), (0.08, 0.24, 0.12)]).max() < 0.03


def assert_rviz_finds_its_topics(client):
    config = yaml.safe_load((PROGRAMS.parents[1] / "share/coreMatch_ros/config/corematch.rviz").read_text())
    displays = config["Visualization Manager"]["Displays"]
    assert [x["Class"].rpartition("/")[2] for x in displays] == ["Image", "PointCloud2", "Odometry", "Path"]
    for display in displays:
        topic = client.namespace + display["Topic"]["Value"]
        client.until(lambda topic=topic: client.node.get_publishers_info_by_topic(topic), topic)
        (publisher,) = client.node.get_publishers_info_by_topic(topic)
        assert publisher.topic_type.rpartition("/")[2] == display["Class"].rpartition("/")[2]
        assert publisher.qos_profile.reliability.name == display["Topic"]["Reliability Policy"].upper()


def test_the_cloud_has_the_tracks_where_they_truly_are_once_the_rig_is_known():
    with start(mode="stereo_track") as client:
        clouds = client.listen(PointCloud2, "coreMatch/points")
        client.ready().exchange(*frames(0, 1, 2))
        client.until(lambda: "no calibration gives the pose" in client.log)
        for camera in range(2):
            client.publish(f"camera_info{camera}", camera_info(camera))
        client.until(lambda: client.count("camera_info0") and client.count("camera_info1"))
        tracks = client.exchange(*frames(1, 1.1, 2))
        client.exchange(*[image_message(np.zeros((256, 320), np.uint8), 1.2)] * 2)
        client.until(lambda: len(clouds) == 2)
    cloud, of_darkness = clouds
    assert of_darkness.width == len(of_darkness.data) == 0
    assert cloud.header == tracks.header and cloud.row_step == len(cloud.data) == cloud.width * cloud.point_step
    kinds = {field.FLOAT32: "<f4" for field in cloud.fields} | {cloud.fields[0].UINT32: "<u4"}
    names, formats, offsets = zip(*((x.name, kinds[x.datatype], x.offset) for x in cloud.fields), strict=True)
    points = np.frombuffer(cloud.data, {"names": names, "formats": formats, "offsets": offsets})
    rays = np.reshape(tracks.rays, (-1, 2))[[list(tracks.ids).index(x) for x in points["id"]]]
    true = (SCENE.hit(POSES[1], rays) - POSES[1][:3, 3]) @ POSES[1][:3, :3]
    errors = np.linalg.norm(np.column_stack([points[axis] for axis in "xyz"]) - true, axis=1) / true[:, 2]
    assert len(points) > 80 and np.median(errors) < 0.01 and errors.max() < 0.1
