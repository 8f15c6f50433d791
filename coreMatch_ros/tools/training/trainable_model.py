"""The network that a run trains: which of its tensors learn, and what goes into its weight file."""

import shutil
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from coreMatch_ros.errors import InputError
from coreMatch_ros.network.dino import DinoFeatures, load_backbone
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.network.weights import (
    ADAPTER,
    digest,
    head_tensors,
    load_network,
    low_rank_targets,
    shipped_path,
    write_weights,
)
from coreMatch_ros.tools.training.attention_ablation import with_per_layer_aggregation
from coreMatch_ros.tools.training.joint_adapters import JointAdapters
from coreMatch_ros.tools.training.recipe import Recipe

FINE_PARTS = ("refiner.", "encoder.fine.", "encoder.context.")
FINE_TUNING_NORM_MOMENTUM = 0.02  # at torch's 0.1, a few atypical batches replace the trained statistics
BACKBONE = "encoder.semantic.backbone."


class LowRank(nn.Module):
    """Adds up @ down to a weight. `up` starts at zero."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        inputs = weight[0].numel()
        self.up, self.down = (
            nn.Parameter(torch.zeros(len(weight), rank)),
            nn.Parameter(torch.randn(rank, inputs) / inputs**0.5),
        )

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.up @ self.down).view(weight.shape)


class TrainableModel:
    """S learns whole. M and L keep the S in `start` frozen, with the package's head, and learn an adapter and
    low-rank changes. With `joint_backbones` (see `JointAdapters`), S learns together with those variants' adapters.
    """

    def __init__(
        self, variant: str, recipe: Recipe, start: str, backbone: str, joint_backbones: dict[str, str] | None = None
    ) -> None:
        if recipe.from_scratch and (variant != "S" or start):
            raise InputError("a recipe with from_scratch trains only S, and takes no --weights")
        self.variant, self._recipe = variant, recipe
        self._base = Path(start).expanduser() if start else shipped_path("S")
        self.network = untrained(recipe) if recipe.from_scratch else load_network("S", start)
        for module in self.network.modules():
            if isinstance(module, nn.BatchNorm2d) and not recipe.from_scratch:
                module.momentum = FINE_TUNING_NORM_MOMENTUM
        self._changes: dict[str, LowRank] = {}
        self._semantic = None if variant == "S" else DinoFeatures(load_backbone(variant, backbone))
        self.joint_adapters = JointAdapters(joint_backbones) if joint_backbones else None

    def begin(self, device: torch.device) -> None:
        """Call after any copy of the starting network has been taken, which then runs no backbone."""
        self.network.encoder.semantic = self._semantic
        self.network.to(memory_format=torch.channels_last)
        if self.variant != "S":
            for name in low_rank_targets(self.network.state_dict()):
                layer = self.network.get_submodule(name.removesuffix(".weight"))
                self._changes[name] = LowRank(layer.get_parameter("weight"), self._recipe.rank)
                parametrize.register_parametrization(layer, "weight", self._changes[name])
        self.network.to(device)
        if self.joint_adapters is not None:
            self.joint_adapters.to(device)

    def unfreeze(self, parts: str) -> dict[str, Tensor]:
        """The tensors that learn in a phase. Batch norm keeps its statistics wherever its weights are frozen."""
        learning: dict[str, Tensor] = {}
        for name, weight in self.network.named_parameters():
            if self.variant != "S":
                learns = name in ADAPTER or name.endswith((".0.up", ".0.down"))
            else:
                learns = parts == "all" or name.startswith(FINE_PARTS) == (parts == "fine")
            if weight.requires_grad_(learns).requires_grad:
                learning[name] = weight
        for name, module in self.network.named_modules():
            frozen_norm = isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad
            module.training = not (frozen_norm or f"{name}.".startswith(BACKBONE))
        if self.joint_adapters is not None:
            learning |= self.joint_adapters.set_trainable(parts != "fine")
        return learning

    def state(self) -> dict[str, Tensor]:
        """Everything but the backbone, sharing memory with the network."""
        state = {name: x for name, x in self.network.state_dict().items() if not name.startswith(BACKBONE)}
        return state if self.joint_adapters is None else state | self.joint_adapters.get_state()

    def write(self, folder: Path) -> Path:
        path, state = folder / shipped_path(self.variant).name, self.state()
        if self.variant == "S":
            write_weights(path, self.network.state_dict(), "S")
            if self.joint_adapters is not None:
                self.joint_adapters.write(path)
            return path
        tensors = {name: state[name] for name in ADAPTER}
        for name, change in self._changes.items():
            tensors |= {f"{name}.up": change.up, f"{name}.down": change.down}
        tensors |= head_tensors(shipped_path(self.variant), self.variant)
        write_weights(path, tensors, self.variant, **keep_base_beside(self._base, folder))
        return path


def keep_base_beside(base: Path, folder: Path) -> dict[str, str]:
    """Copies the S of an M or L file, which then loads whatever S the package has. Returns the file's metadata."""
    beside = folder / shipped_path("S").name
    if not beside.exists():
        shutil.copyfile(base, beside.with_suffix(".partial"))
        beside.with_suffix(".partial").replace(beside)
    return {"base_sha256": digest(base)}


def untrained(recipe: Recipe) -> CoReMatch:
    network = CoReMatch() if recipe.attention == "dat" else with_per_layer_aggregation(CoReMatch())
    for head in (network.update.head[-1], network.refiner.head):
        head.get_parameter("weight").data *= 0.1  # so that the first steps leave a good field alone
    return network
