"""How much of a container's memory it really needs, and whether that is about to reach its limit."""

import math
from bisect import bisect
from collections import deque

from msgspec import Struct

from agent.model.quantity import DAY, MI, round_up
from agent.model.sample import Memory, Sample

CODE_ALLOWANCE = 64 * MI
"""Mapped files count up to here: enough for a program's code, but not for a mapped journal."""

THRASHING_BYTES_PER_SECOND = 1 * MI
THRASHING_STALL_SHARE = 0.01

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
SHAPE_SECONDS = 3.0
STEP_SECONDS = 0.41
"""One allocation can touch two of the watchdog's intervals."""
STEP_SHARE = 0.85
"""A rise is a step if this much of it came at once."""
STILL_SECONDS = 0.15
STILL_SHARE = 0.02
FASTEST_CLIMB = 400 * MI
"""In bytes a second: the fastest that a limit of 128Mi survives, with a reading every 0.2 s."""
UNWATCHED_SHARE = 0.4
"""Of the room below the limit. The rest is for the wait until the next look, and for the resize."""
LONGEST_UNWATCHED = 1.0

_Readings = deque[tuple[float, int]]


def process_bytes(memory: Memory) -> int:
    """Anonymous, shared and locked memory."""
    rest = memory.usage - memory.file_cache - memory.kernel
    return rest if rest > (counted := memory.anonymous + memory.shared) else counted


def pinned_kernel_bytes(memory: Memory, host_unreclaimable: int | None) -> int:
    """Kernel memory that cannot be reclaimed, such as BPF maps."""
    if memory.reclaimable_slab is not None:
        return max(memory.kernel - memory.reclaimable_slab, 0)
    # cgroup v1 does not split it, but no container pins more than the whole machine does.
    return memory.kernel if host_unreclaimable is None else min(memory.kernel, host_unreclaimable)


def unreclaimable_bytes(memory: Memory) -> int:
    """Returns what leads to a kill at the limit. Kernel memory of unknown kind is left out, or slab would be chased."""
    return process_bytes(memory) + pinned_kernel_bytes(memory, host_unreclaimable=0)


def needed_cache_bytes(memory: Memory, refaulted_while_thrashing: int = 0) -> int:
    """A thrashing container needs all of its cache and then some; any other only its code."""
    if refaulted_while_thrashing:
        return memory.file_cache + min(refaulted_while_thrashing, memory.usage // 2)
    code = memory.mapped_file if memory.mapped_file < CODE_ALLOWANCE else CODE_ALLOWANCE
    return code if code < (cache := memory.file_cache) else cache


def is_thrashing(sample: Sample) -> bool:
    """Evicted pages keep coming back, and, where the kernel can tell, the container waits for them."""
    if (sample.refaulted_bytes or 0) < THRASHING_BYTES_PER_SECOND * sample.seconds:
        return False
    return sample.memory_stall_share is None or sample.memory_stall_share >= THRASHING_STALL_SHARE


class Climb:
    """The last seconds of one container's unreclaimable memory."""

    def __init__(self) -> None:
        self._readings: _Readings = deque()
        self._shape: _Readings = deque()
        self.undecided = False
        """Memory is rising, and only more readings can tell a step from a slope."""

    def limit_needed(self, now: float, used: int, limit: int) -> int | None:
        """Takes in a reading. Returns a higher limit if the present one will not last."""
        readings, self.undecided = self._readings, False
        _slide(readings, now, used, WINDOW_SECONDS)
        _slide(self._shape, now, used, SHAPE_SECONDS)
        seconds, rise = now - readings[0][0], used - min(amount for _, amount in readings)
        slope = rise / max(seconds, SHORTEST_SECONDS)
        warning = WARNING_SECONDS if seconds >= WINDOW_SECONDS else EARLY_WARNING_SECONDS
        if used + slope * warning < limit * FULL_SHARE:
            return None
        ahead = slope * RUNWAY_SECONDS
        if seconds >= WINDOW_SECONDS and self._is_a_step(used):
            rising = self._rose_just_now(now, used, rise)
            harmless = used + rise < limit * FULL_SHARE  # Even if it came again.
            can_wait = rising and used + rise / 2 < limit * FULL_SHARE and not self._is_seen_rising(rise)
            if harmless or can_wait:
                self.undecided = rising
                return None
            ahead = ahead if rising else 2 * rise
        return round_up(used + max(ahead, used / 2, MIN_HEADROOM), MI)

    @property
    def is_level(self) -> bool:
        """Nothing has moved for as long as readings are kept, so more of the same can be left out."""
        shape = self._shape
        return len(shape) > 2 and shape[-1][0] - shape[0][0] >= SHAPE_SECONDS and len({n for _, n in shape}) == 1

    def stayed_level(self, until: float) -> None:
        """Stands in for the readings that were left out."""
        seconds = until - self._shape[-1][0]
        self._readings, self._shape = (
            deque((time + seconds, used) for time, used in each) for each in (self._readings, self._shape)
        )

    def _is_a_step(self, used: int) -> bool:
        shape = list(self._shape)
        steepest = 0
        for index, (start, low) in enumerate(shape):
            until = bisect(shape, (start + STEP_SECONDS, 0))
            steepest = max(steepest, max(amount for _, amount in shape[index:until]) - low)
        return steepest > STEP_SHARE * (used - min(amount for _, amount in shape))

    def _is_seen_rising(self, rise: int) -> bool:
        """Between two close readings. Over a longer time, it may have been over before the second."""
        (before, low), (after, high) = self._readings[-2], self._readings[-1]
        return after - before < STILL_SECONDS and high - low > STILL_SHARE * rise

    def _rose_just_now(self, now: float, used: int, rise: int) -> bool:
        earlier = (amount for time, amount in reversed(self._readings) if now - time >= STILL_SECONDS)
        return used - next(earlier, self._readings[0][1]) > STILL_SHARE * rise


def unwatched_seconds(room: int) -> float:
    """Returns how long memory that stands still, this far below its limit, may go unread."""
    return min(room * UNWATCHED_SHARE / FASTEST_CLIMB, LONGEST_UNWATCHED)


def _slide(readings: _Readings, now: float, used: int, seconds: float) -> None:
    readings.append((now, used))
    while len(readings) > 2 and now - readings[1][0] >= seconds:
        readings.popleft()


LEVEL_RATIO = 1.03
_LEVELS_PER_LOG = 1 / math.log(LEVEL_RATIO)
FADED_SECONDS = 60


class Usual(Struct):
    """The median need of about the last day. A burst does not move it, and lasting use soon does."""

    levels: dict[int, float] = {}
    """The seconds spent at each power of `LEVEL_RATIO`."""
    seconds: float = 0

    def observe(self, need: int, seconds: float) -> None:
        level = math.ceil(math.log(need or 1) * _LEVELS_PER_LOG)
        self.levels[level] = self.levels.get(level, 0) + seconds
        self.seconds += seconds
        if self.seconds > DAY:
            self.levels = {level: spent / 2 for level, spent in self.levels.items() if spent > FADED_SECONDS}
            self.seconds = sum(self.levels.values())

    @property
    def median(self) -> float:
        below = 0.0
        for level, spent in sorted(self.levels.items()):
            if (below := below + spent) >= self.seconds / 2:
                return LEVEL_RATIO**level
        return 0
