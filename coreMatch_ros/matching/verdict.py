"""Decides from a first pass whether two images overlap, and spends further passes only where they can help."""

from dataclasses import dataclass

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.matching import thresholds
from coreMatch_ros.matching.budget import LatencyBudget
from coreMatch_ros.matching.evidence import Look, filter_by_correlation, one_way_evidence
from coreMatch_ros.matching.harvest import spread
from coreMatch_ros.matching.inference import Inference, WindowMatches
from coreMatch_ros.matching.overlays import Overlays
from coreMatch_ros.matching.recovery import Recovery, for_judging
from coreMatch_ros.matching.result import Candidates


@dataclass(frozen=True)
class Verdict:
    found: Candidates  # the matches that the evidence bears out, which may be none
    passes: int
    first: WindowMatches
    looks: list[Look]  # an easy pair has had none
    overlays: Overlays


def borne_out(inference: Inference, first: WindowMatches, settings: MatcherSettings, budget: LatencyBudget) -> Verdict:
    field, views = first.field, [first.field.source, first.field.target]
    overlays = Overlays(*views)
    recovery = Recovery(inference, views, first.candidates, settings, budget, overlays)
    coverage, evidence = one_way_evidence(field, overlays)
    wanted = settings.weak_below if recovery.may_look(views) else 0.0

    of_first_pass = filter_by_correlation(first.candidates, field)
    found: Candidates | None = of_first_pass
    if coverage < thresholds.EVIDENT_COVERAGE and first.iterations == 0:
        # The global match alone is too rough to judge by, so the evidence gets one step.
        one_step = settings.model_copy(update={"iterations": 1})
        backward = inference.reverse(field, one_step)
        evidence = Look.of(inference.reverse(backward, one_step), backward, overlays).evidence
        found = found if evidence >= thresholds.OVERLAP_EVIDENCE else None
    elif coverage < max(thresholds.EVIDENT_COVERAGE, min(wanted, thresholds.FAIR_COVERAGE)):
        judging = for_judging(settings)
        backward = inference.reverse(field, judging)
        forward = field if first.iterations <= judging.iterations else inference.reverse(backward, judging)
        found = recovery.run(Look.of(forward, backward, overlays))
        evidence = recovery.evidence
    elif coverage < wanted:
        found = Candidates.joined([of_first_pass, recovery.at_half_area()])

    if found is None or recovery.is_mirrored(evidence, first.mirror_scores):
        found = Candidates.empty()
    if found is not of_first_pass:
        found = spread(found, len(first.candidates))
    return Verdict(found, 1 + recovery.passes, first, recovery.looks + recovery.half_area_looks, overlays)
