"""The bounded usage history of one resource, and the request that it calls for. This is a stored format.

agent/sizing/README.md gives the reason for each parameter here and in the `demand_*` modules.
"""

from math import ceil, inf, isfinite

from msgspec import Struct

from agent.model.quantity import CPU, DAY, HOUR, Resource
from agent.sizing.usage.demand_cpu import CpuUse
from agent.sizing.usage.demand_memory import MemoryUse

MARGIN = 0.1
"""Headroom that even perfectly steady CPU use gets. Memory's is about as much, and has rules of its own."""
TOLERANCE = 0.5
"""A request stands while its headroom is within this share of the headroom that is wanted."""
_LOW, _HIGH = 1 - TOLERANCE, 1 + TOLERANCE
PEAK_DAYS = 8
CYCLE_RULE = "tight-node"
LONGEST_SAMPLE = HOUR
"""One reading vouches for no more time than this, however long ago the previous one was."""


class Estimate(Struct, frozen=True, gc=False):
    target: int
    """The request to set."""
    low: int
    high: int
    """A request within [low, high] is left alone."""
    rule: str
    """The rule that set the target."""
    seen: int
    """The usage that the rule started from."""
    peak: int
    """The highest sample of the last week or so."""


class Demand(Struct):
    """History of one resource of one container. CPU is in millicores, memory in bytes."""

    resource: Resource
    observed_seconds: float = 0
    use: CpuUse | MemoryUse | None = None
    daily_peaks: list[int] = []
    """By day of observed time, oldest first."""
    latest: Estimate | None = None

    def observe(self, time: float, value: float, seconds: float) -> None:
        """Takes in the mean CPU over, or the memory seen in, the `seconds` that end at `time`."""
        if not (seconds > 0 and 0 <= value < inf and isfinite(time)):
            return
        if (use := self.use) is None:
            use = self.use = CpuUse() if self.resource == CPU else MemoryUse()
        if seconds > LONGEST_SAMPLE:
            seconds = LONGEST_SAMPLE
        before, peaks, latest = self.observed_seconds, self.daily_peaks, self.latest
        observed = self.observed_seconds = before + seconds

        if not peaks or observed // DAY != before // DAY:
            peaks = self.daily_peaks = [*peaks[1 - PEAK_DAYS :], 0]
            latest = None
        if value > peaks[-1]:
            peaks[-1] = ceil(value)

        is_peak = latest is None or value > latest.peak
        if use.observe(time, value, seconds, observed) or is_peak:
            seen, rule, swing = use.need()
            self.latest = self._covering(seen, rule, swing, max(peaks) if latest is None or is_peak else latest.peak)

    def estimate(self, now: float, tight: bool = False) -> Estimate | None:
        """None without any history. Only samples move it, so time that was not observed shrinks nothing.

        On a `tight` node an increase may not be had when it is due, so what the cycle will need is kept.
        """
        if tight and self.use and self.latest and (cycle := self.use.cycle()) > self.latest.seen:
            return self._covering(cycle, CYCLE_RULE, self.use.swing(cycle), self.latest.peak)
        return self.latest

    def _covering(self, seen: float, rule: str, swing: float, peak: int) -> Estimate:
        use = self.use
        headroom = use.headroom(seen, swing, self.observed_seconds) if type(use) is MemoryUse else seen * MARGIN + swing
        return Estimate(
            ceil(seen + headroom), ceil(seen + headroom * _LOW), ceil(seen + headroom * _HIGH), rule, ceil(seen), peak
        )
