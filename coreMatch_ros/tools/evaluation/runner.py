"""Scores contestants on sets. Each pair's result is stored as it comes, so an interrupted run goes on where it was."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.errors import InputError
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.tools.evaluation.contestants import Contestant, configured_matcher
from coreMatch_ros.tools.evaluation.methods import Method, points_of
from coreMatch_ros.tools.evaluation.pairs import LIMITS, Pair, PairSet, ScoringProtocol
from coreMatch_ros.tools.evaluation.scoring import VISIBLE_PX, auc, disparity_errors, load, pair_error
from coreMatch_ros.tools.evaluation.tasks import TASKS, Outcome, Task

POINTS_KEPT = 200  # for the pictures of the worst pairs


@dataclass(frozen=True)
class Score:
    contestant: Contestant
    pair_set: PairSet
    image_pixels: int
    records: list[dict[str, Any]]  # one for each pair

    @property
    def errors(self) -> list[float]:
        return [record["error"] for record in self.records]

    @property
    def within(self) -> float:
        """Percent of the pairs whose error is under the first limit."""
        return round(100 * float(np.mean(np.array(self.errors) < LIMITS[self.pair_set.kind][0])), 1)

    @property
    def figures(self) -> dict[str, float]:
        """A task's other figures, each a mean over the pairs that have it."""
        by_pair = [record["figures"] for record in self.records]
        names = dict.fromkeys(name for figures in by_pair for name in figures)
        return {name: round(float(np.mean([x[name] for x in by_pair if name in x])), 2) for name in names}

    @property
    def aucs(self) -> list[float]:
        return [round(auc(self.errors, limit, self.pair_set.protocol), 1) for limit in LIMITS[self.pair_set.kind]]


def score_pair(pair: Pair, protocol: ScoringProtocol, method: Method, image_pixels: int) -> dict[str, Any]:
    loaded = load(pair, protocol, image_pixels)
    start = time.perf_counter()
    answer = method(*loaded.images)
    milliseconds = 1000 * (time.perf_counter() - start)
    points = [part[: protocol.top_matches] for part in points_of(answer)]
    outcome = Outcome(pair_error(pair, loaded, points, protocol), points, getattr(answer, "passes", 1))
    record = record_of(outcome, milliseconds)
    if pair.kind == "disparity" and hasattr(answer, "sigma") and len(points[0]):
        errors = disparity_errors(pair, loaded, points)
        visible = np.nan_to_num(errors, nan=np.inf) < VISIBLE_PX
        record |= {"mean_error": float(errors[visible].mean()), "mean_sigma": float(answer.sigma[visible].mean())}
    return record


def score_task(
    pair: Pair, protocol: ScoringProtocol, task: Task, matcher: Matcher, image_pixels: int
) -> dict[str, Any]:
    loaded = load(pair, protocol, image_pixels)
    start = time.perf_counter()
    answer = task.run(matcher, pair, loaded)
    milliseconds = 1000 * (time.perf_counter() - start)
    return record_of(task.score(answer, pair, loaded, protocol), milliseconds)


def record_of(outcome: Outcome, milliseconds: float) -> dict[str, Any]:
    count = len(outcome.points[0])
    return {
        "error": outcome.error,
        "matches": count,
        "passes": outcome.passes,
        "milliseconds": milliseconds,
        "points": np.hstack(outcome.points)[:: max(1, count // POINTS_KEPT)].round(1).tolist(),
        "figures": outcome.figures,
    }


def scorer(contestant: Contestant, settings: MatcherSettings, image_pixels: int) -> Callable[..., dict[str, Any]]:
    """From a pair and its protocol to its record."""
    if task := TASKS.get(contestant.method):
        return partial(score_task, task=task, matcher=configured_matcher(settings), image_pixels=image_pixels)
    return partial(score_pair, method=contestant.build(settings), image_pixels=image_pixels)


def fitting_sets(contestant: Contestant, sets: list[PairSet]) -> list[PairSet]:
    """Those whose truth can score it."""
    task = TASKS.get(contestant.method)
    if task is None:
        return sets
    fitting = [pair_set for pair_set in sets if pair_set.kind in task.kinds]
    if not fitting:
        raise InputError(f"the method {contestant.method} needs a set with a true {' or '.join(task.kinds)}")
    return fitting


def identity(pair: Pair) -> str:
    files = [(str(file.resolve()), file.stat().st_mtime_ns) for file in (*pair.files, pair.disparity) if file]
    arrays = [pair.homography, pair.motion, *(part for c in pair.cameras for part in (c.matrix, c.distortion))]
    return hashlib.sha256(repr([files, [x.tolist() for x in arrays if x is not None]]).encode()).hexdigest()[:16]


def score_all(
    contestants: list[Contestant], sets: list[PairSet], progress_file: Path, image_pixels: int | None = None
) -> Iterator[Score]:
    """Where a protocol leaves the size open, images get `image_pixels`, or else the contestant's `max_pixels`."""
    plan = [(contestant, fitting_sets(contestant, sets)) for contestant in contestants]
    with closing(sqlite3.connect(progress_file, isolation_level=None)) as store:
        store.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, record TEXT)")
        for contestant, own_sets in plan:
            for pair_set in own_sets:
                settings = contestant.complete(pair_set.protocol.settings)
                pixels = image_pixels or settings.max_pixels
                fingerprint, score, records = contestant.fingerprint(settings, pixels), None, []
                for pair in tqdm(pair_set.pairs, f"{contestant.label} on {pair_set.name}", leave=False, disable=None):
                    key = fingerprint + identity(pair)
                    stored = store.execute("SELECT record FROM results WHERE key = ?", [key]).fetchone()
                    if stored is None:
                        score = score or scorer(contestant, settings, pixels)
                        stored = [json.dumps(score(pair, pair_set.protocol))]
                        store.execute("INSERT INTO results VALUES (?, ?)", [key, *stored])
                    records.append(json.loads(stored[0]))
                yield Score(contestant, pair_set, pixels, records)
