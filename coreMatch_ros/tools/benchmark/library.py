"""CoReMatch's own timings, through the library."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.stage_runner import StageRunner
from coreMatch_ros.imaging.view import layout
from coreMatch_ros.matching.cascade import get_low_resolution
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.network.weights import load_network
from coreMatch_ros.tools.benchmark.inputs import Inputs
from coreMatch_ros.tools.benchmark.timing import Timing, time_calls
from coreMatch_ros.tools.benchmark.work import Work, count_pair_work
from coreMatch_ros.tools.odometry.klt import KltTracker
from coreMatch_ros.tracking.result import Tracks, effort_shares
from coreMatch_ros.tracking.tracker import Tracker

Row = dict[str, Any]


def row(what: str, timing: Timing, **more: Any) -> Row:
    return {"what": what, **{name: value for name, value in vars(timing).items() if value is not None}, **more}


def work_columns(work: Work) -> Row:
    return {"gpu_operations": work.operations, "gpu_mb": round(work.bytes_moved / 1e6)}


def network_of(matcher: Matcher) -> CoReMatch:
    return load_network(matcher.settings.variant, matcher.settings.weights, matcher.settings.backbone)


def measure_pair_rows(matcher: Matcher, inputs: Inputs, seconds: float) -> Iterator[Row]:
    """A whole match with its checks, and on a CPU also without the cascade."""
    matcher.warm_up(inputs.size)
    is_counted = matcher.settings.variant == "S"  # the count would leave a backbone out
    work = work_columns(count_pair_work(network_of(matcher), inputs.size, matcher.settings)) if is_counted else {}
    yield row("pair", time_calls(lambda index: matcher.match(*inputs.get_pair(index)), seconds), **work)
    canvas_size = layout([inputs.size], matcher.settings.max_pixels)[1]
    if matcher.engine.on_host and matcher.settings.cascade and get_low_resolution(canvas_size):
        matcher.configure(cascade=False)
        yield row("pair, cascade off", time_calls(lambda index: matcher.match(*inputs.get_pair(index)), seconds))
        matcher.configure(cascade=True)


def measure_tracking_rows(matcher: Matcher, inputs: Inputs, seconds: float) -> Iterator[Row]:
    """A whole `Tracker.update`, with its checks and its keyframes: by default, and with the other `light_first`."""
    other = not matcher.engine.on_host
    cases: list[tuple[str, int, dict[str, Any]]] = [
        ("tracked frame", 1, {}),
        (f"tracked frame, light_first {'on' if other else 'off'}", 1, {"light_first": other}),
        ("tracked stereo frame", 2, {}),
    ]
    for what, camera_count, settings in cases[: 1 + len(inputs.frames[0])]:
        tracker = Tracker(matcher, *inputs.cameras[:camera_count], **settings)
        timing, results = time_tracker(tracker, inputs, camera_count, seconds)
        yield row(what, timing, efforts=effort_shares(results))


def update_tracker(tracker: Tracker | KltTracker, inputs: Inputs, camera_count: int, index: int) -> Tracks:
    first, *second = inputs.get_frame(index, camera_count)
    return tracker.update(first, index / 30, *second)


def time_tracker(
    tracker: Tracker | KltTracker, inputs: Inputs, camera_count: int, seconds: float
) -> tuple[Timing, list[Tracks]]:
    results = []
    timing = time_calls(lambda index: results.append(update_tracker(tracker, inputs, camera_count, index)), seconds)
    return timing, results[-timing.calls :]


def machine_peaks(device: torch.device, dtype: torch.dtype) -> tuple[float, float]:
    """Operations a millisecond in a large matrix product, and bytes a millisecond in a large copy."""
    side = 8192 if device.type == "cuda" else 1536
    matrix, block = torch.ones(side, side, device=device, dtype=dtype), torch.ones(2**25, device=device)
    copy = torch.empty_like(block)
    product_ms = time_calls(lambda _: float((matrix @ matrix)[0, 0]), 0.3).median_ms
    copy_ms = time_calls(lambda _: float(copy.copy_(block)[0]), 0.2).median_ms
    return 2 * side**3 / product_ms, 2 * block.nbytes / copy_ms


class InputRecordingEngine(Engine):
    """Stands before an engine, and keeps the last inputs of each stage."""

    def __init__(self, engine: Engine) -> None:
        vars(self).update(vars(engine))
        self._engine = engine
        self.inputs: dict[str, tuple[Tensor, ...]] = {}

    def run(self, stage: str, *inputs: Tensor, keep: bool = True) -> tuple[Tensor, ...]:
        self.inputs[stage] = inputs
        return self._engine.run(stage, *inputs)


def run_and_wait(engine: Engine, stage: str, inputs: tuple[Tensor, ...], _: int) -> None:
    engine.run(stage, *inputs)
    engine.wait()


def measure_stage_rows(matcher: Matcher, inputs: Inputs, seconds: float) -> Iterator[Row]:
    """Each stage alone, beside its floor: its operations or its unavoidable bytes, at this machine's peak rates."""
    engine = matcher.engine
    _, canvas = layout([inputs.size], matcher.settings.max_pixels)
    matcher.inference.warm_up(canvas, [], with_prior=True)
    recorder = InputRecordingEngine(engine)
    StageRunner(recorder).warm_up(canvas, with_prior=True)

    unfused = Engine(network_of(matcher), torch.device("meta"), engine.precision)
    operation_rate, byte_rate = machine_peaks(engine.device, engine.dtype)
    for stage, tensors in recorder.inputs.items():
        with FlopCounterMode(display=False) as flops, torch.no_grad():
            outputs = unfused.stages[stage](*(torch.empty(x.shape, dtype=x.dtype, device="meta") for x in tensors))
        operations, moved = flops.get_total_flops(), sum(tensor.nbytes for tensor in (*tensors, *outputs))
        timing = time_calls(partial(run_and_wait, engine, stage, tensors), seconds / 4)
        name = f"{stage} {len(tensors[-1])}" if stage == "refine" else stage
        floor = round(max(operations / operation_rate, moved / byte_rate), 2)
        yield row(f"stage {name}", timing, gflop=round(operations / 1e9, 2), floor_ms=floor)
