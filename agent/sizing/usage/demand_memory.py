"""What memory use calls for: its peaks, since one moment above the request is a risk. This is a stored format."""

from operator import sub

from msgspec import Struct, field

from agent.model.quantity import DAY, GI, HOUR, MI
from agent.sizing.usage.demand_week import DAY_HOURS, UNSEEN, Week, hour_of

HELD_HOURS = DAY_HOURS + 1
LOOKAHEAD_HOURS = 12
CYCLE_HOURS = DAY_HOURS + LOOKAHEAD_HOURS
SWING_FACTOR = 16
MAX_SWING = GI
MAX_SWING_OVER_PEAK = 2
YOUNG_DAYS = 4
YOUNG_SHARE = 0.1
DOUBT_FACTOR = 32
"""Times the noise: a young history has not shown the worst of it."""
MOVED_FACTOR = 2
SAFE_OVER_LEAST = 1.75
"""With this much wanted, a request that falls out of the band is also far enough from its target to be resized."""
USUAL_SHARE = 0.9
"""Of a week's hours. Those that peak higher are its tail."""
TAIL_EVERY_HOURS = 6


class HeadroomRule(Struct, frozen=True):
    """The room to leave above a peak. benchmarks/headroom.py chooses the shares, which are of that peak."""

    most_doubt_share: float = 0.1
    settled_share: float = 0.075
    most_tail_share: float = 0.5
    least: int = 4 * MI

    def swing(self, seen: float, noise: float, tail: float) -> float:
        wanted = max(noise * SWING_FACTOR, min(tail, seen * self.most_tail_share))
        return min(wanted, seen * MAX_SWING_OVER_PEAK, MAX_SWING)

    def total(self, seen: float, swing: float, noise: float, lowest: float, observed_seconds: float) -> float:
        if (days := observed_seconds // DAY) < YOUNG_DAYS:
            doubt = min(noise * DOUBT_FACTOR, seen * self.most_doubt_share)
            margin = seen * YOUNG_SHARE + doubt * (1 - days / YOUNG_DAYS)
        else:
            margin = seen * self.settled_share
        headroom, safe = swing + (margin if margin > self.least else self.least), self.least * SAFE_OVER_LEAST
        if headroom >= safe:
            return headroom
        # A rise of a few MiB is not worth a resize, so use that moves would eat the least headroom up.
        return max(headroom, min(self.least + (seen - lowest) * MOVED_FACTOR, safe))


HEADROOM = HeadroomRule()


class MemoryUse(Struct, tag="memory"):
    hours: list[float] = []
    """Peaks by hour of observed time, oldest first. The last hour is not over."""
    week: Week = field(default_factory=Week)
    expected: float = 0
    """Last week's peak around this time."""
    noise: float = 0
    tail: float = 0
    lowest: float = 0
    """Of all samples."""

    def observe(self, time: float, value: float, seconds: float, observed_seconds: float) -> bool:
        """False if `need` cannot have changed."""
        hours, changed = self.hours, False
        if not hours:
            hours.append(0)
            self.lowest, changed = value, True
        elif observed_seconds // HOUR != (observed_seconds - seconds) // HOUR:
            changed = len(hours) > HELD_HOURS and hours.pop(0) > max(hours)
            hours.append(0)
        if value > hours[-1]:
            changed = changed or value > max(hours)
            hours[-1] = value
        if value < self.lowest:
            self.lowest = value

        week, middle = self.week, time - seconds / 2
        if middle // HOUR == week.hour:  # Nearly every sample ends here, so this calls nothing.
            week.hour_seconds += seconds
            if value > week.hour_peak:
                week.hour_peak = value
            return changed
        hour = hour_of(middle)
        if week.is_jump(hour):
            hours[-1] = max(hours[-1], self.expected)
        week.record(hour, value, seconds)
        peaks = week.in_order()
        self.expected = max([week.replaced, *peaks[:LOOKAHEAD_HOURS]])
        if UNSEEN in peaks:
            peaks = [peak for peak in peaks if peak != UNSEEN]
        self.noise = _noise(peaks)
        if hour % TAIL_EVERY_HOURS == 0:
            self.tail = _tail(peaks)
        return True

    def need(self) -> tuple[float, str, float]:
        """The usage to cover, the rule that found it, and the headroom that its noise and its tail call for."""
        seen, rule = max(self.hours), "recent-peak"
        if self.expected > seen:
            seen, rule = self.expected, "weekly-pattern"
        return seen, rule, self.swing(seen)

    def swing(self, seen: float) -> float:
        return HEADROOM.swing(seen, self.noise, self.tail)

    def headroom(self, seen: float, swing: float, observed_seconds: float) -> float:
        return HEADROOM.total(seen, swing, self.noise, self.lowest, observed_seconds)

    def cycle(self) -> float:
        """The peak of long enough that a daily one is still kept when it comes late."""
        return max(self.week.in_order()[-CYCLE_HOURS:], default=0)


def _noise(peaks: list[float]) -> float:
    """The mean rise from one hour's peak to the next, leaving out what is a trend or a daily pattern."""
    if not peaks:
        return 0
    travelled = _distance(peaks, 1)
    noise = (travelled - abs(peaks[-1] - peaks[0])) / 2 / max(len(peaks), DAY_HOURS)
    if len(peaks) >= 2 * DAY_HOURS:
        noise = min(noise, _distance(peaks, DAY_HOURS) / 2 / (len(peaks) - DAY_HOURS))
    return max(noise, 0)


def _tail(peaks: list[float]) -> float:
    """How far the highest spike stood above the usual hours. A step, a start-up or what every day has is no spike."""
    if not peaks:
        return 0
    usual, start, end = sorted(peaks)[int(len(peaks) * USUAL_SHARE)], 0, len(peaks)
    if end >= 2 * DAY_HOURS:
        usual = max(usual, min([max(peaks[stop - DAY_HOURS : stop]) for stop in range(end, DAY_HOURS - 1, -DAY_HOURS)]))
    while peaks[start] > usual:
        start += 1
    while peaks[end - 1] > usual:
        end -= 1
    return max(max(peaks[start:end]) - usual, 0)


def _distance(peaks: list[float], hours_apart: int) -> float:
    distance: float = sum(map(abs, map(sub, peaks[hours_apart:], peaks)))
    return distance
