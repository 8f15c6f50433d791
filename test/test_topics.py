import pytest

from coreMatch_ros.config.topics import camera_info_topic, is_rectified

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("image", "info", "rectified"),
    [
        ("/cam0/image_raw", "/cam0/camera_info", False),
        ("/cam0/image_raw/compressed", "/cam0/camera_info", False),
        ("/image", "/camera_info", False),
        ("image", "camera_info", False),
        ("left/image_rect", "left/camera_info", True),
        ("/left/image_rect_color/compressed", "/left/camera_info", True),
        ("/camera/infra1/image_rect_raw", "/camera/infra1/camera_info", True),
        ("/zed/left/color/rect/image", "/zed/left/color/rect/camera_info", True),
        ("/zed/left/color/raw/image", "/zed/left/color/raw/camera_info", False),
        ("/rect_rig/left/image_raw", "/rect_rig/left/camera_info", False),
        ("/direct/image_corrected", "/direct/camera_info", False),
        ("/cam/image_unrectified", "/cam/camera_info", False),
        ("/cam/image_not_rectified", "/cam/camera_info", False),
    ],
)
def test_an_image_topic_says_where_its_camera_info_is_and_whether_it_is_rectified(image, info, rectified):
    assert (camera_info_topic(image), is_rectified(image)) == (info, rectified)
