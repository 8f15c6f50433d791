"""Decides over a stream whether the stated rig is the true one, so that no single frame raises or ends an alarm."""

from collections import deque
from dataclasses import replace

import numpy as np

from coreMatch_ros.geometry.rig_faults import Fault, Finding

INTERVAL = 0.19  # seconds between the frames that are examined
FINDINGS = 5  # that must agree
MENDED = 0.6  # of the least faulty turn: what a rig must come back under
SAME_TURN = 0.5  # the share by which findings may differ. Cameras that fire at different moments show no steady turn


class RigCheck:
    def __init__(self) -> None:
        self.verdict: Finding | None = None  # the last on which the frames agreed
        self._findings: deque[Finding] = deque(maxlen=FINDINGS)
        self._examined: float | None = None

    @property
    def is_faulty(self) -> bool:
        return bool(self.verdict and self.verdict.fault)

    def is_due(self, stamp: float) -> bool:
        return self._examined is None or abs(stamp - self._examined) >= INTERVAL

    def add(self, stamp: float, finding: Finding | None) -> None:
        """None is for a frame that showed nothing."""
        self._examined = stamp
        if finding:
            self._findings.append(finding)
            if len(self._findings) == FINDINGS:
                self.verdict = self.agreed() or self.verdict

    def agreed(self) -> Finding | None:
        """What the last findings agree on, however few they are."""
        findings = sorted(self._findings, key=lambda finding: finding.degrees)
        if not findings:
            return None
        faults, middle = [finding.fault for finding in findings], findings[len(findings) // 2]
        if not set(faults) & {None, Fault.TURNED}:
            commonest = max(faults, key=faults.count)
            return next(finding for finding in findings if finding.fault is commonest)

        turns = np.array([finding.turn for finding in findings])
        usual = np.median(turns, 0)
        is_steady = (np.abs(turns @ usual - usual @ usual) < SAME_TURN * (usual @ usual)).all()
        pitch, yaw, roll = np.median([finding.excess for finding in findings], 0)
        excess = max(np.hypot(pitch, roll), abs(yaw))  # yaw is the least sure, so it does not add to the others
        if is_steady and excess >= 1:
            return replace(middle, fault=Fault.TURNED)
        is_faulty = self.verdict is not None and self.verdict.fault is Fault.TURNED
        return middle if not any(faults) and excess < (MENDED if is_faulty else 1) else None
