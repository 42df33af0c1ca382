"""Usage by hour of the week, from which daily and weekly patterns are read. This is a stored format."""

from msgspec import Struct

from agent.model.quantity import HOUR

DAY_HOURS = 24
WEEK_HOURS = 7 * DAY_HOURS
UNSEEN = -1


def hour_of(time: float) -> int:
    return int(time // HOUR)


class Week(Struct):
    """The peak of each hour of the week, when it was last observed. Gaps and clock jumps erase nothing."""

    peaks: list[float] = []
    hour: int = 0
    """The hour being observed. Its slot keeps last week's peak until the hour ends."""
    hour_peak: float = 0
    hour_seconds: float = 0
    replaced: float = UNSEEN
    """Last week's peak for the hour that has just ended."""

    def record(self, hour: int, value: float, seconds: float) -> None:
        if hour != self.hour:
            self._end_hour()
            self.hour = hour
        self.hour_seconds += seconds
        if value > self.hour_peak:
            self.hour_peak = value

    def is_jump(self, hour: int) -> bool:
        """Whether `hour` comes after a gap, or after the clock was set."""
        return not 0 <= hour - self.hour <= 1

    def at(self, hour: int) -> float:
        return self.peaks[hour % WEEK_HOURS] if self.peaks else UNSEEN

    def in_order(self) -> list[float]:
        """A week of peaks: this hour's of last week first, and the hour that has just ended last."""
        start = self.hour % WEEK_HOURS
        return self.peaks[start:] + self.peaks[:start]

    def _end_hour(self) -> None:
        if self.hour_seconds:
            self.peaks = self.peaks or [UNSEEN] * WEEK_HOURS
            self.replaced = self.at(self.hour)
            # A glimpse of an hour does not show that its peak has gone.
            kept = self.replaced if self.hour_seconds < HOUR / 2 else 0
            self.peaks[self.hour % WEEK_HOURS] = max(round(self.hour_peak, 1), kept)
        self.hour_peak = self.hour_seconds = 0
