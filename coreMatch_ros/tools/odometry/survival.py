"""Scores tracks by how many last a stretch of frames and then fit its epipolar geometry."""

from typing import NamedTuple

import numpy as np
import poselib

from coreMatch_ros.geometry.camera import UNIT_CAMERA
from coreMatch_ros.geometry.verification import epipolar_errors, essential_from_pose
from coreMatch_ros.io.sequences import ImageSequence
from coreMatch_ros.tracking.result import Tracks

GOOD_PX = 1.0
MIN_TO_FIT = 15  # five degrees of freedom would fit a handful of tracks whatever their errors


class Survival(NamedTuple):
    good: float  # tracks within GOOD_PX, averaged over the stretches
    median_px: float  # of all tracks that last


def survival(sequence: ImageSequence, frames: list[Tracks], steps: int, fitted: bool) -> Survival:
    """Over every stretch of `steps`, against the true motion.

    True poses are seldom good to a pixel, so `fitted` first refines that motion on the stretch's own tracks.
    """
    assert sequence.truth is not None
    focal, errors = sequence.cameras[0].focal, []
    for start, (first, last) in enumerate(zip(frames, frames[steps:], strict=False)):
        motion = np.linalg.inv(sequence.truth[start + steps]) @ sequence.truth[start]
        if np.isfinite(motion).all() and motion[:3, 3].any() and first.rays is not None and last.rays is not None:
            _, rows0, rows1 = np.intersect1d(first.ids, last.ids, return_indices=True)
            rays = first.rays[rows0].astype(float), last.rays[rows1].astype(float)
            if fitted and len(rows0) >= MIN_TO_FIT:
                motion = refined(motion, *rays, GOOD_PX / focal)
            errors.append(epipolar_errors(essential_from_pose(motion), *rays) * focal)
    every = np.concatenate([np.zeros(0), *errors])
    return Survival((every < GOOD_PX).sum() / max(1, len(errors)), float(np.median(every)) if len(every) else np.nan)


def refined(motion: np.ndarray, rays0: np.ndarray, rays1: np.ndarray, scale: float) -> np.ndarray:
    start = poselib.CameraPose()
    start.R, start.t = motion[:3, :3], motion[:3, 3] / np.linalg.norm(motion[:3, 3])
    options = {"loss_type": "CAUCHY", "loss_scale": scale}
    return poselib.refine_relative_pose(rays0, rays1, start, UNIT_CAMERA, UNIT_CAMERA, options)[0].Rt
