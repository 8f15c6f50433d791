"""Image conversion and resampling on the device, compared with the host's."""

import cv2
import numpy as np
import pytest
import torch
from known import SIZE, pair, texture

from coreMatch_ros import InputError
from coreMatch_ros.engines.stage_runner import StageRunner
from coreMatch_ros.geometry.transforms import scaling
from coreMatch_ros.imaging.grey import Stretcher
from coreMatch_ros.imaging.view import Picture, resized_view, warped_view


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: torch.from_numpy(image),
        lambda image: torch.from_numpy(np.stack([image, image // 2, 255 - image]))[None],
        lambda image: torch.from_numpy(image) / 255,
        lambda image: torch.from_numpy(8000 + 3 * image.astype(np.int32)),
        lambda image: torch.from_numpy(image) * 0.013 + 290,
    ],
)
def test_device_input_gives_the_hosts_grey(eager, convert):
    tensor = convert(texture(SIZE))
    picture = eager.load_picture(tensor, [None], 0, Stretcher())
    assert isinstance(picture.pixels, torch.Tensor)
    assert np.abs(picture.grey.astype(int) - Picture.of(tensor).grey).max() <= 3


def test_device_input_that_is_not_finite_is_rejected(eager):
    image = torch.from_numpy(texture(SIZE)).float()
    image[5, 7] = torch.nan
    with pytest.raises(InputError, match="not finite"):
        eager.match(image, image)


@pytest.mark.parametrize("size", [(200, 150), (352, 240), (1000, 700)])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_device_canvases_agree_with_opencvs(eager, size, quarter_turns):
    picture = Picture(cv2.GaussianBlur(texture(size), (0, 0), size[0] / 200), None, quarter_turns)
    homography = np.array([[0.8, 0.2, 10], [-0.1, 0.9, 30], [1e-4, 2e-4, 1]]) @ scaling(320 / size[0], 320 / size[0])
    for view in (resized_view(picture, (288, 224), SIZE), warped_view(picture, homography, SIZE)):
        canvas, statistics = StageRunner(eager.engine).draw_canvas(view)
        assert np.quantile(np.abs(canvas[0, 0].numpy().astype(int) - view.canvas), 0.99) <= 3
        np.testing.assert_allclose(statistics, view.statistics, atol=0.003)


def test_device_warp_agrees_with_the_hosts(eager, matcher):
    actual, expected = (each.warp(*pair()[:2]) for each in (eager, matcher))
    assert (actual.valid == expected.valid).mean() > 0.99
    assert expected.valid.mean() > 0.7
    assert np.quantile(np.abs(actual.points1 - expected.points1)[expected.valid], 0.99) < 0.1
