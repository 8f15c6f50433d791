"""Scores the network in training on pairs that it never learns from."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.engines.base import Engine
from coreMatch_ros.imaging.view import Picture, resized_views
from coreMatch_ros.matching.inference import Inference
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.tools.evaluation.pairs import LIMITS, PairSet
from coreMatch_ros.tools.evaluation.runner import score_pair
from coreMatch_ros.tools.evaluation.scoring import auc
from coreMatch_ros.tools.training.data.batch import Batch
from coreMatch_ros.tools.training.losses import METRICS, objective
from coreMatch_ros.tools.training.recipe import Phase, Recipe

PAIRS_PER_SET = 20
HELD_OUT_METRICS = ("loss", "coarse_within_2px")


@contextmanager
def seed_torch(device: torch.device) -> Iterator[None]:
    """Gives the block the same random numbers each time, and restores the generators afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        yield


@torch.no_grad()
def score_held_out(network: CoReMatch, batches: dict[str, list[Batch]], recipe: Recipe) -> dict[str, float]:
    """HELD_OUT_METRICS of each source's batches, and `held_out/loss`, the mean of the sources' losses."""
    modes = [(module, module.training) for module in network.modules()]
    device, phase = next(network.parameters()).device, Phase(iterations=recipe.phases[-1].iterations)
    scores: dict[str, float] = {}
    no_priors = torch.zeros((), device=device)
    network.eval()
    with seed_torch(device):
        for source, source_batches in batches.items():
            means = torch.stack([objective(network, x, no_priors, recipe, phase)[1] for x in source_batches]).mean(0)
            scores |= {f"held_out/{source}/{name}": float(means[METRICS.index(name)]) for name in HELD_OUT_METRICS}
    for module, training in modes:
        module.training = training
    return scores | {"held_out/loss": float(np.mean([scores[f"held_out/{source}/loss"] for source in batches]))}


def validate(network: CoReMatch, sets: list[PairSet], device: torch.device) -> dict[str, float]:
    """Each set's AUC at its middle limit, for one pass over an even sample of its pairs."""
    inference, settings, scores = Inference(Engine(network, device, "float32")), MatcherSettings(), {}

    def method(*images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, second = resized_views([Picture(image) for image in images], settings.max_pixels)
        found = inference.match_windows(first, second, settings).candidates
        found = found[found.confidence > settings.min_confidence]
        return found.points0, found.points1

    for pair_set in sets:
        pairs = pair_set.pairs[:: -(-len(pair_set.pairs) // PAIRS_PER_SET)]
        errors = [score_pair(pair, pair_set.protocol, method, settings.max_pixels)["error"] for pair in pairs]
        scores[pair_set.name] = auc(errors, LIMITS[pair_set.kind][1], pair_set.protocol)
    return scores
