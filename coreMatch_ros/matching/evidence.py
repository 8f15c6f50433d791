"""Evidence that two pictures show one scene. None of it rests on the network's confidence.

A cell counts if the two directions agree on it, and by how much it looks like the place that it is taken to.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coreMatch_ros.matching import thresholds
from coreMatch_ros.matching.coarse_flow import CoarseFlow
from coreMatch_ros.matching.overlays import Overlays
from coreMatch_ros.matching.result import Candidates


@dataclass(frozen=True)
class Direction:
    """One direction of a look, as the other one bears it out."""

    field: CoarseFlow
    agreed: np.ndarray  # (N,) cells of the scene that the other direction leads back to their start

    @classmethod
    def of(cls, field: CoarseFlow, back: CoarseFlow, on_overlay: np.ndarray) -> "Direction":
        returns = np.linalg.norm(back.moved(field.targets) - field.centres, axis=1) < thresholds.CELL_AGREEMENT_PX
        return cls(field, field.lands & returns & ~on_overlay)

    @cached_property
    def useful(self) -> np.ndarray:
        """(N,) the agreed cells in which there is something to see. Plain ones serve only in a plain scene."""
        is_plain = self.field.textured.sum() < thresholds.PLAIN_SCENE * self.field.source.usable_cells.sum()
        return self.agreed if is_plain else self.agreed & self.field.textured

    @property
    def agreement(self) -> float:
        textured = self.field.textured
        return float((self.agreed & textured).sum() / max(1, textured.sum()))

    @cached_property
    def evidence(self) -> float:
        """The agreed cells' likeness, over what chance would add up to. Unrelated pictures give under 1."""
        likeness = self.field.correlation[self.agreed]
        return float(likeness.sum() / np.sqrt(len(likeness) + thresholds.FEW_CELLS))


@dataclass(frozen=True)
class Look:
    """A pass in both directions."""

    forward: Direction
    backward: Direction

    @classmethod
    def of(cls, forward: CoarseFlow, backward: CoarseFlow, overlays: Overlays) -> "Look":
        return cls(
            Direction.of(forward, backward, overlays.cover(forward.cells)),
            Direction.of(backward, forward, overlays.cover(backward.cells.swapped())),
        )

    @property
    def evidence(self) -> float:
        return max(self.forward.evidence, self.backward.evidence)

    @property
    def agreement(self) -> float:
        """The share of the textured cells that are agreed on, in the direction where it is smaller."""
        return min(self.forward.agreement, self.backward.agreement)

    @property
    def appearance_changed(self) -> bool:
        """Whether the directions agree on much that hardly looks alike, as by day and night, or in two bands."""
        if self.agreement < thresholds.SOME_AGREEMENT or self.evidence < thresholds.SIGN_OF_OVERLAP:
            return False
        best = max(self.forward, self.backward, key=lambda direction: direction.evidence)
        return bool(best.field.correlation[best.agreed].mean() < thresholds.UNALIKE)

    @property
    def rough(self) -> Candidates:
        """The useful cells of both directions, from image 0 to image 1."""
        forward, backward = (direction.field.cells[direction.useful] for direction in (self.forward, self.backward))
        return Candidates.joined([forward, backward.swapped()])


def filter_by_correlation(matches: Candidates, field: CoarseFlow) -> Candidates:
    """Without those of a pass's matches whose two ends look far less alike than its good ones do.

    The network carries a surface on across clouds, leaves and people that only one picture shows. Likeness says nothing
    of a plain cell, or by the global match alone.
    """
    textured = field.textured[field.cells_under(matches.points0)]
    judged = textured & (matches.confidence > thresholds.GEOMETRY_CONFIDENCE)
    if not judged.any() or field.on_device.iterations == 0:
        return matches
    likeness = field.at(field.correlation, matches.points0)
    good = np.sort(likeness[judged])[round(thresholds.GOOD_LIKENESS * (judged.sum() - 1))]
    return matches[~textured | (likeness >= thresholds.OF_GOOD_LIKENESS * good)] if good > 0 else matches


def compute_coverage(field: CoarseFlow) -> float:
    """The ratio of the textured cells that correlate. It is zero where static overlays could account for them."""
    is_correlated = field.lands & (field.correlation > thresholds.ALIKE)
    if is_correlated.sum() < thresholds.MORE_THAN_OVERLAYS * field.source.usable_cells.sum():
        return 0.0
    return float((is_correlated & field.textured).sum() / max(1, field.textured.sum()))


def one_way_evidence(field: CoarseFlow, overlays: Overlays) -> tuple[float, float]:
    """For one direction alone: its coverage, which is the share of the textured cells that are alike, and evidence."""
    on_scene, alike = field.lands, field.correlation > thresholds.ALIKE
    usable, textured = field.source.usable_cells.sum(), field.textured
    if (on_scene & alike).sum() < thresholds.MORE_THAN_OVERLAYS * usable:
        on_scene = on_scene & ~overlays.cover(field.cells)
    if (on_scene & alike).sum() < thresholds.MIN_ALIKE * usable:
        return 0.0, 0.0
    return (on_scene & alike & textured).sum() / max(1, textured.sum()), Direction(field, on_scene).evidence
