"""What is remembered about one container of a DaemonSet on this node. This is a stored format."""

import math
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from agent.model.node import Host
from agent.model.quantity import CPU, DAY, HOUR, MEMORY, MI, WEEK, Resource
from agent.model.sample import Memory, Sample
from agent.model.settings import Settings
from agent.model.size import Size
from agent.sizing.usage.burst import Burst
from agent.sizing.usage.demand import Demand
from agent.sizing.usage.leak import Troughs, window_seconds
from agent.sizing.usage.memory import (
    CLIMB_URGENT_SECONDS,
    FULL_SHARE,
    Usual,
    is_thrashing,
    needed_cache_bytes,
    pinned_kernel_bytes,
    process_bytes,
    unreclaimable_bytes,
)
from agent.sizing.usage.runs import Runs
from agent.sizing.usage.waiting import Waits

CLIMB_KEPT = (HOUR, DAY, WEEK)
"""How long a rescue's limit stays before recorded peaks alone decide: longer each time that the climb came back."""
THROTTLED_SHARE = 0.25
STARVED_REQUEST_SHARE = 0.8
"""A container that waits, and uses this much of its request, needs more CPU and not only more weight."""
STARVED_MIN_MILLICORES = 10
STARVED_MARKUP = 1 / STARVED_REQUEST_SHARE
STARVED_STEP = 1.5
"""A request that starvation has raised, and that is outgrown again, rises by at least this factor."""
STARVED_AGAIN_SHARE = 0.85
PEAK_NOISE = 1.1
SPIKE_OVER_SHARE = 0.75
LEAK_STEP = 1.1
LEAK_KILLS = 3
EARLIER_KILLS = 8
INHERITED_KERNEL_MIN = 32 * MI

REPEAT_SECONDS = 5
"""A container that stays near a limit which cannot rise wakes the agent only this often."""
REPEAT_GROWTH = 1.1
YOUNG_SECONDS = 60
"""A new container climbs to its usual level, and that is no reason to raise its limit at every rollout."""


class Shortage(Struct, frozen=True):
    """At `time`, `amount` was not enough."""

    amount: int
    time: float


class EarlierKill(Struct, frozen=True):
    """What was known of a container's kills until the next one came."""

    kill: Shortage
    is_of_this_revision: bool
    burst: float | None
    count: int
    stood_seconds: float


class ContainerHistory(Struct, omit_defaults=True):
    cpu: Demand = field(default_factory=lambda: Demand(CPU))
    memory: Demand = field(default_factory=lambda: Demand(MEMORY))
    sampled_at: dict[Resource, float] = {}
    evidence_seconds: dict[Resource, float] = {}
    """Healthy running time seen under the current revision."""

    container_id: str = ""
    last_memory: Memory | None = None
    need_bytes: int = 0
    kernel_bytes: int = 0
    inherited_kernel_bytes: int = 0
    """Kernel memory that an earlier container was charged for and that outlived it."""
    host_kernel_bytes: int = 0
    """The whole machine's, while that container ran."""

    kill: Shortage | None = None
    kill_is_of_this_revision: bool = False
    kill_burst: float | None = None
    """The start of the burst in which all the kills that count have come."""
    kill_count: int = 0
    counted_kills: list[str] = []
    earlier_kills: list[EarlierKill] = []
    """For `daemonfit forget` to return to, oldest first. Those that stood longest are kept, and outlast a loop."""
    climb: Shortage | None = None
    """The limit that the latest fast climb called for."""
    climb_repeats: Annotated[int, Meta(ge=0, lt=len(CLIMB_KEPT))] = 0
    throttling: Shortage | None = None
    starvation: Shortage | None = None

    throttled_seconds: float = 0
    starved_seconds: float = 0
    thrashing_seconds: float = 0
    rise_mark_bytes: int = 0
    rise_steps: int = 0
    """The size of the latest of this revision's kills at rising sizes, and their number."""
    rose_until_killed: bool = False
    rise_is_of_kills: bool = False
    """The three fields above count only after a kill has set them."""
    troughs: Troughs = field(default_factory=Troughs)
    short_at: dict[Resource, float] = {}
    """When it last used more than it requested, or all that it may."""
    climb_peak: int = 0
    """The most that was in use since the latest climb began."""
    spike_is_over: bool = False
    """A first climb has come down again, so the limit that it called for is not kept."""
    runs: Runs = field(default_factory=Runs)
    waits: Waits = field(default_factory=Waits)
    sandboxed: bool = False
    """Its runtime hides its use from its cgroup."""
    held_at_high: bool = False
    """In the latest sample, `memory.high` kept it from the memory that it wanted."""
    usual: Usual = field(default_factory=Usual)

    def demand(self, resource: Resource) -> Demand:
        return self.cpu if resource == CPU else self.memory

    def is_warm(self, resource: Resource, warmup: float) -> bool:
        """Tells whether this revision has been seen for long enough to take anything from it."""
        return self.evidence_seconds.get(resource, 0) >= warmup

    @property
    def seems_to_leak(self) -> bool:
        """Memory has risen for long without levelling off, or this revision's kills have come at rising sizes."""
        by_kills = self.rise_is_of_kills and (self.rose_until_killed or self.rise_steps >= LEAK_KILLS)
        return by_kills or self.troughs.keep_rising

    def observe(
        self, sample: Sample, size: Size, host: Host, settings: Settings, ready: bool = True, steady: bool = True
    ) -> None:
        """Takes in a sample of the container, which had `size` at the time. A start's CPU is not `steady` need."""
        if sample.cpu_millicores is not None:
            need = self._cpu_need(sample, sample.cpu_millicores, size, host, settings, steady)
            if steady:
                self._record(self.cpu, need, size, sample, ready, settings.warmup)
            elif need >= size.limits.get(CPU, math.inf) * FULL_SHARE:
                self.short_at[CPU] = sample.time
        if sample.memory is not None:
            need = self._memory_need(sample, sample.memory, host, settings)
            self._record(self.memory, need, size, sample, ready, settings.warmup)
            self.usual.observe(need, sample.seconds)
            if self.climb and not self.climb_repeats:
                self.note_peak(need)
                rested = sample.time - self.climb.time >= settings.cooldown
                self.spike_is_over = rested and need <= self.climb_peak * SPIKE_OVER_SHARE

    def record_kill(self, kill_id: str, amount: int, time: float) -> None:
        self.counted_kills = [*self.counted_kills[-7:], kill_id]
        if last := self.kill:
            known = EarlierKill(last, self.kill_is_of_this_revision, self.kill_burst, self.kill_count, time - last.time)
            self.earlier_kills = [*self.earlier_kills, known]
            if len(self.earlier_kills) > EARLIER_KILLS:
                self.earlier_kills.remove(min(self.earlier_kills, key=lambda each: each.stood_seconds))
        earlier = self.current_kill(time)
        burst = self.memory.burst.started_at if self.memory.burst else None
        self.kill_burst = burst if earlier is None or self.kill_burst == burst else None
        self.kill = Shortage(max(amount, earlier.amount if earlier else 0), time)
        self.kill_is_of_this_revision = True
        self.kill_count += 1
        self.short_at[MEMORY] = time
        self._track_kills(amount)

    def return_to_earlier_kill(self) -> None:
        self.kill, self.kill_burst, self.kill_count = None, None, 0
        self.kill_is_of_this_revision = self.rise_is_of_kills = False
        if self.earlier_kills:
            *self.earlier_kills, known = self.earlier_kills
            self.kill, self.kill_burst, self.kill_count = known.kill, known.burst, known.count
            self.kill_is_of_this_revision = known.is_of_this_revision

    def record_climb(self, limit: int, time: float) -> None:
        if self.climb and (self.spike_is_over or not self.keeps_raised_limit(time)):
            self.climb_peak, self.spike_is_over = 0, False
            self.climb_repeats = (
                min(self.climb_repeats + 1, len(CLIMB_KEPT) - 1) if time - self.climb.time < 2 * WEEK else 0
            )
        self.climb = Shortage(limit, time)

    def note_peak(self, used: int) -> None:
        self.runs.note_use(MEMORY, used)
        if self.climb and used > self.climb_peak:
            self.climb_peak = used

    def is_climbing(self, now: float) -> bool:
        return self.climb is not None and abs(now - self.climb.time) < CLIMB_URGENT_SECONDS

    def keeps_raised_limit(self, now: float) -> bool:
        return self.climb is not None and now - self.climb.time < CLIMB_KEPT[self.climb_repeats]

    def has_lived_with(self, used: int, limit: int, now: float) -> bool:
        """This much is within what earlier runs reached, and that was safely below this limit."""
        estimate = self.memory.estimate(now)
        if estimate is None or self.current_kill(now) or self.held_at_high:
            return False
        return used <= estimate.peak * PEAK_NOISE < limit * FULL_SHARE

    def current_kill(self, now: float) -> Shortage | None:
        """A kill counts for as long as its revision runs, and for at least a week."""
        if self.kill and (self.kill_is_of_this_revision or now - self.kill.time < WEEK):
            return self.kill
        return None

    def was_killed_in(self, burst: Burst | None) -> bool:
        return burst is not None and self.kill_burst == burst.started_at

    def shift(self, seconds: float) -> None:
        self.sampled_at = {resource: time + seconds for resource, time in self.sampled_at.items()}
        self.short_at = {resource: time + seconds for resource, time in self.short_at.items()}
        self.kill, self.climb, self.throttling, self.starvation = (
            shortage and Shortage(shortage.amount, shortage.time + seconds)
            for shortage in (self.kill, self.climb, self.throttling, self.starvation)
        )
        self.earlier_kills = [
            replace(each, kill=Shortage(each.kill.amount, each.kill.time + seconds)) for each in self.earlier_kills
        ]
        self.runs.shift(seconds)
        self.waits.shift(seconds)

    def start_revision(self) -> None:
        self.evidence_seconds = {}
        self.kill_is_of_this_revision, self.rise_is_of_kills, self.troughs = False, False, Troughs()
        self.earlier_kills = [replace(each, is_of_this_revision=False) for each in self.earlier_kills]
        self.runs.start_revision()

    def follow(self, container_id: str) -> None:
        """BPF maps stay charged to the container that made them, so its successor looks smaller than it is."""
        if container_id != self.container_id and self.kernel_bytes >= INHERITED_KERNEL_MIN:
            self.inherited_kernel_bytes = max(self.inherited_kernel_bytes, self.kernel_bytes)
        self.container_id = container_id

    def note_runtime(self, sandboxed: bool) -> None:
        if sandboxed and not self.sandboxed:  # An empty cgroup may have passed for an idle container.
            self.cpu, self.memory, self.evidence_seconds = Demand(CPU), Demand(MEMORY), {}
        self.sandboxed = sandboxed

    def _record(self, demand: Demand, need: float, size: Size, sample: Sample, ready: bool, warmup: float) -> None:
        resource, time, seconds, evidence = demand.resource, sample.time, sample.seconds, self.evidence_seconds
        if time - seconds - self.sampled_at.get(resource, time) > warmup:
            evidence.pop(resource, None)  # What was seen before a long gap is not evidence of today.
        demand.observe(time, need, seconds, warmup)
        self.sampled_at[resource] = time
        if need > size.requests.get(resource, 0) or need >= size.limits.get(resource, math.inf) * FULL_SHARE:
            self.short_at[resource] = time
        if ready:
            evidence[resource] = evidence.get(resource, 0) + seconds

    def _cpu_need(self, sample: Sample, used: float, size: Size, host: Host, settings: Settings, steady: bool) -> float:
        throttled = (sample.throttled_share or 0) >= THROTTLED_SHARE and CPU in size.limits
        # A start takes all that it is given. That is a shortage only if it has failed with it.
        counts = steady or self.runs.failed_start
        if counts and (throttled or self.throttled_seconds):
            self.throttled_seconds = _tally(self.throttled_seconds, throttled, sample.seconds)
            if throttled and self.throttled_seconds >= settings.cooldown:
                self.throttling = Shortage(size.limits[CPU], sample.time)
                self.throttled_seconds = 0

        if waited := self.waits.observe(sample, host, settings, steady, throttled):
            self.short_at[CPU] = sample.time
        starved = waited and used >= max(STARVED_REQUEST_SHARE * size.requests.get(CPU, 0), STARVED_MIN_MILLICORES)
        if counts and (starved or self.starved_seconds):
            self.starved_seconds = _tally(self.starved_seconds, starved, sample.seconds)
            if starved and self.starved_seconds >= settings.cooldown:
                self._note_starvation(used, size.requests.get(CPU, 0), sample.time)
                self.starved_seconds = 0
        return used * STARVED_MARKUP if starved else used

    def _note_starvation(self, used: float, request: int, now: float) -> None:
        if (earlier := self.starvation) and now - earlier.time < HOUR:
            if used < earlier.amount:
                return
            if earlier.amount < request * STARVED_AGAIN_SHARE <= used:
                used = max(used, request * STARVED_STEP / STARVED_MARKUP)
        self.starvation = Shortage(round(used), now)

    def _memory_need(self, sample: Sample, memory: Memory, host: Host, settings: Settings) -> int:
        """This and what it calls spell out `min` and `max`, which would cost an estimate a tenth of its time."""
        refaulted = self._refaulted(sample, settings) if sample.refaulted_bytes or self.thrashing_seconds else 0
        self.kernel_bytes = pinned_kernel_bytes(memory, host.unreclaimable_kernel_bytes)
        on_host = host.unreclaimable_kernel_bytes or 0
        if not self.inherited_kernel_bytes:
            self.host_kernel_bytes = on_host
        elif on_host < max(self.inherited_kernel_bytes, self.host_kernel_bytes - self.inherited_kernel_bytes // 2):
            self.inherited_kernel_bytes = 0  # the machine no longer holds it
        own = process_bytes(memory) + memory.swapped
        self.troughs.observe(own, sample.seconds, window_seconds(settings))
        self.last_memory = memory
        kernel = self.kernel_bytes if self.kernel_bytes > self.inherited_kernel_bytes else self.inherited_kernel_bytes
        self.need_bytes = own + kernel + needed_cache_bytes(memory, refaulted)
        # Page cache runs into memory.high all the time, and gives way.
        high = sample.throttled_at_bytes or 0
        self.held_at_high = high > 0 and unreclaimable_bytes(memory) >= high * FULL_SHARE
        return max(self.need_bytes, round(high * STARVED_MARKUP)) if self.held_at_high else self.need_bytes

    def _refaulted(self, sample: Sample, settings: Settings) -> int:
        """Returns the bytes that were read again, once the container has been thrashing for a while."""
        thrashing, lasting = is_thrashing(sample), min(settings.cooldown, 60)
        self.thrashing_seconds = min(_tally(self.thrashing_seconds, thrashing, sample.seconds), lasting)
        return (sample.refaulted_bytes or 0) if thrashing and self.thrashing_seconds >= lasting else 0

    def _track_kills(self, amount: int) -> None:
        if not self.rise_is_of_kills:
            self.rise_mark_bytes, self.rise_steps, self.rose_until_killed = 0, 0, False
        self.rose_until_killed |= self.troughs.keep_rising
        if amount > self.rise_mark_bytes * LEAK_STEP:
            # Kills within one window are one trouble, such as a backlog or a start that does not fit.
            self.rise_steps += not self.rise_steps or bool(self.troughs.closed)
            self.rise_mark_bytes = amount
        self.rise_is_of_kills, self.troughs = True, Troughs()


def note_climb(history: ContainerHistory, needed: int, used: int, limit: int, age: float, now: float) -> bool:
    """Takes in the limit that a `Climb` calls for. True if that is news."""
    if age < YOUNG_SECONDS and history.has_lived_with(used, limit, now):
        return False
    last = history.climb
    # Past either mark, a limit may rise that was held back until then.
    passes = any(history.need_bytes <= mark < used for mark in (history.runs.limit, limit * FULL_SHARE))
    if last and needed <= last.amount * REPEAT_GROWTH and abs(now - last.time) <= REPEAT_SECONDS and not passes:
        return False
    history.record_climb(needed, now)
    history.need_bytes = used
    history.note_peak(used)
    return True


def _tally(seconds: float, happening: bool, elapsed: float) -> float:
    """Time spent in a state, less the time since spent out of it."""
    return seconds + elapsed if happening else max(seconds - elapsed, 0)
