"""Which camera, and which of its models, each stream gets."""

from types import SimpleNamespace

import calibration_files as rig
import numpy as np
import pytest
from calibration_files import write

from coreMatch_ros import InputError
from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.geometry.camera import relative_pose
from coreMatch_ros.pipeline.inputs import camera_inputs

pytestmark = pytest.mark.quick

LEFT, RIGHT = rig.TOPICS
IMAGE = np.zeros((480, 752), np.uint8)


def inputs(topics, **settings):
    mode = "mono_track" if len(topics) == 1 else "stereo_track"
    return camera_inputs(PipelineSettings(mode=mode, **{key: str(x) for key, x in settings.items()}), topics=topics)


def chosen(topics, **settings):
    return [source.camera(IMAGE) for source in inputs(topics, **settings)]


def focals(topics, **settings):
    return [camera and camera.matrix[0, 0] for camera in chosen(topics, **settings)]


@pytest.mark.parametrize(
    ("describe", "topics", "expected"),
    [
        (rig.kalibr, [LEFT, RIGHT], [460, 462]),
        (rig.kalibr, [RIGHT, LEFT], [462, 460]),
        (rig.kalibr, ["/image0", "/image1"], [460, 462]),
        (rig.kalibr, ["", ""], [460, 462]),
        (rig.vins_fusion, [f"{RIGHT}/compressed"], [462]),
        (rig.open_vins, ["/robot2/right/image_mono"], [462]),
        (rig.euroc, ["/cam1/image_raw", "/cam0/image_raw"], [462, 460]),
        (rig.kimera, [RIGHT], [462]),
        (rig.vins_mono, [RIGHT, LEFT], [None, 460]),
    ],
)
def test_topics_decide_which_camera_is_which(tmp_path, describe, topics, expected):
    assert focals(topics, calibration=describe(tmp_path)) == expected


def test_two_cameras_of_a_larger_rig_are_chosen_by_topic_or_by_name(tmp_path):
    chain = {
        f"cam{i}": rig.kalibr_camera(0, rostopic=f"/cam{i}/image", T_cn_cnm1=rig.STEREO.tolist()) for i in range(4)
    }
    del chain["cam0"]["T_cn_cnm1"]
    file = write(tmp_path / "four.yaml", chain)
    by_topic = chosen(["/cam3/image", "/cam1/image"], calibration=file)
    for cameras in (by_topic, chosen(["", ""], calibration=file, camera0="cam3", camera1="cam1")):
        np.testing.assert_allclose(relative_pose(*cameras), np.linalg.inv(rig.STEREO @ rig.STEREO), atol=1e-9)
    for topics, names, cause in (
        (["/cam2/image", "/other"], {}, "not clear which camera image1 is from"),
        (["/cam4/image"], {}, "the calibration is of cam0 on /cam0/image"),
        (["", ""], {"camera0": "cam7"}, "no camera 'cam7': it has cam0 on /cam0/image, cam1"),
        (["", ""], {"camera0": "cam2", "camera1": "cam2"}, "the same camera"),
    ):
        with pytest.raises(InputError, match=cause):
            inputs(topics, calibration=file, **names)


def test_another_cameras_calibration_is_refused_unless_it_is_named(tmp_path):
    with pytest.raises(InputError, match="set camera0 to cam0"):
        inputs([RIGHT], calibration=rig.vins_mono(tmp_path))
    assert focals([RIGHT], calibration=rig.vins_mono(tmp_path), camera0="cam0") == [460]


def test_ros_files_follow_their_topics_and_give_rectified_ones_the_projection_matrix(tmp_path):
    left, right = (write(tmp_path / f"{i}.yaml", rig.ros_camera(i)) for i in range(2))
    files = {"calibration": left, "calibration1": right}
    assert focals([LEFT, RIGHT], **files) == [460, 462]
    assert focals([RIGHT, LEFT], **files) == [462, 460]
    assert focals(["/rig/right/image_rect", LEFT], **files) == [400, 460]
    rectified = ["/rig/left/image_rect", "/rig/right/image_rect"]
    assert focals(rectified, **files, rectified_by_name=False) == [460, 462]
    cameras = chosen(rectified, **files)
    assert cameras[1].rays([[760, 240]]).tolist() == [[pytest.approx(1), pytest.approx(0)]]
    assert relative_pose(*cameras)[:3, 3] == pytest.approx([-0.11, 0, 0])


@pytest.mark.parametrize(("stated", "given"), [("image_raw", "image_rect"), ("image_rect", "image_raw")])
def test_a_calibration_of_raw_images_is_not_used_for_rectified_ones_nor_the_reverse(tmp_path, stated, given):
    file = rig.vins_mono(tmp_path, image_topic=f"/camera/{stated}")
    with pytest.raises(InputError, match=f"/camera/{given} is named as"):
        inputs([f"/camera/{given}"], calibration=file)
    assert focals([f"/camera/{stated}"], calibration=file) == [460]
    assert focals([f"/camera/{given}"], calibration=file, rectified_by_name=False) == [460]


@pytest.mark.parametrize(("topic", "focal"), [("/left/image_raw", 460), ("/left/image_rect_color/compressed", 400)])
def test_camera_info_follows_the_topics_name_and_the_images_size(topic, focal):
    file, (source,) = rig.ros_camera(0), inputs([topic])
    arrays = "distortion_coefficients", "camera_matrix", "rectification_matrix", "projection_matrix"
    source.camera_info = SimpleNamespace(
        **rig.named("d k r p", [file[name]["data"] for name in arrays]),
        **rig.named("width height distortion_model binning_x binning_y", [752, 480, "plumb_bob", 0, 0]),
        roi=SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
    )
    assert [source.camera(image).matrix[0, 0] for image in (IMAGE, IMAGE[::2, ::2])] == [focal, focal / 2]
