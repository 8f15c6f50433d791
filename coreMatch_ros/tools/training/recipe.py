"""A training run's settings."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from coreMatch_ros.config.settings import Settings, refuse_unknown, setting
from coreMatch_ros.config.yaml_files import read_yaml
from coreMatch_ros.errors import InputError

RECIPES = Path(__file__).parent / "recipes"


class Shape(Settings):
    width: int = setting(320, "Of the images.", 64, 2048, multiple_of=32)
    height: int = setting(256, "Of the images.", 64, 2048, multiple_of=32)
    batch: int = setting(48, "Pairs in a step, over all processes.", 1, 4096)
    iterations: int = setting(2, "Update steps.", 1, 8)


class Interleave(Shape):
    share: float = setting(0.25, "Of the phase's steps.", 0, 1)


class Phase(Shape):
    share: float = setting(1.0, "Its weight in the run's length.", 1e-6, 1e6)
    parts: Literal["all", "coarse", "fine"] = setting("all", "What learns; the rest is frozen.")
    interleave: Interleave | None = setting(None, "A second shape, which replaces the phase's own in some steps.")

    def get_step_phase(self, step: int) -> "Phase":
        """This phase with the shape of `step`. The interleaved steps are evenly spaced."""
        other = self.interleave
        is_interleaved = other is not None and int((step + 1) * other.share) > int(step * other.share)
        shape = other if other is not None and is_interleaved else self
        return Phase(parts=self.parts, **shape.only(Shape))


class Recipe(Settings):
    from_scratch: bool = setting(False, "Start from random weights, and not from trained ones.")
    attention: Literal["dat", "aggregated"] = setting(
        "dat", "aggregated is the paper's ablation, trained from scratch."
    )
    phases: list[Phase] = Field([Phase()], min_length=1)

    optimiser: Literal["muon", "adamw"] = setting("muon", "muon uses Adam for what is not a matrix.")
    rate: float = setting(2.5e-3, "Peak learning rate.", 0, 1)
    encoder_rate: float = setting(1e-4, "The encoder's, under adamw.", 0, 1)
    warm_up_steps: int = setting(200, "Steps over which the rate rises.", 1, 10**6)
    decay_share: float = setting(0.7, "Share of the run, at its end, over which the rate falls to zero.", 0, 1)
    rank: int = setting(16, "Of the changes that M and L make to S's matcher.", 1, 256)

    units: Literal["pixels", "normalised"] = setting("pixels", "Of the regression losses. normalised spans -1 to 1.")
    coarse_c: float = setting(0.25, "Width of the Charbonnier loss's quadratic part, for the field.", 1e-6, 10)
    fine_c: float = setting(0.1, "The same for the refiner.", 1e-6, 10)
    coarse_weight: float = setting(1.5, "Of the field's regression.", 0, 100)
    fine_weight: float = setting(2.0, "Of the refiner's regression.", 0, 100)
    confidence_weight: float = setting(1.0, "Of the cross-entropy on confidence.", 0, 100)
    global_weight: float = setting(1.0, "Of the global match's cross-entropy.", 0, 100)
    sigma_weight: float = setting(0.1, "Of the expected error's likelihood.", 0, 100)
    confident_px: float = setting(2.5, "A field this far off should have a confidence of one half.", 0.1, 100)
    prior_share: float = setting(0.08, "Of the pairs start from a motion prior, as the tracker's passes do.", 0, 1)

    extremes: float = setting(0.15, "Share of scenes with any roll, with a large zoom, and with padding.", 0, 0.5)
    # These five are off unless a recipe names them, so that a stored recipe goes on training as it did.
    pattern_share: float = setting(0.0, "Of the pairs have a sensor's fixed noise, stripes and hot pixels.", 0, 1)
    ghost_share: float = setting(0.0, "Of the pairs have a thermal camera's ghost of another scene.", 0, 1)
    dots_share: float = setting(0.0, "Of the pairs have a projector's dots.", 0, 1)
    overlay_share: float = setting(0.0, "Of the pairs have a caption or a black border.", 0, 1)
    mirrored_share: float = setting(0.0, "Of the pairs have one image mirrored, and no match.", 0, 1)

    scene_weight: float = setting(1.0, "How often a pair is a ray-traced scene, if there are photographs.", 0, 100)
    recording_weight: float = setting(0.3, "The same for recordings.", 0, 100)
    webcam_weight: float = setting(0.15, "The same for webcams.", 0, 100)
    landmark_weight: float = setting(0.15, "The same for landmarks.", 0, 100)
    megadepth_weight: float = setting(1.0, "The same for MegaDepth.", 0, 100)

    held_out_share: float = setting(0.05, "Of the real scenes of each type are used only for validation.", 0, 0.5)
    held_out_pairs: int = setting(48, "Validation pairs of each source. 0 turns validation off.", 0, 4096)

    def phase_at(self, progress: float) -> int:
        position, end = progress * sum(phase.share for phase in self.phases), 0.0
        for index, phase in enumerate(self.phases):
            end += phase.share
            if position < end:
                return index
        return len(self.phases) - 1

    def rate_share(self, step: int, progress: float) -> float:
        return min(1, (step + 1) / self.warm_up_steps) * min(1, (1.003 - progress) / max(self.decay_share, 1e-6))


def read_recipe(name: str) -> Recipe:
    """From a file, or one of the package's by name."""
    ready = {path.stem: path for path in RECIPES.glob("*.yaml")}
    if name not in ready and not Path(name).is_file():
        raise InputError(f"the recipe {name} is neither a file nor one of {', '.join(sorted(ready))}")
    content: dict[str, Any] = read_yaml(ready.get(name, name))
    phases = content.get("phases")
    if isinstance(phases, list):
        for phase in phases:
            if isinstance(phase, dict):
                refuse_unknown(phase, Phase.model_fields)
                if isinstance(phase.get("interleave"), dict):
                    refuse_unknown(phase["interleave"], Interleave.model_fields)
    recipe = Recipe.parse(content)
    if recipe.attention != "dat" and not recipe.from_scratch:
        raise InputError("attention: aggregated has no trained weights to start from, so it needs from_scratch: true")
    return recipe
