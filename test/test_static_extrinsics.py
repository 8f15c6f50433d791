"""The transform tree, and the poses that the pipeline takes from it."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from known import CAMERA, panned, pose

from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.geometry.camera import relative_pose
from coreMatch_ros.geometry.transforms import to_quaternion
from coreMatch_ros.io.excerpt import Excerpt
from coreMatch_ros.io.replay import open_recording, pipeline_for, results
from coreMatch_ros.pipeline.extrinsics import StaticExtrinsics
from coreMatch_ros.pipeline.frames import NANOSECONDS, Frame, Job
from coreMatch_ros.pipeline.intake import Intake
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.pipeline.statistics import Statistics
from coreMatch_ros.pipeline.transform_tree import StaticTransformTree

pytestmark = pytest.mark.quick

HEAD_TO_BASE, IMU_TO_BASE = pose((0, 0.3, 0.1), (0.2, 0, 1)), pose((np.pi, 0, 0), (0, 0.1, 0))
LEFT_TO_HEAD, RIGHT_TO_HEAD = pose((-1.2, 1.2, -1.2), (0, 0.1, 0)), pose((-1.2, 1.25, -1.2), (0, -0.1, 0))
LEFT_TO_RIGHT = np.linalg.inv(RIGHT_TO_HEAD) @ LEFT_TO_HEAD
IMU_TO_LEFT = np.linalg.inv(HEAD_TO_BASE @ LEFT_TO_HEAD) @ IMU_TO_BASE
FRAME_IDS = [["left"], ["right"]]


def create_transform(parent, child, values):
    """`values` is a (4, 4) pose, or x, y, z, qx, qy, qz, qw."""
    x, y, z, qx, qy, qz, qw = to_quaternion(values) if np.ndim(values) == 2 else values
    transform = SimpleNamespace(
        translation=SimpleNamespace(x=x, y=y, z=z), rotation=SimpleNamespace(x=qx, y=qy, z=qz, w=qw)
    )
    return SimpleNamespace(header=SimpleNamespace(frame_id=parent), child_frame_id=child, transform=transform)


ROBOT = [
    create_transform("head", "left", LEFT_TO_HEAD),
    create_transform("/head", "/right", RIGHT_TO_HEAD),
    create_transform("base", "head", HEAD_TO_BASE),
    create_transform("base", "imu", IMU_TO_BASE),
]


@pytest.fixture
def extrinsics():
    extrinsics = StaticExtrinsics()
    extrinsics.tree.add_transforms(ROBOT)
    extrinsics.imu_frame = "imu"
    return extrinsics


def test_tree_composes_transforms_through_the_common_ancestor(extrinsics):
    np.testing.assert_allclose(extrinsics.tree.lookup_transform("/left", "imu"), IMU_TO_LEFT, atol=1e-7)


def test_tree_replaces_a_frames_parent(extrinsics):
    extrinsics.tree.add_transforms([create_transform("trailer", "imu", np.eye(4))])
    assert extrinsics.tree.lookup_transform("left", "imu") is None


def test_tree_lookup_terminates_in_a_cycle(extrinsics):
    extrinsics.tree.add_transforms([create_transform("left", "base", np.eye(4))])
    assert extrinsics.tree.lookup_transform("left", "elsewhere") is None


@pytest.mark.parametrize(
    ("parent", "values"),
    [("a", [0] * 7), ("a", [np.nan, 0, 0, 0, 0, 0, 1]), ("", np.eye(4)), ("b", np.eye(4))],
    ids=["zero quaternion", "nan", "no parent", "own parent"],
)
def test_tree_rejects_an_invalid_transform(parent, values):
    tree = StaticTransformTree()
    assert tree.add_transforms([create_transform(parent, "b", values)]) == ["b"]
    assert len(tree) == 0


def test_extrinsics_fill_in_missing_poses(extrinsics):
    cameras = extrinsics.complete_cameras([CAMERA, CAMERA], FRAME_IDS)
    np.testing.assert_allclose(relative_pose(*cameras), LEFT_TO_RIGHT, atol=1e-7)
    np.testing.assert_allclose(cameras[0].from_imu, IMU_TO_LEFT, atol=1e-7)


def test_extrinsics_keep_calibrated_poses(extrinsics):
    cameras = [replace(CAMERA, from_imu=np.eye(4)), replace(CAMERA, from_rig=pose(position=(-0.5, 0, 0)))]
    assert extrinsics.complete_cameras(cameras, FRAME_IDS) == cameras


def test_extrinsics_give_no_rig_pose_for_one_shared_frame_id(extrinsics):
    assert relative_pose(*extrinsics.complete_cameras([CAMERA, CAMERA], [["left"], ["left"]])) is None


def test_extrinsics_fall_back_on_the_camera_infos_frame_id(extrinsics):
    cameras = extrinsics.complete_cameras([CAMERA, CAMERA], [["", "left"], ["unknown", "right"]])
    np.testing.assert_allclose(relative_pose(*cameras), LEFT_TO_RIGHT, atol=1e-7)


def test_extrinsics_use_the_optical_child_of_a_body_frame(extrinsics):
    optical_to_body = pose((-1.2, 1.2, -1.2))
    extrinsics.tree.add_transforms([create_transform("head", "head_optical", optical_to_body)])
    (camera,) = extrinsics.complete_cameras([CAMERA], [["head"]])
    np.testing.assert_allclose(HEAD_TO_BASE @ optical_to_body @ camera.from_imu, IMU_TO_BASE, atol=1e-7)


def test_extrinsics_change_the_cameras_only_when_their_poses_change(extrinsics):
    cameras = extrinsics.complete_cameras([CAMERA, CAMERA], FRAME_IDS)
    extrinsics.tree.add_transforms([*ROBOT, create_transform("map", "base", HEAD_TO_BASE)])
    assert extrinsics.complete_cameras([CAMERA, CAMERA], FRAME_IDS) == cameras
    extrinsics.tree.add_transforms([create_transform("left", "right", pose(position=(0.3, 0, 0)))])
    assert relative_pose(*extrinsics.complete_cameras([CAMERA, CAMERA], FRAME_IDS))[0, 3] == pytest.approx(-0.3)


def test_pipeline_gives_the_tracker_the_imu_pose_or_names_the_unconnected_frames():
    pipeline = Pipeline(PipelineSettings(mode="mono_track", engine="torch"), Statistics(), [CAMERA])
    pipeline.add_static_transforms(SimpleNamespace(transforms=ROBOT))
    for second, imu_frame in enumerate(["elsewhere", "imu"], 1):
        header = SimpleNamespace(frame_id=imu_frame, stamp=SimpleNamespace(sec=second, nanosec=0))
        rate = SimpleNamespace(x=0, y=0, z=0)
        pipeline.add_imu(SimpleNamespace(header=header, angular_velocity=rate, angular_velocity_covariance=[0]))
        pipeline.process(Job((Frame(panned(second), second * NANOSECONDS, "left"),), 0))
    assert any("does not connect 'elsewhere' to 'left'" in warning for warning in pipeline.statistics.warnings())
    np.testing.assert_allclose(pipeline.tracker.cameras[0].from_imu, IMU_TO_LEFT, atol=1e-7)


@pytest.mark.parametrize("topic", ["/tf_static", "/robot/tf_static"])
def test_replay_applies_a_bags_static_transforms_from_the_first_frame(tmp_path, topic, monkeypatch):
    rosbag2, typesys = pytest.importorskip("rosbags.rosbag2"), pytest.importorskip("rosbags.typesys")
    store = typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)

    def create_message(name, *fields):
        return store.types[name.replace("/", "/msg/")](*fields)

    def create_header(frame_id, tenths=0):
        return create_message("std_msgs/Header", create_message("builtin_interfaces/Time", 1, tenths * 10**8), frame_id)

    def create_tf_message(child, child_to_left):
        row = to_quaternion(child_to_left)
        parts = create_message("geometry_msgs/Vector3", *row[:3]), create_message("geometry_msgs/Quaternion", *row[3:])
        fields = create_header("left"), child, create_message("geometry_msgs/Transform", *parts)
        return topic, create_message("tf2_msgs/TFMessage", [create_message("geometry_msgs/TransformStamped", *fields)])

    def create_images(tenths):
        for side in ("left", "right"):
            fields = create_header(side, tenths), 256, 320, "mono8", 0, 320, np.zeros(256 * 320, np.uint8)
            yield f"/{side}/image", create_message("sensor_msgs/Image", *fields)

    zero, orientation = create_message("geometry_msgs/Vector3", 0, 0, 0), store.types["geometry_msgs/msg/Quaternion"]
    imu_fields = orientation(0, 0, 0, 1), np.zeros(9), zero, np.zeros(9), zero, np.zeros(9)
    messages = [
        *create_images(0),
        ("/imu", create_message("sensor_msgs/Imu", create_header("imu"), *imu_fields)),
        create_tf_message("imu", IMU_TO_LEFT),
        create_tf_message("right", pose(position=(0.2, 0, 0))),
        create_tf_message("right", pose(position=(0.3, 0, 0))),
        *create_images(1),
    ]
    with rosbag2.Writer(tmp_path / "bag", version=8) as writer:
        types = {name: message.__msgtype__ for name, message in messages}
        connections = {name: writer.add_connection(name, types[name], typestore=store) for name in types}
        for index, (name, message) in enumerate(messages):
            writer.write(connections[name], index, store.serialize_cdr(message, types[name]))

    recording = open_recording([tmp_path / "bag"], PipelineSettings(), 2, [], None, 30)
    recording.cameras = [CAMERA, CAMERA]
    pipeline = pipeline_for(recording, {"mode": "pair", "engine": "torch"})
    monkeypatch.setattr(pipeline.matcher, "warm_up", lambda *sizes: None)  # blank images need no network
    intake = Intake(pipeline.settings, pipeline.statistics)
    first, second = filter(None, results(recording, pipeline, intake, Excerpt(0, np.inf, 1)))
    np.testing.assert_allclose(first.cameras[0].from_imu, IMU_TO_LEFT, atol=1e-7)
    assert [relative_pose(*result.cameras)[0, 3] for result in (first, second)] == pytest.approx([-0.2, -0.3])
