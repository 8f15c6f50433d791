import cv2
import numpy as np
import pytest
import torch
from known import texture

pytest.importorskip("numba")

from coreMatch_ros.tools.training.data.sky import find_sky
from coreMatch_ros.tools.training.data.textures import load_atlas
from coreMatch_ros.tools.training.scenes import columns as column
from coreMatch_ros.tools.training.scenes.render import render_pixel

CPU = torch.device("cpu")
BLUE, OVERCAST, CREAM = (230, 160, 100), (235, 235, 235), (190, 220, 235)


def under(colour, land):
    """A 512x512 BGR picture whose top 200 rows have one colour."""
    image = cv2.cvtColor(land, cv2.COLOR_GRAY2BGR)
    image[:200] = colour
    return image


def town():
    return cv2.resize(np.random.default_rng(0).integers(20, 180, (64, 64), np.uint8), (512, 512))


@pytest.mark.parametrize("image", [under(BLUE, town()), under(OVERCAST, town()), under(OVERCAST, town())[..., 0]])
def test_a_sky_is_found_down_to_the_skyline(image):
    sky = find_sky(image)
    assert sky[:194].all() and not sky[200:].any()


def test_plain_walls_and_ceilings_are_not_sky():
    bare_room = np.full((512, 512), 150, np.uint8)
    bare_room[300:400, 100:200] = texture((100, 100))
    poster_on_a_wall = np.pad(town()[:200, :200], 156, constant_values=235)
    for image in (under(CREAM, town()), under(OVERCAST, bare_room), poster_on_a_wall):
        assert not find_sky(image).any()


def photograph_on_a_wall(atlas, plain):
    """The grey values and `seen` down a view that texture 1 fills, at 16 texels a pixel. Both cameras are the same."""
    shapes, views = (
        np.zeros((1, 1, column.SHAPE_COLUMNS), np.float32),
        np.zeros((1, 2, column.VIEW_COLUMNS), np.float32),
    )
    wall = shapes[0, 0]
    wall[:9] = views[..., :9] = np.eye(3).ravel()
    wall[column.CENTRE + 2], wall[column.HALF : column.HALF + 3], wall[column.REACH] = 2, (9, 9, 1), 1e9
    wall[[column.KIND, column.VIEWS, column.PHOTO, column.PLAIN]] = column.BOX, 3, 1, plain
    wall[[column.DENSITY, column.PERIOD, column.SHIFT, column.SHIFT + 1]] = 512, 512, 256, 256
    wall[[column.CONTRAST, column.BRIGHT]] = 1, 0.45
    views[..., [column.FOCAL, column.AMBIENT, column.MIX, column.USED]] = 1
    views[..., [column.COUNT, column.SKYLESS]] = atlas.photos, atlas.skyless
    images, truth, table = np.zeros((2, 1, 32, 32)), np.zeros((1, 4, 32, 32)), np.zeros((256, 256))
    for y in range(1, 31):
        render_pixel(shapes, views, atlas.texels.numpy(), table, images, truth, 0, y, 16)
    return images[0, 0, 1:31, 16], truth[0, 2, 1:31, 16]


def test_a_painted_sky_is_never_seen_and_plain_walls_are_painted_without_one():
    atlas = load_atlas([], [under(OVERCAST, town()), town()], CPU)
    assert (atlas.photos, atlas.skyless) == (2, 1)
    grey, seen = photograph_on_a_wall(atlas, plain=False)
    assert (grey[:10] > 0.9).all() and not seen[:11].any() and seen[12:].all()
    grey, seen = photograph_on_a_wall(atlas, plain=True)
    assert (grey < 0.75).all() and seen.all()


def test_a_thermal_image_has_the_sky_of_its_visible_partner(tmp_path):
    for name, image in (("vis", under(BLUE, town())), ("ir", under((0, 0, 0), town()))):
        (tmp_path / name).mkdir()
        cv2.imwrite(str(tmp_path / name / "a.png"), image)
    thermal = load_atlas([tmp_path], [], CPU).texels[-1, : 512 * 512].numpy().view(np.uint8).reshape(512, 512, 4)
    assert not thermal[:194].any() and (thermal[200:, :, 3] == 255).all()
