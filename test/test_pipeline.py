import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known import CAMERA, assert_right, errors, pair, panned, texture

from coreMatch_ros import Matches, Model, Status
from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.geometry.transforms import transform, translation
from coreMatch_ros.matching.alignment import RigAligner
from coreMatch_ros.pipeline.backoff import RecoveryBackoff
from coreMatch_ros.pipeline.frames import Frame, Job, message_fields
from coreMatch_ros.pipeline.intake import Intake
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.pipeline.statistics import Statistics
from coreMatch_ros.pipeline.worker import FAILURES_IN_A_ROW, Worker

pytestmark = pytest.mark.quick

MS = 10**6


def make_intake(**settings):
    return Intake(PipelineSettings(**settings), Statistics())


def feed(intake, events):
    jobs = (intake.add(camera, Frame(None, milliseconds * MS)) for camera, milliseconds in events)
    return [(job.epoch, *(frame.stamp // MS for frame in job.frames)) for job in jobs if job]


def make_pipeline(**settings):
    settings = PipelineSettings(engine="torch", warm_up_width=320, warm_up_height=256, **settings)
    return Pipeline(settings, Statistics())


def job(*images, stamp=0, epoch=0):
    return Job(tuple(Frame(image, stamp * MS) for image in images), epoch)


def test_a_lost_frame_does_not_shift_later_pairs():
    events = [(0, 17), (1, 17), (0, 33), (1, 50), (0, 50), (1, 67), (0, 67)]
    assert feed(make_intake(), events) == [(0, 17, 17), (0, 50, 50), (0, 67, 67)]


@pytest.mark.parametrize("offset", [10, 3 * 3600 * 1000])
def test_offset_stamps_are_measured_and_pair_once_the_offset_is_set(offset):
    events = [(camera, 50 * k + camera * offset) for k in range(1, 20) for camera in (0, 1)]
    intake = make_intake()
    assert feed(intake, events) == []
    assert f"{offset / 1000:+.4f} s" in intake.why_unpaired()
    assert len(feed(make_intake(time_offset=-offset / 1000), events)) == 19


def test_a_loop_starts_one_new_epoch_whichever_camera_jumps_first():
    for order in ([(0, 100), (1, 200), (1, 100)], [(1, 200), (1, 100), (0, 100)]):
        jobs = feed(make_intake(), [(0, 100), (1, 100), (0, 200), *order, (0, 120), (1, 120)])
        assert jobs[0] == (0, 100, 100) and jobs[-2:] == [(1, 100, 100), (1, 120, 120)]


@pytest.mark.parametrize(
    ("stamps", "dropped", "epochs"),
    [
        ([5100, 5000, 5200], [5000], 1),
        ([5200, 5000, 5100, 5300], [5000, 5100], 1),
        ([5000, 0, 5100], [0], 1),
        ([5000, 100, 200, 300], [100], 2),
        ([5500, 5000, 5100, 5200, 5300], [5000, 5100], 2),
    ],
)
def test_a_late_frame_is_dropped_and_only_frames_that_go_on_from_it_turn_time_back(stamps, dropped, epochs):
    intake = make_intake(mode="mono")
    jobs = feed(intake, [(0, stamp) for stamp in [4900, *stamps]])[1:]
    assert [stamp for _, stamp in jobs] == [stamp for stamp in stamps if stamp not in dropped]
    assert jobs[-1][0] + 1 == epochs and intake.statistics.total("bad_stamp0") == len(dropped)


@given(st.sampled_from([0, 0.2, 0.4, 0.6]), st.integers(0, 1000))
def test_frames_that_never_arrive_are_counted_and_warned_of(share, seed):
    rng, intake = np.random.default_rng(seed), make_intake(mode="mono")
    arriving = np.flatnonzero(rng.random(400) >= share)
    feed(intake, [(0, int(stamp)) for stamp in 1000 + 50 * arriving + rng.integers(-1, 2, len(arriving))])
    assert intake.statistics.total("lost0") == pytest.approx(400 - len(arriving), rel=0.15)
    assert ("lost in transport" in intake.statistics.problems().get("lost0", "")) == bool(share)


@given(st.integers(0, 1000))
def test_stamps_that_jitter_or_pause_are_not_taken_for_lost_frames(seed):
    intake, jitter = make_intake(mode="mono"), np.random.default_rng(seed).integers(-8, 9, 300)
    feed(intake, [(0, 1000 + 50 * k + 5000 * (k // 100) + int(jitter[k])) for k in range(300)])
    assert not intake.statistics.problems()


def test_intake_reset_drops_waiting_frames_and_accepts_earlier_stamps():
    intake = make_intake()
    feed(intake, [(0, 500), (1, 500), (0, 600)])
    intake.reset()
    assert feed(intake, [(0, 550), (1, 550), (1, 600)]) == [(1, 550, 550)]
    assert intake.statistics.total("unpaired0") == 1


def test_zero_stamps_are_named():
    intake = make_intake(mode="mono")
    assert len(feed(intake, [(0, 0)] * 5)) == 1
    assert "all zero" in intake.statistics.problems()["stamps0"]


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 60)), max_size=80), st.integers(0, 20), st.integers(1, 5))
def test_every_frame_is_accounted_for_and_pairs_are_close_and_in_order(events, tolerance, queue):
    intake = make_intake(sync_tolerance=tolerance / 1000, sync_queue=queue)
    jobs, total = feed(intake, events), intake.statistics.total
    assert all(abs(first - second) <= tolerance for _, first, second in jobs)
    assert [found[:2] for found in jobs] == sorted({found[:2] for found in jobs})
    for camera in (0, 1):
        assert intake.waiting(camera) <= queue
        accounted = len(jobs) + total(f"unpaired{camera}") + total(f"bad_stamp{camera}") + intake.waiting(camera)
        assert accounted == sum(source == camera for source, _ in events)


def test_the_worker_takes_only_the_newest_job():
    busy, release, done, seen, statistics = threading.Event(), threading.Event(), threading.Event(), [], Statistics()

    def work(taken):
        seen.append((taken.epoch, taken.passed_over))
        (done if len(seen) == 2 else busy).set()
        release.wait()

    worker = Worker(lambda: None, work, lambda: None, statistics)
    for number in range(10):
        worker.submit(Job((Frame(None, number),), number))
        busy.wait()
    release.set()
    done.wait(30)
    worker.stop()
    assert seen == [(0, ()), (9, tuple(range(1, 9)))] and statistics.total("dropped") == 8


@pytest.mark.parametrize(("usual", "late", "skipped"), [(0.7, 4, []), (0.7, 10, [6, 7]), (1.2, 4, [6, 7, 8])])
def test_a_tracking_worker_catches_up_after_one_slow_frame_only_if_it_can(usual, late, skipped):
    now, done, turns, begun = [0.0], [], threading.Semaphore(0), threading.Semaphore(0)

    def work(job):
        done.append(job)
        begun.release()
        assert turns.acquire(timeout=30)

    def submit(number):
        now[0] = float(number)
        worker.submit(Job((Frame(None, number),), number))

    def clock():  # the worker's own thread sees each of its jobs take the usual time
        return now[0] if threading.current_thread() is threading.main_thread() else usual * len(done)

    worker = Worker(lambda: None, work, lambda: None, Statistics(), catch_up=True, clock=clock)
    turns.release(5)
    for number in range(6):
        submit(number)
        assert begun.acquire(timeout=30)
    for number in range(6, 6 + late):  # while the sixth is in hand
        submit(number)
    turns.release(late + 1)
    assert all(begun.acquire(timeout=30) for _ in range(late - len(skipped)))
    worker.stop()
    assert [job.frames[0].stamp for job in done] == [number for number in range(6 + late) if number not in skipped]
    assert list(done[6].passed_over) == skipped


def test_the_worker_recovers_from_a_failure_but_gives_up_on_endless_ones():
    statistics, recovered = Statistics(), threading.Semaphore(0)

    def work(_):
        raise MemoryError("CUDA out of memory")

    worker = Worker(lambda: None, work, recovered.release, statistics)
    for _ in range(FAILURES_IN_A_ROW - 1):
        worker.submit(Job((), 0))
        assert recovered.acquire(timeout=30) and worker.fatal is None
    assert "out of memory" in statistics.problems()["failure"]
    worker.submit(Job((), 0))
    worker._thread.join(30)
    assert "out of memory" in worker.fatal


def test_mono_mode_matches_the_frame_before_and_flags_a_frozen_one():
    pipeline = make_pipeline(mode="mono")
    assert pipeline.process(job(panned(0), stamp=1)) is None
    frozen = pipeline.process(job(panned(0), stamp=2)).output
    assert (frozen.status, len(frozen)) == (Status.FROZEN, 0)
    assert pipeline.process(job(np.zeros((4, 4), np.uint8), stamp=3)) is None
    result = pipeline.process(job(panned(1), stamp=4))
    assert [decoded.frame.stamp for decoded in result.inputs] == [MS, 4 * MS]
    assert_right(result.output, translation(-6, 0))
    assert pipeline.process(job(panned(2), stamp=1, epoch=1)) is None  # nothing is matched across a loop
    assert [pipeline.statistics.total(name) for name in ("processed", "rejected", "restarts")] == [4, 1, 1]


def test_a_pair_is_flagged_when_one_camera_freezes():
    pipeline = make_pipeline()
    statuses = [pipeline.process(job(panned(a), panned(b))).output.status for a, b in ((0, 1), (0, 1), (2, 1), (3, 4))]
    assert statuses == [Status.OK, Status.OK, Status.FROZEN, Status.OK]


@pytest.mark.parametrize("cameras", [None, [CAMERA, CAMERA]])
def test_tracks_have_a_row_of_camera_1_each_while_that_is_frozen(cameras):
    settings = PipelineSettings(mode="stereo_track", engine="torch")
    pipeline = Pipeline(settings, Statistics(), cameras and [replace(x, from_rig=None) for x in cameras])
    pipeline.process(job(panned(0), panned(2), stamp=1))
    fields = message_fields(pipeline.process(job(panned(1), panned(2), stamp=2)), header=id)
    count = len(fields["ids"])
    assert count > 80 and len(fields["found1"]) == count and not fields["found1"].any()
    assert len(fields["points1"]) == 2 * count
    assert len(fields["rays1"]) == len(fields["velocities1"]) == (2 * count if cameras else 0)


@pytest.mark.parametrize("meanwhile", ["frozen", "corrupt", "dropped", "nothing"])
def test_only_the_cameras_stamps_make_a_gap(meanwhile):
    pipeline, stamps = make_pipeline(mode="mono_track"), range(1500, 4000, 500)
    pipeline.process(job(panned(0), stamp=1000))
    for stamp in stamps if meanwhile in ("frozen", "corrupt") else ():
        pipeline.process(job(panned(0) if meanwhile == "frozen" else np.zeros((4, 4), np.uint8), stamp=stamp))
    passed_over = tuple(stamp * MS for stamp in stamps if meanwhile == "dropped")
    tracks = pipeline.process(replace(job(panned(1), stamp=4000), passed_over=passed_over)).output
    is_gap = meanwhile == "nothing"
    assert tracks.restart == pipeline.statistics.total("restarts") == is_gap
    assert (
        (tracks.ages.max() == 1) == ("a gap of 3.00 s" in pipeline.statistics.problems().get("restart", "")) == is_gap
    )


def test_a_live_search_is_bounded_by_the_cameras_period_and_not_by_that_of_the_frames_taken():
    settings = PipelineSettings(mode="mono_track", engine="torch", max_gap=3600)
    pipeline, passes = Pipeline(settings, Statistics(), live=True), []
    for epoch, passed_over in enumerate([(), (1,)]):  # the camera's period is an hour, or a nanosecond
        pipeline.process(job(panned(0), epoch=epoch))
        lost = replace(job(panned(0)[::-1, ::-1], stamp=3_599_000, epoch=epoch), passed_over=passed_over)
        passes.append(pipeline.process(lost).output.passes)
    assert passes[1] <= 2 < passes[0]


@pytest.mark.parametrize("mode", ["mono", "pair"])
def test_the_warm_up_covers_every_canvas_that_a_turned_camera_or_more_passes_need(mode, monkeypatch):
    pipeline, seen = make_pipeline(mode=mode, rotation0=90, max_passes=1), []
    run = pipeline.matcher.engine.run

    def recording(stage, *inputs, **options):
        seen.append((stage, tuple(inputs[0].shape)))
        return run(stage, *inputs, **options)

    monkeypatch.setattr(pipeline.matcher.engine, "run", recording)
    pipeline.start()
    warmed = len(seen)
    pipeline.configure({"max_passes": 3})
    for seed in range(2):
        pipeline.process(job(*[texture((320, 256), seed), panned(0)][: pipeline.settings.cameras], stamp=seed))
    encoded = [{shape for stage, shape in part if stage == "encode"} for part in (seen[:warmed], seen[warmed:])]
    assert encoded[1] and encoded[1] <= encoded[0]


@pytest.mark.parametrize("shape", ["bonnet", "fisheye"])
def test_a_mask_that_looks_inverted_is_warned_of(tmp_path, shape):
    y, x = np.mgrid[:256, :320]
    mask = y < 180 if shape == "bonnet" else np.hypot(x - 160, y - 128) < 128
    for name, pixels in (("right", mask), ("inverted", ~mask)):
        cv2.imwrite(str(tmp_path / f"{name}.png"), 255 * pixels.astype(np.uint8))
    pipeline = make_pipeline(mask0=str(tmp_path / "right.png"), mask1=str(tmp_path / "inverted.png"))
    (warning,) = pipeline.statistics.problems().values()
    assert f"mask1 looks inverted: it leaves {(~mask).mean():.0%}" in warning


def test_masked_rows_do_not_set_the_stretch(tmp_path):
    deep, mask = panned(0).astype(np.uint16) + 8000, np.full((256, 320), 255, np.uint8)
    deep[-4:], mask[-4:] = 60000, 0
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    result = make_pipeline(mode="mono_track", mask0=str(tmp_path / "mask.png")).process(job(deep))
    assert np.ptp(result.images[0][:-4]) > 200


def test_backoff_doubles_its_interval_up_to_the_maximum():
    backoff, attempts = RecoveryBackoff(), []
    for index in range(80):
        if backoff.is_due:
            attempts.append(index)
        backoff.record_failure()
    assert attempts == [0, 1, 2, 4, 8, 16, 32, 52, 72]


def test_pipeline_backs_off_recovery_until_a_pair_matches():
    pipeline, unrelated = make_pipeline(max_passes=3, detect_frozen=False), texture((320, 256), 7)
    assert [pipeline.process(job(panned(k), unrelated)).output.passes for k in range(5)] == [3, 3, 3, 1, 3]
    assert_right(pipeline.process(job(panned(0), panned(1))).output, translation(-6, 0))
    assert pipeline.process(job(panned(0), unrelated)).output.passes == 3


def test_pipeline_recovers_the_pair_after_an_unmatched_one():
    pipeline = make_pipeline()
    assert pipeline.process(job(panned(1), texture((320, 256), 7))).output.status == Status.NO_OVERLAP
    matches = pipeline.process(job(panned(0), panned(0)[::-1, ::-1])).output
    assert_right(matches, np.array([[-1, 0, 319], [0, -1, 255], [0, 0, 1.0]]))


def test_a_mask_file_applies_and_one_of_another_size_is_named(tmp_path):
    mask = np.zeros((256, 320), np.uint8)
    mask[:, 163:] = 255
    cv2.imwrite(str(tmp_path / "mask.jpg"), mask)
    pipeline = make_pipeline(mask0=str(tmp_path / "mask.jpg"))
    assert pipeline.process(job(*pair()[:2])).output.points0[:, 0].min() >= 162.5
    assert pipeline.process(job(pair()[0][:200], pair()[1])) is None
    assert "320x200, but its mask is 320x256" in pipeline.statistics.problems()["frame"]


def test_a_rigs_gathered_alignment_is_steadier_than_any_frames_and_follows_a_knock():
    rng, aligner, corners = np.random.default_rng(0), RigAligner(), np.array([[0, 0], [319, 0], [0, 255], [319, 255]])
    for truth in (pair()[2], translation(9, 0) @ pair()[2]):
        own = []
        for _ in range(120):
            points = rng.uniform((0, 0), (160, 128)) + rng.uniform((0, 0), (159, 127), (80, 2))  # a part of the view
            seen = transform(truth, points) + rng.normal(0, 0.5, (80, 2)) + rng.normal(0, 0.5, 2)
            matrix, ones = cv2.findHomography(points, seen)[0], np.ones(80)
            matches = Matches(points, seen, ones, ones, ones > 0, Model.HOMOGRAPHY, matrix, Status.OK, 2, 1, 0.0)
            own.append(errors(corners, transform(truth, corners), matrix).mean())
            gathered = aligner.add(matches, [(320, 256)] * 2)
        assert errors(corners, transform(truth, corners), gathered.matrix).mean() < min(0.5, np.median(own) / 3)
    assert aligner.add(Matches.empty(Status.NO_OVERLAP), [(320, 256)] * 2) is None
