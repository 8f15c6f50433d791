"""The host's share of a frame on a GPU's code path: its time, transfers and graph launches.

Without a GPU, the same path runs on the CPU. The engine's time is left out either way.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from coreMatch_ros.engines.base import Engine
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.tools.benchmark.inputs import Inputs
from coreMatch_ros.tools.benchmark.library import Row, update_tracker
from coreMatch_ros.tools.benchmark.timing import MIN_CALLS
from coreMatch_ros.tracking.table import TRAIL
from coreMatch_ros.tracking.tracker import Tracker

ENGINE_METHODS = ("run", "run_segment", "replay_graph", "wait")
FRAMES_PER_SECOND = 8  # that are measured for each second asked for, as a CPU's frame is mostly the engine's time


class GpuPathMatcher(Matcher):
    def create_engine(self, network: CoReMatch) -> Engine:
        return Engine(network, torch.device("cpu"), "float32", fused=True)


class EngineTimer:
    """Adds up the time that is spent inside an engine."""

    def __init__(self, engine: Engine) -> None:
        self.seconds, self._is_inside = 0.0, False
        for name in ENGINE_METHODS:
            if hasattr(engine, name):
                setattr(engine, name, partial(self._time_call, getattr(engine, name)))

    def _time_call(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if self._is_inside:
            return method(*arguments, **keywords)
        self._is_inside, start = True, time.perf_counter()
        try:
            return method(*arguments, **keywords)
        finally:
            self._is_inside, self.seconds = False, self.seconds + time.perf_counter() - start


def measure_host_rows(matcher: Matcher, inputs: Inputs, seconds: float) -> Iterator[Row]:
    """The means over a pair, a mono frame and a stereo frame. `matcher` is on a GPU, or is a `GpuPathMatcher`."""
    timer, call_counts = EngineTimer(matcher.engine), matcher.engine.call_counts
    call_count = max(MIN_CALLS, round(FRAMES_PER_SECOND * seconds))

    def measure_calls(what: str, call: Callable[[int], object], warm_up_count: int) -> Row:
        for index in range(warm_up_count):
            call(index)
        counts_before, host_seconds = Counter(call_counts), []
        for index in range(warm_up_count, warm_up_count + call_count):
            start = time.perf_counter() - timer.seconds
            call(index)
            host_seconds.append(time.perf_counter() - timer.seconds - start)
        counts = {name: round(count / call_count, 1) for name, count in (call_counts - counts_before).items()}
        return {"what": what, "host_ms": round(1000 * float(np.mean(host_seconds)), 2), "calls": call_count, **counts}

    if matcher.engine.device.type == "cuda":
        matcher.warm_up(inputs.size)
    yield measure_calls("host: pair", lambda index: matcher.match(*inputs.get_pair(index)), 1)
    for camera_count, name in enumerate(("mono frame", "stereo frame")[: len(inputs.frames[0])], 1):
        tracker = Tracker(matcher, *inputs.cameras[:camera_count], light_first=False)
        warm_up_count = TRAIL + 1 if seconds else 2  # until then, every frame has the multi-frame check
        yield measure_calls(f"host: {name}", partial(update_tracker, tracker, inputs, camera_count), warm_up_count)
