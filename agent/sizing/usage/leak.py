"""Tells a leak from a backlog that drains, or a cache that fills. This is a stored format.

A cache that fills evenly for eight windows looks like a leak until it levels off.
"""

from itertools import pairwise

from msgspec import Struct

from agent.model.quantity import MI
from agent.model.settings import Settings

SHORTEST_WINDOW = 60
PARTS = 4
WINDOWS_IN_A_PART = (2, 6)
"""A fast leak shows in eight windows, and a slow one in twenty-four."""
LEAST_GAIN_SHARE, LEAST_GAIN = 0.05, 8 * MI
JITTER = 1.02
LEVELLING_SHARE = 0.6
"""A rise levels off if a part gains less than this share of what the best part gained."""


def window_seconds(settings: Settings) -> float:
    return settings.warmup if settings.warmup > SHORTEST_WINDOW else SHORTEST_WINDOW


class Troughs(Struct, omit_defaults=True):
    """The least memory in use in each window of observed time. What is ever given back does not show in them."""

    closed: list[int] = []
    lowest: int = 0
    seconds: float = 0

    def observe(self, used: int, seconds: float, window: float) -> None:
        if used < self.lowest or not self.seconds:
            self.lowest = used
        self.seconds += seconds
        if self.seconds >= window:
            self.closed, self.seconds = [*self.closed, self.lowest][-PARTS * max(WINDOWS_IN_A_PART) :], 0

    @property
    def keep_rising(self) -> bool:
        return any(map(self._rise_evenly, WINDOWS_IN_A_PART)) and self.lowest * JITTER >= max(self.closed)

    def _rise_evenly(self, windows: int) -> bool:
        if len(recent := self.closed[-PARTS * windows :]) < PARTS * windows:
            return False
        parts = [min(recent[start : start + windows]) for start in range(0, len(recent), windows)]
        gains = [after - before for before, after in pairwise(parts)]
        is_large = sum(gains) >= max(parts[0] * LEAST_GAIN_SHARE, LEAST_GAIN)
        return is_large and min(gains) >= max(gains) * LEVELLING_SHARE
