"""The second thread of the worker, which finishes a job while the next one is worked on."""

import threading

import pytest

from coreMatch_ros.pipeline.frames import Job
from coreMatch_ros.pipeline.statistics import Statistics
from coreMatch_ros.pipeline.worker import FAILURES_IN_A_ROW, Worker

pytestmark = pytest.mark.quick
TIMEOUT_SECONDS = 30


def run_jobs(job_count, make_finish):
    """Each job is submitted once the previous one's work has begun, so none is dropped."""
    statistics, started = Statistics(), [threading.Event() for _ in range(job_count)]

    def work(job):
        started[job.epoch].set()
        return make_finish(job.epoch, started)

    worker = Worker(lambda: None, work, lambda: None, statistics)
    for index, event in enumerate(started):
        worker.submit(Job((), index))
        assert event.wait(TIMEOUT_SECONDS)
    worker.stop()
    return worker, statistics


def test_worker_finishes_in_order_while_the_next_job_runs():
    finished = []

    def make_finish(index, started):
        return lambda: finished.append((index, started[min(index + 1, 3)].wait(TIMEOUT_SECONDS)))

    run_jobs(4, make_finish)
    assert finished == [(index, True) for index in range(4)]


@pytest.mark.parametrize(("failure_count", "is_fatal"), [(FAILURES_IN_A_ROW - 1, False), (FAILURES_IN_A_ROW, True)])
def test_worker_survives_failed_finishes_unless_they_never_end(failure_count, is_fatal):
    worker, statistics = run_jobs(FAILURES_IN_A_ROW, lambda index, _: lambda: 1 / (index >= failure_count))
    assert statistics.total("failed") == failure_count
    assert "publishing failed: ZeroDivisionError" in statistics.problems()["failure"]
    assert (worker.fatal is not None) == is_fatal
