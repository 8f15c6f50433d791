"""The node's state for /diagnostics."""

from statistics import median

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from coreMatch_ros.pipeline.intake import Intake
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.pipeline.statistics import ERRORS
from coreMatch_ros.ros.image_subscriber import ImageSubscriber
from coreMatch_ros.tracking.result import Effort

COUNTS = ("processed", "published", "dropped", "rejected", "failed", "restarts", "no_overlap", "frozen", "imu")
FIND_COUNTS = ("find_requests", "find_refused", "find_busy", "find_failed")
CAMERA_COUNTS = ("received", "unpaired", "bad_stamp", "gaps", "lost", "camera_info")
TIMINGS = ("latency_ms", "inference_ms", "overhead_ms")


def note_silence(pipeline: Pipeline, intake: Intake, topics: list[ImageSubscriber]) -> None:
    """Reports why nothing is coming out, if so."""
    statistics = pipeline.statistics
    silent = [index for index in range(len(topics)) if not statistics.rate(f"received{index}")]
    for index in silent:
        statistics.report(f"silent{index}", topics[index].get_silence_reason())
    if not silent and len(topics) == 2 and not statistics.rate("paired") and statistics.rate("unpaired0"):
        statistics.report("unpaired", intake.why_unpaired())
    if statistics.rate("frozen"):
        statistics.report("frozen", "a camera repeats its last image")
    if statistics.rate("no_overlap") and statistics.rate("no_overlap") >= statistics.rate("published"):
        statistics.report("no_overlap", "nothing matches: the images are blank or show different things")


def create_unconfigured_status(state: str, error: str | None) -> DiagnosticStatus:
    return DiagnosticStatus(level=DiagnosticStatus.ERROR if error else DiagnosticStatus.OK, message=error or state)


def create_status(
    pipeline: Pipeline, intake: Intake, images: list[ImageSubscriber], subscribers: int, fatal: str | None
) -> DiagnosticStatus:
    """`images` is empty while the node is inactive."""
    statistics, settings = pipeline.statistics, pipeline.settings
    values: dict[str, object] = {
        "mode": settings.mode,
        "device": pipeline.matcher.engine.device,
        "engine": pipeline.matcher.engine,
        "iterations": settings.iterations,
        "output_hz": round(statistics.rate("published"), 1),
        "subscribers": subscribers,
        "static_transforms": len(pipeline.extrinsics.tree),
        **{count: statistics.total(count) for count in COUNTS + FIND_COUNTS},
    }
    for camera in range(settings.cameras):
        values[f"input_hz{camera}"] = round(statistics.rate(f"received{camera}"), 1)
        values[f"waiting{camera}"] = intake.waiting(camera)
        values |= {f"{count}{camera}": statistics.total(f"{count}{camera}") for count in CAMERA_COUNTS}
    values |= {f"reliability{camera}": image.reliability.name.lower() for camera, image in enumerate(images)}
    for timing in TIMINGS:
        if recent := statistics.values(timing):
            values |= {timing: round(median(recent), 2), f"{timing}_max": round(max(recent), 2)}
    for last in ("iterations_run", "points", "stereo_points", "warm_up_ms"):
        if recent := statistics.values(last):
            values[last] = round(recent[-1])
    if efforts := statistics.values("effort"):
        values["effort"] = Effort(int(efforts[-1])).name.lower()
        values |= {f"effort_{name}": round(share, 2) for name, share in statistics.shares("effort", Effort).items()}
    if settings.mode == "pair":
        values |= {"alignment": pipeline.alignment, "alignment_warps": statistics.total("alignment_warps")}
    if settings.tracking:
        values["imu_pose"] = pipeline.get_imu_pose_source()
    if settings.cameras == 2:
        values["rig"] = pipeline.rig
    if verdict := pipeline.rig.verdict:
        values["rig_error_deg"] = round(verdict.degrees, 2)

    problems = statistics.problems() | pipeline.matcher.engine.notices | ({"failure": fatal} if fatal else {})
    level = DiagnosticStatus.WARN if problems else DiagnosticStatus.OK
    activity = "running" if images else "inactive"
    return DiagnosticStatus(
        hardware_id=str(pipeline.matcher.engine.device),
        level=DiagnosticStatus.ERROR if problems.keys() & ERRORS else level,
        message="; ".join(problems.values()) or (activity if "warm_up_ms" in values else "warming up"),
        values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
    )
