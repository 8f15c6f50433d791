"""Decides which tracks belong to the still scene, by the geometry of several frames.

In one step a bent geometry can fit both the scene and a thing that moves through it, or that travels with the camera.
So the tracks that have lasted choose the geometry, a group that would bend it has no vote, and the young must fit it.
"""

from typing import NamedTuple

import numpy as np

from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.consistency import Agreement, Moves
from coreMatch_ros.geometry.verification import MIN_POINTS
from coreMatch_ros.tracking.table import TRAIL, TrackTable

MIN_VOTERS = 2 * MIN_POINTS
ELDER_SHARE = 0.4  # of the tracks must reach back to a frame, for it to be checked against
CLEAN_SHARE = 0.93  # of the tracks pass a check in which nothing is amiss
FULL_CHECK_INTERVAL = TRAIL  # frames, so that the full check still covers every step
# These four are multiples of the inlier threshold.
STILL = 0.3  # a track that moves less stands still in the image
VOTE = 0.5  # a track supports a geometry within this
LONG_MISS = 1.8  # an elder ends beyond this
FURTHEST = 60.0  # over a longer way, a point's look and the lens model's error change too much
SNUG, SNUG_SHARE = 0.3, 0.35  # tracks are noisy unless this share of them lies within this part of the vote

NEIGHBOURS = 5
BREAK = 3.0  # neighbours whose motions differ this many times more than is usual lie on different things
GROUP_SHARE = 0.12  # of the tracks: a smaller group cannot outvote the rest
GROUPS_TRIED = 2
SAMPLES = (np.indices((20, 20)).reshape(2, -1).T + 0.5) / 20  # (400, 2) across the view
NEARLY_ALL = 0.8
BENDING = 1.5  # a group bends the geometry if its vote makes the others' squared errors this many times larger


class SceneFit(NamedTuple):
    inliers: np.ndarray  # (N,) bool
    trusted: np.ndarray  # (N,) bool: old enough for the multi-frame check, and tight inliers of it
    has_depth: bool
    step_essential: np.ndarray | None = None  # (3, 3) of the last step, if that has one


class MotionOutlierFilter:
    """Checks a stream's tracks. The multi-frame check is most of the work, so easy frames after a clean one save on it.

    Every second one skips it, and the others search for independently moving groups only every FULL_CHECK_INTERVAL.
    """

    def __init__(self) -> None:
        self._last_fit: SceneFit | None = None
        self._trusted_ids = np.zeros(0, np.int64)
        self._clean_frame_count = 0

    def __call__(self, table: TrackTable, camera: Camera | None, threshold: float, is_easy: bool) -> np.ndarray:
        """(N,) which tracks fit."""
        last_fit, clean_count = self._last_fit, self._clean_frame_count if is_easy else 0
        self._last_fit, self._clean_frame_count = None, 0
        if len(table) < MIN_POINTS:
            return np.zeros(len(table), bool)
        start = last_fit.step_essential if is_easy and last_fit else None
        fit = None
        if last_fit and clean_count % 2:
            trusted = np.isin(table.ids, self._trusted_ids, assume_unique=True)
            step = fit_step(table.trails[:, 0], table.points, trusted, last_fit.has_depth, camera, threshold, start)
            fit = SceneFit(step.misses < 1, trusted, last_fit.has_depth, step.essential)
        elif last_fit and last_fit.has_depth and clean_count % FULL_CHECK_INTERVAL:
            fit = fit_static_scene(table.trails, table.points, camera, threshold, start, is_known_static=True)
        if fit is None or fit.inliers.mean() <= CLEAN_SHARE:
            fit, clean_count = fit_static_scene(table.trails, table.points, camera, threshold, start), 0
        if is_easy and fit.inliers.mean() > CLEAN_SHARE and table.ages.max() > TRAIL:
            self._trusted_ids, self._clean_frame_count = table.ids[fit.trusted], clean_count + 1
        self._last_fit = fit
        return fit.inliers


def fit_static_scene(
    trails: np.ndarray,
    points: np.ndarray,
    camera: Camera | None,
    threshold: float,
    start: np.ndarray | None = None,
    is_known_static: bool = False,
) -> SceneFit:
    """`trails` (N, K, 2) are the tracks' earlier positions, the latest first, and NaN before their creation.

    `start` (3, 3) is the essential matrix of the step before. `is_known_static` says that a recent check found depth,
    and no group that moves on its own.
    """
    moves = np.linalg.norm(trails - points[:, None], axis=2)  # (N, K)
    near = (moves < FURTHEST * threshold).sum(0)
    reach = max(0, int(np.cumprod(near >= max(ELDER_SHARE * len(points), MIN_VOTERS)).sum()) - 1)
    elders = np.isfinite(moves[:, reach])
    before, after = trails[elders, reach], points[elders]
    if is_known_static:
        voting = voters(before, after, np.ones(len(before), bool), threshold)
        tight = Moves(before, after, (camera, camera), VOTE * threshold).epipolar(voting)
        long = Agreement(VOTE * tight.misses, tight.has_depth)
    else:
        long = unbent(before, after, camera, threshold)
    kept, trusted = np.ones(len(points), bool), elders.copy()
    kept[elders], trusted[elders] = long.misses < (LONG_MISS if reach else 1), long.misses < VOTE
    if not reach:
        return SceneFit(kept, trusted, long.has_depth)
    step = fit_step(trails[kept, 0], points[kept], trusted[kept], long.has_depth, camera, threshold, start)
    kept[kept] = step.misses < 1
    return SceneFit(kept, trusted, long.has_depth, step.essential)


def fit_step(
    before: np.ndarray,
    after: np.ndarray,
    trusted: np.ndarray,
    has_depth: bool,
    camera: Camera | None,
    threshold: float,
    start: np.ndarray | None,
) -> Agreement:
    """How the (N, 2) steps fit the motion of the `trusted` ones."""
    voting, step = voters(before, after, trusted, threshold), Moves(before, after, (camera, camera), threshold)
    # A step's parallax may be too small to show the depth that the older tracks have shown.
    return step.epipolar(voting, start) if has_depth else step.agreement(voting)


def unbent(before: np.ndarray, after: np.ndarray, camera: Camera | None, threshold: float) -> Agreement:
    """How (N, 2) pairs fit the scene's motion, in thresholds."""
    moves, shares = np.linalg.norm(after - before, axis=1), view_shares(after)
    everyone = voters(before, after, np.ones(len(before), bool), threshold)
    for vote in (VOTE, 1.0):  # the tighter the vote, the less can be bent, but noisy tracks need the room
        pairs = Moves(before, after, (camera, camera), vote * threshold)
        together = pairs.agreement(everyone)
        if (together.misses < SNUG).mean() > SNUG_SHARE:
            break

    best, best_share = together, 0.0
    for group in groups_apart(before, after, shares, threshold):
        others = ~group
        if shares[others & (moves < STILL * threshold)].sum() > NEARLY_ALL * shares[others].sum():  # the camera rests
            return Agreement(moves / threshold, has_depth=False)
        if not together.has_depth and (together.misses[others] < 1).mean() > NEARLY_ALL:
            continue
        voting = voters(before, after, others, threshold)
        without = pairs.epipolar(voting)
        bent, straight = (np.mean(np.fmin(fitted.misses[voting], 1) ** 2) for fitted in (together, without))
        share = shares[without.misses < 1].sum()
        if share <= max(best_share, shares[group].sum()):
            continue
        if bent > BENDING * straight:
            best, best_share = without, share
        elif (without.misses[others] < 1).mean() > NEARLY_ALL and (together.misses[group] >= 1).mean() > NEARLY_ALL:
            best, best_share = together, share  # it had left the group out already, and a smaller part must not win
    return Agreement(vote * best.misses, best.has_depth)


def voters(before: np.ndarray, after: np.ndarray, trusted: np.ndarray, threshold: float) -> np.ndarray:
    """(N,) the `trusted` tracks. While most of them move, one that stands still may be on a bonnet, and has no vote."""
    moving = trusted & (np.linalg.norm(after - before, axis=1) > STILL * threshold)
    chosen = moving if moving.sum() > trusted.sum() / 2 else trusted
    return chosen if chosen.sum() >= MIN_VOTERS else np.ones(len(trusted), bool)


def view_shares(points: np.ndarray) -> np.ndarray:
    """(N,) the share of the view that is nearest to each of (N, 2). A thing that is rich in corners counts no more."""
    samples = points.min(0) + np.ptp(points, axis=0) * SAMPLES
    nearest = ((points**2).sum(1) - 2 * samples @ points.T).argmin(1)
    return np.bincount(nearest, minlength=len(points)) / len(samples)


def groups_apart(before: np.ndarray, after: np.ndarray, shares: np.ndarray, threshold: float) -> list[np.ndarray]:
    """(N,) for each of the largest groups that move on their own, and cover less than half of the view."""
    labels = groups(before, after, threshold)
    sizes, areas = np.bincount(labels), np.bincount(labels, shares)
    apart = (sizes >= GROUP_SHARE * len(labels)) & (sizes <= len(labels) - MIN_VOTERS) & (areas < 0.5)
    return [labels == label for label in np.argsort(-sizes) if apart[label]][:GROUPS_TRIED]


def groups(before: np.ndarray, after: np.ndarray, threshold: float) -> np.ndarray:
    """(N,) a label for each track, which it shares with all that are joined to it by neighbours that move alike."""
    distances = (after**2).sum(1) - 2 * after @ after.T  # (N, N) squared, less a constant in each row
    nearest = np.argpartition(distances, NEIGHBOURS, axis=1)[:, : NEIGHBOURS + 1]  # each is its own nearest
    moves = after - before
    differences = np.linalg.norm(moves[nearest] - moves[:, None], axis=2)
    alike = differences < max(BREAK * np.median(differences), threshold)
    first, second = np.nonzero(alike)[0], nearest[alike]
    labels = np.arange(len(before))
    while (labels[first] != labels[second]).any():
        np.minimum.at(labels, first, labels[second])
        np.minimum.at(labels, second, labels[first])
        labels = labels[labels]
    return labels
