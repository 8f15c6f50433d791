"""Everything that a run needs to go on, in one safetensors file that a kill at any moment leaves whole."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from coreMatch_ros.errors import InputError

FORMAT_VERSION = 2
# Format 1 differs only in the names of Muon's size classes.
FORMAT_1_NAMES = {
    "optimiser.False-False-False": "optimiser.small",
    "optimiser.True-False-False": "optimiser.medium",
    "optimiser.True-False-True": "optimiser.medium_wide",
    "optimiser.True-True-False": "optimiser.large",
    "optimiser.True-True-True": "optimiser.large_wide",
}
NAME = "checkpoint.safetensors"


@dataclass
class TrainingProgress:
    step: int = 0
    seconds: float = 0.0  # spent training, over all the times that the run was started
    parts: str = ""  # that the optimiser's state belongs to
    non_finite_steps: int = 0  # whose gradients were zeroed
    initial_loss: float | None = None  # on the held-out pairs, before the first step
    best_loss: float | None = None
    best_step: int = 0


def part_of(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def write_checkpoint(
    folder: Path, tensors: dict[str, Tensor], position: TrainingProgress, identity: dict[str, Any]
) -> None:
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "position": json.dumps(asdict(position)),
        "identity": json.dumps(identity),
    }
    with (folder / f"{NAME}.partial").open("wb") as file:
        file.write(save({name: x.detach().cpu().contiguous() for name, x in tensors.items()}, metadata))
        file.flush()
        os.fsync(file.fileno())
    (folder / f"{NAME}.partial").replace(folder / NAME)


def read_identity(folder: Path) -> dict[str, Any]:
    """The `identity` that the checkpoint was written with."""
    try:
        with safe_open(folder / NAME, "pt") as file:
            return json.loads((file.metadata() or {})["identity"])
    except (SafetensorError, KeyError) as error:
        raise InputError(f"cannot read {folder / NAME}: {error}") from error


def read_checkpoint(folder: Path, identity: dict[str, Any]) -> tuple[dict[str, Tensor], TrainingProgress]:
    """Empty for a new run. `identity` holds the values that must not have changed since the run began."""
    if not (folder / NAME).exists():
        return {}, TrainingProgress()
    try:
        with safe_open(folder / NAME, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except SafetensorError as error:
        raise InputError(f"cannot read {folder / NAME}: {error}") from error
    version = metadata.get("format_version")
    if version == "1":
        tensors = {FORMAT_1_NAMES.get(name, name): tensor for name, tensor in tensors.items()}
    elif version != str(FORMAT_VERSION):
        raise InputError(f"{folder / NAME} has format {version}, and this release reads 1 to {FORMAT_VERSION}")
    stored_identity = json.loads(metadata["identity"])
    for key, value in identity.items():
        if (began_with := stored_identity.get(key)) != value:
            raise InputError(
                f"the run in {folder} began with {key} = {began_with}: keep that, or choose another folder"
            )
    return tensors, TrainingProgress(**json.loads(metadata["position"]))
