"""What one camera's stamps say: that a frame is late, that time went back, or that frames were lost on the way."""

from collections import deque
from enum import Enum, auto
from itertools import pairwise
from statistics import median

STAMPS_KEPT = 30
GAP_PERIODS = 1.5  # halfway between no frame missing and one
LATE_IN_A_ROW = 2  # frames from the last `max_gap` that are taken for late ones, before time is taken to have gone back
LOSSY_GAPS = 3  # among the stamps kept
REGULAR = 0.15  # periods by which the stamps of a camera that loses frames commonly lie off its beat


class Order(Enum):
    NEXT = auto()
    REPEATED = auto()
    LATE = auto()
    WENT_BACK = auto()


class Stamps:
    def __init__(self, max_gap: int) -> None:
        """All times are in nanoseconds."""
        self.recent: deque[int] = deque(maxlen=STAMPS_KEPT)
        self._max_gap = max_gap
        self._first = 0
        self._late: list[int] = []  # in a row, and in order among themselves

    def add(self, stamp: int) -> Order:
        """One earlier stamp is a late frame. Time went back if the frames go on from there, or start all over."""
        order = self._order(stamp)
        if order is Order.WENT_BACK:
            self.recent.clear()
        if order in (Order.NEXT, Order.WENT_BACK):
            self._first = self._first if self.recent else stamp
            self.recent.append(stamp)
            self._late = []
        return order

    def _order(self, stamp: int) -> Order:
        if not self.recent or stamp > self.recent[-1]:
            return Order.NEXT
        if stamp == self.recent[-1]:
            return Order.REPEATED
        self._late = [*(earlier for earlier in self._late if earlier < stamp), stamp]
        patience = LATE_IN_A_ROW if self.recent[-1] - stamp <= self._max_gap else 1
        starts_over = stamp == self._first  # as a looping bag does
        return Order.WENT_BACK if starts_over or len(self._late) > patience else Order.LATE

    def missing(self) -> list[int]:
        """How many frames are missing before each of the recent ones. A pause over `max_gap` is no loss."""
        intervals = [later - earlier for earlier, later in pairwise(self.recent)]
        if not intervals:
            return []
        short = sorted(intervals)[len(intervals) // 8]  # where most frames are lost, the median is no period
        period = median(interval for interval in intervals if interval < GAP_PERIODS * short)
        periods = [interval / period if interval <= self._max_gap else 1 for interval in intervals]
        off_beat = [abs(count - round(count)) for count in periods if count > GAP_PERIODS]
        if off_beat and median(off_beat) > REGULAR:  # stamps that jitter, and not frames that are missing
            return [0] * len(periods)
        return [max(0, round(count) - 1) for count in periods]
