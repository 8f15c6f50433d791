"""Measures which number formats are fast and exact on this CPU, as its flags do not tell."""

import functools
import importlib
import os
import time
from typing import Any, NamedTuple

import numpy as np

MIN_SPEED_UP = 1.25  # over float32. Timing noise stays below it, so that results repeat from one start to the next
TIMED_RUN_COUNT = 7
CHANNEL_COUNT, GRID_SIDE = 128, 32  # of a 3x3 convolution like the network's largest


class CpuPrecisions(NamedTuple):
    is_bfloat16_fast: bool
    is_int8_fast: bool
    has_exact_int8: bool  # without VNNI, pairs of 8-bit products overflow 16 bits unless the weights have only 7


def build_convolution(openvino: Any, is_quantised: bool) -> Any:
    """Every weight is at the end of the int8 range, so an input of 255 shows any overflow."""
    operations, shape = importlib.import_module("openvino.opset13"), (CHANNEL_COUNT, CHANNEL_COUNT, 3, 3)
    image = source = operations.parameter([1, CHANNEL_COUNT, GRID_SIDE, GRID_SIDE], np.float32)
    weights = operations.constant(np.full(shape, 127, np.float32))
    if is_quantised:
        image = operations.fake_quantize(image, *map(np.float32, (0, 255, 0, 255)), 256)
        weights = operations.fake_quantize(weights, *map(np.float32, (-127, 127, -127, 127)), 255)
    return openvino.Model([operations.convolution(image, weights, [1, 1], [0, 0], [0, 0], [1, 1])], [source])


def time_convolution(openvino: Any, is_quantised: bool, precision_hint: str) -> tuple[float, bool]:
    """The shortest run in seconds on one thread, and whether the result is right."""
    options = {"INFERENCE_PRECISION_HINT": precision_hint, "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    request = (
        openvino.Core().compile_model(build_convolution(openvino, is_quantised), "CPU", options).create_infer_request()
    )
    request.get_input_tensor().data[:] = 255
    durations = []
    for _ in range(TIMED_RUN_COUNT):
        start = time.perf_counter()
        request.infer(share_outputs=True)
        durations.append(time.perf_counter() - start)
    return min(durations), np.allclose(request.get_output_tensor().data, 255 * 127 * 9 * CHANNEL_COUNT, rtol=0.01)


@functools.cache
def measure_cpu_precisions(openvino: Any) -> CpuPrecisions:
    float32_seconds, _ = time_convolution(openvino, False, "f32")
    int8_seconds, has_exact_int8 = time_convolution(openvino, True, "f32")
    # OpenVINO would overlook this limit on the instruction set, and then crash on it.
    may_use_bfloat16 = "ONEDNN_MAX_CPU_ISA" not in os.environ
    may_use_bfloat16 &= "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    bfloat16_seconds = time_convolution(openvino, False, "bf16")[0] if may_use_bfloat16 else np.inf
    return CpuPrecisions(
        is_bfloat16_fast=MIN_SPEED_UP * bfloat16_seconds < float32_seconds,
        is_int8_fast=MIN_SPEED_UP * int8_seconds < float32_seconds,
        has_exact_int8=bool(has_exact_int8),
    )
