"""A thread that works on the newest job, or a short backlog, so that delay stays bounded however slow the work is."""

import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from statistics import fmean, median

from coreMatch_ros.errors import CoreMatchError
from coreMatch_ros.pipeline.frames import Job
from coreMatch_ros.pipeline.statistics import Statistics

FAILURES_IN_A_ROW = 5
STAMPS_KEPT = 100_000  # of dropped jobs: an hour at 30 Hz
BACKLOG = 8  # jobs
JOBS_TIMED, SLOW_JOBS = 30, 3  # the slowest few of the recent jobs say nothing of the usual one


class Worker:
    """A failed job is reported and recovered from. A failed start, or endless failure, sets `fatal`.

    With `catch_up`, the frames that came during one slow job are all worked on, if the usual job is quick enough.
    A tracker needs that: a dropped frame makes its next step harder and so slower, which would drop more, for good.

    `work` may return the rest of its job, such as publishing. That runs on a second thread, in order, while the engine
    works on the next job. No more than one is outstanding, so delay stays bounded.
    """

    def __init__(
        self,
        start: Callable[[], None],
        work: Callable[[Job], Callable[[], None] | None],
        recover: Callable[[], None],
        statistics: Statistics,
        catch_up: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._start, self._work, self._recover, self._statistics = start, work, recover, statistics
        self._changed = threading.Condition()
        self._catch_up, self._clock = catch_up, clock
        self._waiting: deque[Job] = deque()
        self._arrivals: deque[float] = deque(maxlen=JOBS_TIMED)
        self._durations: deque[float] = deque(maxlen=JOBS_TIMED)
        self._passed_over: deque[int] = deque(maxlen=STAMPS_KEPT)
        self._stopping = False
        self._finisher = ThreadPoolExecutor(1, "corematch-publisher")
        self._finishing: Future[None] | None = None
        self._finish_failures = 0
        self.fatal: str | None = None
        self._thread = threading.Thread(target=self._guarded, name="corematch-worker")
        self._thread.start()

    def submit(self, job: Job) -> None:
        with self._changed:
            self._arrivals.append(self._clock())
            self._waiting.append(job)
            while len(self._waiting) > (BACKLOG if self._can_catch_up() else 1):
                self._statistics.count("dropped")
                self._passed_over.extend(frame.stamp for frame in self._waiting.popleft().frames[:1])
            self._changed.notify()

    def discard_jobs(self) -> None:
        """Drops the waiting jobs. The one in progress continues."""
        with self._changed:
            self._statistics.count("dropped", len(self._waiting))
            self._waiting.clear()

    def _can_catch_up(self) -> bool:
        usual = sorted(self._durations)[:-SLOW_JOBS]
        if not (self._catch_up and usual):
            return False
        return fmean(usual) < median(later - earlier for earlier, later in pairwise(self._arrivals))

    def stop(self) -> None:
        """Returns once the job in hand is done."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()
        self._finisher.shutdown()

    def _take(self) -> Job | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._stopping)
            if self._stopping:
                return None
            job = replace(self._waiting.popleft(), passed_over=tuple(self._passed_over))
            self._passed_over.clear()
            return job

    def _guarded(self) -> None:
        try:
            self._start()
            self._serve()
        except CoreMatchError as error:
            self.fatal = str(error)
        except BaseException:
            self.fatal = traceback.format_exc()

    def _serve(self) -> None:
        failures = 0
        while job := self._take():
            try:
                self._timed(job)
                failures = 0
                continue
            except Exception as error:
                failures += 1
                self._statistics.count("failed")
                self._statistics.report("failure", f"inference failed: {type(error).__name__}: {error}")
                if failures == FAILURES_IN_A_ROW:
                    raise
            self._recover()  # outside the handler, whose traceback still holds the failed job's tensors

    def _timed(self, job: Job) -> None:
        start = self._clock()
        finish = self._work(job)
        if self._finishing:
            self._finishing.result()
        self._finishing = self._finisher.submit(self._finish_job, finish) if finish else None
        with self._changed:
            self._durations.append(self._clock() - start)

    def _finish_job(self, finish: Callable[[], None]) -> None:
        try:
            finish()
            self._finish_failures = 0
        except Exception as error:
            self._finish_failures += 1
            self._statistics.count("failed")
            self._statistics.report("failure", f"publishing failed: {type(error).__name__}: {error}")
            if self._finish_failures == FAILURES_IN_A_ROW:
                self.fatal = traceback.format_exc()
