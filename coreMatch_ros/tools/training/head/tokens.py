"""The backbone's tokens for every shot, in a file. Computing them is most of a fit's time, so it can be resumed."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from coreMatch_ros.network.semantic import LAYER_DEPTHS, PATCHES, fastest_dtype, late_tokens
from coreMatch_ros.tools.training.head.shots import Subject, rendered

SHOTS_AT_ONCE = 4


def tokens_name(variant: str, subjects: list[Subject]) -> str:
    """It differs with the shots, so that a run on other data never resumes this one's."""
    total = hashlib.sha256()
    for subject in subjects:
        for shot in subject.shots:
            total.update(shot.to_shot.tobytes() + subject.pictures[shot.picture].grey[::8, ::8].tobytes())
    return f"tokens-{variant.lower()}-{total.hexdigest()[:12]}.float16"


@torch.no_grad()
def cached_tokens(path: Path, subjects: list[Subject], backbone: Any, device: torch.device) -> np.ndarray:
    """(shots, PATCHES, PATCHES, layers * width) float16, mapped from `path`. Shots come subject by subject."""
    shots = [(subject, shot) for subject in subjects for shot in subject.shots]
    shape = PATCHES, PATCHES, len(LAYER_DEPTHS) * backbone.config.hidden_size
    shot_bytes = 2 * int(np.prod(shape))
    backbone = backbone.to(device, fastest_dtype(device))
    with path.open("ab") as file:
        done = file.tell() // shot_bytes
        file.truncate(done * shot_bytes)  # a kill may have cut the last one short
        for start in tqdm(range(done, len(shots), SHOTS_AT_ONCE), "tokens", leave=False, disable=None):
            torch.manual_seed(start)
            images = torch.cat([rendered(*shot) for shot in shots[start : start + SHOTS_AT_ONCE]])
            file.write(late_tokens(backbone, images.to(device)).half().cpu().numpy().tobytes())
    return np.memmap(path, np.float16, "r", shape=(len(shots), *shape))
