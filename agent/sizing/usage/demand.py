"""The bounded usage history of one resource, and the request that it calls for. This is a stored format.

agent/sizing/README.md gives the reason for each parameter.
"""

from math import ceil, inf, isfinite
from operator import sub

from msgspec import Struct, field
from msgspec.structs import replace

from agent.model.quantity import CPU, DAY, GI, HOUR, MI, Resource
from agent.sizing.usage.burst import Burst, Verdict
from agent.sizing.usage.ramp import Ramp
from agent.sizing.usage.spikes import DAY_HOURS as DAY_HOURS
from agent.sizing.usage.spikes import LEAST_HOURS, Spikes, daily_spikes, highest_spike, usual_peak
from agent.sizing.usage.spikes import UNSEEN as UNSEEN
from agent.sizing.usage.spikes import WEEK_HOURS as WEEK_HOURS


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
        """Says whether `hour` comes after a gap, or after the clock was set."""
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


# What CPU use calls for is its lasting level, since a burst above the request only waits.
BLOCK_SECONDS = 300
HELD_BLOCKS = 16
LASTING_BLOCKS = 3
"""A burst that is shorter than a block can still touch two."""
FIRST_BLOCK_SECONDS = BLOCK_SECONDS / 256
"""A young history has short blocks, which are merged in pairs until they have their full length."""

CPU_SWING_FACTOR = 3
MAX_SWING_SHARE = 0.5
BURST_OVER_LEVEL = 1.25
LOOKAHEAD_SECONDS = 20 * 60
TRUSTED_SHARE = 0.8
TRUST_HOURS = 3 * DAY_HOURS
CYCLE_BUSY_HOURS = 3
CYCLE_LOOKAHEAD_HOURS = 12


class Pattern(Struct):
    """The idea that use repeats after `period_hours`, and how well it has done lately."""

    rule: str
    period_hours: int
    predicted: float = 0
    came_true: float = 0

    def check(self, week: Week) -> None:
        """Scores the hour that is ending."""
        if (predicted := week.at(week.hour - self.period_hours)) != UNSEEN:
            self.predicted += predicted - self.predicted / TRUST_HOURS
            self.came_true += min(predicted, week.hour_peak) - self.came_true / TRUST_HOURS

    def expected(self, week: Week, until: int) -> float:
        """Returns the use that is expected in this hour and in the hour `until`."""
        if self.came_true < self.predicted * TRUSTED_SHARE:
            return 0
        now, soon = week.at(week.hour - self.period_hours), week.at(until - self.period_hours)
        return now if now > soon else soon


def _patterns() -> list[Pattern]:
    return [Pattern("daily-pattern", DAY_HOURS), Pattern("weekly-pattern", WEEK_HOURS)]


class CpuUse(Struct, tag="cpu"):
    blocks: list[float] = []
    """Means over `block_seconds` of observed time each, oldest first."""
    block_seconds: float = FIRST_BLOCK_SECONDS
    open_seconds: float = 0
    open_mean: float = 0
    level: float = 0
    """What `LASTING_BLOCKS` of the blocks reach."""
    noise: float = 0
    """The mean rise from one block to the next, with bursts clipped."""
    last_clipped: float | None = None
    week: Week = field(default_factory=Week)
    patterns: list[Pattern] = field(default_factory=_patterns)
    expected: float = 0
    expected_by: str = ""
    expected_until: int = 0
    blocks_to_hold: int = 0
    """After a gap or a clock jump, what was expected before it stays expected for this many blocks."""

    def observe(self, time: float, value: float, seconds: float, observed_seconds: float) -> bool:
        """Returns False if `need` cannot have changed."""
        if seconds == BLOCK_SECONDS == self.block_seconds and not self.open_seconds:  # Every row of most replays.
            self._end_block(value * seconds / seconds, time, observed_seconds)
            return True
        changed = not self.blocks
        while seconds > 0:
            room = self.block_seconds - self.open_seconds
            part = room if room < seconds else seconds
            seconds -= part
            self.open_seconds += part
            self.open_mean += (value - self.open_mean) * part / self.open_seconds
            if self.open_seconds >= self.block_seconds * (1 - 1e-9):
                self._end_block(self.open_mean, time - seconds, observed_seconds - seconds)
                self.open_seconds = self.open_mean = 0
                changed = True
        return changed

    def need(self) -> tuple[float, str, float]:
        """The usage to cover, the rule that found it, and the headroom that its noise calls for."""
        seen, rule = self.level if self.blocks else self.open_mean, "lasting-use"
        if self.expected > seen:
            seen, rule = self.expected, self.expected_by
        return seen, rule, self.swing(seen)

    def swing(self, seen: float) -> float:
        swing, most = self.noise * CPU_SWING_FACTOR, seen * MAX_SWING_SHARE
        return swing if swing < most else most

    def cycle(self) -> float:
        """Returns what several hours reached in the last day, or in last week's coming hours."""
        peaks = self.week.in_order()
        spans = (sorted(peaks[-DAY_HOURS:]), sorted(peaks[:CYCLE_LOOKAHEAD_HOURS]))
        return max(span[-CYCLE_BUSY_HOURS] for span in spans) if peaks else 0

    def _end_block(self, mean: float, time: float, observed_seconds: float) -> None:
        """This and what it calls spell out `min`, which would cost a replay a tenth of its time."""
        blocks = self.blocks
        blocks.append(mean)
        if len(blocks) > HELD_BLOCKS:
            del blocks[0]
        is_full_length = self.block_seconds >= BLOCK_SECONDS
        if not is_full_length and len(blocks) == HELD_BLOCKS:
            blocks[:] = [(first + second) / 2 for first, second in zip(blocks[::2], blocks[1::2], strict=True)]
            self.block_seconds *= 2
        level = self.level = sorted(blocks)[-LASTING_BLOCKS if len(blocks) > LASTING_BLOCKS else 0]
        if not is_full_length:
            return
        most, last = level * BURST_OVER_LEVEL, self.last_clipped
        clipped = self.last_clipped = mean if mean < most else most
        if last is not None:
            over_seconds = observed_seconds if observed_seconds < DAY else DAY
            self.noise += ((clipped - last if clipped > last else 0) - self.noise) * BLOCK_SECONDS / over_seconds
        self._track_patterns(time)

    def _track_patterns(self, time: float) -> None:
        week, middle = self.week, time - BLOCK_SECONDS / 2
        same_hours = middle // HOUR == week.hour and (time + LOOKAHEAD_SECONDS) // HOUR == self.expected_until
        if same_hours and not self.blocks_to_hold:
            week.hour_seconds += BLOCK_SECONDS
            if self.blocks[-1] > week.hour_peak and (lasting := min(self.blocks[-LASTING_BLOCKS:])) > week.hour_peak:
                week.hour_peak = lasting
            return
        hour = hour_of(middle)
        if new_hour := hour != week.hour:
            if week.is_jump(hour):
                self.blocks_to_hold = self.blocks_to_hold or HELD_BLOCKS
            else:
                for pattern in self.patterns:
                    pattern.check(week)
        week.record(hour, min(self.blocks[-LASTING_BLOCKS:]), BLOCK_SECONDS)
        soon = hour_of(time + LOOKAHEAD_SECONDS)
        if new_hour or soon != self.expected_until or self.blocks_to_hold:
            self._expect(soon)

    def _expect(self, until: int) -> None:
        self.expected_until, self.blocks_to_hold = until, max(self.blocks_to_hold - 1, 0)
        if not self.blocks_to_hold:
            self.expected = 0
        for pattern in self.patterns:
            if (expected := pattern.expected(self.week, until)) > self.expected:
                self.expected, self.expected_by = expected, pattern.rule


# What memory use calls for is its peaks, since one moment above the request is a risk.
HELD_HOURS = DAY_HOURS + 1
LOOKAHEAD_HOURS = 12
CYCLE_HOURS = DAY_HOURS + LOOKAHEAD_HOURS
MEMORY_SWING_FACTOR = 16
MAX_SWING = GI
MAX_SWING_OVER_PEAK = 2
YOUNG_DAYS = 4
YOUNG_SHARE = 0.1
DOUBT_FACTOR = 32
"""Times the noise: a young history has not shown the worst of it."""
MOVED_FACTOR = 2
SAFE_OVER_LEAST = 1.75
"""With this much wanted, a request that falls out of the band is also far enough from its target to be resized."""
TAIL_EVERY_HOURS = 6


class HeadroomRule(Struct, frozen=True):
    """The room to leave above a peak. benchmarks/headroom.py chooses the shares, which are of that peak."""

    most_doubt_share: float = 0.1
    settled_share: float = 0.075
    most_tail_share: float = 0.5
    least: int = 4 * MI

    def swing(self, seen: float, noise: float, tail: float) -> float:
        wanted = max(noise * MEMORY_SWING_FACTOR, min(tail, seen * self.most_tail_share))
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
    ramp: Ramp = field(default_factory=Ramp)
    usual_peak: float = 0
    spikes: Spikes = ()
    """These two are for the fleet's tail, and are absent until enough hours are known."""

    def observe(self, time: float, value: float, seconds: float, observed_seconds: float) -> bool:
        """Returns False if `need` cannot have changed."""
        hours, changed = self.hours, False
        if not hours:
            hours.append(value)
            self.lowest, changed = value, True
        elif observed_seconds // HOUR != (observed_seconds - seconds) // HOUR:
            changed = len(hours) > HELD_HOURS and hours.pop(0) > max(hours)
            hours.append(0)
        if value > hours[-1]:
            if value > (peak := max(hours)):
                self.ramp.note_peak(peak, value, observed_seconds)
                changed = True
            hours[-1] = value
        if self.ramp.lead and observed_seconds > self.ramp.until:
            self.ramp.lead, changed = 0, True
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
        if unseen := peaks.count(UNSEEN):
            # In the first week they all come first.
            peaks = [peak for peak in peaks if peak != UNSEEN] if UNSEEN in peaks[unseen:] else peaks[unseen:]
        self.noise = _noise(peaks)
        if hour % TAIL_EVERY_HOURS == 0 and peaks:
            self.tail = highest_spike(peaks, usual := usual_peak(peaks))
            if len(peaks) >= LEAST_HOURS:
                self.usual_peak, self.spikes = usual, daily_spikes(week.in_order(), hour, usual)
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

    def copy(self) -> "MemoryUse":
        week = replace(self.week, peaks=self.week.peaks.copy())
        return replace(self, hours=self.hours.copy(), week=week, ramp=Ramp())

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
    lead: int = 0
    """While memory is on a ramp, a growth goes this far beyond the target. `high` includes it."""
    incident: int = 0
    """The peak of a recent incident, which the other figures leave out."""


class Demand(Struct):
    """History of one resource of one container. CPU is in millicores, memory in bytes."""

    resource: Resource
    observed_seconds: float = 0
    use: CpuUse | MemoryUse | None = None
    daily_peaks: list[int] = []
    """By day of observed time, oldest first."""
    latest: Estimate | None = None
    burst: Burst | None = None
    calm: "Demand | None" = None
    """The history without the open `burst`. It takes this one's place if that turns out to be an incident."""
    incident: Burst | None = None

    def observe(self, time: float, value: float, seconds: float, warmup: float = HOUR) -> None:
        """Takes in the mean CPU over, or the memory seen in, the `seconds` that end at `time`."""
        if not (seconds > 0 and 0 <= value < inf and isfinite(time)):
            return
        if (use := self.use) is None:
            use = self.use = CpuUse() if self.resource == CPU else MemoryUse()
        if seconds > LONGEST_SAMPLE:
            seconds = LONGEST_SAMPLE
        if type(use) is MemoryUse and (self.burst or self.incident or (self.latest and value > self.latest.peak)):
            use = self._sift(use, time, value, seconds, warmup)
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
        """Returns None without any history. Only samples move it, so time that was not observed shrinks nothing.

        On a `tight` node an increase may not be had when it is due, so what the cycle will need is kept.
        """
        if tight and self.use and self.latest and (cycle := self.use.cycle()) > self.latest.seen:
            return self._covering(cycle, CYCLE_RULE, self.use.swing(cycle), self.latest.peak)
        return self.latest

    def ordinary(self, now: float, tight: bool = False) -> Estimate | None:
        """Returns the estimate without a burst that may be an incident. Others learn from this one."""
        return self._ordinary.estimate(now, tight)

    def keep_within(self, whole: "Demand") -> None:
        """For a history that is a part of `whole`: use that had aged out of that one is not recent again."""
        if not (self.use and whole.use):
            return
        use, most = self.use, whole.use.need()[0]
        if isinstance(use, MemoryUse):
            use.hours = [min(peak, most) for peak in use.hours]
        else:
            use.blocks, use.level = [min(mean, most) for mean in use.blocks], min(use.level, most)
        use.expected = min(use.expected, most)
        self.latest = self._covering(*use.need(), max(self.daily_peaks))

    @property
    def usual_peak(self) -> float:
        return use.usual_peak if type(use := self._ordinary.use) is MemoryUse else 0

    @property
    def spikes(self) -> Spikes:
        return use.spikes if type(use := self._ordinary.use) is MemoryUse else ()

    @property
    def _ordinary(self) -> "Demand":
        return self.calm if self.calm and self.burst and self.burst.is_notable else self

    def _sift(self, use: MemoryUse, time: float, value: float, seconds: float, warmup: float) -> MemoryUse:
        """Follows a burst, and returns the history that the sample goes into."""
        if self.incident and self.incident.is_forgotten(seconds, warmup):
            self.incident = self.latest = None
        if not (self.burst and self.calm):
            if not (self.latest and value > self.latest.peak and self.observed_seconds >= warmup):
                return use
            self.burst = Burst(time - seconds, self.latest.peak, self.latest.seen)
            self.calm = replace(self, use=use.copy(), daily_peaks=self.daily_peaks.copy(), burst=None, incident=None)
        burst, calm = self.burst, self.calm
        verdict = burst.observe(value, seconds, warmup)
        if self.incident and burst.far_seconds:
            verdict, self.incident = Verdict.ORDINARY, None
        if verdict is Verdict.OPEN:
            if burst.is_notable:  # Most bursts are slight growth, and the copy can do without their minutes.
                calm.observe(time, burst.without_it(value, warmup), seconds, inf)
            return use
        self.burst = self.calm = None
        if verdict is Verdict.INCIDENT and type(calm.use) is MemoryUse:
            self.use, self.daily_peaks, self.latest, self.incident = calm.use, calm.daily_peaks, None, burst
            return calm.use
        return use

    def _covering(self, seen: float, rule: str, swing: float, peak: int) -> Estimate:
        use = self.use
        if type(use) is MemoryUse:
            headroom, lead = use.headroom(seen, swing, self.observed_seconds), ceil(use.ramp.lead)
        else:
            headroom, lead = seen * MARGIN + swing, 0
        low, high = ceil(seen + headroom * _LOW), ceil(seen + headroom * _HIGH) + lead
        incident = self.incident.peak if self.incident else 0
        return Estimate(ceil(seen + headroom), low, high, rule, ceil(seen), peak, lead, incident)
