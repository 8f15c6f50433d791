"""One training step, taken by one process or by several together."""

import os
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from coreMatch_ros.engines.choice import find_device
from coreMatch_ros.tools.training.data.batch import Batch
from coreMatch_ros.tools.training.losses import METRICS, objective
from coreMatch_ros.tools.training.optimisers import Optimiser
from coreMatch_ros.tools.training.recipe import Phase, Recipe
from coreMatch_ros.tools.training.trainable_model import TrainableModel

STEPS_BEFORE_CAPTURE = 3
COLLECTIVE_TIMEOUT = timedelta(days=1)  # the other processes wait while the main one labels


class ProcessGroup:
    """The processes that torchrun starts, or a single one."""

    def __init__(self, device: str) -> None:
        self.rank, self.size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.device = find_device(device)
        if self.device.type == "cuda":
            self.device = find_device(f"cuda:{os.environ['LOCAL_RANK']}") if self.size > 1 else self.device
            torch.cuda.set_device(self.device)
            torch.backends.cuda.matmul.allow_tf32 = True
        if self.size > 1:
            distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo", timeout=COLLECTIVE_TIMEOUT)

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def broadcast(self, *values: float) -> list[float]:
        """The main process's values, so that all change phase and stop on the same step whatever their clocks say."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        distributed.broadcast(tensor, 0)
        return tensor.tolist()

    def wrap_ddp(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the processes. Each keeps its own batch-norm statistics."""
        if self.size == 1:
            return module
        return DistributedDataParallel(module, broadcast_buffers=False, find_unused_parameters=True)

    def close(self) -> None:
        if self.size > 1:
            distributed.destroy_process_group()


class LossModule(nn.Module):
    """The loss as a module, because DistributedDataParallel averages only the gradients of what `forward` used."""

    def __init__(self, model: TrainableModel, recipe: Recipe, compiled: bool) -> None:
        super().__init__()
        self.network, self.joint_adapters, self._recipe = model.network, model.joint_adapters, recipe
        self._objective = torch.compile(objective, dynamic=False) if compiled else objective

    def forward(self, batch: Batch, prior_share: Tensor, phase: Phase) -> tuple[Tensor, Tensor]:
        adapter_features = None if self.joint_adapters is None else self.joint_adapters(batch)
        return self._objective(self.network, batch, prior_share, self._recipe, phase, adapter_features)


@dataclass
class CaptureState:
    """The input buffers of one shape, and its CUDA graph once that is captured."""

    batch: Batch
    step_count: int = 0
    graph: torch.cuda.CUDAGraph | None = None


class TrainStep:
    """Takes the steps of one optimiser. On a single GPU, the step of each shape becomes a CUDA graph."""

    def __init__(
        self, model: TrainableModel, optimiser: Optimiser, recipe: Recipe, group: ProcessGroup, compiled: bool
    ) -> None:
        self.optimiser, self._device = optimiser, group.device
        self._loss = group.wrap_ddp(LossModule(model, recipe, compiled))
        self._prior_share = torch.zeros((), device=group.device)
        self._totals = torch.zeros(len(METRICS), device=group.device)
        self._finite_count = torch.zeros((), device=group.device)
        self._step_count = 0
        self._states: dict[Phase, CaptureState] = {}
        self._stream = torch.cuda.Stream() if group.device.type == "cuda" and group.size == 1 else None

    def __call__(self, batch: Batch, phase: Phase, rate_share: float, prior_share: float) -> None:
        self.optimiser.set_rate(rate_share)
        self._prior_share.fill_(prior_share)
        self._step_count += 1
        if self._stream is None:
            self._take_step(batch, phase)
            return
        if phase not in self._states:
            self._states[phase] = CaptureState(Batch(*map(torch.empty_like, batch)))
        state = self._states[phase]
        for buffer, values in zip(state.batch, batch, strict=True):
            buffer.copy_(values)
        state.step_count += 1
        if state.step_count <= STEPS_BEFORE_CAPTURE:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._take_step(state.batch, phase)
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if state.graph is None:
            state.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(state.graph, stream=self._stream, capture_error_mode="thread_local"):
                self._take_step(state.batch, phase)
        state.graph.replay()

    def _take_step(self, batch: Batch, phase: Phase) -> None:
        self._loss.zero_grad()
        device = self._device.type
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda", cache_enabled=False):
            loss, metrics = self._loss(batch, self._prior_share, phase)
        loss.backward()
        is_finite = self.optimiser.step()
        self._finite_count += is_finite
        self._totals += metrics.nan_to_num() * is_finite

    def pop_metrics(self) -> tuple[dict[str, float], int]:
        """Since the last call: the means of METRICS over the finite steps, and the number of other steps."""
        finite_count = int(self._finite_count)
        means, non_finite_count = (self._totals / max(1, finite_count)).tolist(), self._step_count - finite_count
        self._totals.zero_()
        self._finite_count.zero_()
        self._step_count = 0
        return dict(zip(METRICS, means, strict=True)), non_finite_count
