"""Tells an incident from lasting use, and from a burst that recurs. This is a stored format.

Times are in warm-ups. agent/sizing/README.md gives the reason for each parameter.
"""

from enum import Enum, auto

from msgspec import Struct

from agent.model.quantity import MI

FAR_FACTOR, LEAST_FAR = 8, 64 * MI
NOTABLE_FACTOR, LEAST_NOTABLE = 1.5, 8 * MI
STALLED = 1 / 6
LASTING = 1
RECURRING = 3
DRAINED = 1 / 4
HELD = 2
REMEMBERED = 8 * 24


class Verdict(Enum):
    OPEN = auto()
    ORDINARY = auto()
    INCIDENT = auto()


class Burst(Struct):
    """Memory above the week's peak. Other than `started_at`, times are in seconds observed since it began."""

    started_at: float
    """By the clock. It also tells one burst from another."""
    usual_peak: int
    usual_need: int
    peak: int = 0
    age: float = 0
    rose_at: float = 0
    far_seconds: float = 0
    far_at: float = 0
    """The last moment at which it was far above the usual peak."""

    @property
    def is_notable(self) -> bool:
        return self.peak > max(self.usual_peak * NOTABLE_FACTOR, self.usual_peak + LEAST_NOTABLE)

    @property
    def has_ended(self) -> bool:
        return self.far_seconds > 0 and self.age > self.far_at

    def observe(self, value: float, seconds: float, warmup: float) -> Verdict:
        self.age += seconds
        if value > self.peak:
            self.peak, self.rose_at = round(value), self.age
        if value > max(self.usual_peak * FAR_FACTOR, self.usual_peak + LEAST_FAR):
            self.far_seconds, self.far_at = self.far_seconds + seconds, self.age
            stays = self.far_seconds >= LASTING * warmup or self.age > RECURRING * warmup
            return Verdict.ORDINARY if stays else Verdict.OPEN
        if self.far_seconds:
            return Verdict.INCIDENT if self.age - self.far_at >= HELD * warmup else Verdict.OPEN
        is_over = self.age - self.rose_at >= STALLED * warmup or self.age >= LASTING * warmup
        return Verdict.ORDINARY if is_over else Verdict.OPEN

    def without_it(self, value: float, warmup: float) -> float:
        """Returns what a sample counts for if this is an incident. What stays after it has drained counts in full."""
        is_drained = self.has_ended and self.age - self.far_at >= DRAINED * warmup
        return value if is_drained else min(value, self.usual_need)

    def is_forgotten(self, seconds: float, warmup: float) -> bool:
        """Ages an incident that is over."""
        self.age += seconds
        return self.age > REMEMBERED * warmup
