"""Muon and AdamW behind one interface. Neither reads a tensor on the host, so a step can be a CUDA graph.

Muon is ours because torch 2.4 has none, and later releases' takes no convolutions and works on one matrix at a time.
"""

import torch
from torch import Tensor

from coreMatch_ros.tools.training.recipe import Recipe

MAX_NORM = 2.0
WEIGHT_DECAY = 0.04
MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Muon's published coefficients
NEWTON_SCHULZ_STEPS = 5
MIN_MATRIX_SIDE = 16  # anything narrower, such as an output head, takes Adam


def as_matrix(weight: Tensor) -> Tensor:
    """A wide 2D view of a linear or channels-last convolution weight."""
    flat = weight.permute(0, 2, 3, 1).flatten(1) if weight.ndim == 4 else weight
    return flat if flat.shape[0] <= flat.shape[1] else flat.T


def orthogonalised(matrices: Tensor) -> Tensor:
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-9)
    x = x.to(torch.bfloat16 if matrices.is_cuda else torch.float32)
    a, b, c = NEWTON_SCHULZ
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def size_class(matrix: Tensor) -> str:
    """The limits split S's matrices into five groups of similar shape. Checkpoints store momentum by these names."""
    rows, columns = matrix.shape
    if rows <= 64:
        return "small"
    size = "medium" if rows <= 128 else "large"
    return f"{size}_wide" if columns > 800 else size


class Muon:
    """Orthogonalised momentum. Matrices of similar shape share one zero-padded batch, so a step is few kernels."""

    def __init__(self, weights: list[Tensor], device: torch.device) -> None:
        self.rate = torch.zeros((), device=device)
        self._batches: dict[str, list[Tensor]] = {}
        for weight in weights:
            self._batches.setdefault(size_class(as_matrix(weight)), []).append(weight)
        self.momentum, self._scales = {}, {}
        for name, batch in self._batches.items():
            shapes = torch.tensor([as_matrix(weight).shape for weight in batch])
            self.momentum[name] = torch.zeros(len(batch), *shapes.amax(0).tolist(), device=device)
            self._scales[name] = 0.2 * shapes[:, 1, None, None].sqrt().to(device)  # makes steps as large as Adam's

    def step(self) -> None:
        for name, batch in self._batches.items():
            gradients = torch.zeros_like(self.momentum[name])
            for slot, weight in zip(gradients, batch, strict=True):
                assert weight.grad is not None
                gradient = as_matrix(weight.grad)
                slot[: gradient.shape[0], : gradient.shape[1]] = gradient
            momentum = self.momentum[name].lerp_(gradients, 1 - MOMENTUM)
            changes = orthogonalised(gradients.lerp(momentum, MOMENTUM)) * (self._scales[name] * self.rate)
            torch._foreach_mul_(batch, 1 - self.rate * WEIGHT_DECAY)
            for change, weight in zip(changes, batch, strict=True):
                matrix = as_matrix(weight)
                matrix -= change[: matrix.shape[0], : matrix.shape[1]]


class Optimiser:
    """Under `muon`, matrices take Muon, and the rest Adam. Under `adamw`, all take AdamW."""

    def __init__(self, weights: dict[str, Tensor], recipe: Recipe) -> None:
        self._weights, self._peak_rate = list(weights.values()), recipe.rate
        device = self._weights[0].device
        matrices: list[Tensor] = []
        self._adam_weights: list[Tensor] = []
        by_rate: dict[float, list[Tensor]] = {}
        for name, weight in weights.items():
            if recipe.optimiser == "muon" and weight.ndim >= 2 and min(weight.shape[:2]) >= MIN_MATRIX_SIDE:
                matrices.append(weight)
            else:
                self._adam_weights.append(weight)
                by_rate.setdefault(adam_rate(name, recipe), []).append(weight)
        self._muon = Muon(matrices, device)

        # The rates are tensors, so that a captured step sees them change.
        groups = [
            {"params": group, "peak_rate": rate, "lr": torch.zeros((), device=device)}
            for rate, group in by_rate.items()
        ]
        capturable = device.type == "cuda"
        if recipe.optimiser == "muon":
            self._adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.0, capturable=capturable)
        else:
            self._adam = torch.optim.AdamW(groups, capturable=capturable)

    def set_rate(self, share: float) -> None:
        """`share` is of each peak rate."""
        self._muon.rate.fill_(self._peak_rate * share)
        for group in self._adam.param_groups:
            group["lr"].fill_(group["peak_rate"] * share)

    @torch.no_grad()
    def step(self) -> Tensor:
        """Clips the gradients together, and zeroes missing and non-finite ones. Returns whether all were finite."""
        norm = torch.nn.utils.clip_grad_norm_(self._weights, MAX_NORM)
        for weight in self._weights:
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.nan_to_num_(0, 0, 0)
        self._muon.step()
        self._adam.step()
        return norm.isfinite()

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint keeps, once there has been a step. Adam's moments are flat, in the order of the weights."""
        adam = [self._adam.state[weight] for weight in self._adam_weights]
        return {
            **self._muon.momentum,
            "mean": torch.cat([state["exp_avg"].flatten() for state in adam]),
            "square": torch.cat([state["exp_avg_sq"].flatten() for state in adam]),
            "steps": adam[0]["step"],
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, momentum in self._muon.momentum.items():
            momentum.copy_(state[name])
        sizes = [weight.numel() for weight in self._adam_weights]
        means, squares = state["mean"].split(sizes), state["square"].split(sizes)
        for weight, mean, square in zip(self._adam_weights, means, squares, strict=True):
            self._adam.state[weight] = {
                "step": state["steps"].to(weight.device, copy=True),
                "exp_avg": torch.empty_like(weight).copy_(mean.view(weight.shape)),
                "exp_avg_sq": torch.empty_like(weight).copy_(square.view(weight.shape)),
            }


def adam_rate(name: str, recipe: Recipe) -> float:
    if recipe.optimiser == "muon":
        return recipe.rate / 2
    return recipe.encoder_rate if name.startswith("encoder.") else recipe.rate
