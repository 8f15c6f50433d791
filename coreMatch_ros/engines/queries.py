"""The inputs and results of template alignment, as arrays in canvas pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from coreMatch_ros.engines.torch_modes import plain_torch
from coreMatch_ros.network import track_stages as columns

MAX_COORDINATE_PX = 1e5  # a prediction near a homography's horizon has no bound


@dataclass(frozen=True)
class Alignments:
    points: np.ndarray  # (N, 2); the query's own target where the alignment was rejected
    is_accepted: np.ndarray  # (N,) bool
    error: np.ndarray  # (N,) expected
    zncc: np.ndarray  # (N, 2) of the narrow and the wide window

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> "Alignments":
        return cls(rows[:, :2], rows[:, 2] > 0, rows[:, 3], rows[:, 4:6])


class PairScores(NamedTuple):
    """(N,) each, for stereo pairs."""

    zncc: np.ndarray  # of the two windows; negative where the contrast is inverted
    ambiguity: np.ndarray  # 1 - ZNCC, over that of the best other peak on the epipolar line in either image
    periodicity: np.ndarray  # the ZNCC of two more peaks on that line, at equal spacing
    discontinuity: np.ndarray  # near 0, unless a part of the window fits another disparity better


def make_queries(
    sources: np.ndarray,
    targets: np.ndarray,
    *,
    is_known: np.ndarray | bool = True,
    variance: np.ndarray | float = 1.0,
    affines: np.ndarray | None = None,
    is_stale: np.ndarray | bool = False,
    allow_inversion: np.ndarray | bool = False,
    directions: np.ndarray | None = None,
    capacity: int | None = None,
    indices: np.ndarray | None = None,
) -> np.ndarray:
    """(capacity, QUERY_WIDTH) float32, with N queries in the rows `indices`. `network.track_stages` has the columns."""
    rows = np.zeros((len(sources), columns.QUERY_WIDTH), np.float32)
    rows[:, columns.SOURCE], rows[:, columns.TARGET] = sources, targets
    rows[:, columns.IS_KNOWN.start], rows[:, columns.VARIANCE.start] = is_known, variance
    rows[:, columns.AFFINE] = (1, 0, 0, 1) if affines is None else affines.reshape(-1, 4)
    rows[:, columns.IS_STALE.start], rows[:, columns.POLARITY.start] = is_stale, np.where(allow_inversion, -1, 1)
    rows[:, columns.DIRECTION] = (1, 0) if directions is None else directions
    queries = np.zeros((capacity or len(rows), columns.QUERY_WIDTH), np.float32)
    queries[slice(len(rows)) if indices is None else indices] = np.where(np.abs(rows) < MAX_COORDINATE_PX, rows, 0)
    return queries


def score_pairs_on_host(
    images: list[np.ndarray], points0: np.ndarray, points1: np.ndarray, direction: np.ndarray
) -> PairScores:
    """The stage `score_pairs` for two (H, W) uint8 images in eager torch, for a caller that has no engine."""
    with plain_torch(torch.device("cpu")):
        queries = torch.from_numpy(make_queries(points0, points1, directions=direction))
        queries[:, columns.AFFINE] = columns.FitLocalMotion()(queries)[0][:, 2:]
        planes = (torch.from_numpy(image[None, None].astype(np.float32)) for image in images)
        return PairScores(*columns.ScorePairs()(*planes, queries)[0].numpy().T)
