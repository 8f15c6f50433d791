"""Watches a calibrated rig: checks the stated pose against the images, and settles a side that was only assumed."""

import numpy as np

from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.geometry.camera import Camera, on_measured_side, relative_pose, side_is_assumed
from coreMatch_ros.geometry.rig_check import RigCheck
from coreMatch_ros.geometry.rig_faults import Fault, Finding
from coreMatch_ros.pipeline.frames import NANOSECONDS, Decoded
from coreMatch_ros.pipeline.statistics import Statistics
from coreMatch_ros.tracking.stereo_monitor import examine_pairs, get_tolerance

ON_THE_OTHER_SIDE = (Fault.OTHER_SIDE, Fault.INVERTED, Fault.REVERSED)  # with parallel cameras these are one


class RigWatch:
    def __init__(self, statistics: Statistics) -> None:
        self._statistics = statistics
        self._stated: list[Camera | None] = []
        self._rig: tuple[Camera, Camera] | None = None  # if the pose between the two is known
        self._check = RigCheck()
        self._side_settled = False
        self.verdict: Finding | None = None
        self.last_fault: Finding | None = None  # stays when the rig is right again

    def __str__(self) -> str:
        if self.verdict:
            return self.verdict.fault.name.lower() if self.verdict.fault else "as stated"
        return "not checked yet" if self._rig else "no pose"

    @property
    def is_wrong(self) -> bool:
        return bool(self.verdict and self.verdict.fault)

    def cameras(self, stated: list[Camera | None]) -> list[Camera | None]:
        """The cameras to use. A new calibration is checked afresh."""
        if stated != self._stated:
            first, second = [*stated, None][:2]
            has_pose = relative_pose(first, second) is not None
            self._stated, self._rig = stated, (first, second) if first and second and has_pose else None
            self._check, self._side_settled = RigCheck(), False
            self._announce(None)
        return list(self._rig) if self._rig else stated

    def see(self, inputs: list[Decoded], points0: np.ndarray, points1: np.ndarray, settings: PipelineSettings) -> None:
        """Takes a frame's (N, 2) pairs as they were found, before any check against the rig."""
        stamp = inputs[0].frame.stamp / NANOSECONDS
        if self._rig is None or not self._check.is_due(stamp):
            return
        pixel_sizes = [working_pixel(decoded, settings) for decoded in inputs]
        tolerance = get_tolerance(self._rig, pixel_sizes, settings.inlier_threshold_px)
        get_images = None if self.is_wrong else lambda: [decoded.image for decoded in inputs]
        self.add_finding(stamp, examine_pairs((points0, points1), self._rig, tolerance, get_images))

    def add_finding(self, stamp: float, finding: Finding | None) -> None:
        """Takes the result of a frame's comparison with the rig. In stereo_track mode the tracker makes it."""
        self._check.add(stamp, finding)

        # One frame outweighs a guess, but not what earlier frames have shown.
        evidence = self._check.verdict if self._side_settled else finding
        self._side_settled = self._side_settled or finding is not None
        if not (evidence and evidence.fault in ON_THE_OTHER_SIDE and self._changed_side()):
            self._announce(self._check.verdict)

    def conclude(self) -> None:
        """At the end of a recording that was too short for a verdict, the frames that it had decide."""
        self._announce(self.verdict or self._check.agreed())

    def _changed_side(self) -> bool:
        first, second = self._stated
        pose = relative_pose(*self._rig) if self._rig else None
        if not (first and second and side_is_assumed(first, second)) or pose is None:
            return False
        self._rig, self._check = on_measured_side(first, second, -pose[:3, 3]), RigCheck()
        side = "left" if pose[0, 3] < 0 else "right"
        self._statistics.tell("side", f"a positive Tx leaves the side open, and the images show camera 1 on the {side}")
        return True

    def _announce(self, verdict: Finding | None) -> None:
        fault = verdict.fault if verdict else None
        if self.verdict and self.verdict.fault is not fault:
            self._statistics.clear("rig")
        self.verdict = verdict
        if fault:
            self.last_fault = verdict
            self._statistics.report("rig", f"wrong rig: {verdict}", lasting=True)


def working_pixel(decoded: Decoded, settings: PipelineSettings) -> float:
    """In pixels of the image."""
    return max(1, decoded.image.size / settings.max_pixels) ** 0.5
