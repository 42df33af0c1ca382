"""Memory that goes from one new peak to the next, and how far ahead of it a resize goes. This is a stored format."""

from msgspec import Struct

from agent.model.quantity import GI, HOUR, MI

RISE_SHARE, LEAST_RISE = 0.02, MI
LEAST_RISES = 3
"""One step can show in two samples."""
LONGEST_PAUSE = HOUR / 2
PAUSES_AWAITED, LEAST_WAIT = 4, 60
LEAD_OVER_RISE = 2
MOST_LEAD = GI


class Ramp(Struct):
    """Times are in observed seconds."""

    base: float = 0
    mark: float = 0
    """The peak after its latest rise."""
    rose_at: float = -2 * LONGEST_PAUSE
    rises: int = 0
    longest_pause: float = 0
    lead: float = 0
    """What a growth adds for the rises to come. It is 0 once they have stopped."""
    until: float = 0

    def note_peak(self, before: float, peak: float, now: float) -> None:
        """Takes in a peak that is higher than the one `before`."""
        if now - self.rose_at > LONGEST_PAUSE or before < self.mark:
            self.base, self.mark, self.rose_at = before, before, now
            self.rises, self.longest_pause, self.lead = 0, 0, 0
        if peak - self.mark < max(self.mark * RISE_SHARE, LEAST_RISE):
            return
        if self.rises:
            self.longest_pause = max(self.longest_pause, now - self.rose_at)
        self.mark, self.rose_at, self.rises = peak, now, self.rises + 1
        if self.rises >= LEAST_RISES:
            # The latest rise is left out, so that a jump after some creeping is not doubled.
            self.lead = min((before - self.base) * LEAD_OVER_RISE, peak, MOST_LEAD)
            self.until = now + min(max(self.longest_pause * PAUSES_AWAITED, LEAST_WAIT), LONGEST_PAUSE)
