import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known import CAMERA, SIZE, Corner, pair, pose

from coreMatch_ros.geometry.motion import RayPairs, angle_of
from coreMatch_ros.geometry.verification import verify

pytestmark = pytest.mark.compatibility

CAMERAS = CAMERA, CAMERA
SEEDS = st.integers(0, 10**6)


def measured(rng, rotation, move, depth_of):
    """The motion from 300 noisy matches, a tenth of them wrong."""
    points0 = rng.uniform(0, SIZE, (300, 2))
    rays = np.column_stack([CAMERA.rays(points0), np.ones(300)])
    seen = (rays * depth_of(rays)[:, None]) @ rotation.T + move
    points1 = CAMERA.project(seen[:, :2] / seen[:, 2:]) + rng.normal(0, 0.2, (300, 2))
    points1[:30] += rng.normal(0, 20, (30, 2))
    return RayPairs.of((points0, points1), verify(points0, points1, 1, (1, 1), CAMERAS), 1, (1, 1), CAMERAS).motion


def drawn(seed):
    rng = np.random.default_rng(seed)
    direction = rng.normal(size=3)
    return rng, cv2.Rodrigues(rng.normal(0, 0.1, 3))[0], direction / np.linalg.norm(direction)


@given(SEEDS)
def test_a_scene_with_depth_gives_the_rotation_and_the_signed_direction(seed):
    rng, rotation, direction = drawn(seed)
    motion = measured(rng, rotation, 0.5 * direction, lambda _: rng.uniform(2, 8, 300))
    assert np.degrees(angle_of(motion.rotation.T @ rotation)) < 0.3
    assert motion.direction @ direction > np.cos(np.radians(2)) and np.isclose(np.linalg.norm(motion.direction), 1)


@pytest.mark.quick
@given(SEEDS, st.booleans())
def test_turning_on_the_spot_or_standing_still_gives_no_direction(seed, turns):
    rng, rotation, _ = drawn(seed)
    rotation = rotation if turns else np.eye(3)
    motion = measured(rng, rotation, 0, lambda _: rng.uniform(2, 8, 300))
    assert motion.direction is None and np.degrees(angle_of(motion.rotation.T @ rotation)) < 0.1


@given(SEEDS)
def test_a_plane_gives_the_true_motion_or_none(seed):
    rng, rotation, direction = drawn(seed)
    normal = [*rng.uniform(-0.5, 0.5, 2), 1]
    motion = measured(rng, rotation, 0.5 * direction, lambda rays: 3 / (rays @ normal))
    assert motion.rotation is None or np.degrees(angle_of(motion.rotation.T @ rotation)) < 3
    assert motion.direction is None or motion.direction @ direction > np.cos(np.radians(15))


def test_a_step_along_a_wall_is_known_and_a_slanting_approach_is_open():
    along, slanting = (
        measured(np.random.default_rng(0), np.eye(3), move, lambda _: np.full(300, 3.0))
        for move in ([0.5, 0, 0], [0.25, 0, -0.5])
    )
    assert np.allclose(along.direction, [1, 0, 0], atol=0.03) and np.allclose(along.rotation, np.eye(3), atol=0.01)
    assert slanting.direction is None and slanting.rotation is None


@pytest.mark.parametrize("second", [pose((0.03, -0.1, 0.05), (0.4, 0.1, 0.2)), pose((0.03, -0.1, 0.05)), pose()])
def test_a_match_with_cameras_has_the_motion_from_camera_0_to_camera_1(matcher, second):
    matches, motion = matcher.match(*map(Corner().render, (pose(), second)), cameras=CAMERAS), np.linalg.inv(second)
    assert np.allclose(matches.rotation, motion[:3, :3], atol=0.01)
    if motion[:3, 3].any():
        assert np.allclose(matches.direction, motion[:3, 3] / np.linalg.norm(motion[:3, 3]), atol=0.03)
    else:
        assert matches.direction is None


def test_there_is_no_pose_without_both_cameras_or_an_overlap(matcher):
    first, second, _ = pair()
    for image, cameras in ((second, (CAMERA, None)), (0 * second, CAMERAS)):
        matches = matcher.match(first, image, cameras=cameras)
        assert matches.rotation is None and matches.direction is None
