"""Labels an image store in rounds.

The first round matches retrieved pairs. Later rounds take pairs that matched weakly or share a third image, warp one
image onto the other by an affine map, and match again. So the labels include pairs that the label model cannot match
directly, which are the ones that it learns most from.
"""

import time
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.tools.training.data.image_store import LABEL_STRIDE, ImageStore, is_in_bounds
from coreMatch_ros.tools.training.labelling.labels import Labels, quantise_targets
from coreMatch_ros.tools.training.labelling.proposals import (
    Proposal,
    fit_affine,
    make_proposals,
    propose_transitive_pairs,
    retrieve_pairs,
)
from coreMatch_ros.tools.training.labelling.teacher import MatchedPairs, Teacher, swap_views

ROUND_DEADLINES = (0.42, 0.64, 0.82, 1.0)  # as ratios of the timeout
MIN_SCORE, MIN_RETRY_SCORE = 0.028, 0.0065  # see `MatchedPairs.score`
MAX_RETRY_COVERAGE = 0.22
MAX_PROPOSALS = 30_000  # in a round
MAX_DIRECTED_PAIRS = 170_000  # each takes up to 46 kB on the device
PAIRS_PER_WEBCAM = 200
MIN_WEBCAM_CONTRAST = 0.9  # grey levels: the mean absolute difference from a 7x7 box filter


class Labeller:
    def __init__(self, network: CoReMatch, store: ImageStore, input_side: int, seed: int) -> None:
        self._store, self._teacher = store, Teacher(network, store, input_side)
        self._rng = np.random.default_rng(seed)
        self._batch_size = 64 if store.device.type == "cuda" else 2
        self._parts: list[Labels] = []
        self._directed_pair_count = 0
        self._weak_pairs: list[Proposal] = []
        self._prealigned_pairs: set[frozenset[int]] = set()

    @torch.no_grad()
    def label_pairs(self, timeout_seconds: float) -> Labels:
        """Matches until `timeout_seconds` have passed or no candidates remain. A round runs at least one batch."""
        if scenes := self._store.get_scene_members("landmarks", "recordings"):
            pairs = retrieve_pairs(scenes, self._describe_images(), self._rng)
            deadlines = time.monotonic() + timeout_seconds * np.array(ROUND_DEADLINES)
            self._label_retrieved(pairs, deadlines[0])
            for deadline in deadlines[1:]:
                self._label_prealigned(deadline)
        for members in self._store.get_scene_members("webcams"):
            self._label_webcam(members)
        labels = Labels.concatenate(self._parts)
        return labels.select(labels.valid.flatten(1).any(1))

    def _upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self._store.device)

    def _describe_images(self) -> np.ndarray:
        batches = self._upload(np.arange(len(self._store.sizes))).split(4 * self._batch_size)
        descriptors = torch.cat([self._teacher.describe_images(indices) for indices in batches])
        return F.normalize(descriptors - descriptors.mean(0)).cpu().numpy()

    def _iterate_batches(self, pair_count: int, deadline: float) -> Iterator[slice]:
        for start in tqdm(range(0, pair_count, self._batch_size), "Labelling", leave=False, disable=None):
            yield slice(start, start + self._batch_size)
            if time.monotonic() > deadline or self._directed_pair_count >= MAX_DIRECTED_PAIRS:
                return

    def _add_accepted(self, indices: Tensor, matched: MatchedPairs, is_prealigned: bool) -> None:
        pairs = torch.stack([indices, swap_views(indices)], 1)
        flags = torch.full_like(indices, is_prealigned, dtype=torch.bool)
        labels = Labels(pairs, quantise_targets(matched.targets), matched.valid, matched.coverage.repeat(2), flags)
        self._parts.append(labels.select(matched.score.repeat(2) >= MIN_SCORE))
        self._directed_pair_count += len(self._parts[-1].pairs)

    def _label_retrieved(self, pairs: np.ndarray, deadline: float) -> None:
        for batch in self._iterate_batches(len(pairs), deadline):
            indices = self._upload(pairs[batch].T.flatten())
            to_stored = self._teacher.get_fitting_transforms(indices, self._teacher.side)
            matched = self._teacher.match_pairs(indices, to_stored, iterations=2)
            self._add_accepted(indices, matched, is_prealigned=False)
            is_weak = ((matched.score >= MIN_RETRY_SCORE) & (matched.coverage < MAX_RETRY_COVERAGE)).cpu().numpy()
            affines = fit_affine(matched.targets.chunk(2)[0], matched.valid.chunk(2)[0])
            self._weak_pairs += make_proposals(pairs[batch][is_weak], affines[is_weak])

    def _label_prealigned(self, deadline: float) -> None:
        self._parts = [Labels.concatenate(self._parts)]
        proposals = propose_transitive_pairs(self._parts[0], self._prealigned_pairs, MAX_PROPOSALS, self._rng)
        proposals += [pair for pair in self._weak_pairs if frozenset(pair[:2]) not in self._prealigned_pairs]
        proposals = [proposals[index] for index in self._rng.permutation(len(proposals))]
        for batch in self._iterate_batches(len(proposals), deadline):
            indices0, indices1, affines = zip(*proposals[batch], strict=True)
            self._prealigned_pairs.update(frozenset(pair[:2]) for pair in proposals[batch])
            indices = self._upload(np.array(indices0 + indices1))
            to_stored0 = self._teacher.get_fitting_transforms(indices[: len(affines)], self._teacher.side)
            to_stored1 = self._upload(np.stack(affines)) * to_stored0.diagonal(dim1=1, dim2=2)[:, None]
            matched = self._teacher.match_pairs(indices, torch.cat([to_stored0, to_stored1]), iterations=3)
            self._add_accepted(indices, matched, is_prealigned=True)

    def _label_webcam(self, members: np.ndarray) -> None:
        """The flow is zero, outside the sky and wherever both frames have texture."""
        store, pair_count = self._store, min(PAIRS_PER_WEBCAM, len(members) * (len(members) - 1))
        cells = store.label_cells
        pairs = self._upload(np.array([self._rng.choice(members, 2, replace=False) for _ in range(pair_count)]))
        masks = []
        for indices in pairs:
            images = store.pixels[indices].float()
            detail = (images - F.avg_pool2d(images, 7, 1, 3, count_include_pad=False)).abs()
            is_textured = F.avg_pool2d(detail, 3 * LABEL_STRIDE, LABEL_STRIDE, LABEL_STRIDE) > MIN_WEBCAM_CONTRAST
            masks.append((is_textured & ~store.sky[indices] & is_in_bounds(cells, store.sizes[indices])).all(0))
        targets = quantise_targets(cells).expand(pair_count, -1, -1, -1)
        coverage = torch.ones(pair_count, device=store.device)
        self._parts.append(Labels(pairs, targets, torch.stack(masks), coverage, torch.zeros_like(coverage).bool()))
