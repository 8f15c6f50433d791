"""Tracks for odometry from a bag, a video or a folder of images, which go through the node's pipeline."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.camera import Camera, relative_pose
from coreMatch_ros.io.excerpt import Excerpt
from coreMatch_ros.io.recordings import Recording
from coreMatch_ros.io.replay import results, why_no_results
from coreMatch_ros.matching.result import Status
from coreMatch_ros.pipeline.frames import NANOSECONDS, Result
from coreMatch_ros.pipeline.intake import Intake
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.tools.odometry.klt import KltTracker
from coreMatch_ros.tracking.result import Tracks


class Tracked(NamedTuple):
    cameras: list[Camera]
    stamps: np.ndarray  # (N,) seconds
    frames: dict[str, list[Tracks]]  # by front end
    stopped: str | None = None  # why it ends before the recording should


def track_recording(recording: Recording, pipeline: Pipeline, excerpt: Excerpt, front_ends: Sequence[str]) -> Tracked:
    """Reads the recording once. KLT gets the frames that the pipeline decoded and paired."""
    intake, klt = Intake(pipeline.settings, pipeline.statistics), KltTracker([], pipeline.settings)
    frames: dict[str, list[Tracks]] = {name: [] for name in front_ends}
    cameras: list[Camera] = []
    stamps: list[float] = []
    stopped = recording.damage
    try:
        for result in results(recording, pipeline, intake, excerpt):
            if result is None or result.output.status == Status.FROZEN:
                continue
            assert isinstance(result.output, Tracks)
            stamp = result.newest.stamp / NANOSECONDS
            if stamps and stamp <= stamps[-1]:
                raise InputError(f"the stamps go back at {stamps[-1]:.3f} s, and a trajectory has one pose for each")
            cameras = calibrated(result, recording)
            stamps.append(stamp)
            if "corematch" in frames:
                frames["corematch"].append(result.output)
            if "klt" in frames:
                klt.cameras = [*cameras, None][:2]
                frames["klt"].append(klt.update(result.images[0], stamp, *result.images[1:]))
    except InputError as error:
        if not stamps:
            raise
        stopped = str(error)
    pipeline.rig.conclude()
    if fault := pipeline.rig.last_fault:
        raise InputError(f"wrong rig: {fault}")
    if not stamps:
        raise InputError(why_no_results(pipeline, intake, excerpt))
    return Tracked(cameras, np.array(stamps), frames, stopped)


def calibrated(result: Result, recording: Recording) -> list[Camera]:
    for camera, name in zip(result.cameras, recording.names, strict=True):
        if camera is None:
            raise InputError(f"odometry needs a calibration, and {name} has none that fits: give --calibration")
    if len(result.cameras) == 2 and relative_pose(*result.cameras) is None:
        raise InputError("--stereo needs the pose between the cameras, which the calibration lacks: give --calibration")
    return [camera for camera in result.cameras if camera]
