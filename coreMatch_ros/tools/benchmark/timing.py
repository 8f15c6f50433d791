"""Times calls and their peak memory."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import psutil
import torch

WARM_UP_CALLS = 2
MIN_CALLS = 3


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p99_ms: float
    calls: int
    mean_ms: float | None = None

    @classmethod
    def of(cls, milliseconds: list[float]) -> "Timing":
        median, p99 = np.percentile(milliseconds, [50, 99])
        return cls(
            round(float(median), 2), round(float(p99), 2), len(milliseconds), round(float(np.mean(milliseconds)), 2)
        )


def time_calls(call: Callable[[int], object], seconds: float) -> Timing:
    """`call` gets a running number, and must return only when its result is on the host."""
    for number in range(WARM_UP_CALLS):
        call(number)
    times: list[float] = []
    for number in count(WARM_UP_CALLS):
        start = time.perf_counter()
        call(number)
        times.append(1000 * (time.perf_counter() - start))
        if len(times) >= MIN_CALLS and sum(times) >= 1000 * seconds:
            break
    return Timing.of(times)


class PeakMemory:
    """Megabytes: of torch's tensors on a GPU, and otherwise how far the process's resident size has grown."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._before = psutil.Process().memory_info().rss

    def megabytes(self) -> int:
        if self._device.type == "cuda":
            return round(torch.cuda.max_memory_allocated(self._device) / 1e6)
        status = Path("/proc/self/status").read_text()
        return round((1024 * int(status.partition("VmHWM:")[2].split()[0]) - self._before) / 1e6)
