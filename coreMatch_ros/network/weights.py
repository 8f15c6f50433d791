"""Weight files: safetensors whose metadata names the format version and the variant. Loading is strict.

A file for M or L holds a head (semantic.py), an adapter (dino.py), or both. An adapter is either linear, with low-rank
changes to S, or multi-layer and trained jointly with S.
"""

import hashlib
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from coreMatch_ros.errors import SetupError
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.imaging.synthetic import synthetic_pair
from coreMatch_ros.network.dino import DinoFeatures, MultiLayerAdapter, load_backbone
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.network.semantic import Describer

FORMAT_VERSION = 2  # 1 has no checksum, and no head
ADAPTER = ("encoder.semantic.adapter.weight", "encoder.semantic.adapter.bias")
MULTI_LAYER_ADAPTER = "encoder.semantic.projection."
HEAD = "head."
SHIPPED = Path(__file__).parent.parent / "weights"
MAX_BUILT_IN_ERROR_PX = 2.0  # sound weights give about 0.1


def shipped_path(variant: str) -> Path:
    return SHIPPED / f"corematch-{variant.lower()}.safetensors"


def weights_path(variant: str, weights: str) -> Path:
    return Path(weights).expanduser() if weights else shipped_path(variant)


def read_weights(path: Path, variant: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and metadata of a file that holds `variant`."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (OSError, SafetensorError) as error:
        raise SetupError(f"cannot read the weights {path}: {error}") from error
    if (version := metadata.get("format_version")) not in ("1", str(FORMAT_VERSION)):
        raise SetupError(f"{path} has weight format {version}, and this release reads 1 to {FORMAT_VERSION}")
    if metadata.get("variant") != variant:
        raise SetupError(f"{path} holds variant {metadata.get('variant')}, not {variant}")
    if version != "1" and metadata.get("checksum") != checksum(tensors):
        raise SetupError(f"{path} is damaged: its tensors do not fit its checksum. Copy or download it again")
    if broken := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise SetupError(f"{path} has values that are not finite, in {broken[0]}")
    return tensors, metadata


def write_weights(path: Path, tensors: dict[str, Tensor], variant: str, **metadata: str) -> None:
    """Stores matrices in half precision. The file appears whole or not at all."""
    stored = {name: (x.half() if x.ndim > 1 else x).detach().cpu().contiguous() for name, x in tensors.items()}
    metadata |= {"format_version": str(FORMAT_VERSION), "variant": variant, "checksum": checksum(stored)}
    partial = path.with_name(path.name + ".partial")
    partial.write_bytes(save(stored, metadata))
    partial.replace(path)


def checksum(tensors: dict[str, Tensor]) -> str:
    total = hashlib.sha256()
    for name in sorted(tensors):
        total.update(name.encode() + tensors[name].reshape(-1).view(torch.uint8).numpy().tobytes())
    return total.hexdigest()


def digest(path: Path) -> str:
    """What other files know an S by: its hash, or that of the file in format 1 whose tensors it holds."""
    return read_weights(path, "S")[1].get("format_1_sha256") or hashlib.sha256(path.read_bytes()).hexdigest()


def load_network(variant: str = "S", weights: str = "", backbone: str = "") -> CoReMatch:
    """What engines run of a variant, from the file `weights` or else from the package."""
    path = weights_path(variant, weights)
    tensors, metadata = read_weights(path, variant)
    changes = {name: x for name, x in tensors.items() if not name.startswith(HEAD)}
    is_head_only = bool(tensors) and not changes
    network = CoReMatch() if variant == "S" else load_network("S", str(find_base(path, metadata, is_head_only)))
    if variant != "S" and is_head_only:
        return network
    try:
        if variant == "S":
            network.load_state_dict(tensors)
        elif any(name.startswith(MULTI_LAYER_ADAPTER) for name in changes):
            network.encoder.semantic = adapter = MultiLayerAdapter(load_backbone(variant, backbone), variant)
            adapter.projection.load_state_dict({x.removeprefix(MULTI_LAYER_ADAPTER): changes[x] for x in changes})
        else:
            network.encoder.semantic = DinoFeatures(load_backbone(variant, backbone))
            network.load_state_dict(adapted(network.state_dict(), changes))
    except (RuntimeError, KeyError) as error:
        raise SetupError(f"{path} does not fit variant {variant}: {error}") from error
    if "checksum" not in metadata and not built_in_error(network.eval()) < MAX_BUILT_IN_ERROR_PX:
        raise SetupError(f"{path} is damaged or untrained: it cannot match the built-in pair")
    return network.eval()


def load_describer(variant: str, weights: str = "", backbone: str = "") -> Describer | None:
    """The backbone and head of M or L, if the file has a head."""
    if variant == "S":
        return None
    path = weights_path(variant, weights)
    if not (head := head_tensors(path, variant)):
        return None
    describer = Describer(load_backbone(variant, backbone))
    try:
        describer.head.load_state_dict({name.removeprefix(HEAD): x for name, x in head.items()})
    except RuntimeError as error:
        raise SetupError(f"{path} does not fit variant {variant}: {error}") from error
    return describer.eval()


def head_tensors(path: Path, variant: str) -> dict[str, Tensor]:
    return {name: x for name, x in read_weights(path, variant)[0].items() if name.startswith(HEAD)}


@torch.no_grad()
def built_in_error(network: CoReMatch) -> float:
    """The median error in pixels on a pair whose geometry is known."""
    *images, homography = synthetic_pair((320, 256), 0)
    rows = network(torch.from_numpy(np.stack(images))[:, None] / 255, count=64).numpy()
    return float(np.median(np.linalg.norm(transform(homography, rows[:, :2]) - rows[:, 2:4], axis=1)))


def find_base(path: Path, metadata: dict[str, str], is_head_only: bool) -> Path:
    """The S of an M or L file. A head suits any S, so it gets the package's if the one that it names is absent."""
    if "base_sha256" not in metadata:
        return shipped_path("S")
    for base in (path.with_name(shipped_path("S").name), shipped_path("S")):
        if base.is_file() and digest(base) == metadata["base_sha256"]:
            return base
    if is_head_only:
        return shipped_path("S")
    raise SetupError(f"{path} was trained on another S: put that one beside it as {shipped_path('S').name}")


def adapted(base: dict[str, Tensor], changes: dict[str, Tensor]) -> dict[str, Tensor]:
    """S's tensors with the adapter of an M or L file, and with its low-rank changes merged in."""
    result, changes = dict(base), dict(changes)
    for name in ADAPTER:
        result[name] = changes.pop(name)
    for name in low_rank_targets(base):
        result[name] = base[name] + (changes.pop(f"{name}.up").float() @ changes.pop(f"{name}.down").float()).view_as(
            base[name]
        )
    if changes:
        raise KeyError(f"unexpected tensor {next(iter(changes))}")
    return result


def low_rank_targets(tensors: dict[str, Tensor]) -> list[str]:
    return [name for name, x in tensors.items() if name.startswith(("matcher.", "update.")) and x.ndim > 1]
