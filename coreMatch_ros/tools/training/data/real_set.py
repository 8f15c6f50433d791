"""Reads the real scenes, labels them or loads their cached labels, and splits off the held-out scenes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from torch import Tensor
from tqdm import tqdm

from coreMatch_ros.errors import InputError
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.tools.training.data.batch import Batch
from coreMatch_ros.tools.training.data.image_store import ImageStore
from coreMatch_ros.tools.training.data.real_pairs import compute_sampling_weights, generate_real_batches
from coreMatch_ros.tools.training.labelling.contact_sheet import write_contact_sheet
from coreMatch_ros.tools.training.labelling.labeller import Labeller
from coreMatch_ros.tools.training.labelling.labels import Labels, read_labels, write_labels

REQUIREMENTS = {
    "landmarks": "each directory of --landmarks must hold overlapping photographs of one scene",
    "recordings": "--recording must have textured frames that overlap",
    "webcams": "--webcams must have frames with texture",
}


def load_or_create_labels(
    path: Path, store: ImageStore, network: CoReMatch, input_side: int, timeout_seconds: float, seed: int
) -> Labels:
    """Reads `path` if it exists. Otherwise labels with `network`, and writes `path` and a contact sheet beside it."""
    if path.exists():
        return read_labels(path, store.checksum, store.device)
    labels = Labeller(network, store, input_side, seed).label_pairs(timeout_seconds)
    labelled_types = store.scene_types[labels.pairs[:, 0].cpu().numpy()]
    counts = {str(name): int((labelled_types == name).sum()) for name in np.unique(store.scene_types)}
    for scene_type, count in counts.items():
        if not count:
            raise InputError(f"no pair of {scene_type} could be labelled: {REQUIREMENTS[scene_type]}")
    write_labels(path, labels, store.checksum)
    sheet_path = path.with_name(f"{path.stem}-sheet.jpg")
    write_contact_sheet(sheet_path, store, labels)
    summary = ", ".join(f"{count} of {scene_type}" for scene_type, count in counts.items())
    tqdm.write(f"Labelled directed pairs: {summary}. Wrote {path} and {sheet_path}")
    return labels


class RealSet:
    """Of each scene type, `held_out_ratio` of the labelled scenes are held out, rounded to whole scenes."""

    def __init__(self, store: ImageStore, labels: Labels, held_out_ratio: float) -> None:
        self._store, self._labels = store, labels
        sources = labels.pairs[:, 0].cpu().numpy()
        scenes, scene_types = store.scene_indices[sources], store.scene_types[sources]
        weights, rng = compute_sampling_weights(store, labels), np.random.default_rng(0)
        self.training_weights: dict[str, np.ndarray] = {}  # (P,) by scene type
        self.held_out_weights: dict[str, np.ndarray] = {}
        self.held_out_scenes: set[int] = set()
        for scene_type in map(str, np.unique(scene_types)):
            candidates = np.unique(scenes[scene_types == scene_type])
            held_out = rng.permutation(candidates)[: min(round(held_out_ratio * len(candidates)), len(candidates) - 1)]
            self.held_out_scenes.update(held_out.tolist())
            is_held_out = np.isin(scenes, held_out)
            self.training_weights[scene_type] = weights * ((scene_types == scene_type) & ~is_held_out)
            if len(held_out):
                self.held_out_weights[scene_type] = weights * is_held_out

    def generate_batches(
        self, weights: np.ndarray, pair_count: int, width: int, height: int
    ) -> Iterator[tuple[Batch, Tensor]]:
        return generate_real_batches(self._store, self._labels, weights, pair_count, width, height)
