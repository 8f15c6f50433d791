import itertools
import signal
import sys
import threading
from array import array

import cv2
import numpy as np
import pytest
from known import assert_right, pair, panned
from nodes import PROGRAMS, SMALL, NodeClient, image_message, start

from coreMatch_ros import Model, Status
from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.geometry.transforms import translation
from coreMatch_ros.imaging.decode import decode_message
from coreMatch_ros.pipeline.frames import stamp_of

# isort: split
from corematch_msgs.msg import Matches, Tracks
from lifecycle_msgs.srv import GetState
from rcl_interfaces.srv import DescribeParameters, GetParameters
from rclpy.qos import ReliabilityPolicy, qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image

FIRST, SECOND, HOMOGRAPHY = pair()
clock = itertools.count(1000)


def frames(first=FIRST, second=SECOND):
    stamp = next(clock)
    return image_message(first, stamp, "left"), image_message(second, stamp + 0.002, "right")


@pytest.fixture(scope="module")
def client():
    with start(robot_name="rover", wheels={"radius": 0.1}) as running:
        yield running.ready()
        assert running.stop() == 0 and "Traceback" not in running.log


@pytest.mark.quick
def test_matches_are_right_and_carry_their_images_headers(client):
    sent = frames(cv2.cvtColor(FIRST, cv2.COLOR_GRAY2BGR), SECOND.astype(np.uint16) + 7800)
    matches = client.exchange(*sent)
    assert_right(matches, HOMOGRAPHY)
    assert (matches.header, matches.header0, matches.header1) == (sent[0].header, sent[0].header, sent[1].header)
    assert (matches.width0, matches.height0, matches.width1, matches.height1) == (320, 256, 320, 256)
    assert (matches.status, matches.model) == (Matches.STATUS_OK, Matches.MODEL_HOMOGRAPHY)
    assert len(matches.points0) == 2 * len(matches.confidence) == 2 * len(matches.sigma) == 2 * len(matches.inliers)
    np.testing.assert_allclose(matches.matrix.reshape(3, 3)[:2, :2] / matches.matrix[8], HOMOGRAPHY[:2, :2], atol=0.01)


def test_node_logs_and_ignores_robot_wide_parameters(client):
    assert "ignoring parameters that are not this node's: robot_name, wheels.radius" in client.log


def test_node_activates_itself_by_default(client):
    assert client.call(GetState, "get_state", GetState.Request()).current_state.label == "active"


def test_message_constants_are_the_librarys():
    assert all(getattr(kind, f"STATUS_{status.name}") == status for kind in (Matches, Tracks) for status in Status)
    assert all(getattr(Matches, f"MODEL_{model.name}") == model for model in Model)


@pytest.mark.quick
def test_live_parameters_apply_to_the_next_frame(client):
    for iterations in (1, 4, 2):
        assert client.set("iterations", iterations).successful
        assert client.exchange(*frames()).iterations == iterations
    for name, value, most in (("max_matches", 64, 64), ("top_k_ratio", 0.1, 128), ("min_confidence", 1, 0)):
        assert client.set(name, value).successful
        assert 0.7 * most <= len(client.exchange(*frames()).confidence) <= most
        assert client.set(name, getattr(PipelineSettings(), name)).successful


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("iterations", 9, "out of range"),
        ("iterations", "two", "type"),
        ("min_confidence", 7, "less than or equal to 1"),
        ("min_confidence", None, "min_confidence"),
        ("min_confidence", float("nan"), "min_confidence"),
        ("selection", "best", "mutual"),
        ("mode", "mono", "read-only"),
    ],
)
def test_a_bad_value_is_rejected_and_the_old_one_stays(client, name, value, reason):
    before = client.call(GetParameters, "get_parameters", GetParameters.Request(names=[name]))
    result = client.set(name, value)
    assert not result.successful and reason in result.reason
    assert client.call(GetParameters, "get_parameters", GetParameters.Request(names=[name])) == before
    assert_right(client.exchange(*frames()), HOMOGRAPHY)


def test_every_parameter_is_described(client):
    settings = PipelineSettings.describe()
    answer = client.call(DescribeParameters, "describe_parameters", DescribeParameters.Request(names=list(settings)))
    for info, descriptor in zip(settings.values(), answer.descriptors, strict=True):
        assert descriptor.description and descriptor.read_only != info.live
        assert bool(descriptor.integer_range or descriptor.floating_point_range) == bool(info.limits)


def test_a_corrupt_frame_is_reported_and_the_next_one_works(client):
    good, bad = frames()
    bad.data = bad.data[:1000]
    before, published = client.count("rejected"), len(client.results)
    client.send(good, bad)
    client.until(lambda: "image1: the image has 1000 bytes" in client.diagnostics["message"])
    client.until(lambda: client.count("rejected") == before + 1)
    assert len(client.results) == published
    assert_right(client.exchange(*frames()), HOMOGRAPHY)


def test_a_blank_frame_publishes_an_empty_result(client):
    matches = client.exchange(*frames(FIRST, 0 * SECOND))
    assert len(matches.points0) == 0 and matches.status != Matches.STATUS_OK


def test_overload_drops_old_frames_and_parameters_still_answer(client):
    client.set("iterations", 8)
    before, dropped = len(client.results), client.count("dropped")
    for _ in range(40):
        client.send(*(last := frames()))
        client.spin(0.005)
    assert client.set("iterations", 2).successful
    client.until(lambda: len(client.results) > before and client.results[-1].header == last[0].header)
    client.until(lambda: client.count("dropped") > dropped)
    assert len(client.results) - before < 20


def test_the_picture_is_drawn_for_a_subscriber_and_cv_bridge_agrees_with_our_decoder(client):
    bridge = pytest.importorskip("cv_bridge").CvBridge()
    pictures = client.listen(Image, "coreMatch/debug_image")
    client.exchange(*frames())
    client.until(lambda: pictures)
    picture = bridge.imgmsg_to_cv2(pictures[0], "bgr8")
    assert picture.shape == (256, 640, 3) and picture.std(2).max() > 50
    for encoding, image in (("bgr8", picture), ("rgb8", picture), ("mono8", FIRST)):
        message = image_message(image, 1)
        message.encoding = encoding
        assert np.array_equal(decode_message(message), bridge.imgmsg_to_cv2(message, "mono8"))


def test_a_listener_misses_nothing_from_a_node_that_is_slow_to_see_it(client):
    client.process.send_signal(signal.SIGSTOP)
    resumed = threading.Event()

    def resume():
        resumed.set()
        client.process.send_signal(signal.SIGCONT)

    threading.Timer(1.5, resume).start()
    heard = client.listen(Matches, "coreMatch/matches")
    assert resumed.is_set()
    matches = client.exchange(*frames())
    client.until(lambda: heard and client.count("subscribers") == 2)
    assert [message.header for message in heard] == [matches.header]


def test_unpaired_stamps_and_silence_are_explained():
    with start(sync_queue=2) as client:
        client.until(lambda: "image0: nothing publishes" in client.diagnostics.get("message", ""))
        for _ in range(600):
            if "no pairs" in client.diagnostics["message"]:
                break
            stamp = next(clock)
            client.send(image_message(FIRST, stamp), image_message(SECOND, stamp + 0.01))
            client.spin(0.1)
        assert "+0.0100 s" in client.diagnostics["message"] and client.diagnostics["level"] == 1
        assert client.stop(signal.SIGTERM) == 0


def test_a_looping_bag_of_compressed_best_effort_frames(tmp_path):
    rosbag2, typesys = pytest.importorskip("rosbags.rosbag2"), pytest.importorskip("rosbags.typesys")
    from rclpy.serialization import deserialize_message, serialize_message

    store = typesys.get_typestore(typesys.Stores.ROS2_JAZZY)
    with rosbag2.Writer(tmp_path / "bag", version=8) as bag:
        connection = bag.add_connection("/camera", "sensor_msgs/msg/CompressedImage", typestore=store)
        for step in range(3):
            header, png = image_message(FIRST, 5 + step).header, cv2.imencode(".png", panned(step))[1].tobytes()
            bag.write(
                connection, step, serialize_message(CompressedImage(header=header, format="png", data=array("B", png)))
            )
    with start(mode="mono") as client, rosbag2.Reader(tmp_path / "bag") as bag:
        client.ready()
        for sent, (_, _, data) in enumerate([*bag.messages(), *bag.messages()], 1):
            client.publish(
                "image0/compressed", deserialize_message(bytes(data), CompressedImage), qos_profile_sensor_data
            )
            client.until(lambda sent=sent: client.count("processed") == sent)
        client.until(lambda: len(client.results) == 4)  # they may come after the diagnostics that count them
        stamps = [(stamp_of(m) // 10**9, m.header0.stamp.sec) for m in client.results]
        assert stamps == [(6, 5), (7, 6)] * 2 and client.count("restarts") == 1
        for matches in client.results:
            assert_right(matches, translation(-6, 0))


def test_qos_overrides_and_arrival_stamps():
    command = (str(PROGRAMS / "matcher_node"), "--ros-args", "-r", "image0:=/camera", "--")
    override = {"qos_overrides./camera.subscription.reliability": "reliable"}
    with NodeClient(command, mode="mono", stamp_source="arrival", **SMALL, **override) as client:
        client.ready()
        client.publish("/camera", image_message(panned(0), 0))
        client.until(lambda: client.count("processed"))
        client.publish("/camera", image_message(panned(1), 0))
        client.until(lambda: client.results)
        (matches,), (subscription,) = client.results, client.node.get_subscriptions_info_by_topic("/camera")
        assert subscription.qos_profile.reliability == ReliabilityPolicy.RELIABLE
        assert matches.header1.stamp.sec >= matches.header0.stamp.sec > 10**9


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"iteratons": 2}, "nearest is 'iterations'"),
        ({"weights": "none.safetensors"}, "cannot read the weights"),
        ({"mask0": "no.png"}, "no.png"),
    ],
)
def test_a_bad_start_exits_with_the_reason(parameters, cause):
    with start(**parameters) as client:
        assert client.process.wait(120) == 1
        assert cause in client.log and "Traceback" not in client.log


FAILING_NODE = """
import torch
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.ros.node import main

def match(self, *images, real=Matcher.match, **options):
    if images[0][0, 0] == 0:
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")
    return real(self, *images, **options)

Matcher.match = match
main()
"""


def test_a_failure_in_the_worker_is_shown_and_recovered_from_or_ends_the_process():
    with NodeClient((sys.executable, "-c", FAILING_NODE), **SMALL) as client:
        client.ready().send(*frames(0 * FIRST))
        client.until(lambda: client.count("failed") and client.diagnostics["level"] == 2)
        assert "CUDA out of memory" in client.diagnostics["message"]
        assert_right(client.exchange(*frames()), HOMOGRAPHY)
        for _ in range(300):
            if client.process.poll() is None:
                client.send(*frames(0 * FIRST))
                client.spin(0.1)
        assert client.process.poll() == 1 and "CUDA out of memory" in client.log


def test_the_steady_alignment_is_published(client):
    alignments = client.listen(Matches, "coreMatch/alignment")
    assert client.set("steady_alignment", True).successful
    for _ in range(5):
        client.exchange(*frames())
    client.until(lambda: alignments)
    assert client.set("steady_alignment", False).successful
    np.testing.assert_allclose(alignments[0].matrix.reshape(3, 3)[:2, :2], HOMOGRAPHY[:2, :2], atol=0.01)


def test_the_warp_keeps_temperatures_and_leaves_the_matches_as_they_are():
    thermal = [7000 + 5 * panned(step).astype(np.uint16) for step in (0, 3)]
    with start(detect_frozen=False, thermal_memory=0.0) as client:
        plain = client.ready().exchange(*frames(panned(0), thermal[1]))
        heard = [client.listen(Image, f"coreMatch/warp/{name}") for name in ("image", "valid", "overlay")]
        matches = client.exchange(*frames(panned(0), thermal[1]))
        client.until(lambda: all(heard))
        client.exchange(*frames(panned(0), 0 * thermal[1]))
        client.until(lambda: len(heard[1]) == 2)
    assert matches.points1 == plain.points1 and not any(heard[1][1].data)
    assert [(x[0].encoding, x[0].header) for x in heard] == [(x, matches.header) for x in ("mono16", "mono8", "bgr8")]
    image, valid, overlay = (decode_message(messages[0], colour=True) for messages in heard)
    assert valid[:, 24:].mean() > 0.9 * 255 and not valid[:, :16].any() and not image[valid == 0].any()
    assert np.median(np.abs(image.astype(int) - thermal[0])[valid > 0]) < 10
    assert np.ptp(overlay, axis=2)[valid > 0].mean() > 30 and not np.ptp(overlay, axis=2)[valid == 0].any()


def test_node_saves_an_alignment_with_which_another_warps_in_darkness(tmp_path):
    path, thermal = str(tmp_path / "rig.json"), [7000 + 5 * panned(step).astype(np.uint16) for step in (0, 3)]
    with start(save_alignment=path) as client:
        alignments = client.ready().listen(Matches, "coreMatch/alignment")
        for step in range(2):
            client.exchange(*frames(panned(step), panned(step + 3)))
        client.until(lambda: len(alignments) == 2)
    with start(load_alignment=path) as client:
        images = client.ready().listen(Image, "coreMatch/warp/image")
        matches = client.exchange(*frames(0 * FIRST, thermal[1]))
        client.until(lambda: images and client.count("alignment_warps") == 1)
    assert matches.passes == 0
    np.testing.assert_array_equal(matches.matrix, alignments[-1].matrix)
    assert np.median(np.abs(decode_message(images[0]).astype(int) - thermal[0])[:, 19:]) < 10
