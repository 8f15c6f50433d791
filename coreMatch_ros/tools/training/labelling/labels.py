"""The labels of an image store, and the versioned file that caches them."""

from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from coreMatch_ros.errors import InputError

FORMAT_VERSION = 1
LABEL_SCALE = 16  # target coordinates are stored as int16, in units of 1/16 pixel


class Labels(NamedTuple):
    """P directed pairs. A label map has one cell for each LABEL_STRIDE pixels of the pair's first image."""

    pairs: Tensor  # (P, 2) int64 image indices
    targets: Tensor  # (P, 2, h, w) int16 x and y in the second image, times LABEL_SCALE
    valid: Tensor  # (P, 1, h, w) bool
    coverage: Tensor  # (P,) the ratio of valid cells to cells that are neither padding nor sky
    is_prealigned: Tensor  # (P,) bool: matched after an affine warp, and so harder than a direct match

    def select(self, indices: Tensor) -> "Labels":
        return Labels(*(tensor[indices] for tensor in self))

    @classmethod
    def concatenate(cls, parts: list["Labels"]) -> "Labels":
        return cls(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))


def quantise_targets(targets: Tensor) -> Tensor:
    return (targets * LABEL_SCALE).clamp(-32000, 32000).round().short()


def write_labels(path: Path, labels: Labels, image_checksum: str) -> None:
    """The file is replaced atomically."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in labels._asdict().items()}
    partial_path = path.with_name(path.name + ".partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, partial_path, {"label_format_version": str(FORMAT_VERSION), "image_checksum": image_checksum})
    partial_path.replace(path)


def read_labels(path: Path, image_checksum: str, device: torch.device) -> Labels:
    """Raises InputError unless the file has FORMAT_VERSION and was made from the images with `image_checksum`."""
    advice = "delete it to label again, or pass another --labels path"
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if (version := metadata.get("label_format_version")) != str(FORMAT_VERSION):
                raise InputError(f"{path} has label format {version}, expected {FORMAT_VERSION}: {advice}")
            if metadata.get("image_checksum") != image_checksum:
                raise InputError(f"{path} was made from other --landmarks, --recording or --webcams images: {advice}")
            return Labels(*(file.get_tensor(name).to(device) for name in Labels._fields))
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read the labels {path} ({error}): {advice}") from error
