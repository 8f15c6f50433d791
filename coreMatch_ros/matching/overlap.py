"""What is known of a pair that has matched, beyond its matches. `find` and `warp` go on from here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.geometry.verification import Geometry, model_errors
from coreMatch_ros.matching.coarse_flow import CoarseFlow
from coreMatch_ros.matching.evidence import Look
from coreMatch_ros.matching.inference import Inference
from coreMatch_ros.matching.result import Candidates
from coreMatch_ros.matching.thresholds import USEFUL_SHARE
from coreMatch_ros.matching.verdict import Verdict


@dataclass(frozen=True)
class Overlap:
    verdict: Verdict
    found: Candidates  # whatever `min_confidence` is
    geometry: Geometry
    pixel_sizes: tuple[float, float]
    cameras: Sequence[Camera | None]

    def fields(self, inference: Inference, settings: MatcherSettings) -> list[tuple[CoarseFlow, CoarseFlow]]:
        """Both directions of each useful look, the best first. The first pass gets its other one now, if need be."""
        looks, first = self.verdict.looks, self.verdict.first.field
        if first.on_device.iterations == 0:  # the global match alone is too rough to judge one point by
            one_step = settings.model_copy(update={"iterations": 1})
            best_field = max(looks, key=lambda look: look.evidence).forward.field if looks else first
            back = inference.reverse(best_field, one_step)
            return [(inference.reverse(back, one_step), back)]
        if not looks:
            return [(first, inference.reverse(first, settings))]
        if not any(look.forward.field is first for look in looks):
            looks = [*looks, Look.of(first, inference.reverse(first, settings), self.verdict.overlays)]
        best, *others = sorted(looks, key=lambda look: -look.evidence)
        useful = [best, *(look for look in others if look.evidence >= USEFUL_SHARE * best.evidence)]
        return [(look.forward.field, look.backward.field) for look in useful]

    def errors(self, candidates: Candidates) -> np.ndarray:
        """(N,) how far each is from the pair's geometry, in working pixels."""
        return model_errors(self.geometry, candidates.points0, candidates.points1, self.pixel_sizes, self.cameras)
