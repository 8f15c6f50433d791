"""From a sequence to a trajectory: runs a front end and the odometry, then writes, scores and plots the poses."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from evo.core import metrics
from evo.core.geometry import GeometryException
from evo.core.trajectory import PosePath3D
from matplotlib.figure import Figure
from tqdm import tqdm

from coreMatch_ros.config.settings import TrackerSettings
from coreMatch_ros.geometry.camera import Camera, relative_pose
from coreMatch_ros.geometry.transforms import tum_line
from coreMatch_ros.imaging.decode import read_image
from coreMatch_ros.io.sequences import ImageSequence
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.tools.odometry.estimator import Odometry, by_id
from coreMatch_ros.tools.odometry.klt import KltTracker
from coreMatch_ros.tracking.result import Tracks
from coreMatch_ros.tracking.tracker import Tracker


def tracks_of(sequence: ImageSequence, matcher: Matcher | None, settings: dict[str, Any]) -> Iterator[Tracks]:
    """Each frame's tracks, by KLT where there is no `matcher`."""
    # A sequence has no gaps to restart at, whatever its frame rate.
    settings = {"max_gap": min(3600.0, 1 + float(np.diff(sequence.stamps).max(initial=0))), **settings}
    cameras = [*sequence.cameras, None]
    tracker = (
        Tracker(matcher, cameras[0], cameras[1], **settings)
        if matcher
        else KltTracker(sequence.cameras, TrackerSettings.parse(settings))
    )
    for stamp, files in zip(
        tqdm(sequence.stamps, unit="frame", leave=False, disable=None), sequence.files, strict=True
    ):
        first, *second = map(read_image, files)
        yield tracker.update(first, float(stamp), *second)


def estimate(cameras: list[Camera], frames: Iterable[Tracks]) -> Odometry:
    odometry = Odometry(cameras[0].focal, relative_pose(*cameras) if cameras[1:] else None)
    for tracks in frames:
        assert tracks.rays is not None
        second = tracks.second
        rays1 = (
            by_id(tracks.ids[second.found], second.rays[second.found]) if second and second.rays is not None else None
        )
        odometry.add(by_id(tracks.ids, tracks.rays), rays1)
    return odometry


def write_tum(path: Path, stamps: np.ndarray, poses: np.ndarray) -> None:
    path.write_text(
        "".join(tum_line(stamp, pose) for stamp, pose in zip(stamps, poses, strict=True) if np.isfinite(pose).all())
    )


def aligned_error(poses: np.ndarray, truth: np.ndarray, with_scale: bool) -> tuple[float, np.ndarray]:
    """evo's absolute trajectory error (RMSE), and the (M, 3) aligned positions; infinite if a path is a line."""
    known = np.isfinite(truth).all((1, 2))
    estimate, reference = (PosePath3D(poses_se3=list(path[known])) for path in (poses, truth))
    try:
        estimate.align(reference, correct_scale=with_scale)
    except GeometryException:
        return np.inf, np.zeros((0, 3))
    error = metrics.APE(metrics.PoseRelation.translation_part)
    error.process_data((reference, estimate))
    return float(error.get_statistic(metrics.StatisticsType.rmse)), estimate.positions_xyz


def plot(path: Path, positions: dict[str, np.ndarray], in_metres: bool) -> None:
    """(M, 3) paths, seen along the axis in which the first moves least."""
    across, up = sorted(np.argsort(np.ptp(next(iter(positions.values())), axis=0))[1:])
    figure = Figure(figsize=(6, 6), layout="constrained")
    axes = figure.subplots()
    for name, points in positions.items():
        axes.plot(points[:, across], points[:, up], *(["k--"] if name == "truth" else []), label=name, linewidth=1.2)
    unit = "m" if in_metres else "arbitrary scale"
    axes.set(xlabel=f"{'xyz'[across]} ({unit})", ylabel=f"{'xyz'[up]} ({unit})")
    axes.grid(alpha=0.3)
    axes.set_aspect("equal", "datalim")
    axes.legend()
    figure.savefig(path, dpi=120)
