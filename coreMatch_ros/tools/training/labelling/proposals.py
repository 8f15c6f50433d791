"""Chooses the pairs to match: by retrieval, and by composing the labels of two pairs that share an image."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from coreMatch_ros.network.grid import cell_centres, sample
from coreMatch_ros.tools.training.data.image_store import LABEL_STRIDE
from coreMatch_ros.tools.training.labelling.labels import LABEL_SCALE, Labels

RETRIEVAL_RANKS, PAIRS_PER_IMAGE = 30, 10
MIN_COMPOSED_RATIO = 0.01  # of a label map's cells
MAX_AREA_RATIO, MAX_ANISOTROPY = 30, 4  # of an affine pre-alignment


class Proposal(NamedTuple):
    index0: int
    index1: int
    affine: np.ndarray  # (3, 3) from image 0 to image 1


def retrieve_pairs(scenes: list[np.ndarray], descriptors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(P, 2) distinct pairs within each scene's image indices, from unit `descriptors` (N, C).

    Every image's first choice precedes any image's second, so that a timeout leaves the images evenly covered.
    """
    choices = []
    for members in scenes:
        similarity = descriptors[members] @ descriptors[members].T
        np.fill_diagonal(similarity, np.inf)
        nearest = np.argsort(-similarity, 1)[:, 1 : RETRIEVAL_RANKS + 1]
        order = np.argsort(np.arange(3, 3 + nearest.shape[1]) * rng.exponential(size=nearest.shape), 1)
        partners = members[np.take_along_axis(nearest, order[:, :PAIRS_PER_IMAGE], 1)]
        for source, targets in zip(members.tolist(), partners.tolist(), strict=True):
            choices += [(rank + rng.random(), *sorted((source, target))) for rank, target in enumerate(targets)]
    return np.array(list(dict.fromkeys(choice[1:] for choice in sorted(choices))), np.int64).reshape(-1, 2)


def fit_affine(targets: Tensor, valid: Tensor) -> np.ndarray:
    """(B, 3, 3) the least-squares fit to label maps (B, 2, h, w) where `valid` (B, 1, h, w), reweighted once."""
    cells = cell_centres(targets.shape[2], targets.shape[3], LABEL_STRIDE, targets.device)
    source = F.pad(cells.flatten(2).mT, (0, 1), value=1.0).double()
    target, weights = targets.flatten(2).mT.double(), valid.flatten(2).mT.double()
    for _ in range(2):
        weighted = (source * weights).mT
        normal = weighted @ source + 1e-3 * torch.eye(3, device=targets.device)
        solution = torch.linalg.inv_ex(normal)[0] @ (weighted @ target)
        weights = weights / (1 + (source @ solution - target).square().sum(2, keepdim=True) / 20**2)
    affines = F.pad(solution.mT.float().nan_to_num(0, 0, 0), (0, 0, 0, 1))
    affines[:, 2, 2] = 1
    return affines.cpu().numpy()


def make_proposals(pairs: np.ndarray, affines: np.ndarray) -> list[Proposal]:
    """Of `pairs` (B, 2) whose `affines` (B, 3, 3) are plausible. Image 0 of a proposal is the closer view."""
    linear = affines[:, :2, :2]
    determinants = np.linalg.det(linear)
    is_plausible = (determinants > 1 / MAX_AREA_RATIO) & (determinants < MAX_AREA_RATIO)
    is_plausible &= (linear**2).sum((1, 2)) < (MAX_ANISOTROPY + 1 / MAX_ANISOTROPY) * determinants
    proposals = []
    for index in np.flatnonzero(is_plausible):
        (index0, index1), affine = pairs[index].tolist(), affines[index]
        is_closer = determinants[index] < 1
        proposals.append(
            Proposal(index0, index1, affine) if is_closer else Proposal(index1, index0, np.linalg.inv(affine))
        )
    return proposals


def propose_transitive_pairs(
    labels: Labels, excluded: set[frozenset[int]], max_count: int, rng: np.random.Generator
) -> list[Proposal]:
    """Unlabelled pairs, other than `excluded`, whose images are both labelled against a third."""
    label_indices = {(index0, index1): index for index, (index0, index1) in enumerate(labels.pairs.tolist())}
    neighbours = defaultdict(list)
    for index0, index1 in label_indices:
        neighbours[index0].append(index1)
    middles = [index for index, linked in neighbours.items() if len(linked) > 1]
    if not middles:
        return []
    chains: dict[frozenset[int], tuple[int, int, int, int]] = {}  # two image indices, and two label indices
    draw_count = min(4 * max_count, 20 * len(label_indices))
    for middle, u, v in zip(rng.choice(middles, draw_count).tolist(), *rng.random((2, draw_count)), strict=True):
        linked = neighbours[middle]
        first, last = linked[int(u * len(linked))], linked[int(v * len(linked))]
        key = frozenset((first, last))
        if first != last and (first, last) not in label_indices and key not in excluded and len(chains) < max_count:
            chains[key] = first, last, label_indices[first, middle], label_indices[middle, last]

    proposals = []
    for batch in torch.tensor(list(chains.values()), device=labels.pairs.device).split(512) if chains else ():
        inward, outward = labels.select(batch[:, 2]), labels.select(batch[:, 3])
        in_middle = inward.targets / LABEL_SCALE
        targets = sample(outward.targets, in_middle, LABEL_STRIDE) / LABEL_SCALE
        valid = inward.valid & (sample(outward.valid, in_middle, LABEL_STRIDE, "zeros") > 0.5)
        overlaps = (valid.float().mean((1, 2, 3)) >= MIN_COMPOSED_RATIO).cpu().numpy()
        proposals += make_proposals(batch[:, :2].cpu().numpy()[overlaps], fit_affine(targets, valid)[overlaps])
    return proposals
