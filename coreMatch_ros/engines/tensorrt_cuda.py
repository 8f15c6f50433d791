"""TensorRT 10, which JetPack ships, on torch's own CUDA tensors and stream.

Networks are strongly typed: layers that the graph has in half precision run in it, and coordinates stay float32. ONNX
Runtime's provider has one switch for half precision, which would let TensorRT round the coordinates too.
"""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from coreMatch_ros import network as network_package
from coreMatch_ros.engines.base import Engine, StageCache, signature
from coreMatch_ros.engines.cuda_graphs import CudaGraphEngine
from coreMatch_ros.engines.onnx_export import EXPORTED_STAGES, OPSET, input_names, to_onnx
from coreMatch_ros.engines.probe import TOLERANCE, disagreement, probe, probe_views
from coreMatch_ros.engines.runtimes import require
from coreMatch_ros.engines.torch_modes import plain_torch
from coreMatch_ros.engines.workspace import DeviceWorkspace, Workspace
from coreMatch_ros.errors import SetupError
from coreMatch_ros.imaging.view import Size
from coreMatch_ros.network.fusion import for_inference
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.network.stages import create_stages

MAX_CACHE_BYTES = 2**31
SCRATCH_TIMEOUT_SECONDS = 3600  # an older scratch directory belongs to a process that was killed
CHECKSUM_BYTES = 32


def build_plan(trt: Any, logger: Any, graph: bytes) -> bytes:
    """An ONNX graph as a serialised engine."""
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph):
        raise SetupError(f"TensorRT cannot read the graph: {parser.get_error(0)}")
    plan = builder.build_serialized_network(network, builder.create_builder_config())
    if plan is None:
        raise SetupError("TensorRT cannot build the graph")
    return bytes(plan)


class PlanFiles:
    """Built engines on disk. A name stands for all that went into the engine, so it is found with nothing exported."""

    def __init__(self, network: CoReMatch, built_with: str) -> None:
        self.folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "corematch", "tensorrt")
        self._origin = hashlib.sha256(f"{built_with} {torch.__version__} {OPSET}".encode())
        for source in sorted(Path(network_package.__file__).parent.glob("*.py")):
            self._origin.update(source.read_bytes())
        for tensor in network.state_dict().values():
            self._origin.update(tensor.cpu().numpy().tobytes())

    def path(self, stage: str, shapes: list[tuple[int, ...]]) -> Path:
        digest = self._origin.copy()
        digest.update(repr(shapes).encode())
        return self.folder / f"{stage}-{digest.hexdigest()[:24]}.plan"

    def read(self, path: Path) -> bytes | None:
        """None if the file is missing or damaged. TensorRT itself would not notice changed weights."""
        stored = path.read_bytes() if path.is_file() else b""
        plan, checksum = stored[:-CHECKSUM_BYTES], stored[-CHECKSUM_BYTES:]
        if hashlib.sha256(plan).digest() != checksum:
            return None
        with suppress(OSError):  # the cache may be read-only
            os.utime(path)
        return plan

    def write(self, path: Path, plan: bytes) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            partial = Path(scratch, path.name)
            partial.write_bytes(plan + hashlib.sha256(plan).digest())
            partial.replace(path)
        self._prune_cache(path)

    def _prune_cache(self, newest: Path) -> None:
        """Removes the least recently used plans beyond MAX_CACHE_BYTES, and abandoned scratch directories."""
        with suppress(OSError):  # another process may be pruning too
            total_bytes = 0
            for path in sorted(self.folder.glob("*.plan"), key=lambda plan: -plan.stat().st_mtime):
                total_bytes += path.stat().st_size
                if total_bytes > MAX_CACHE_BYTES and path != newest:
                    path.unlink()
            for path in self.folder.glob(f"{tempfile.gettempprefix()}*"):
                if time.time() - path.stat().st_mtime > SCRATCH_TIMEOUT_SECONDS:
                    shutil.rmtree(path)


@dataclass
class BuiltStage:
    stage: str
    inputs: list[Tensor]  # meta tensors: their shapes and types are enough to build it again
    from_cache: bool = False
    engine: Any = None
    context: Any = None


class TensorRtEngine(CudaGraphEngine):
    """A build takes minutes, so only a stream's own canvas gets one. Other shapes run as torch's CUDA graphs."""

    name = "tensorrt"
    captures_segments = False
    slow_to_compile = True

    def __init__(self, network: CoReMatch, device: torch.device, precision: str) -> None:
        self._trt = require("tensorrt", "it comes with JetPack, or from pip install tensorrt")
        require("onnx", "pip install onnx")
        super().__init__(network, device, precision)
        self._source = network
        self._logger = self._trt.Logger(self._trt.Logger.ERROR)
        self._runtime = self._trt.Runtime(self._logger)
        self._files = PlanFiles(network, f"{precision} {self._trt.__version__} {torch.cuda.get_device_name(device)}")
        self._built: StageCache[BuiltStage] = StageCache()
        self._types = {self._trt.float32: torch.float32, self._trt.float16: torch.float16}
        self._builds = 0

    def create_workspace(self) -> Workspace:
        """TensorRT launches its own kernels, so segments are not captured."""
        return DeviceWorkspace(self)

    @cached_property
    def _traceable_stages(self) -> dict[str, torch.nn.Module]:
        return create_stages(for_inference(self._source, self.device, self.dtype), self.device)

    def run(self, stage: str, *inputs: Tensor, keep: bool = True) -> tuple[Tensor, ...]:
        key = signature(stage, inputs)
        if "tensorrt" not in self.notices and stage in EXPORTED_STAGES and (self.compiling or key in self._built):
            try:
                with plain_torch(self.device), torch.cuda.device(self.device):
                    built = self._built.get(
                        key, lambda: self._load(stage, inputs), self.stream if self.compiling else None
                    )
                    return self._execute(built, inputs)
            except SetupError as error:
                self._give_up(f"{stage}: {error}")
        return super().run(stage, *inputs, keep=keep)

    @contextmanager
    def prepare(self, stream: Size, *, compiling: bool) -> Iterator[None]:
        """Afterwards, the engines that the stream will run are compared with torch."""
        try:
            with super().prepare(stream, compiling=compiling):
                yield
            if compiling and "tensorrt" not in self.notices:
                with plain_torch(self.device), torch.cuda.device(self.device):
                    self._check(stream)
        except SetupError as error:
            self._give_up(str(error))
        finally:
            self.notices.pop("building", None)

    def _check(self, canvas: Size) -> None:
        views, eager = probe_views(canvas), Engine(self._source, self.device, self.precision)
        references = {count: probe(eager, views, count) for count in self.window_counts}

        def distance() -> float:
            return max(disagreement(probe(self, views, count), reference) for count, reference in references.items())

        if distance() <= TOLERANCE[self.precision]:
            return
        stages = self._built.of_stream(canvas).values()
        for built in stages:
            if built.from_cache:
                self._build(built)
        if (pixels := distance()) > TOLERANCE[self.precision]:
            for built in stages:
                self._path(built).unlink(missing_ok=True)
            raise SetupError(f"its engines are {pixels:.3f} px from torch on the built-in pair")

    def _give_up(self, cause: str) -> None:
        self.name, self._built = CudaGraphEngine.name, StageCache()
        self.notify("tensorrt", f"TensorRT is not used, and torch runs in its place: {cause}")

    def _path(self, built: BuiltStage) -> Path:
        return self._files.path(built.stage, [tuple(x.shape) for x in built.inputs])

    def _load(self, stage: str, examples: tuple[Tensor, ...]) -> BuiltStage:
        built = BuiltStage(stage, [torch.empty_like(x, device="meta") for x in examples], from_cache=True)
        plan = self._files.read(self._path(built))
        if plan is None or not self._open(built, plan):
            self._build(built)
        return built

    def _build(self, built: BuiltStage) -> None:
        self._builds += 1
        self.notify("building", f"building TensorRT engine {self._builds}, for {built.stage}; this is done once")
        examples = tuple(torch.ones_like(x, device=self.device) for x in built.inputs)
        plan = build_plan(self._trt, self._logger, to_onnx(self._traceable_stages[built.stage], examples))
        if not self._open(built, plan):
            raise SetupError("it cannot load the engine that it has just built")
        built.from_cache = False
        try:
            self._files.write(self._path(built), plan)
        except OSError as error:  # many robots have a read-only root
            self.notify("cache", f"TensorRT's engines cannot be kept, so every start builds them: {error}")

    def _open(self, built: BuiltStage, plan: bytes) -> bool:
        """False if the plan is for another TensorRT or GPU."""
        engine = self._runtime.deserialize_cuda_engine(plan)
        built.context = None if engine is None else engine.create_execution_context()
        built.engine = engine
        return built.context is not None

    def _execute(self, built: BuiltStage, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        stage: Any = self.stages[built.stage]
        bound = dict(zip(input_names(stage), (x.contiguous() for x in inputs), strict=True))
        for name in stage.outputs:
            shape, kind = tuple(built.engine.get_tensor_shape(name)), self._types[built.engine.get_tensor_dtype(name)]
            bound[name] = torch.empty(shape, dtype=kind, device=self.device)
        for name, tensor in bound.items():
            built.context.set_tensor_address(name, tensor.data_ptr())
        # A stream of its own, because TensorRT makes the host wait when it is given the default one.
        current, side = torch.cuda.current_stream(), self._recorder.side_stream
        side.wait_stream(current)
        if not built.context.execute_async_v3(side.cuda_stream):
            raise RuntimeError(f"TensorRT failed to run {built.stage}")
        current.wait_stream(side)
        return tuple(bound[name] for name in stage.outputs)
