"""Reads the frames of fixed cameras, whose lighting and weather differ while the geometry does not."""

import math
import random
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.transforms import translation
from coreMatch_ros.imaging.view import Size
from coreMatch_ros.tools.training.data.frames import Place, read_places
from coreMatch_ros.tools.training.data.sky import slope

# These three were chosen on contact sheets of 15 AMOS webcams.
MAX_SHIFT_PX = 2.0
SKY_VOTES = 0.1  # of a camera's frames must find sky at a pixel: none does by night, and few in fog
DARK = 8  # of 255: a neighbourhood that is darker shows only noise

MAX_ZOOM, MAX_ROLL, MAX_TILT = 1.8, 0.3, 0.25  # of each view; radians; change of scale from the centre to a side


class Webcam(NamedTuple):
    frames: list[np.ndarray]  # (H, W) uint8
    sky: np.ndarray  # (H, W) bool


def read_webcams(root: Path) -> list[Webcam]:
    return [as_webcam(place) for place in read_places(root)]


def as_webcam(place: Place) -> Webcam:
    if len({photo.shape for photo in place.photos}) > 1:
        raise InputError(f"the images in {place.folder} differ in size, so they are not of one fixed camera")
    photos = steady_photos(place.photos)
    if len(photos) < max(2, len(place.photos) / 4):
        raise InputError(
            f"only {len(photos)} of the {len(place.photos)} images read from {place.folder} line up, so they are not "
            "of one fixed camera: for one that moves, use --landmarks or --recording"
        )
    votes = sum(photo[..., 1] / np.float32(255) for photo in photos)
    return Webcam([photo[..., 0].copy() for photo in photos], np.asarray(votes) > SKY_VOTES * len(photos))


def steady_photos(photos: list[np.ndarray]) -> list[np.ndarray]:
    """Those whose edges line up with the others'. That leaves out a camera that was knocked, and blank frames."""

    def edges(photo: np.ndarray) -> np.ndarray:
        strength = np.sqrt(slope(cv2.GaussianBlur(photo[..., 0].astype(np.float32), (0, 0), 1)))
        return strength - cv2.blur(strength, (15, 15))

    total, steady = np.asarray(sum(map(edges, photos))), []
    for photo in photos:
        own = edges(photo)
        others = total - own
        agreement = np.fft.fftshift(np.fft.irfft2(np.fft.rfft2(own) * np.fft.rfft2(others).conj(), own.shape))
        shift = np.unravel_index(agreement.argmax(), own.shape) - np.array(own.shape) // 2
        if np.linalg.norm(shift) <= MAX_SHIFT_PX:
            steady.append(photo)
    return steady


def random_view(frame_size: Size, size: Size, rng: random.Random) -> np.ndarray:
    """(3, 3) from a frame to a view of it, which the frame fills but for corners."""
    frame, view = np.array(frame_size), np.array(size)
    scale = max(view / frame) * MAX_ZOOM ** rng.random()
    centre = frame / 2 + (frame - view / scale) * [rng.uniform(-0.5, 0.5), rng.uniform(-0.5, 0.5)]
    roll, effort = rng.uniform(-MAX_ROLL, MAX_ROLL), rng.random()
    cos, sin = scale * math.cos(effort * roll), scale * math.sin(effort * roll)
    tilt = np.eye(3)
    tilt[2, :2] = [effort * rng.uniform(-MAX_TILT, MAX_TILT) / half for half in view / 2]
    return translation(*view / 2) @ tilt @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ translation(*-centre)
