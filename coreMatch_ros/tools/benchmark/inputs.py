"""The images that are timed: synthetic ones, or a real sequence. No two calls in a row share one."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.imaging.decode import read_image
from coreMatch_ros.imaging.grey import to_grey
from coreMatch_ros.imaging.synthetic import dead_leaves, synthetic_pair
from coreMatch_ros.imaging.view import Size
from coreMatch_ros.io.sequences import read_sequence

SYNTHETIC_PAIR_COUNT = 3
SYNTHETIC_FRAME_COUNT = 60
SYNTHETIC_DISPARITY = 0.02  # of the width
MAX_SEQUENCE_FRAMES = 200
PAIR_STRIDE = 37  # frames from one pair to the next: a prime, so that a few calls sample the whole sequence


@dataclass(frozen=True)
class Inputs:
    pairs: list[tuple[np.ndarray, np.ndarray]]
    frames: list[list[np.ndarray]]  # a loop, with an image for each camera
    cameras: list[Camera]  # empty if there is no calibration

    @property
    def size(self) -> Size:
        return self.frames[0][0].shape[1], self.frames[0][0].shape[0]

    def get_pair(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self.pairs[index % len(self.pairs)]

    def get_frame(self, index: int, camera_count: int) -> list[np.ndarray]:
        return self.frames[index % len(self.frames)][:camera_count]


def load_inputs(source: Size | Path) -> Inputs:
    return read_inputs(source) if isinstance(source, Path) else render_inputs(source)


def render_inputs(size: Size) -> Inputs:
    """A stereo rig circles over a plane, at about 1% of the image's width a frame."""
    width, height = size
    scene, frames = dead_leaves((width * 13 // 10, height * 5 // 4), seed=20), []
    for angle in np.linspace(0, 2 * np.pi, SYNTHETIC_FRAME_COUNT, endpoint=False):
        x, y = width * (0.1 * np.cos(angle) - 0.125), height * (0.1 * np.sin(angle) - 0.125)
        shifts = (np.array([[1, 0, x - disparity * width], [0, 1, y]]) for disparity in (0, SYNTHETIC_DISPARITY))
        frames.append([cv2.warpAffine(scene, shift, size, flags=cv2.INTER_CUBIC) for shift in shifts])
    return Inputs([synthetic_pair(size, seed)[:2] for seed in range(10, 10 + SYNTHETIC_PAIR_COUNT)], frames, [])


def read_inputs(directory: Path) -> Inputs:
    """Pairs are consecutive frames of camera 0. The loop plays the sequence forwards and then backwards."""
    sequence = read_sequence(directory)
    frames = [[to_grey(read_image(path)) for path in paths] for paths in sequence.files[:MAX_SEQUENCE_FRAMES]]
    starts = (index * PAIR_STRIDE % (len(frames) - 1) for index in range(len(frames) - 1))
    pairs = [(frames[start][0], frames[start + 1][0]) for start in starts]
    return Inputs(pairs, frames + frames[-2:0:-1], sequence.cameras)
