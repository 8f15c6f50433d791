"""Teaches the head to give the two ends of a link one descriptor, and every other patch another."""

import random
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import trange

from coreMatch_ros.network.semantic import PATCHES, Head
from coreMatch_ros.tools.training.head.links import Link
from coreMatch_ros.tools.training.head.shots import SHARES, SHOT_SIDE

LINKS_IN_A_STEP, POINTS = 6, 128
RATE, WEIGHT_DECAY = 1e-3, 0.1
SCORE_SCALE = 16
GRID = 2 * PATCHES  # a point is told from this many places a side, as it is among a canvas's cells
DROPOUT = 0.2  # of the tokens' channels, since there are few subjects


def drawn(links: dict[str, list[list[Link]]], rng: random.Random) -> Iterator[Link]:
    """Each kind by its share, and each of its subjects equally."""
    while True:
        (kind,) = rng.choices(list(links), [SHARES[kind] for kind in links])
        yield rng.choice(rng.choice(links[kind]))


def link_scores(head: Head, tokens: np.ndarray, links: list[Link], rng: random.Random) -> tuple[Tensor, Tensor]:
    """(2B, POINTS, GRID, GRID) each end's points scored over the other shot, and (2B, POINTS, 2) truth in -1..1."""
    device = head.project.weight.device
    rows = [link.shots[end] for end in (0, 1) for link in links]
    chosen = np.stack([link.points[:, rng.choices(range(link.points.shape[1]), k=POINTS)] for link in links], 1)
    points = torch.from_numpy((chosen + 0.5) * 2 / SHOT_SIDE - 1).flatten(0, 1).to(device)
    inputs = torch.from_numpy(tokens[rows]).to(device).float()
    kept = F.dropout(inputs.new_ones(len(links), 1, 1, inputs.shape[3]), DROPOUT, head.training)

    maps = head(inputs * kept.repeat(2, 1, 1, 1))
    at_points = F.grid_sample(maps, points[:, None], padding_mode="border", align_corners=False)[:, :, 0]
    others = F.normalize(F.interpolate(maps, (GRID, GRID), mode="bilinear")).roll(len(links), 0)
    scores = SCORE_SCALE * torch.einsum("bcp,bchw->bphw", F.normalize(at_points), others)
    return scores, points.roll(len(links), 0)


def link_loss(scores: Tensor, truth: Tensor) -> Tensor:
    """Cross-entropy against bilinear labels."""
    at_truth = F.grid_sample(
        scores.flatten(0, 1)[:, None], truth.view(-1, 1, 1, 2), padding_mode="border", align_corners=False
    )
    return scores.flatten(2).logsumexp(2).mean() - at_truth.mean()


def fit_head(head: Head, tokens: np.ndarray, links: dict[str, list[list[Link]]], steps: int, seed: int) -> None:
    rng = random.Random(seed)
    stream = drawn(links, rng)
    optimiser = torch.optim.AdamW(head.parameters(), RATE, weight_decay=WEIGHT_DECAY)
    head.train()
    for step in trange(steps, desc="head", leave=False, disable=None):
        optimiser.param_groups[0]["lr"] = RATE * min((step + 1) / 30, 1 - step / steps)
        optimiser.zero_grad()
        link_loss(*link_scores(head, tokens, [next(stream) for _ in range(LINKS_IN_A_STEP)], rng)).backward()
        optimiser.step()
    head.eval()
