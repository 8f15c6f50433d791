"""Further passes for a pair whose first pass was weak.

The network matches best when both pictures have one scale and orientation. So recovery aligns them by the matches that
it has, and takes another look, which is a pass in both directions. Every threshold is in thresholds.py.

Where light or spectrum has changed, M and L bring their descriptors to a second opinion, and to the aligned looks.
"""

from collections.abc import Iterator

import numpy as np

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.imaging.view import MIN_WORKING_PIXELS, Size, View, layout, resized_views
from coreMatch_ros.matching import search, thresholds
from coreMatch_ros.matching.alignment import aligned_views, off_planes, rough_alignment
from coreMatch_ros.matching.ambiguity import mirror_picture
from coreMatch_ros.matching.budget import LatencyBudget
from coreMatch_ros.matching.evidence import Look, filter_by_correlation
from coreMatch_ros.matching.harvest import harvest, precise
from coreMatch_ros.matching.inference import Inference
from coreMatch_ros.matching.overlays import Overlays
from coreMatch_ros.matching.result import Candidates


class Recovery:
    """Works on one pair, within `max_passes` and the latency budget."""

    def __init__(
        self,
        inference: Inference,
        views: list[View],
        first_pass: Candidates,
        settings: MatcherSettings,
        budget: LatencyBudget,
        overlays: Overlays | None = None,
    ) -> None:
        self._inference = inference
        self._views = views
        self._first_pass = first_pass
        self._settings = settings
        self._budget = budget
        self._overlays = overlays or Overlays(*views)
        # A look has two directions, so it is taken to cost twice what the frame has cost so far.
        self._look_ms_per_pixel = 2 * budget.elapsed_ms() / views[0].pixel_count
        self._appearance_changed = False

        self.looks: list[Look] = []  # those that may give matches
        self.half_area_looks: list[Look] = []  # that gave matches besides
        self.passes = 0  # the first pass not counted

    @property
    def evidence(self) -> float:
        return best_evidence(self.looks)

    def run(self, first_look: Look | None = None) -> Candidates | None:
        """The matches of the best alignments, or None if the evidence does not show that the pictures overlap.

        `first_look` is the first pass with its other direction. Without it, one is taken.
        """
        look = first_look or self._look(self._views)
        if look is None:
            return None
        self._appearance_changed = look.appearance_changed
        second = self._look(self._views, semantic=True) if self._may_describe(self._views) else None
        opinions = [look] if second is None else sorted([look, second], key=lambda each: -each.evidence)
        best = opinions[0]
        if is_settled(best):
            self.looks = opinions
            return self._settled(look, second) if first_look else harvest(self._inference, best, self._settings)
        self.looks = [best]
        if best.evidence >= thresholds.SIGN_OF_OVERLAP:
            self.looks = self._aligned_looks(self.looks, best.rough)
        for rough, needed in self._proposals():
            looks = self._aligned_looks([], rough)
            if best_evidence(looks) >= needed:
                self.looks += looks
        # Aligning brings out a real overlap, so slight evidence that the later looks lose again was chance.
        lasted = best_evidence(self.looks[1:] or self.looks) >= thresholds.OVERLAP_EVIDENCE
        if not (lasted or self.evidence >= thresholds.SOLID_EVIDENCE):
            return None
        self.looks += opinions[1:]
        useful = [look for look in self.looks if look.evidence >= thresholds.USEFUL_SHARE * self.evidence]
        return precise(Candidates.joined([harvest(self._inference, look, self._settings) for look in useful]))

    def at_half_area(self) -> Candidates:
        """The matches of one aligned look at half the area, where a blurred or cross-spectral pair is more alike."""
        pictures = [view.picture for view in self._views]
        alignment = rough_alignment(self._first_pass, pictures[1])
        look = self._aligned_look(alignment, resized_views(pictures, half_area(self._views[0].canvas_size)))
        if look is None or look.evidence < thresholds.OVERLAP_EVIDENCE:
            return Candidates.empty()
        self.half_area_looks.append(look)
        return harvest(self._inference, look, self._settings)

    def is_mirrored(self, evidence: float, hints: np.ndarray) -> bool:
        """Whether a pair with this evidence has clearly more when picture 1 is mirrored. Cheap tests come first.

        `hints` (2,) are the first pass's mirror scores, by axis.
        """
        if max(hints) < thresholds.MIRRORING_SUSPECTED and evidence >= thresholds.SURE_EVIDENCE:
            return False
        found = search.feature_matches(self._inference, self._views, [search.SAME, *search.MIRRORS], self._overlays)
        straight, *counts = map(len, found)
        features_say_so = max(counts) >= max(thresholds.FEATURE_MATCHES, thresholds.RIVAL_LEAD * straight)
        features_cannot_tell = straight < thresholds.FEATURE_MATCHES
        if not (features_say_so or (features_cannot_tell and max(hints) >= thresholds.MIRRORING_SUSPECTED)):
            return False
        axis = int(np.argmax(counts if features_say_so else hints))
        pictures = [self._views[0].picture, mirror_picture(self._views[1].picture, axis)]
        views = resized_views(pictures, self._settings.max_pixels)
        overlays = Overlays(*views)
        rival = self._look(views, overlays)
        if rival is None:  # a façade seen from the left, mirrored, looks to the features like one seen from the right
            return features_say_so and hints[axis] > thresholds.MIRRORING_CLEAR
        needed = (thresholds.RIVAL_LEAD if features_say_so else thresholds.LONE_RIVAL_LEAD) * evidence
        if self.looks and self.looks[0].evidence < rival.evidence <= needed:  # the pair's own looks were aligned
            rival = self._aligned_look(rough_alignment(rival.rough, pictures[1]), views, overlays) or rival
        return rival.evidence > needed

    def _settled(self, first_look: Look, second_opinion: Look | None) -> Candidates:
        """The first pass's matches off the overlays. A second opinion or `weak_below` adds a look at half the area."""
        found = [
            filter_by_correlation(self._first_pass[~self._overlays.cover(self._first_pass)], first_look.forward.field)
        ]
        if second_opinion:
            found.append(harvest(self._inference, second_opinion, self._settings))
        if second_opinion or self._settings.weak_below > thresholds.FAIR_COVERAGE:
            found.append(self.at_half_area())
        return Candidates.joined(found)

    def _proposals(self) -> Iterator[tuple[Candidates, float]]:
        """Rough matches for other alignments, for as long as they are needed, and the evidence that each must give."""
        views, overlays = self._views, self._overlays
        if self.evidence < thresholds.SOLID_EVIDENCE and self.may_look(views):
            yield search.turned_matches(self._inference, views, overlays), thresholds.OVERLAP_EVIDENCE
        if self.evidence < thresholds.SURE_EVIDENCE and self.may_look(views) and not is_settled(self.looks[-1]):
            in_detail = self.evidence >= thresholds.SIGN_OF_OVERLAP
            yield search.sift_matches(views, overlays, in_detail), thresholds.OVERLAP_EVIDENCE
        for guessed in search.guesses(views, self._settings.search == "thorough"):
            guess = self._look(guessed) if self.evidence < thresholds.SOLID_EVIDENCE else None
            if guess is None:
                return
            if guess.evidence >= thresholds.PROMISING_GUESS:
                # One of many guesses may fit repeated structure by chance, so it has to do more than show an overlap.
                yield guess.rough, thresholds.SOLID_EVIDENCE

    def _aligned_looks(self, looks: list[Look], rough: Candidates) -> list[Look]:
        """Adds looks at the pictures as aligned by `rough`, and then by what the looks have found."""
        alignments: list[np.ndarray] = []
        while len(alignments) < thresholds.MAX_ALIGNED_LOOKS:
            alignment = rough_alignment(rough, self._views[1].picture)
            look = self._aligned_look(alignment, self._views)
            if alignment is None or look is None:
                break
            alignments.append(alignment)
            before, looks = best_evidence(looks), [*looks, look]
            if is_settled(look) or not thresholds.HOPELESS_LOOK < best_evidence(looks) < thresholds.GOOD_EVIDENCE:
                break
            if look.evidence > thresholds.MIN_GAIN * before:
                rough = look.rough
            else:  # this surface has given what it has, but the scene may have another
                rough = off_planes(Candidates.joined([each.rough for each in looks]), alignments, self._views[1])
        return looks

    def _aligned_look(
        self, alignment: np.ndarray | None, views: list[View], overlays: Overlays | None = None
    ) -> Look | None:
        aligned = None if alignment is None else aligned_views(views[0], views[1], alignment)
        return None if aligned is None else self._look(aligned, overlays, self._may_describe(aligned))

    def may_look(self, views: list[View], extra_ms: float = 0.0) -> bool:
        """Whether `max_passes` and the latency budget leave room for it."""
        milliseconds = self._look_ms_per_pixel * views[0].pixel_count + extra_ms
        return 1 + self.passes < self._settings.max_passes and self._budget.allows(milliseconds)

    def _may_describe(self, views: list[View]) -> bool:
        extra_ms = self._inference.semantic_milliseconds()
        return self._appearance_changed and extra_ms is not None and self.may_look(views, extra_ms)

    def _look(self, views: list[View], overlays: Overlays | None = None, semantic: bool = False) -> Look | None:
        if not self.may_look(views):
            return None
        self.passes += 1
        forward, backward = self._inference.fields_both_ways(views[0], views[1], for_judging(self._settings), semantic)
        return Look.of(forward, backward, overlays or self._overlays)


def for_judging(settings: MatcherSettings) -> MatcherSettings:
    """The settings of a look, whose evidence must mean the same however many more iterations are asked for."""
    return settings.model_copy(update={"iterations": min(settings.iterations, thresholds.JUDGING_ITERATIONS)})


def best_evidence(looks: list[Look]) -> float:
    return max((look.evidence for look in looks), default=0.0)


def is_settled(look: Look) -> bool:
    """Whether the directions agree on most of what there is to see, so that no other alignment can add much."""
    return look.evidence >= thresholds.OVERLAP_EVIDENCE and look.agreement >= thresholds.WIDE_AGREEMENT


def half_area(canvas: Size) -> int:
    """Pixels of the half-area look, which are never fewer than the network was trained on."""
    return max(MIN_WORKING_PIXELS, canvas[0] * canvas[1] // 2)


def warm_up_canvases(sizes: list[Size], canvas: Size) -> list[Size]:
    """The other canvases that recovery may use for upright pictures of these sizes."""
    return [layout(sizes, half_area(canvas))[1], search.GUESS_CANVAS]
