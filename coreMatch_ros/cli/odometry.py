"""`corematch odometry`."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from coreMatch_ros.cli.options import (
    OUTPUT,
    SOURCE,
    named_topics,
    overwrite_option,
    recording_options,
    settings_options,
    stride_option,
)
from coreMatch_ros.config.settings import MatcherSettings, PipelineSettings, TrackerSettings
from coreMatch_ros.errors import InputError, extra
from coreMatch_ros.geometry.camera import relative_pose
from coreMatch_ros.io.excerpt import Excerpt
from coreMatch_ros.io.files import claim, replacing
from coreMatch_ros.io.recordings import Recording
from coreMatch_ros.io.replay import open_recording, pipeline_for
from coreMatch_ros.io.sequences import ImageSequence, is_sequence, read_sequence
from coreMatch_ros.io.tables import table
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.tracking.result import effort_shares

FRONT_ENDS = ("corematch", "klt")
NODE_SETTINGS = (
    *("mode", "steady_alignment", "load_alignment", "save_alignment"),
    *("vins", "vins_rate", "warm_up_width", "warm_up_height"),
)
ONE_OF_TWO = "Using camera 0 alone, so the scale is arbitrary: --stereo uses both."
LEAST_FRAMES = 3


@click.command()
@click.argument("sources", type=SOURCE, nargs=-1, required=True)
@click.option("-o", "--output", type=OUTPUT, default="odometry", help="A folder for the results.  [odometry]")
@click.option(
    "--front-end", "front_ends", type=click.Choice(FRONT_ENDS), multiple=True, help="May be repeated.  [both]"
)
@click.option("--stereo", is_flag=True, help="Use both cameras, which gives the true scale.")
@stride_option
@click.option("--start", type=click.IntRange(0), default=0, help="The first frame's number, from 0.  [0]")
@click.option(
    "--stretch", type=click.IntRange(1), default=6, help="Steps that a track must last to count as good.  [6]"
)
@recording_options
@overwrite_option
@settings_options(PipelineSettings, without=NODE_SETTINGS)
def command(
    sources: tuple[Path, ...],
    output: Path,
    front_ends: tuple[str, ...],
    stereo: bool,
    stride: int,
    start: int,
    stretch: int,
    image0: str | None,
    image1: str | None,
    imu: str | None,
    fps: float,
    overwrite: bool,
    settings: dict[str, Any],
) -> None:
    """Turn tracks into a trajectory, beside KLT's on the same back end.

    The source is a bag, or anything else that `corematch run` reads. A sequence in the EuRoC, TUM, KITTI or TartanAir
    layout, or with a sequence.json, is also scored against its true poses.
    """
    with extra("odometry"):
        from coreMatch_ros.tools.odometry import trajectory
        from coreMatch_ros.tools.odometry.estimator import NO_STEREO
        from coreMatch_ros.tools.odometry.recorded import Tracked, track_recording
        from coreMatch_ros.tools.odometry.survival import survival

    front_ends, topics = front_ends or FRONT_ENDS, named_topics(image0, image1)
    if len(sources) == 1 and is_sequence(sources[0]) and not (topics or imu):
        sequence = chosen_sequence(sources[0], stereo, stride, start)
        truth = sequence.truth
        claim_results(output, front_ends if truth is None else (*front_ends, "truth"), overwrite)
        network, tracking = sequence_settings(settings)
        matchers = {name: Matcher(**network) if name == "corematch" else None for name in front_ends}
        by_front_end = {name: list(trajectory.tracks_of(sequence, matchers[name], tracking)) for name in front_ends}
        tracked = Tracked(sequence.cameras, sequence.stamps, by_front_end)
    else:
        truth, settings = None, {**settings, "mode": "stereo_track" if stereo else "mono_track"}
        parsed = PipelineSettings.parse(settings)
        recording = open_recording(list(sources), parsed, 2 if stereo else None, topics, imu, fps)
        recording = recording if stereo else first_camera(recording)
        claim_results(output, front_ends, overwrite)
        pipeline = pipeline_for(recording, settings)
        tracked = track_recording(recording, pipeline, Excerpt(stride=stride, first=start), front_ends)
        for note in recording.notes:
            click.echo(f"Note: {note}", err=True)
        check_length(len(tracked.stamps), sources[0])

    if tracked.stopped and (output / "trajectory.png").exists():  # complete results are worth more than these
        output = Path(tempfile.mkdtemp(prefix="unfinished-", dir=output))

    paths, poses = {}, {}
    if truth is not None:
        poses["truth"] = truth
        paths["truth"] = truth[np.isfinite(truth).all((1, 2)), :3, 3]
    rows, warnings = [], []
    for name, frames in tracked.frames.items():
        odometry = trajectory.estimate(tracked.cameras, frames)
        poses[name] = odometry.trajectory
        if stereo and odometry.unscaled_frames:
            warnings.append(f"{name} ran on camera 0 alone in {odometry.unscaled_frames} of {len(frames)} frames")
            if odometry.unscaled_frames == len(frames):
                raise InputError(f"{warnings[-1]}: {NO_STEREO}")
        paths[name], scores = odometry.trajectory[:, :3, 3], ["", "", ""]
        if truth is not None:
            error, paths[name] = trajectory.aligned_error(odometry.trajectory, truth, with_scale=not stereo)
            lasting = (survival(sequence, frames, stretch, fitted) for fitted in (True, False))
            scores = [f"{error:.4f}", *(f"{good:.1f}, {pixels:.3f} px" for good, pixels in lasting)]
        milliseconds = [tracks.milliseconds for tracks in frames]
        times = np.median(milliseconds), np.mean(milliseconds), np.percentile(milliseconds, 99)
        cost = [*(f"{time:.1f}" for time in times), effort_shares(frames) if name == "corematch" else ""]
        rows.append([name, f"{sum(odometry.located)}/{len(frames)}", odometry.breaks, *scores, *cost])
    with replacing(output) as unfinished:
        for name, to_world in poses.items():
            trajectory.write_tum(unfinished / f"{name}.tum", tracked.stamps, to_world)
        trajectory.plot(unfinished / "trajectory.png", paths, stereo or truth is not None)
    head = ["Front end", "Located", "Breaks", "ATE (m)", "Good tracks (fitted)", "Good tracks (true)"]
    head += ["Median ms", "Mean ms", "99% ms", "Efforts"]
    click.echo(f"{table(head, rows)}Wrote {output}")
    for warning in warnings:
        click.echo(f"{warning}, where its scale may drift: {NO_STEREO}", err=True)
    if tracked.stopped:
        click.echo(f"Stopped early: {tracked.stopped}", err=True)
        sys.exit(1)


def chosen_sequence(folder: Path, stereo: bool, stride: int, start: int) -> ImageSequence:
    sequence = read_sequence(folder).every(stride, start)
    if stereo and len(sequence.cameras) < 2:
        raise InputError(f"--stereo needs two cameras, and {folder} has one")
    if stereo and relative_pose(*sequence.cameras) is None:
        raise InputError(f"--stereo needs the pose between the cameras, and {folder} puts both in one place")
    if not stereo and len(sequence.cameras) > 1:
        click.echo(ONE_OF_TWO, err=True)
    check_length(len(sequence.files), folder)
    return sequence if stereo else sequence.mono()


def sequence_settings(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The matcher's and the tracker's. A sequence is paired and calibrated already, so it needs no pipeline."""
    network, tracking = (
        {k: v for k, v in settings.items() if k in group.model_fields} for group in (MatcherSettings, TrackerSettings)
    )
    if unused := [name for name in settings if name not in network | tracking]:
        click.echo(f"Not used for a sequence: {', '.join(unused)}.", err=True)
    return network, tracking


def first_camera(recording: Recording) -> Recording:
    if len(recording.names) > 1:
        click.echo(ONE_OF_TWO, err=True)
    events = (event for event in recording.events if event.camera == 0)
    length = recording.length and recording.length // len(recording.names)
    return replace(recording, events=events, names=recording.names[:1], length=length)


def check_length(frames: int, source: Path) -> None:
    if frames < LEAST_FRAMES:
        raise InputError(f"odometry needs at least {LEAST_FRAMES} frames, and {frames} are left of {source}")


def claim_results(output: Path, stems: tuple[str, ...], overwrite: bool) -> None:
    written = [*(output / f"{stem}.tum" for stem in stems), output / "trajectory.png"]
    ran_before = (output / "trajectory.png").is_file() and any((output / f"{x}.tum").is_file() for x in FRONT_ENDS)
    claim(written, overwrite, is_ours=lambda path: ran_before and path.is_file())
