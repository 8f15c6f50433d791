"""Images whose geometry is known exactly."""

from functools import cache
from importlib.util import find_spec

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from coreMatch_ros import Camera
from coreMatch_ros.cli import main
from coreMatch_ros.geometry.transforms import transform, translation
from coreMatch_ros.imaging.synthetic import dead_leaves, synthetic_pair

SIZE = (320, 256)
CAMERA = Camera(np.array([[260, 0, 159.5], [0, 260, 127.5], [0, 0, 1]]), size=SIZE, from_rig=np.eye(4))

pair = cache(lambda seed=0: synthetic_pair(SIZE, seed))
texture = cache(dead_leaves)


def needs(*modules):
    """Looks without importing: a plain import would turn the runtimes' telemetry on."""
    return pytest.mark.skipif(not all(map(find_spec, modules)), reason=f"needs {' and '.join(modules)}")


def photo(name="camera"):
    image = getattr(pytest.importorskip("skimage.data"), name)()
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def errors(points0, points1, homography):
    points0, points1 = np.reshape(points0, (-1, 2)), np.reshape(points1, (-1, 2))
    return np.linalg.norm(transform(homography, points0) - points1, axis=1)


def assert_right(matches, homography, median=0.3, count=200):
    found = errors(matches.points0, matches.points1, homography)
    assert len(found) >= count
    assert np.median(found) < median
    assert np.mean(found < 5 * median) > 0.9


def pose(turn=(0, 0, 0), position=(0, 0, 0)):
    """Camera to world."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = cv2.Rodrigues(np.array(turn, float))[0], position
    return matrix


class Corner:
    """Three textured planes that meet like the corner of a room, seen from inside."""

    PLANES = np.array([[0.6, 0, 0.8], [-0.6, 0, 0.8], [0, 0.8, 0.6]]) / 3  # n . x = 1

    def __init__(self, camera=CAMERA):
        self.camera = camera
        y, x = np.mgrid[: camera.size[1], : camera.size[0]]
        self.rays = camera.rays(np.stack([x.ravel(), y.ravel()], 1))

    def hit(self, to_world, rays):
        directions = np.column_stack([rays, np.ones(len(rays))]) @ to_world[:3, :3].T
        nearness = (directions @ self.PLANES.T) / (1 - self.PLANES @ to_world[:3, 3])
        return to_world[:3, 3] + directions / nearness.max(1, keepdims=True)

    def render(self, to_world):
        where = (self.hit(to_world, self.rays)[:, :2] * 110 + (450, 350)).astype(np.float32)
        where = where.reshape(*self.camera.size[::-1], 2)
        return cv2.remap(texture((900, 700), 5), where, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)

    def transfer(self, pixels, first, second):
        """Where pixels of the view from `first` lie in the view from `second`."""
        seen = (self.hit(first, self.camera.rays(pixels)) - second[:3, 3]) @ second[:3, :3]
        return self.camera.project(seen[:, :2] / seen[:, 2:])


def walk(count, speed=1.0):
    return [pose((0.004 * k, 0.012 * k, 0.006 * k), (0.03 * k, -0.01 * k, 0.015 * k)) for k in speed * np.arange(count)]


def run_command(*arguments, status=0):
    """What `corematch` prints."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def day_and_night():
    """Like `pair`, with a second image that is dim, blurred and noisy."""
    day, rng = cv2.resize(photo("astronaut"), (384, 384)), np.random.default_rng(0)
    night = np.clip(cv2.GaussianBlur(day, (0, 0), 3) / 6 + rng.normal(10, 10, day.shape), 0, 255).astype(np.uint8)
    return day[:256, :320], night[90:346, 64:], translation(-64, -90)


def panned(step):
    """A frame of a camera that moves right by 6 pixels a step."""
    return texture((500, 300))[:256, 6 * step : 6 * step + 320]
