"""Pairs arriving frames by stamp into jobs. It touches no pixels, so it can run in a subscription's callback."""

from collections import deque
from collections.abc import Callable
from statistics import median
from typing import Protocol

from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.pipeline.frames import NANOSECONDS, STAMPS_WENT_BACK, Frame, Job
from coreMatch_ros.pipeline.stamps import LOSSY_GAPS, Order, Stamps
from coreMatch_ros.pipeline.statistics import Statistics

FRAME_ID_HISTORY = 8


class Pairer(Protocol):
    """Holds each camera's frames until the other camera has one with a stamp close enough."""

    def add(self, camera: int, stamp: int, frame: Frame) -> tuple[Frame, Frame] | None:
        """The pair that this frame completes, if any."""

    def waiting(self, camera: int) -> int:
        """How many of the camera's frames wait for a partner."""

    def clear(self, camera: int) -> None:
        """Drops the camera's waiting frames."""


class StampPairer:
    """Pairs exactly as message_filters does, without ROS."""

    def __init__(self, tolerance: int, queue_length: int) -> None:
        """`tolerance` is in nanoseconds."""
        self.tolerance, self.queue_length = tolerance, queue_length
        self._queues: list[dict[int, Frame]] = [{}, {}]  # by stamp

    def add(self, camera: int, stamp: int, frame: Frame) -> tuple[Frame, Frame] | None:
        own, other = self._queues[camera], self._queues[1 - camera]
        nearest = min(other, key=lambda waiting: abs(waiting - stamp), default=None)
        own[stamp] = frame
        if len(own) > self.queue_length:
            del own[min(own)]
        if nearest is None or abs(nearest - stamp) > self.tolerance or stamp not in own:
            return None
        stamps = (stamp, nearest) if camera == 0 else (nearest, stamp)
        return self._queues[0].pop(stamps[0]), self._queues[1].pop(stamps[1])

    def waiting(self, camera: int) -> int:
        return len(self._queues[camera])

    def clear(self, camera: int) -> None:
        self._queues[camera].clear()


class Intake:
    def __init__(
        self, settings: PipelineSettings, statistics: Statistics, pairer: Callable[[int, int], Pairer] = StampPairer
    ) -> None:
        self.settings, self.statistics = settings, statistics
        self._pairer = pairer(round(settings.sync_tolerance * NANOSECONDS), settings.sync_queue)
        self._offsets = 0, round(settings.time_offset * NANOSECONDS)
        self._stamps = self._create_stamp_monitors()
        self._frame_ids: list[deque[str]] = [deque(maxlen=FRAME_ID_HISTORY) for _ in range(2)]  # at each change
        self._epoch = self._reset_count = 0
        self._epoch_cause = STAMPS_WENT_BACK
        self._last_job: tuple[int, int] | None = None  # epoch and stamp

    def add(self, camera: int, frame: Frame) -> Job | None:
        self.statistics.count(f"received{camera}")
        self._check_frame_id(camera, frame.frame_id)
        order = self._stamps[camera].add(frame.stamp)
        if order in (Order.REPEATED, Order.LATE):
            self._refuse(camera, frame.stamp, order)
            return None
        waiting_before = self._pairer.waiting(camera)
        if order is Order.WENT_BACK:
            # Only this camera's queue: the other's may already hold frames from after the jump.
            self._pairer.clear(camera)
            if camera == 0:
                self._epoch, self._epoch_cause = self._epoch + 1, STAMPS_WENT_BACK
        self._count_losses(camera)
        if self.settings.cameras == 1:
            return self._create_job((frame,))

        pair = self._pairer.add(camera, frame.stamp + self._offsets[camera], frame)
        paired = 0 if pair is None else 1
        self.statistics.count(f"unpaired{camera}", waiting_before + 1 - paired - self._pairer.waiting(camera))
        if pair is None:
            return None
        place = self._epoch, pair[0].stamp
        if self._last_job is not None and place < self._last_job:  # a wide tolerance can reach past a newer pair
            self.statistics.count("unpaired0")
            self.statistics.count("unpaired1")
            return None
        self._last_job = place
        self.statistics.count("paired")
        return self._create_job(pair)

    def waiting(self, camera: int) -> int:
        return self._pairer.waiting(camera)

    def restart(self, cause: str) -> None:
        """Drops the waiting frames and the stamp history. The next job restarts the pipeline."""
        for camera in range(self.settings.cameras):
            self.statistics.count(f"unpaired{camera}", self._pairer.waiting(camera))
            self._pairer.clear(camera)
        self._stamps = self._create_stamp_monitors()
        self._epoch, self._epoch_cause = self._epoch + 1, cause

    def reset(self) -> None:
        """A restart after which the pipeline also discards what it has learned about the rig."""
        self._reset_count += 1
        self.restart("~/reset was called")

    def _create_stamp_monitors(self) -> list[Stamps]:
        return [Stamps(round(self.settings.max_gap * NANOSECONDS)) for _ in range(2)]

    def _create_job(self, frames: tuple[Frame, ...]) -> Job:
        return Job(frames, self._epoch, epoch_cause=self._epoch_cause, reset_count=self._reset_count)

    def _check_frame_id(self, camera: int, frame_id: str) -> None:
        """A frame_id that changes once, or that counts frames, is still one camera's."""
        history = self._frame_ids[camera]
        if history and frame_id == history[-1]:
            return
        if frame_id in history:
            self.statistics.report(
                f"frame_id{camera}",
                f"image{camera} carries more than one camera: its frame_id alternates between {history[-1]!r} and "
                f"{frame_id!r}. Give each camera its own topic",
            )
        history.append(frame_id)

    def _refuse(self, camera: int, stamp: int, order: Order) -> None:
        if order is Order.LATE:
            seconds = (self._stamps[camera].recent[-1] - stamp) / NANOSECONDS
            problem = f"dropped a frame of image{camera} that is {seconds:.3f} s older than the one before it"
        else:
            advice = "are all zero: set stamp_source to arrival" if stamp == 0 else "do not advance"
            problem = f"the stamps of image{camera} {advice}"
        self.statistics.report(f"stamps{camera}", problem)
        self.statistics.count(f"bad_stamp{camera}")

    def _count_losses(self, camera: int) -> None:
        missing = self._stamps[camera].missing()
        if not (missing and missing[-1]):
            return
        self.statistics.count(f"gaps{camera}")
        self.statistics.count(f"lost{camera}", missing[-1])
        if sum(map(bool, missing)) >= LOSSY_GAPS:
            self.statistics.report(
                f"lost{camera}",
                f"by their stamps, {sum(missing)} of the last {sum(missing) + len(missing)} frames of image{camera} "
                "never arrived: they were lost in transport, as DDS loses large images, or by the driver",
            )

    def why_unpaired(self) -> str:
        """Says how far apart the two cameras' stamps were measured to be."""
        first, second = (stamps.recent for stamps in self._stamps)
        if not (first and second):
            return "only one camera has sent images"
        if second[0] <= first[-1] and first[0] <= second[-1]:
            shift = median(min((stamp - other for other in first), key=abs) for stamp in second)
        else:
            shift = second[-1] - first[-1]
        return (
            f"no pairs: image1's stamps are {shift / NANOSECONDS:+.4f} s from image0's, with time_offset "
            f"{self.settings.time_offset:g} and sync_tolerance {self.settings.sync_tolerance:g}"
        )
