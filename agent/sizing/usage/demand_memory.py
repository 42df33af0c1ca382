"""What memory use calls for: its peaks, since one moment above the request is a risk. This is a stored format."""

from operator import sub

from msgspec import Struct, field

from agent.model.quantity import GI
from agent.sizing.usage.demand_week import DAY_HOURS, HOUR, UNSEEN, Week, hour_of

HELD_HOURS = DAY_HOURS + 1
LOOKAHEAD_HOURS = 12
CYCLE_HOURS = DAY_HOURS + LOOKAHEAD_HOURS
SWING_FACTOR = 16
MAX_SWING = GI
MAX_SWING_OVER_PEAK = 2


class MemoryUse(Struct, tag="memory"):
    hours: list[float] = []
    """Peaks by hour of observed time, oldest first. The last hour is not over."""
    week: Week = field(default_factory=Week)
    expected: float = 0
    """Last week's peak around this time."""
    noise: float = 0

    def observe(self, time: float, value: float, seconds: float, observed_seconds: float) -> bool:
        """False if `need` cannot have changed."""
        changed = not self.hours or observed_seconds // HOUR != (observed_seconds - seconds) // HOUR
        if changed:
            self.hours = [*self.hours[-HELD_HOURS:], 0]
        if value > self.hours[-1]:
            changed = changed or value > max(self.hours)
            self.hours[-1] = value

        week, hour = self.week, hour_of(time - seconds / 2)
        if hour == week.hour:
            week.record(hour, value, seconds)
            return changed
        if week.is_jump(hour):
            self.hours[-1] = max(self.hours[-1], self.expected)
        week.record(hour, value, seconds)
        peaks = week.in_order()
        self.expected = max([week.replaced, *peaks[:LOOKAHEAD_HOURS]])
        self.noise = _noise([peak for peak in peaks if peak != UNSEEN])
        return True

    def need(self) -> tuple[float, str, float]:
        """The usage to cover, the rule that found it, and the headroom that its noise calls for."""
        seen, rule = max(self.hours), "recent-peak"
        if self.expected > seen:
            seen, rule = self.expected, "weekly-pattern"
        return seen, rule, self.swing(seen)

    def swing(self, seen: float) -> float:
        return min(self.noise * SWING_FACTOR, seen * MAX_SWING_OVER_PEAK, MAX_SWING)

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


def _distance(peaks: list[float], hours_apart: int) -> float:
    distance: float = sum(map(abs, map(sub, peaks[hours_apart:], peaks)))
    return distance
