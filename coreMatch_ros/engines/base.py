"""What every engine offers."""

import logging
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from coreMatch_ros.engines.torch_modes import plain_torch
from coreMatch_ros.engines.workspace import DeviceWorkspace, Segment, Workspace
from coreMatch_ros.imaging.view import Size
from coreMatch_ros.network.constants import Constants, constants_kept_in
from coreMatch_ros.network.fusion import for_inference
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.network.stages import create_stages

log = logging.getLogger(__name__)
Value = TypeVar("Value")

NUMPY_TYPES = {torch.float32: np.float32, torch.bool: np.bool_, torch.uint8: np.uint8}
STREAMS_KEPT = 4  # canvas sizes that one matcher can be warmed up for at a time
SHAPES_KEPT = 64  # beyond those of the streams: every stage for about five canvases
# The refiner runs on these numbers of windows only. A CPU is fastest on batches that stay in its cache, and a GPU on
# one batch with little padding.
CPU_WINDOW_COUNTS = (32, 64, 128, 160)
GPU_WINDOW_COUNTS = (160, 224, 320, 512)


class Engine:
    """Runs the stages eagerly in torch. Other engines replace `run` for the stages that they capture or compile."""

    name = "torch"
    captures_segments = False  # so that each variant of a segment needs a warm-up
    slow_to_compile = False  # so slow that a size must be known, and not guessed, before it is warmed up for

    def __init__(self, network: CoReMatch, device: torch.device, precision: str, fused: bool = False) -> None:
        self.device, self.precision = device, precision
        self.on_host = device.type == "cpu" and not fused  # `fused` on a CPU runs a GPU's code, to test or count it
        self.dtype = torch.float16 if precision == "float16" else torch.float32
        self.network = for_inference(network, device, self.dtype, fused)
        self.stages = create_stages(self.network, device)
        self.window_counts: tuple[int, ...] = CPU_WINDOW_COUNTS if self.on_host else GPU_WINDOW_COUNTS
        self.notices: dict[str, str] = {}  # what users should know now, by kind; the node shows them in /diagnostics
        self.stream: Size | None = None  # inside `prepare`, the canvas of the stream that is being warmed up
        self.compiling = False
        self.call_counts: Counter[str] = Counter()  # uploads, downloads and launches
        self._constants: RecentlyUsed[Constants] = RecentlyUsed(SHAPES_KEPT)

    @classmethod
    def choose_precision(cls, precisions: tuple[str, ...]) -> str:
        """The fastest of those that the engine supports."""
        return precisions[0]

    def __str__(self) -> str:
        return f"{self.name} {self.precision} on {self.device}"

    def run(self, stage: str, *inputs: Tensor, keep: bool = True) -> tuple[Tensor, ...]:
        """The stage's outputs, which are read-only. Without `keep` they are good only as the next run's inputs."""
        constants = self._constants.get(signature(stage, inputs), dict)
        with plain_torch(self.device), torch.inference_mode(), constants_kept_in(constants):
            return self.stages[stage](*inputs)

    def create_workspace(self) -> Workspace:
        return Workspace(self) if self.on_host else DeviceWorkspace(self)

    def run_segment(self, segment: Segment, workspace: Workspace, options: tuple[Hashable, ...]) -> None:
        self.call_counts["launches"] += 1
        segment(workspace, *options)

    @contextmanager
    def prepare(self, stream: Size, *, compiling: bool) -> Iterator[None]:
        """What runs inside this block will be needed by a stream of images on this canvas, and is kept for it.

        `compiling` says that it will be needed in every frame, so that even slow work for it pays off.
        """
        self.stream, self.compiling = stream, compiling
        try:
            yield
        finally:
            self.stream, self.compiling = None, False

    def notify(self, kind: str, text: str) -> None:
        self.notices[kind] = text
        log.warning(text)

    def upload(self, array: np.ndarray) -> Tensor:
        self.call_counts["uploads"] += 1
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":  # from pinned memory, the copy does not make the host wait for queued work
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=True)

    def download(self, tensor: Tensor) -> np.ndarray:
        """Waits for the device."""
        self.call_counts["downloads"] += 1
        host = tensor.to("cpu", non_blocking=True)  # torch pins the destination
        self.wait()
        return host.numpy()

    def download_all(self, *tensors: Tensor) -> list[np.ndarray]:
        """Float32, bool or uint8 tensors as arrays of the same shapes and types, in one transfer."""
        parts = [tensor.contiguous().view(-1).view(torch.uint8) for tensor in tensors]
        packed, start = self.download(torch.cat(parts)), 0
        arrays: list[np.ndarray] = []
        for tensor in tensors:
            part, start = packed[start : start + tensor.nbytes], start + tensor.nbytes
            arrays.append(np.require(part.view(NUMPY_TYPES[tensor.dtype]), requirements="A").reshape(tensor.shape))
        return arrays

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()

    def release_memory(self) -> None:
        """Hands unused GPU memory back, as after a failure."""
        torch.cuda.empty_cache()


def signature(stage: str, inputs: tuple[Tensor, ...]) -> Hashable:
    return stage, *(tensor.shape for tensor in inputs)


class RecentlyUsed(Generic[Value]):
    """A cache that forgets what was used longest ago."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._values: OrderedDict[Hashable, Value] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def items(self) -> list[tuple[Hashable, Value]]:
        return list(self._values.items())

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._values:
            self._values[key] = make()
            if len(self._values) > self.capacity:
                self._values.popitem(last=False)
        self._values.move_to_end(key)
        return self._values[key]


class StageCache(Generic[Value]):
    """Captured or compiled stages, by signature. A stream's are apart, where no other shape can push them out."""

    def __init__(self, transient_capacity: int | None = None) -> None:
        self._streams: RecentlyUsed[dict[Hashable, Value]] = RecentlyUsed(STREAMS_KEPT)
        self._passing: RecentlyUsed[Value] = RecentlyUsed(transient_capacity or SHAPES_KEPT)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._passing or any(key in held for _, held in self._streams.items())

    def get_values(self) -> list[Value]:
        of_streams = [value for _, held in self._streams.items() for value in held.values()]
        return of_streams + [value for _, value in self._passing.items()]

    def of_stream(self, stream: Hashable) -> dict[Hashable, Value]:
        return self._streams.get(stream, dict)

    def get(self, key: Hashable, make: Callable[[], Value], stream: Size | None) -> Value:
        """With a `stream`, the value is kept for as long as that is among the most recently used streams."""
        owner = next((other for other, held in self._streams.items() if key in held), None)
        if owner is not None:
            value = self.of_stream(owner)[key]
        elif stream is None or key in self._passing:
            value = self._passing.get(key, make)
        else:
            value = make()
        if stream is not None:
            self.of_stream(stream)[key] = value
        return value
