"""The cloud and the pictures that are made of a stream's results."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known import CAMERA, Corner, panned, pose

from coreMatch_ros import Tracks
from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.imaging.decode import decode_message
from coreMatch_ros.io.painter import Painter, describe_tracks
from coreMatch_ros.pipeline.cloud import stereo_cloud, triangulate
from coreMatch_ros.pipeline.frames import Decoded, Frame, Job, Result
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.pipeline.statistics import Statistics
from coreMatch_ros.tracking.result import SecondView

ORANGE = (30, 120, 220)


def tracks_at(points, rays=None, rays1=None, found=None):
    ones = np.ones(len(points))
    second = None if found is None else SecondView(found, points, rays1, None, points)
    return Tracks(np.arange(len(points)), ones, points, ones, ones, rays, second=second)


@pytest.mark.quick
@given(st.integers(0, 1000))
def test_triangulate_returns_only_near_points_in_front_for_any_rig(seed):
    rng = np.random.default_rng(seed)
    side = rng.uniform(0, 2 * np.pi)
    to_camera1 = pose(rng.uniform(-0.2, 0.2, 3), 0.2 * np.array([np.cos(side), np.sin(side), rng.uniform(-0.3, 0.3)]))
    depths = np.repeat([2, -2, 100], 10)  # valid, behind the cameras, and too far
    true = np.column_stack([rng.uniform(-0.4, 0.4, (30, 2)), np.ones(30)]) * depths[:, None]
    seen = true @ to_camera1[:3, :3].T + to_camera1[:3, 3]
    points = triangulate(true[:, :2] / true[:, 2:], seen[:, :2] / seen[:, 2:], to_camera1, 3 / CAMERA.focal)
    assert np.isnan(points[10:]).all()
    assert np.allclose(points[:10], true[:10], atol=1e-4)


@pytest.mark.parametrize(("inverted", "scale"), [(False, 1), (True, 1), (False, 2)])
def test_stereo_cloud_omits_depths_that_the_images_do_not_confirm(inverted, scale):
    images = panned(0), 255 - panned(2) if inverted else panned(2) // 2 + 60
    points0 = cv2.goodFeaturesToTrack(
        images[0][:240, :300], 40, 0.01, 8, mask=np.pad(np.ones((220, 260), np.uint8), ((20, 0), (40, 0)))
    )[:, 0]
    points1 = points0 - (12, 0)
    points1[:5, 0] -= 2
    tracks = tracks_at(points0, CAMERA.rays(points0), CAMERA.rays(points1), np.ones(40, bool))
    tracks = replace(tracks, second=replace(tracks.second, points=(points1 + 0.5) * scale - 0.5))
    images = images[0], cv2.resize(images[1], None, fx=scale, fy=scale)
    camera1 = replace(CAMERA, from_rig=pose(position=(-0.12, 0, 0))).fitted(images[1].shape[::-1])
    cloud = stereo_cloud(tracks, images, (CAMERA, camera1), scale)
    assert cloud["id"].tolist() == list(range(5, 40)) and np.allclose(cloud["z"][5:], 2.6)


def test_the_cloud_is_empty_while_the_images_contradict_the_rig():
    scene, right = Corner(), pose(position=(0.2, 0, 0))
    settings = PipelineSettings(mode="stereo_track", engine="torch", detect_frozen=False)
    rolled = replace(CAMERA, from_rig=np.linalg.inv(right @ pose((0, 0, 0.04))))
    pipeline, images = Pipeline(settings, Statistics(), [CAMERA, rolled]), [scene.render(x) for x in (pose(), right)]
    for step in range(8):
        result = pipeline.process(Job(tuple(Frame(image, step * 3 * 10**8) for image in images), 0))
    assert not result.output.second.found.any()
    assert len(pipeline.cloud(result)) == 0
    assert result.seconds == pytest.approx(2.1)


def result_of(points, image):
    frame = Frame(image, 10**9)
    return Result([Decoded(frame, image[..., 0], False)], tracks_at(np.array(points, float)), frame)


@pytest.mark.quick
@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_a_picture_keeps_colour_and_draws_a_trail_for_each_id(kind):
    image, painter = np.full((256, 320, 3), ORANGE, kind), Painter()
    image[30:50], image[50:70] = 0, 255
    painter.draw(result_of([(100, 100), (100, 150)], image))
    picture = painter.draw(result_of([(140, 100)], image))
    changed = (picture != image).any(2)
    assert changed[100, 100:140].all() and not changed[110:230].any() and changed[:12].all() and changed[-12:].all()
    painter.forget()
    assert (painter.draw(result_of([(180, 100)], image))[100, 100:170] == ORANGE).all()


def test_the_caption_counts_the_tracks_in_both_cameras():
    assert describe_tracks(tracks_at(np.zeros((5, 2)), found=np.arange(5) < 3)) == "5 tracks, 3 in both cameras"


def encodings():
    bgr = np.full((16, 16, 3), ORANGE, np.uint8)
    y, u, v = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420).ravel()[[0, 256, 320]]
    yield from {"bgr8": bgr, "rgb8": bgr[..., ::-1], "rgb16": bgr[..., ::-1].astype(np.uint16)}.items()
    yield "rgba8", cv2.cvtColor(bgr, cv2.COLOR_BGR2RGBA)
    yield "yuv422", np.tile([u, y, v, y], (16, 8))
    yield "yuv422_yuy2", np.tile([y, u, y, v], (16, 8))
    yield "nv12", np.vstack([np.full((16, 16), y), np.tile([u, v], (8, 8))])
    yield "nv21", np.vstack([np.full((16, 16), y), np.tile([v, u], (8, 8))])
    for order in ("rggb", "bggr", "gbrg", "grbg"):
        yield f"bayer_{order}8", np.tile(np.uint8([ORANGE["bgr".index(x)] for x in order]).reshape(2, 2), (8, 8))


@pytest.mark.parametrize(
    ("encoding", "pixels"), [*encodings()], ids=lambda value: value if isinstance(value, str) else ""
)
def test_each_colour_encoding_gives_its_colour(encoding, pixels):
    layout = {"width": 16, "height": 16, "step": pixels[0].nbytes, "is_bigendian": 0}
    image = decode_message(SimpleNamespace(data=pixels.tobytes(), encoding=encoding, **layout), colour=True)
    assert image.shape[:2] == (16, 16) and np.abs(image[8, 8, :3] - np.array(ORANGE)).max() <= 2
