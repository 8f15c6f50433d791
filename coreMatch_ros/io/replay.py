"""Opens a recording of any kind, feeds it through the node's pipeline, and writes what comes out."""

import json
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.errors import InputError, extra
from coreMatch_ros.io import checksums
from coreMatch_ros.io.excerpt import Excerpt
from coreMatch_ros.io.files import SUFFIXES, bag_files
from coreMatch_ros.io.recordings import Recording, open_files, open_sequence
from coreMatch_ros.io.results import FORMAT_VERSION, UNFINISHED, Summary
from coreMatch_ros.io.sequences import is_sequence
from coreMatch_ros.pipeline.frames import Result
from coreMatch_ros.pipeline.intake import Intake
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.pipeline.statistics import Statistics

BAG_SUFFIXES = (".bag", ".db3", ".mcap", ".db3.zstd", ".mcap.zstd")
RESERVE_BYTES = 16 * 2**20  # held back, so that a full disk still has room for the indexes that close a bag and a video
MIN_FREE_BYTES = 4 * 2**20
CAMERA_COUNTS = ("received", "unpaired", "bad_stamp", "lost")
COUNTS = (*(f"{name}{camera}" for name in CAMERA_COUNTS for camera in (0, 1)), "rejected", "restarts")
INTERRUPTED = "interrupted"


def open_recording(
    paths: list[Path], settings: PipelineSettings, cameras: int | None, topics: list[str], imu: str | None, fps: float
) -> Recording:
    """With `cameras` None, the recording decides whether there are one or two."""
    first = paths[0].parent if paths[0].name == "metadata.yaml" else paths[0]
    if first.name.endswith(BAG_SUFFIXES) or (first / "metadata.yaml").exists() or is_unfinished_bag(first):
        if len(paths) > 1:
            raise InputError("give one bag, with both cameras in it")
        with extra("bags"):
            from coreMatch_ros.io.bags import open_bag
        recording = open_bag(first, topics, cameras, imu, settings.stamp_source == "arrival")
    elif topics or imu:
        raise InputError(f"topics can be chosen only in a bag, and {first} is not one")
    elif len(paths) == 1 and is_sequence(first):
        recording = open_sequence(first, cameras)
    else:
        recording = open_files(paths, fps, settings.time_offset)
    if len(recording.names) not in ((cameras,) if cameras else (1, 2)):
        raise InputError(f"this mode takes {cameras or '1 or 2'} camera(s), but got {', '.join(recording.names)}")
    return recording


def pipeline_for(recording: Recording, settings: dict[str, Any]) -> Pipeline:
    """`settings` are those that were given, with the mode. Problems are printed as they begin."""
    parsed = PipelineSettings.parse(settings)
    if recording.period and "sync_tolerance" not in settings:
        # Or a frame whose partner is missing would take the next one's, and so would all after it.
        parsed = parsed.model_copy(update={"sync_tolerance": min(parsed.sync_tolerance, recording.period / 2)})
    statistics = Statistics(lambda problem: tqdm.write(problem, sys.stderr))
    for index, warning in enumerate(recording.warnings):
        statistics.report(f"recording{index}", warning)
    pipeline = Pipeline(parsed, statistics, recording.cameras, recording.topics)
    # Latched messages may be recorded after the first images. In reverse, each frame starts with its earliest pose.
    for message in reversed(recording.static_transforms):
        pipeline.add_static_transforms(message)
    pipeline.extrinsics.imu_frame = recording.imu_frame
    return pipeline


def is_unfinished_bag(path: Path) -> bool:
    """Whether this is a bag whose recorder never wrote metadata.yaml, and not images with a bag beside them."""
    return bool(bag_files(path)) and not is_sequence(path) and not any(x.suffix in SUFFIXES for x in path.iterdir())


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Ctrl-C sets the event, so that no write is cut short."""
    asked = threading.Event()
    before = {number: signal.signal(number, lambda *_: asked.set()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def results(recording: Recording, pipeline: Pipeline, intake: Intake, excerpt: Excerpt) -> Iterator[Result | None]:
    """One item for each image. Unlike the live node, this drops no frame."""
    with tqdm(total=recording.length, unit="image", disable=None) as progress:
        for kind, camera, data in recording.events:
            if kind == "image":
                job = intake.add(camera, data)
                job = excerpt.choose(job) if job else None
                if excerpt.is_over:
                    return
                yield pipeline.process(job) if job else None
                progress.update()
            elif kind == "camera_info":
                pipeline.inputs[camera].camera_info = data
            elif kind == "imu":
                pipeline.add_imu(data)
            elif kind == "tf_static":
                pipeline.add_static_transforms(data)
            else:
                pipeline.statistics.count("rejected")
                pipeline.statistics.report("frame", data)
    for camera in (0, 1):  # no partner will come now
        pipeline.statistics.count(f"unpaired{camera}", intake.waiting(camera))


def why_no_results(pipeline: Pipeline, intake: Intake, excerpt: Excerpt) -> str:
    if pipeline.settings.cameras == 2 and not pipeline.statistics.total("paired"):
        return intake.why_unpaired()
    return excerpt.why_empty() or "no frame gave a result"


def run(
    recording: Recording,
    pipeline: Pipeline,
    excerpt: Excerpt,
    folder: Path,
    outputs: list[str],
    open_writers: Callable[[], Iterator[Any]],
) -> dict[str, Any]:
    """Writes summary.json and returns it. Its `stopped` says why the run ended early, if it did."""
    summary, intake = Summary(), Intake(pipeline.settings, pipeline.statistics)

    def write_summary(stopped: str | None) -> dict[str, Any]:
        total, fault = pipeline.statistics.total, pipeline.rig.last_fault
        facts = {
            "format_version": FORMAT_VERSION,
            "stopped": stopped,
            "mode": pipeline.settings.mode,
            "inputs": recording.names,
            "outputs": outputs,
            "skipped": excerpt.skipped,
            "notes": recording.notes,
            "warnings": pipeline.statistics.warnings(),
            "rig": str(pipeline.rig) if pipeline.settings.cameras == 2 else None,
            "rig_fault": str(fault) if fault else None,
        }
        facts |= {**summary.facts(), **{name: total(name) for name in COUNTS}}
        checksums.write_atomically(folder / "summary.json", json.dumps(facts, indent=1).encode())
        return facts

    for name in outputs:  # of results that the user deleted
        checksums.get_record_path(folder / name).unlink(missing_ok=True)
    stopped = None
    with deferred_interrupt() as interrupt:
        write_summary(UNFINISHED)  # before any other output, so that --overwrite recognises them after a kill
        try:
            with ExitStack() as writing, tempfile.TemporaryFile(dir=folder, buffering=0) as reserve:
                reserve.write(bytes(RESERVE_BYTES))
                writers = [writing.enter_context(closing(writer)) for writer in open_writers()]
                for result in results(recording, pipeline, intake, excerpt):
                    if interrupt.is_set() or shutil.disk_usage(folder).free < MIN_FREE_BYTES:
                        stopped = INTERRUPTED if interrupt.is_set() else "the disk is full"
                        break
                    if result:
                        for writer in writers:
                            writer.write(result)
                        summary.add(result)
        except (InputError, OSError) as error:
            stopped = str(error)
        stopped = stopped or (None if excerpt.is_over else recording.damage)
        pipeline.rig.conclude()
        if not summary.results and not stopped:
            stopped = why_no_results(pipeline, intake, excerpt)
        facts = write_summary(stopped)
        checksums.record_checksums([folder / name for name in outputs])
    return facts
