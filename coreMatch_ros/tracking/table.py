"""The live tracks, and how they become a frame's result."""

from dataclasses import dataclass, replace

import numpy as np

from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.tracking.result import SecondView, Tracks

TRAIL = 8  # earlier places that are kept of each track


@dataclass(frozen=True)
class TrackTable:
    """One row for each track, oldest first. Points and errors are in original pixels; what is not known is NaN."""

    ids: np.ndarray  # (N,)
    ages: np.ndarray  # (N,)
    points: np.ndarray  # (N, 2) in the latest frame
    trails: np.ndarray  # (N, TRAIL, 2) in the frames before it, the latest first
    confidence: np.ndarray  # (N,)
    sigma: np.ndarray  # (N,)
    rays: np.ndarray  # (N, camera, 2) as last reported
    disparities: np.ndarray  # (N, 2) from camera 0's pixel to camera 1's, in the latest frame, even if not reported
    discontinuity: np.ndarray  # (N,) the score of its stereo pair, if that passed its last validation
    pair_ages: np.ndarray  # (N,) frames since then
    template_rows: np.ndarray  # (N,) of its template on the device; -1 until it has one
    template_points: np.ndarray  # (N, 2) where that was extracted
    affines: np.ndarray  # (N, 2, 2) how the canvas around it has been deformed since
    inherited: np.ndarray  # (N,) the error that it had by then
    is_stale: np.ndarray  # (N,) bool: it needs a new template, from the latest frame

    @classmethod
    def born(cls, first_id: int, points: np.ndarray, sigma: float) -> "TrackTable":
        """A new track at each of the (K, 2) points."""
        count = len(points)
        return cls(
            ids=first_id + np.arange(count),
            ages=np.ones(count, np.int64),
            points=points,
            trails=np.full((count, TRAIL, 2), np.nan),
            confidence=np.ones(count),
            sigma=np.full(count, sigma),
            rays=np.full((count, 2, 2), np.nan),
            disparities=np.full((count, 2), np.nan),
            discontinuity=np.full(count, np.nan),
            pair_ages=np.zeros(count, np.int64),
            template_rows=np.full(count, -1),
            template_points=points,
            affines=np.tile(np.eye(2), (count, 1, 1)),
            inherited=np.zeros(count),
            is_stale=np.ones(count, bool),
        )

    @classmethod
    def empty(cls) -> "TrackTable":
        return cls.born(0, np.zeros((0, 2)), 0.0)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, chosen: np.ndarray | slice) -> "TrackTable":
        """A copy of these rows."""
        rows = np.arange(len(self))[chosen]
        return TrackTable(**{name: column.take(rows, 0) for name, column in vars(self).items()})

    def moved(self, points: np.ndarray) -> "TrackTable":
        """The tracks one frame older, at (N, 2) new places."""
        trails = np.concatenate([self.points[:, None], self.trails[:, :-1]], 1)
        return replace(self, ages=self.ages + 1, points=points, trails=trails)

    def with_new(self, first_id: int, points: np.ndarray, sigma: float) -> "TrackTable":
        new = TrackTable.born(first_id, points, sigma)
        return TrackTable(**{name: np.concatenate([old, getattr(new, name)]) for name, old in vars(self).items()})


@dataclass(frozen=True)
class StereoPairs:
    points: np.ndarray  # (N, 2) where each track was seen in camera 1; NaN if it was not
    matched: np.ndarray  # (N,) bool: it fits the rig and is unambiguous, so the next frame starts from it
    discontinuity: np.ndarray  # (N,) its score if it is valid, which is matched and on one surface; else NaN
    found: np.ndarray  # (N,) bool: valid, and consistent with the previous frame. Only these are reported
    ages: np.ndarray  # (N,) frames since it was validated

    @classmethod
    def from_unscored(cls, points: np.ndarray, found: np.ndarray) -> "StereoPairs":
        """For another front end's pairs, which are reported as it found them."""
        return cls(points, found, np.where(found, 0.0, np.nan), found, np.zeros(len(found), np.int64))

    @classmethod
    def none(cls, count: int) -> "StereoPairs":
        return cls.from_unscored(np.full((count, 2), np.nan), np.zeros(count, bool))


def report(
    table: TrackTable, second: StereoPairs | None, cameras: list[Camera | None], seconds: float
) -> tuple[TrackTable, Tracks]:
    """The table to go on with, and the frame's result. A track at a pixel that has no ray is in neither.

    `seconds` have passed since the last report.
    """
    camera0, camera1 = cameras
    pairs = second or StereoPairs.none(len(table))
    points1, found1 = pairs.points, pairs.found
    disparities = np.where(pairs.matched[:, None], points1 - table.points, np.nan)
    table = replace(table, disparities=disparities, discontinuity=pairs.discontinuity, pair_ages=pairs.ages)
    rays = np.full((len(table), 2, 2), np.nan)
    if camera1:
        rays[found1, 1] = camera1.rays(points1[found1])
        found1 = np.isfinite(rays[:, 1, 0])
    if camera0:
        rays[:, 0] = camera0.rays(table.points)
        has_ray = np.isfinite(rays[:, 0, 0])
        if not has_ray.all():
            table, rays, points1, found1 = table[has_ray], rays[has_ray], points1[has_ray], found1[has_ray]
    velocities = (rays - table.rays) / seconds

    second_view = None
    if second is not None:
        second_view = SecondView(
            found=found1,
            points=np.where(found1[:, None], points1, 0).astype(np.float32),
            rays=zero_where_unknown(rays[:, 1]) if camera1 else None,
            velocities=zero_where_unknown(velocities[:, 1]) if camera1 else None,
            unchecked=points1.astype(np.float32),
            discontinuity=np.where(found1, table.discontinuity, 0).astype(np.float32),
        )
    tracks = Tracks(
        ids=table.ids.copy(),
        ages=table.ages.copy(),
        points=table.points.astype(np.float32),
        confidence=table.confidence.astype(np.float32),
        sigma=table.sigma.astype(np.float32),
        rays=zero_where_unknown(rays[:, 0]) if camera0 else None,
        velocities=zero_where_unknown(velocities[:, 0]) if camera0 else None,
        second=second_view,
    )
    return replace(table, rays=rays), tracks


def zero_where_unknown(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values).astype(np.float32)
