"""`corematch run`."""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from coreMatch_ros.cli.options import (
    OUTPUT,
    SOURCE,
    named_topics,
    overwrite_option,
    recording_options,
    settings_options,
    stride_option,
)
from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.errors import InputError, extra
from coreMatch_ros.io.disk_space import report_full_disk, require_free_space
from coreMatch_ros.io.excerpt import Excerpt
from coreMatch_ros.io.files import Replacement, claim
from coreMatch_ros.io.replay import INTERRUPTED, MIN_FREE_BYTES, RESERVE_BYTES, open_recording, pipeline_for, run
from coreMatch_ros.io.results import OUTPUTS, UNFINISHED, ArrayWriter, VideoWriter, WarpWriter, is_unmodified_result
from coreMatch_ros.io.unfinished import lock_directory, remove_unfinished

STRETCHES_SHOWN = 5
WRONG_RIG = 3  # the exit status; 2 is for a wrong command line


@click.command()
@click.argument("sources", type=SOURCE, nargs=-1, required=True)
@click.option("-o", "--output", type=OUTPUT, default="corematch_run", help="A folder for the results.  [corematch_run]")
@click.option("--format", "storage", type=click.Choice(["mcap", "sqlite3", "arrays"]), default="mcap", help="[mcap]")
@click.option("--video/--no-video", default=True, help="Write an overlay video.  [video]")
@click.option("--warp", is_flag=True, help="Also write camera 1's images drawn into camera 0's, in mode pair.")
@click.option("--start", type=click.FloatRange(0), default=0, help="Seconds to leave out, from the first frame.  [0]")
@click.option("--duration", type=click.FloatRange(0, min_open=True), default=math.inf, help="Seconds to use.  [all]")
@stride_option
@recording_options
@overwrite_option
@settings_options(PipelineSettings)
def command(
    sources: tuple[Path, ...],
    output: Path,
    storage: str,
    video: bool,
    warp: bool,
    start: float,
    duration: float,
    stride: int,
    image0: str | None,
    image1: str | None,
    imu: str | None,
    fps: float,
    overwrite: bool,
    settings: dict[str, Any],
) -> None:
    """Run the node's pipeline over a ROS 1 or ROS 2 bag, a video or a folder of images, with no ROS.

    Give two videos or folders for two cameras. Without a mode, one camera gets mono_track and two get stereo_track.
    """
    topics = named_topics(image0, image1)
    if warp and settings.setdefault("mode", "pair") != "pair":
        raise click.UsageError(f"--warp needs mode pair, not {settings['mode']}")
    if storage != "arrays":
        with extra("bags"):
            from coreMatch_ros.io.bag_writer import BagWriter
    parsed = PipelineSettings.parse({"mode": "mono_track", **settings})
    cameras = parsed.cameras if "mode" in settings else None
    names = ["arrays" if storage == "arrays" else "bag", "summary.json"]
    if video:
        names.append("overlay.mp4")
    if warp:
        names.append("warp")
    old = claim_results(output, names, overwrite, sources)
    recording = open_recording(list(sources), parsed, cameras, topics, imu, fps)
    mode = "stereo_track" if len(recording.names) == 2 else "mono_track"
    pipeline = pipeline_for(recording, {"mode": mode, **settings})
    pipeline.warping = warp
    click.echo(f"{pipeline.settings.mode} on {' and '.join(recording.names)}, with {pipeline.matcher}")
    if imu and (why := pipeline.why_no_imu()):
        pipeline.statistics.report("imu", f"the IMU on {imu} is not used: {why}")

    require_free_space(output, RESERVE_BYTES + MIN_FREE_BYTES)
    replacement = Replacement(output, old, "summary.json")

    def writers() -> Iterator[Any]:
        if storage == "arrays":
            yield ArrayWriter(replacement.folder / "arrays")
        else:
            yield BagWriter(replacement.folder / "bag", storage, parsed.tracking)
        if video:
            yield VideoWriter(replacement.folder / "overlay.mp4")
        if warp:
            yield WarpWriter(replacement.folder / "warp")

    with lock_directory(replacement.folder), report_full_disk(output):
        facts = run(recording, pipeline, Excerpt(start, duration, stride), replacement.folder, names, writers)
        if not facts["stopped"]:
            replacement.complete()
    if overwrite:
        remove_unfinished(output, is_unmodified_result, keep_count=1 if facts["stopped"] else 0, inputs=sources)
    click.echo("\n".join([*described(facts), f"Wrote {replacement.folder}"]))
    if facts["stopped"]:
        click.echo(f"Stopped early: {facts['stopped']}", err=True)
        if old:
            click.echo(f"The earlier results in {output} are unchanged", err=True)
        sys.exit(130 if facts["stopped"] == INTERRUPTED else 1)
    if facts["rig_fault"]:
        sys.exit(WRONG_RIG)


def claim_results(output: Path, names: list[str], overwrite: bool, sources: tuple[Path, ...]) -> list[Path]:
    """Makes sure that `names` may be written in `output`. Returns an earlier run's results there, which are to go."""
    old = [output / name for name in OUTPUTS if is_unmodified_result(output / name)]
    if old and is_running(output):
        raise InputError(f"another run is writing to {output}: wait for it, or choose another output")
    paths = dict.fromkeys([*(output / name for name in names), *old])
    claim(list(paths), overwrite, is_ours=old.__contains__, inputs=sources)
    if overwrite:  # now too, since a run that is killed never reaches its end
        remove_unfinished(output, is_unmodified_result, keep_count=1, inputs=sources)
    return old


def is_running(output: Path) -> bool:
    with lock_directory(output, exclusive=True) as is_idle:
        return not is_idle and json.loads((output / "summary.json").read_bytes()).get("stopped") == UNFINISHED


def described(facts: dict[str, Any]) -> Iterator[str]:
    rates = f"input at {facts['input_hz']} Hz, processed at {facts['processing_hz']} Hz"
    yield f"{facts['results']} results of {facts['mean_points']} points: {rates}"
    if "tracks" in facts:
        lengths = "a median {median}, a mean {mean} and at most {longest} frames".format(**facts["track_length"])
        yield f"{facts['tracks']} tracks, lasting {lengths}"
    if "mean_stereo_points" in facts:
        yield f"{facts['mean_stereo_points']} of the points are found in camera 1"
    if "efforts" in facts:
        yield "Frames at each effort: " + ", ".join(f"{share:.0%} {name}" for name, share in facts["efforts"].items())
    yield from (f"Warning: {warning}" for warning in facts["warnings"])
    yield from (f"Note: {note}" for note in facts["notes"] if note not in facts["warnings"])
    lost = [name for name in facts if name.startswith(("unpaired", "bad_", "rejected")) and facts[name]]
    if lost:
        yield "Frames not used: " + ", ".join(f"{facts[name]} {name}" for name in lost)
    yield f"{facts['weak_frames']} weak frames"
    for stretch in sorted(facts["weak_stretches"], key=lambda stretch: -stretch["frames"])[:STRETCHES_SHOWN]:
        yield "  from {from:.2f} s to {to:.2f} s ({frames} frames)".format(**stretch)
    if facts["rig_fault"]:
        yield f"Error: wrong rig: {facts['rig_fault']}"
    elif facts["rig"]:
        yield f"Rig: {facts['rig']}"
