"""From folders of photographs to the weight file of M or L."""

from pathlib import Path

import torch

from coreMatch_ros.errors import InputError
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.network.dino import load_backbone
from coreMatch_ros.network.semantic import Head
from coreMatch_ros.network.weights import HEAD, shipped_path, write_weights
from coreMatch_ros.tools.training.data.source_sampler import Sources
from coreMatch_ros.tools.training.head.fit import fit_head
from coreMatch_ros.tools.training.head.links import find_links
from coreMatch_ros.tools.training.head.shots import choose_subjects
from coreMatch_ros.tools.training.head.tokens import cached_tokens, tokens_name
from coreMatch_ros.tools.training.trainable_model import keep_base_beside

# A link need only be right to a patch, so the matcher that labels landmarks is a quick one.
LABELLING = {"max_pixels": 448 * 320, "max_passes": 3, "max_matches": 1024, "top_k_ratio": 0.5}


def train_heads(
    folder: Path,
    backbones: dict[str, str],
    sources: Sources,
    base: str,
    device: torch.device,
    shots: int,
    steps: int,
    seed: int,
) -> list[Path]:
    """Writes a file for each variant in `backbones`, which names its backbone's folder or is empty for the hub.

    `base` is the S that they run with and that labels the landmarks, or empty for the package's.
    """
    paths = {variant: folder / shipped_path(variant).name for variant in backbones}
    missing = {variant: name for variant, name in backbones.items() if not paths[variant].exists()}
    if not missing:
        raise InputError(f"{folder} already holds {', '.join(x.name for x in paths.values())}: choose another folder")
    subjects = choose_subjects(sources, shots, seed)
    links = find_links(subjects, Matcher(weights=base, device=str(device), **LABELLING), seed)
    if not links:
        raise InputError("a head has nothing to learn from: give --photos, --webcams, or --landmarks that overlap")
    folder.mkdir(parents=True, exist_ok=True)

    for variant, backbone_folder in missing.items():
        backbone = load_backbone(variant, backbone_folder)
        cache = folder / tokens_name(variant, subjects)
        tokens = cached_tokens(cache, subjects, backbone, device)
        torch.manual_seed(seed)
        head = Head(backbone.config.hidden_size).to(device)
        fit_head(head, tokens, links, steps, seed)
        metadata = keep_base_beside(Path(base).expanduser(), folder) if base else {}
        write_weights(paths[variant], head.state_dict(prefix=HEAD), variant, **metadata)
        cache.unlink()  # gigabytes, which served only to resume
    return [paths[variant] for variant in missing]
