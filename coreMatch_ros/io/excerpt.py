"""Chooses the part of a recording that is worked on."""

import math
from dataclasses import dataclass, field, replace

from coreMatch_ros.pipeline.frames import NANOSECONDS, Job

JITTER = 0.001  # seconds: a frame that is due at a bound may be stamped just before it


@dataclass
class Excerpt:
    """It chooses among jobs, and not among images, so that two cameras always keep the same frames."""

    start: float = 0.0  # seconds from the first job
    duration: float = math.inf
    stride: int = 1
    first: int = 0  # jobs to leave out after `start`
    seconds: float = field(default=0.0, init=False)  # up to the last job. Where the stamps go back, it runs on
    skipped: int = field(default=0, init=False)
    _within: int = field(default=0, init=False)
    _stamp: int | None = field(default=None, init=False)
    _passed_over: list[int] = field(default_factory=list, init=False)

    @property
    def is_over(self) -> bool:
        return self.seconds + min(JITTER, self.duration / 2) >= self.start + self.duration

    def choose(self, job: Job) -> Job | None:
        """The job if it is wanted. It then has the stamps of those that were not, so that they make no gap."""
        stamp = job.frames[0].stamp
        self.seconds += 0 if self._stamp is None else max(0, stamp - self._stamp) / NANOSECONDS
        self._stamp = stamp
        if self.is_over:
            return None
        self._within += self.seconds + JITTER >= self.start
        index = self._within - 1 - self.first
        if index < 0 or index % self.stride:
            self.skipped += 1
            self._passed_over.append(stamp)
            return None
        passed_over, self._passed_over = tuple(self._passed_over), []
        return replace(job, passed_over=passed_over)

    def why_empty(self) -> str | None:
        if self.is_over and not self._within:
            return (
                f"no frame lies in the {self.duration:g} s from {self.start:g} s: the next is at {self.seconds:.2f} s"
            )
        if self.skipped and self._within <= self.first:
            return f"the start is past the recording's end: it has {self.skipped} frames in {self.seconds:.2f} s"
        return None
