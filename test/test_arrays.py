import cv2
import numpy as np
import pytest
import torch
from known import pair, panned
from PIL import Image

from coreMatch_ros import InputError, Tracker
from coreMatch_ros.imaging.arrays import as_image, as_mask, as_points
from coreMatch_ros.imaging.grey import to_grey

pytestmark = pytest.mark.quick


def coloured(grey):
    """BGR, whose grey differs from that of the same channels as RGB."""
    return np.dstack([255 - grey, grey // 2, grey])


def tensor(bgr):
    return torch.from_numpy(bgr[..., ::-1].copy()).permute(2, 0, 1) / 255


def pil(bgr):
    return Image.fromarray(bgr[..., ::-1].copy())


GREY = pair()[0]
BGR, DEEP = coloured(GREY), GREY.astype(np.uint16) + 29000
BGRA = np.dstack([BGR, GREY])
PALETTE = pil(BGR).quantize()


@pytest.mark.parametrize(
    ("given", "array"),
    [
        (tensor(BGR), BGR),
        (tensor(BGR)[None].requires_grad_() * 1, BGR),
        (tensor(BGR).double(), BGR),
        (tensor(BGR).half(), BGR),
        (tensor(BGR).bfloat16(), BGR),
        (torch.tensor(BGRA[..., [2, 1, 0, 3]]).permute(2, 0, 1), BGRA),
        (torch.tensor(GREY / 255), GREY),
        (torch.tensor(GREY)[None, None] * (1 / 255), GREY),
        (torch.tensor(DEEP / 65535)[None], DEEP / 65535),
        (pil(BGR), BGR),
        (Image.fromarray(BGRA[..., [2, 1, 0, 3]].copy()), BGRA),
        (Image.fromarray(GREY), GREY),
        (Image.fromarray(GREY).convert("LA"), cv2.cvtColor(GREY, cv2.COLOR_GRAY2BGRA)),
        (PALETTE, np.reshape(PALETTE.getpalette(), (-1, 3)).astype(np.uint8)[np.array(PALETTE)][..., ::-1]),
        (pil(BGR).convert("CMYK"), BGR),
        (Image.fromarray(DEEP), DEEP),
        (Image.fromarray(DEEP.astype(">u2")), DEEP.astype(">u2")),
        (Image.fromarray(GREY > 99), (GREY > 99) * np.uint8(255)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_kind_of_image_is_its_array(given, array):
    assert as_image(given).dtype == array.dtype and np.array_equal(as_image(given), array)


@pytest.mark.parametrize(("name", "array"), [("a.png", BGRA), ("é 1.png", DEEP), ("a.tiff", BGR), ("a.jpg", BGR)])
def test_a_path_is_what_opencv_reads(tmp_path, name, array):
    data = cv2.imencode(name[name.index(".") :], array)[1]
    (tmp_path / name).write_bytes(data.tobytes())
    for path in (tmp_path / name, str(tmp_path / name)):
        assert np.abs(as_image(path) - cv2.imdecode(data, -1).astype(float)).mean() <= ("jpg" in name) / 2


def test_a_thermal_tensor_keeps_its_contrast():
    assert np.abs(to_grey(as_image(torch.tensor(DEEP / 65535).float())).astype(int) - to_grey(DEEP)).max() <= 1


def test_masks_and_points_are_taken_as_they_are_held(tmp_path):
    mask, points = GREY > 99, np.arange(10.0).reshape(5, 2)
    cv2.imwrite(str(tmp_path / "mask.jpg"), mask * np.uint8(255))
    for given in (
        torch.tensor(mask),
        torch.tensor(mask)[None, None].float(),
        Image.fromarray(mask),
        tmp_path / "mask.jpg",
    ):
        assert np.array_equal(as_mask(given) != 0, mask)
    for given in (torch.tensor(points, requires_grad=True)[None], points[:, None].astype(int), points.tolist()):
        assert np.array_equal(as_points(given), points)


def test_what_cannot_be_an_image_is_named(tmp_path):
    (tmp_path / "cut.png").write_bytes(cv2.imencode(".png", GREY)[1][:9000].tobytes())
    with Image.open(tmp_path / "cut.png") as cut:
        causes = [
            (torch.zeros(2, 3, 64, 64), "one image"),
            (torch.zeros(64, 64, 3), r"\(C, H, W\)"),
            (torch.zeros(3, 0, 64), "at least 16"),
            (torch.full((64, 64), torch.nan), "not finite"),
            (tmp_path / "none.png", "none.png"),
            (cut, "truncated"),
        ]
        for given, cause in causes:
            with pytest.raises(InputError, match=cause):
                to_grey(as_image(given))


def test_the_matcher_gives_the_same_and_warps_in_the_images_own_order(matcher, tmp_path):
    first, second, mask = coloured(pair()[0]), coloured(pair()[1]), np.tile(np.arange(320) < 250, (256, 1))
    cv2.imwrite(str(tmp_path / "0.png"), first)
    wanted = matcher.warp(first, second, masks=(mask, None))
    by_tensor = matcher.warp(tmp_path / "0.png", tensor(second), masks=(torch.tensor(mask)[None], None))
    by_pil = matcher.warp(tensor(first), pil(second), masks=(Image.fromarray(mask), None))
    for warp in (by_tensor, by_pil):
        assert len(warp.matches) > 200 and np.array_equal(warp.matches.points1, wanted.matches.points1)
    assert np.array_equal(by_pil.image, wanted.image[..., ::-1])
    assert np.abs(255 * by_tensor.image - by_pil.image).max() < 1


def test_the_tracker_gives_the_same(matcher):
    mask = np.tile(np.arange(320) < 250, (256, 1))
    results = []
    for convert, given in ((np.array, mask), (tensor, torch.tensor(mask)[None])):
        tracker = Tracker(matcher, mask=given)
        results.append([tracker.update(convert(coloured(panned(step))), step / 20) for step in range(2)][-1])
    assert (results[0].ages == 2).sum() > 50 and np.array_equal(results[0].points, results[1].points)
