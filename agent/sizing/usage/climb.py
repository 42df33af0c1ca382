"""Spots memory that is about to reach its limit."""

from collections import deque

from agent.model.quantity import MI, round_up

WINDOW_SECONDS = 1.0
SHORTEST_SECONDS = 0.15
WARNING_SECONDS = 4
"""A resize takes 0.3 s to reach the kernel, and up to 2 s right after another."""
EARLY_WARNING_SECONDS = 2
"""In less than a window of readings, one allocation looks like a steep slope. Only what cannot wait counts then."""
RUNWAY_SECONDS = 20
"""A raise is generous, because the first second of a climb understates its slope."""
CLIMB_URGENT_SECONDS = 10
FULL_SHARE = 0.9
MIN_HEADROOM = 32 * MI


class Climb:
    """The last second of one container's unreclaimable memory."""

    def __init__(self) -> None:
        self._readings: deque[tuple[float, int]] = deque()

    def limit_needed(self, now: float, used: int, limit: int) -> int | None:
        """Takes in a reading. Returns a higher limit if the present one will not last."""
        readings = self._readings
        readings.append((now, used))
        while len(readings) > 2 and now - readings[1][0] >= WINDOW_SECONDS:
            readings.popleft()
        seconds = now - readings[0][0]
        slope = (used - min(amount for _, amount in readings)) / max(seconds, SHORTEST_SECONDS)
        warning = WARNING_SECONDS if seconds >= WINDOW_SECONDS else EARLY_WARNING_SECONDS
        if used + slope * warning < limit * FULL_SHARE:
            return None
        return round_up(used + max(slope * RUNWAY_SECONDS, used / 2, MIN_HEADROOM), MI)
