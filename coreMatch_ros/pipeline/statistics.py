"""Counts, rates, timings and current problems, in bounded memory. Any thread may write them."""

import math
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from enum import IntEnum

HISTORY = 100
RECENT_SECONDS = 3.0
ERRORS = ("failure", "rig")  # kinds of problem; the others are warnings


class Statistics:
    def __init__(
        self, on_problem: Callable[[str], object] = lambda text: None, on_error: Callable[[str], object] | None = None
    ) -> None:
        """`on_problem` hears of a problem when it begins, and not again while it lasts. `on_error` takes the errors."""
        self._on_problem, self._on_error = on_problem, on_error or on_problem
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._times: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=HISTORY))
        self._values: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=HISTORY))
        self._problems: dict[str, tuple[float, str]] = {}  # until when each stands

    def count(self, name: str, amount: int = 1) -> None:
        if amount:
            with self._lock:
                self._counts[name] += amount
                self._times[name].append(time.monotonic())

    def total(self, name: str) -> int:
        return self._counts[name]

    def rate(self, name: str) -> float:
        """Per second, lately."""
        now = time.monotonic()
        with self._lock:
            times = list(self._times[name])
        recent = [moment for moment in times if now - moment < RECENT_SECONDS]
        return len(recent) / (max(now - recent[0], 1e-6) if len(recent) == HISTORY else RECENT_SECONDS)

    def record(self, name: str, value: float) -> None:
        with self._lock:
            self._values[name].append(value)

    def values(self, name: str) -> list[float]:
        with self._lock:
            return list(self._values[name])

    def shares(self, name: str, kinds: type[IntEnum]) -> dict[str, float]:
        """Of each kind among the recent values."""
        values = self.values(name)
        return {kind.name.lower(): values.count(kind) / len(values) for kind in kinds} if values else {}

    def report(self, kind: str, text: str, lasting: bool = False) -> None:
        """A problem stands until a few seconds after its last report, or if it is `lasting`, until it is cleared."""
        with self._lock:
            begins = kind not in self._current()
            self._problems[kind] = math.inf if lasting else time.monotonic() + RECENT_SECONDS, text
        if begins:
            (self._on_error if kind in ERRORS else self._on_problem)(text)

    def tell(self, kind: str, text: str) -> None:
        """Reports an event, which is heard of each time."""
        self.clear(kind)
        self.report(kind, text)

    def clear(self, kind: str) -> None:
        with self._lock:
            if kind in self._problems:
                self._problems[kind] = -math.inf, self._problems[kind][1]

    def problems(self) -> dict[str, str]:
        with self._lock:
            return self._current()

    def warnings(self) -> list[str]:
        """The last text of each kind that there has ever been."""
        with self._lock:
            return [text for kind, (_, text) in self._problems.items() if kind not in ERRORS]

    def _current(self) -> dict[str, str]:
        now = time.monotonic()
        return {kind: text for kind, (until, text) in self._problems.items() if now < until}
