"""Fits a frame's work into `latency_budget_ms`."""

import math
import time

from coreMatch_ros.config.settings import MatcherSettings

MARGIN = 0.9  # of the budget is planned for, which leaves room for jitter
MEMORY = 0.7  # share of the learned base cost that is kept at each frame


class LatencyBudget:
    """A frame costs a base, which is learned from recent frames, and `step_ms` for each iteration."""

    def __init__(self) -> None:
        self.step_ms = 0.0  # measured while warming up
        self._base_ms: float | None = None
        self._start = 0.0
        self._deadline = 0.0

    def begin(self, settings: MatcherSettings) -> int:
        """Starts a frame's clock, and returns the iterations that fit. One always runs, if any was asked for."""
        self._start = time.perf_counter()
        if not settings.latency_budget_ms:
            self._deadline = math.inf
            return settings.iterations
        self._deadline = self._start + settings.latency_budget_ms / 1000
        least = min(1, settings.iterations)
        if self._base_ms is None or not self.step_ms:
            return least
        fitting = math.floor((MARGIN * settings.latency_budget_ms - self._base_ms) / self.step_ms)
        return max(least, min(settings.iterations, fitting))

    def elapsed_ms(self) -> float:
        return 1000 * (time.perf_counter() - self._start)

    def learn(self, iterations: int) -> None:
        """Call when the work that every frame needs is done."""
        base = self.elapsed_ms() - iterations * self.step_ms
        self._base_ms = base if self._base_ms is None else MEMORY * self._base_ms + (1 - MEMORY) * base

    def allows(self, milliseconds: float) -> bool:
        """Whether this much more work would still end within the frame's budget."""
        return time.perf_counter() + milliseconds / 1000 <= self._deadline
