"""The CPU engine: the stages compiled by OpenVINO."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from coreMatch_ros.engines.base import Engine, StageCache, signature
from coreMatch_ros.engines.cpu_precision import measure_cpu_precisions
from coreMatch_ros.engines.onnx_export import to_onnx
from coreMatch_ros.engines.quantise import quantise
from coreMatch_ros.engines.runtimes import import_openvino, require
from coreMatch_ros.engines.torch_modes import plain_torch
from coreMatch_ros.imaging.view import CELL, MIN_WORKING_PIXELS
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.network.stages import IMAGE_STAGES

# OpenVINO takes one precision for a whole graph, so bfloat16 can serve only the stages that hold no coordinates.
STAGES_WITHOUT_COORDINATES = ("encode", "condition", "condition_alone")
# The number of bands that `initialise` scores depends on the size, and a convolution's groups on the windows.
TRACED_FOR_EACH_SHAPE = ("initialise", "score_pairs")
WINDOW_COUNTS = (32, 160)  # each is compiled apart; these fit the default 150 tracks and 512 matches
# A compilation for one shape is about 7% faster at 320x256, but holds another copy of the weights and activations.
MAX_FIXED_PIXELS = 2 * MIN_WORKING_PIXELS
FIRST_INPUT_STRIDES = {"encode": 1, "step": CELL}  # canvas pixels per element. `condition` has most of the weights


def gains_from_fixed_shapes(stage: str, inputs: tuple[Tensor, ...]) -> bool:
    if stage in FIRST_INPUT_STRIDES:
        return inputs[0][0, 0].numel() * FIRST_INPUT_STRIDES[stage] ** 2 <= MAX_FIXED_PIXELS
    return stage in IMAGE_STAGES


class CompiledStage:
    def __init__(self, openvino: Any, compiled: Any) -> None:
        self._tensor, self._request = openvino.Tensor, compiled.create_infer_request()
        # Where the outputs' shapes are known, they are written straight into new arrays.
        static = all(port.partial_shape.is_static for port in compiled.outputs)
        self._output_types = [(tuple(x.shape), x.element_type.to_dtype()) for x in compiled.outputs if static]

    def __call__(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        arrays = [x.contiguous().numpy() for x in inputs]
        outputs = [np.empty(shape, dtype) for shape, dtype in self._output_types]
        for index, array in enumerate(arrays):
            self._request.set_input_tensor(index, self._tensor(array, shared_memory=True))
        for index, array in enumerate(outputs):
            self._request.set_output_tensor(index, self._tensor(array, shared_memory=True))
        results = self._request.infer(share_outputs=bool(outputs))
        return tuple(map(torch.from_numpy, outputs or results.to_tuple()))


class OpenVinoEngine(Engine):
    """Each stage is compiled once for any canvas, and again for a stream's where that is worth its memory.

    Even the cheap stages run here: after a parallel torch operation its threads spin, and take the cores from OpenVINO.
    """

    name = "openvino"

    def __init__(self, network: CoReMatch, device: torch.device, precision: str) -> None:
        self._openvino = import_openvino()
        self._core = self._openvino.Core()
        require("onnx", "pip install onnx")
        super().__init__(network, device, precision)
        self.window_counts = WINDOW_COUNTS
        self._bfloat16 = False
        if precision == "int8":
            measured = measure_cpu_precisions(self._openvino)
            self._bfloat16 = measured.is_bfloat16_fast
            eager = Engine(network, device, "float32")
            quantise(eager, vnni=measured.has_exact_int8)
            self.network, self.stages = eager.network, eager.stages
        self._models: dict[str, Any] = {}
        self._any_canvas: dict[tuple[str, int], CompiledStage] = {}
        self._fixed_shape: StageCache[CompiledStage] = StageCache()

    @classmethod
    def choose_precision(cls, precisions: tuple[str, ...]) -> str:
        """Off x86, OpenVINO only imitates our int8 layers in float, which is slower than not rounding at all."""
        return "int8" if measure_cpu_precisions(import_openvino()).is_int8_fast else "float32"

    def run(self, stage: str, *inputs: Tensor, keep: bool = True) -> tuple[Tensor, ...]:
        if stage == "encode" and self.network.encoder.semantic is not None:  # DINOv2 does not export for any size
            return super().run(stage, *inputs)
        return self._compiled(stage, inputs)(inputs)

    def _compiled(self, stage: str, inputs: tuple[Tensor, ...]) -> CompiledStage:
        key = signature(stage, inputs)
        is_fixed = stage in TRACED_FOR_EACH_SHAPE or (self.compiling and gains_from_fixed_shapes(stage, inputs))
        if is_fixed or key in self._fixed_shape:
            return self._fixed_shape.get(key, lambda: self._compile_fixed(stage, inputs), self.stream)
        # The refiner's work is shaped by its windows alone, so it is compiled for each count of them.
        window_count = len(inputs[-1]) if stage == "refine" else 0
        if (stage, window_count) not in self._any_canvas:
            model = self._get_model(stage, inputs)
            if window_count:
                model.reshape({"corners": list(inputs[-1].shape)})
            self._any_canvas[stage, window_count] = self._compile(stage, model)
        return self._any_canvas[stage, window_count]

    def _compile_fixed(self, stage: str, inputs: tuple[Tensor, ...]) -> CompiledStage:
        if stage in TRACED_FOR_EACH_SHAPE:
            return self._compile(stage, self._read(stage, inputs, any_size=False))
        model = self._get_model(stage, inputs)
        model.reshape({index: list(tensor.shape) for index, tensor in enumerate(inputs)})
        return self._compile(stage, model)

    def _get_model(self, stage: str, inputs: tuple[Tensor, ...]) -> Any:
        """A copy of the stage's graph, which takes any size."""
        if stage not in self._models:
            self._models[stage] = self._read(stage, inputs, any_size=True)
        return self._models[stage].clone()

    def _read(self, stage: str, inputs: tuple[Tensor, ...], any_size: bool) -> Any:
        with plain_torch(self.device):
            return self._core.read_model(to_onnx(self.stages[stage], inputs, any_size))

    def _compile(self, stage: str, model: Any) -> CompiledStage:
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "bf16" if self._bfloat16 and stage in STAGES_WITHOUT_COORDINATES else "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,  # a robot's other processes share these cores
        }
        return CompiledStage(self._openvino, self._core.compile_model(model, "CPU", options))
