"""Follows one run of one container, and turns its counters into rates."""

from typing import TypeVar

from agent.daemon.sampling.leftover import Leftover, with_leftover
from agent.host.cgroup_files import Tripwire
from agent.host.cgroups import ContainerCgroup
from agent.model.quantity import KI, MI, round_up
from agent.model.sample import Memory, Reading, Sample
from agent.sizing.usage.memory import FULL_SHARE, Climb, unreclaimable_bytes, unwatched_seconds

N = TypeVar("N", int, float)

NOTICED_BYTES = 256 * KI
LONGEST_INTERVALS = 3
"""After a pause, a sample does not claim to cover the time in which nobody looked."""


class Probe:
    def __init__(
        self, container_id: str, cgroup: ContainerCgroup, sampled_from: float = 0, watched_from: float = 0
    ) -> None:
        self.container_id = container_id
        self.cgroup = cgroup
        self._sampled_from, self.watched_from = sampled_from, watched_from
        self.latest: Sample | None = None
        self.reading: Reading | None = None
        self.new_kills = 0
        """Processes killed between the last two samples."""
        self.kills_seen: int | None = None
        self.memory_limit: int | None = None
        self._read_at = 0.0
        self._climb = Climb()
        self._usage = self.unreclaimable = self.leftover_bytes = 0
        self._leftover: Leftover | None = None
        self._high: int | None = None
        self._limit_over_high = 1.0
        self.level_at: float | None = None
        """The last look, while memory stands still and far from its limit."""
        self.starting = True
        """A start's peak is learned from the readings, so none is left out."""
        self._unread_until = 0.0

    def take_over_watch(self, earlier: "Probe") -> None:
        """Without the last second's readings, one allocation would look like a steep climb."""
        if earlier.cgroup.is_same(self.cgroup):
            earlier._stir()
            self._climb, self._leftover = earlier._climb, earlier._leftover

    def inherit(self, leftover: Leftover | None) -> None:
        """The pod's leftover memory counts as this container's, or no longer does. Neither is a climb."""
        if bool(leftover) != bool(self._leftover):
            self._climb, self.level_at = Climb(), None
        if leftover or self._leftover:
            self._leftover, self._usage = leftover, -NOTICED_BYTES

    def follow_limit(self, limit: int | None) -> None:
        if limit != self.memory_limit:
            self.memory_limit, self._unread_until = limit, 0
            self._follow_high(self.cgroup.memory_high())

    def sample(self, now: float, monotonic: float, interval: float) -> Sample | None:
        """None when the cgroup has vanished, or it is too early."""
        if monotonic < self._sampled_from or (reading := self.cgroup.read()) is None:
            return None
        before, elapsed = self.reading or Reading(), monotonic - self._read_at
        seconds = min(elapsed, LONGEST_INTERVALS * interval) if self.reading else min(interval, 1)
        self.reading, self._read_at = reading, monotonic
        self.new_kills = _rise(self.kills_seen, reading.oom_kills) or 0
        self.kills_seen = reading.oom_kills
        self._follow_high(reading.memory_high)

        cpu, stalled = _rise(before.cpu_seconds, reading.cpu_seconds), None
        if elapsed > 0:
            stalled = _rise(before.memory_stall_seconds, reading.memory_stall_seconds)
        periods = _rise(before.periods, reading.periods)
        throttled = _rise(before.throttled_periods, reading.throttled_periods)
        self.latest = Sample(
            time=now,
            seconds=seconds,
            cpu_millicores=1000 * cpu / elapsed if cpu is not None and elapsed > 0 else None,
            memory=reading.memory and self._with_leftover(reading.memory),
            throttled_share=throttled / periods if periods and throttled is not None else None,
            refaulted_bytes=_rise(before.refaulted_bytes, reading.refaulted_bytes),
            memory_stall_share=None if stalled is None else stalled / elapsed,
            cpu_seconds=reading.cpu_seconds if before.cpu_seconds is None else None,
            cpu_wait_share=_wait_share(before, reading, elapsed),
            core_millicores=_core_millicores(before, reading, elapsed),
            throttled_at_bytes=reading.memory_high if _rise(before.high_events, reading.high_events) else None,
        )
        return self.latest

    @property
    def undecided(self) -> bool:
        return self._climb.undecided

    def limit_needed(self, monotonic: float) -> int | None:
        """A higher memory limit, if the present one will not last. At rest this is at most one system call."""
        if self.level_at is not None and monotonic < self._unread_until:
            self.level_at = monotonic
            return None
        self._climb.undecided = False
        if self.memory_limit is None or monotonic < self.watched_from or (usage := self.cgroup.usage_bytes()) is None:
            return None
        limit = self._ceiling
        # At the limit, cache gives way to other memory while the total stands still.
        if abs(usage - self._usage) >= NOTICED_BYTES or usage + self.leftover_bytes >= limit * FULL_SHARE:
            if (memory := self.cgroup.memory()) is None:
                return None
            self._usage, self.unreclaimable = usage, unreclaimable_bytes(self._with_leftover(memory))
            self._stir()
        if self.level_at is None:
            if needed := self._climb.limit_needed(monotonic, self.unreclaimable, limit):
                return round_up(needed * self._limit_over_high, MI)
            if not self._climb.is_level:
                return None
        self.level_at = monotonic
        self._unread_until = monotonic + self._unread_seconds
        return None

    def tripwire(self) -> Tripwire | None:
        """For memory that stands still. None if its total would not show a climb."""
        descriptor, full = self.cgroup.usage_descriptor, self._ceiling * FULL_SHARE - self.leftover_bytes
        if descriptor is None or self._usage >= full:
            return None
        high = min(self._usage + NOTICED_BYTES, full)
        return Tripwire(descriptor, self._usage - NOTICED_BYTES, high, self._unread_seconds)

    def stayed_level(self, until: float) -> None:
        if self.level_at is not None:
            self.level_at, self._unread_until = until, 0

    @property
    def _ceiling(self) -> int:
        return min(self.memory_limit or 0, self._high or self.memory_limit or 0)

    @property
    def _unread_seconds(self) -> float:
        return 0 if self.starting else unwatched_seconds(self._ceiling - self.unreclaimable)

    def _stir(self) -> None:
        if self.level_at is not None:
            self._climb.stayed_level(self.level_at)
            self.level_at = None

    def _with_leftover(self, own: Memory) -> Memory:
        leftover = self._leftover and self._leftover.read()
        self.leftover_bytes = leftover.usage if leftover else 0
        return with_leftover(own, leftover) if leftover else own

    def _follow_high(self, high: int | None) -> None:
        """The kubelet moves `memory.high` with the limit. One that stays behind must not drive the limit on and on."""
        if high != self._high and self.memory_limit:
            self._high, self._limit_over_high = high, max(self.memory_limit / high, 1) if high else 1


def _wait_share(before: Reading, after: Reading, elapsed: float) -> float | None:
    if (waited := _rise(before.cpu_wait_seconds, after.cpu_wait_seconds)) is None or elapsed <= 0:
        return None
    return max(waited - (_rise(before.throttled_seconds, after.throttled_seconds) or 0), 0) / elapsed


def _core_millicores(before: Reading, after: Reading, elapsed: float) -> dict[int, float]:
    cores = enumerate(zip(before.core_nanoseconds, after.core_nanoseconds, strict=False))
    return {core: (new - old) / 1e6 / elapsed for core, (old, new) in cores if new > old and elapsed > 0}


def _rise(before: N | None, after: N | None) -> N | None:
    """None if either reading is missing, or the counter was reset."""
    return None if before is None or after is None or after < before else after - before
