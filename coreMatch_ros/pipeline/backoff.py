"""Limits how often a stream of unmatched pairs, as from a covered lens, runs the matcher's recovery passes."""

MAX_INTERVAL = 20  # pairs


class RecoveryBackoff:
    """Exponential backoff: recovery runs after 0, 1, 2, 4, 8, ... consecutive failures, at most MAX_INTERVAL apart.

    The delay after an outage is therefore shorter than the outage itself.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._failure_count = self._next_attempt = 0

    @property
    def is_due(self) -> bool:
        return self._failure_count >= self._next_attempt

    def record_failure(self) -> None:
        if self.is_due:
            self._next_attempt = self._failure_count + min(max(1, self._failure_count), MAX_INTERVAL)
        self._failure_count += 1
