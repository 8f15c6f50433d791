"""torch on CUDA, as graphs.

An ordinary frame replays one graph for each segment, directly on its workspace's buffers. Recovery holds many flows at
once, so it replays one graph for each stage, whose inputs and outputs are copied.
"""

import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from coreMatch_ros.engines.base import Engine, RecentlyUsed, StageCache, signature
from coreMatch_ros.engines.torch_modes import plain_torch
from coreMatch_ros.engines.workspace import DeviceWorkspace, Segment, Workspace
from coreMatch_ros.network.constants import Constants, constants_kept_in
from coreMatch_ros.network.model import CoReMatch

# A shape that no stream was warmed up for is captured at its 8th eager run. If it is evicted, it is captured again at
# its 16th, its 32nd and so on, so that a set of photographs in many shapes cannot keep the engine capturing.
FIRST_CAPTURE_AT = 8
SHAPES_COUNTED = 4096


class CaptureError(RuntimeError):
    """CUDA or torch refused to record a stage that runs well eagerly."""


class InputBuffer:
    """Where graphs read one input. It remembers what it holds, so that a stream's keyframe is copied in only once."""

    def __init__(self, example: Tensor) -> None:
        self.tensor = example.clone()
        self._source = weakref.ref(example)

    def fill(self, source: Tensor) -> None:
        if self._source() is not source:
            self.tensor.copy_(source)
            self._source = weakref.ref(source)


class Recorder:
    """Captures graphs into one memory pool, so that together they need no more scratch memory than the largest.

    cuBLAS has a workspace for each CUDA stream, which torch frees when any graph that was captured on that stream is
    destroyed. So nothing but captures may run on ours: the workspace is then born in the pool, where it stays mapped
    for as long as any of the graphs lives.
    """

    def __init__(self, device: torch.device) -> None:
        self.side_stream = torch.cuda.Stream(device)
        self._capture_stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def warm_up(self, function: Callable[[], Any]) -> None:
        """Runs `function` once. cuDNN and cuBLAS set themselves up for it, which cannot be captured."""
        current = torch.cuda.current_stream()
        self.side_stream.wait_stream(current)
        with torch.cuda.stream(self.side_stream):
            function()
        current.wait_stream(self.side_stream)

    def capture(self, function: Callable[[], Any]) -> tuple[torch.cuda.CUDAGraph, Any]:
        """The graph, which has not run yet, and the function's result."""
        current, graph = torch.cuda.current_stream(), torch.cuda.CUDAGraph()
        try:
            with (
                torch.cuda.stream(current),  # torch does not switch back after a capture that failed
                torch.cuda.graph(graph, self._pool, self._capture_stream, capture_error_mode="thread_local"),
            ):
                return graph, function()
        except RuntimeError as error:
            raise CaptureError(str(error).partition("\n")[0]) from error


class CapturedStage:
    """A graph, with everything that it reads."""

    def __init__(self, stage: nn.Module, inputs: list[InputBuffer], recorder: Recorder) -> None:
        self._inputs = inputs
        self._constants: Constants = {}
        function = partial(stage, *(buffer.tensor for buffer in inputs))
        with constants_kept_in(self._constants):
            recorder.warm_up(function)
            self._graph, self._outputs = recorder.capture(function)

    def __call__(self, inputs: tuple[Tensor, ...], keep: bool) -> tuple[Tensor, ...]:
        for buffer, tensor in zip(self._inputs, inputs, strict=True):
            buffer.fill(tensor)
        self._graph.replay()
        # The outputs lie in the pool, where any replay may overwrite them. Even those that are not kept are handed out
        # as new objects, or an input buffer would take them for what it already holds.
        return tuple(output.clone() if keep else output.detach() for output in self._outputs)


@dataclass(frozen=True)
class CapturedSegment:
    graph: torch.cuda.CUDAGraph
    reads: dict[str, Tensor]  # the buffers that its names were bound to
    writes: dict[str, Tensor]


class GraphWorkspace(DeviceWorkspace):
    """A segment is captured once for each set of buffers that it reads."""

    engine: "CudaGraphEngine"

    def __init__(self, engine: "CudaGraphEngine") -> None:
        super().__init__(engine)
        self._graphs: dict[Hashable, list[CapturedSegment]] = {}
        self._eager_runs: Counter[Hashable] = Counter()
        self._constants: Constants = {}
        self._reads: dict[str, Tensor] = {}
        self._writes: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._writes:
            self._reads[name] = self._tensors[name]
        return super().__getitem__(name)

    def __setitem__(self, name: str, tensor: Tensor) -> None:
        super().__setitem__(name, tensor)
        self._writes[name] = self._tensors[name]

    def launch(self, segment: Segment, *options: Hashable) -> None:
        key = segment, options
        for captured in self._graphs.get(key, ()):
            if all(self._tensors[name] is buffer for name, buffer in captured.reads.items()):
                self.engine.replay_graph(captured.graph)
                self._tensors |= captured.writes
                return
        self._eager_runs[key] += 1
        if "capture" in self.engine.notices or not (self.engine.stream or self._eager_runs[key] >= FIRST_CAPTURE_AT):
            return super().launch(segment, *options)

        inputs = dict(self._tensors)

        def run_segment() -> None:
            self._tensors |= inputs
            self._reads, self._writes = {}, {}
            segment(self, *options)

        with constants_kept_in(self._constants):
            graph = self.engine.run_and_capture(run_segment)
        if graph is not None:
            self._graphs.setdefault(key, []).append(CapturedSegment(graph, self._reads, self._writes))
        self._reads, self._writes = {}, {}


class CudaGraphEngine(Engine):
    captures_segments = True

    def __init__(self, network: CoReMatch, device: torch.device, precision: str) -> None:
        super().__init__(network, device, precision, fused=True)
        self._recorder = Recorder(device)
        self._graphs: StageCache[CapturedStage] = StageCache()
        self._buffers: weakref.WeakValueDictionary[Hashable, InputBuffer] = weakref.WeakValueDictionary()
        self._eager_runs: RecentlyUsed[Iterator[int]] = RecentlyUsed(SHAPES_COUNTED)
        self._is_capturing_segment = False

    def create_workspace(self) -> Workspace:
        return GraphWorkspace(self)

    def replay_graph(self, graph: torch.cuda.CUDAGraph) -> None:
        self.call_counts["launches"] += 1
        with torch.cuda.device(self.device):
            graph.replay()

    def run_and_capture(self, function: Callable[[], None]) -> torch.cuda.CUDAGraph | None:
        """Runs a segment once, with its stages inline, and then captures it. None if the capture fails."""
        self._is_capturing_segment = True
        try:
            with plain_torch(self.device), torch.cuda.device(self.device):
                self._recorder.warm_up(function)
                return self._recorder.capture(function)[0]
        except CaptureError as error:
            self._report_capture_error(error)
            return None
        finally:
            self._is_capturing_segment = False

    def _report_capture_error(self, error: CaptureError) -> None:
        self.notify("capture", f"CUDA graph capture failed, so stages run eagerly and slower: {error}")

    def run(self, stage: str, *inputs: Tensor, keep: bool = True) -> tuple[Tensor, ...]:
        if self._is_capturing_segment:
            return self.stages[stage](*inputs)
        key = signature(stage, inputs)
        with plain_torch(self.device), torch.cuda.device(self.device):
            if key in self._graphs or self._worth_capturing(key):
                try:
                    return self._graphs.get(key, lambda: self._capture(stage, inputs), self.stream)(inputs, keep)
                except CaptureError as error:
                    self._report_capture_error(error)
            return super().run(stage, *inputs)

    def _worth_capturing(self, key: Hashable) -> bool:
        if "capture" in self.notices:
            return False
        if self.stream:
            return True
        runs = next(self._eager_runs.get(key, lambda: count(1)))
        return runs >= FIRST_CAPTURE_AT and runs.bit_count() == 1

    def _capture(self, stage: str, examples: tuple[Tensor, ...]) -> CapturedStage:
        # The refiner's graphs differ only in their number of windows, so they share the buffers of the images.
        buffers = [
            self._buffers.setdefault((stage, index, example.shape), InputBuffer(example))
            for index, example in enumerate(examples)
        ]
        return CapturedStage(self.stages[stage], buffers, self._recorder)

    def release_memory(self) -> None:
        if "capture" not in self.notices:  # after a failed capture torch believes that it still runs, and asserts
            super().release_memory()
