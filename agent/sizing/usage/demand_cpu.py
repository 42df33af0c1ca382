"""What CPU use calls for: its lasting level, since a burst above the request only waits. This is a stored format."""

from msgspec import Struct, field

from agent.model.quantity import DAY, HOUR
from agent.sizing.usage.demand_week import DAY_HOURS, UNSEEN, WEEK_HOURS, Week, hour_of

BLOCK_SECONDS = 300
HELD_BLOCKS = 16
LASTING_BLOCKS = 3
"""A burst that is shorter than a block can still touch two."""
FIRST_BLOCK_SECONDS = BLOCK_SECONDS / 256
"""A young history has short blocks, which are merged in pairs until they have their full length."""

SWING_FACTOR = 3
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
        """For this hour and the hour `until`."""
        if self.came_true < self.predicted * TRUSTED_SHARE:
            return 0
        return max(week.at(week.hour - self.period_hours), week.at(until - self.period_hours))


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
        """False if `need` cannot have changed."""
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
        swing, most = self.noise * SWING_FACTOR, seen * MAX_SWING_SHARE
        return swing if swing < most else most

    def cycle(self) -> float:
        """What several hours reached in the last day, or in last week's coming hours."""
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
        self.level = sorted(blocks)[-LASTING_BLOCKS if len(blocks) > LASTING_BLOCKS else 0]
        if is_full_length:
            self._track_noise(mean, observed_seconds if observed_seconds < DAY else DAY)
            self._track_patterns(time)

    def _track_noise(self, mean: float, over_seconds: float) -> None:
        most, last = self.level * BURST_OVER_LEVEL, self.last_clipped
        clipped = mean if mean < most else most
        if last is not None:
            self.noise += ((clipped - last if clipped > last else 0) - self.noise) * BLOCK_SECONDS / over_seconds
        self.last_clipped = clipped

    def _track_patterns(self, time: float) -> None:
        week, middle = self.week, time - BLOCK_SECONDS / 2
        same_hours = middle // HOUR == week.hour and (time + LOOKAHEAD_SECONDS) // HOUR == self.expected_until
        if same_hours and self.blocks[-1] <= week.hour_peak and not self.blocks_to_hold:
            week.hour_seconds += BLOCK_SECONDS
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
