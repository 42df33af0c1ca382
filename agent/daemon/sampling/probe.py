"""Follows the cgroups of a pod and of its containers, and turns their counters into samples and kills."""

import math
from collections.abc import Collection, Mapping
from typing import TypeVar

from msgspec.structs import replace

from agent.host.cgroup_files import Tripwire
from agent.host.cgroups import Cgroups, ContainerCgroup
from agent.model.pod import Container, Pod, Role
from agent.model.quantity import KI, MEMORY, MI, round_up
from agent.model.sample import Memory, Reading, Sample
from agent.sizing.usage.history import INHERITED_KERNEL_MIN, ContainerHistory
from agent.sizing.usage.memory import FULL_SHARE, Climb, pinned_kernel_bytes, unreclaimable_bytes, unwatched_seconds

LEAST_LEFTOVER = 1 * MI
_NOTHING = Memory(usage=0)

N = TypeVar("N", int, float)

NOTICED_BYTES = 256 * KI
LONGEST_INTERVALS = 3
"""After a pause, a sample does not claim to cover the time in which nobody looked."""

MISSING_SECONDS = 15
"""The status shows a container that has ended as running for a few seconds more."""


class Leftover:
    """Reads the memory that is charged to a pod and to none of its running containers, such as files in a tmpfs.

    Only the kinds that outlive a process and cannot be reclaimed count, which leaves out page cache and the sandbox.
    """

    def __init__(self, pod: ContainerCgroup, containers: Collection[ContainerCgroup]) -> None:
        self._pod, self._containers = pod, containers

    def read(self) -> Memory | None:
        if (self._pod.usage_bytes() or 0) - sum(each.usage_bytes() or 0 for each in self._containers) < LEAST_LEFTOVER:
            return None
        if (before := self._pod.memory()) is None:
            return None
        parts = [_lasting(each.memory() or _NOTHING) for each in self._containers]
        if _rest(_lasting(before), parts) is None:
            return None
        # What a running container writes or deletes between the readings is not left over.
        after = self._pod.memory() or _NOTHING
        return _rest(list(map(min, _lasting(before), _lasting(after))), parts)


def with_leftover(own: Memory, leftover: Memory) -> Memory:
    return replace(
        own,
        usage=own.usage + leftover.usage,
        shared=own.shared + leftover.shared,
        kernel=own.kernel + leftover.kernel,
        swapped=own.swapped + leftover.swapped,
    )


def heir(pod: Pod, histories: Mapping[str, ContainerHistory], cgroups: Mapping[str, ContainerCgroup]) -> str:
    """Returns the container that the leftover counts for: the one that had it last, so no two histories hold it."""

    def claim(container: Container) -> tuple[int, int]:
        had, cgroup = histories[container.name].last_memory or _NOTHING, cgroups.get(container.name)
        has = (cgroup and cgroup.memory()) or _NOTHING
        return max(sum(_lasting(had)) - sum(_lasting(has)), 0) // LEAST_LEFTOVER, container.spec.limits.get(MEMORY, 0)

    lasting = [each for each in pod.sized_containers if each.role != Role.INIT or each.running]
    return max(lasting, key=claim).name


def _lasting(memory: Memory) -> list[int]:
    return [memory.shared, pinned_kernel_bytes(memory, host_unreclaimable=0), memory.swapped]


def _rest(whole: list[int], parts: list[list[int]]) -> Memory | None:
    shared, kernel, swapped = (max(amount - sum(taken), 0) for amount, *taken in zip(whole, *parts, strict=True))
    kernel = kernel if kernel >= INHERITED_KERNEL_MIN else 0
    if shared + kernel + swapped < LEAST_LEFTOVER:
        return None
    return Memory(usage=shared + kernel, shared=shared, kernel=kernel, swapped=swapped)


class Probe:
    """Follows one run of one container, and turns its counters into rates."""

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
        """Returns None when the cgroup has vanished, or it is too early."""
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
        """Returns a cheap watch on memory that stands still, or None if its total would not show a climb."""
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
    """Returns None if either reading is missing, or the counter was reset."""
    return None if before is None or after is None or after < before else after - before


class PodProbe:
    """Follows one pod's own cgroup."""

    def __init__(self, cgroups: Cgroups, pod_uid: str) -> None:
        self.pod_uid, self._cgroups = pod_uid, cgroups
        self.sandboxed: bool | None = None
        """Its containers run inside another kernel, as under gVisor or Kata. None until that can be told."""
        self._cgroup: ContainerCgroup | None = None
        self._missing: tuple[str | None, float] = (None, math.inf)

    def cgroup(self, pod: Pod) -> ContainerCgroup | None:
        if self._cgroup is None or self._cgroup.usage_bytes() is None:
            self._cgroup = self._cgroups.whole(pod)
        return self._cgroup

    def judge_runtime(self, pod: Pod, monotonic: float) -> None:
        """A RuntimeClass proves nothing either way, so this goes by what the kernel shows."""
        if self.sandboxed is None and (container := next((c for c in pod.containers if c.running and c.id), None)):
            self.sandboxed = self._is_hidden(pod, container, monotonic)

    def _is_hidden(self, pod: Pod, container: Container, monotonic: float) -> bool | None:
        if cgroup := self._cgroups.container(pod, container.id or ""):
            if (reading := cgroup.read()) is None or reading.memory is None:
                return None
            # gVisor makes a cgroup for each container, in which no process ever runs.
            return reading.cpu_seconds == 0 and not reading.memory.anonymous
        if self._missing[0] != container.id:
            self._missing = (container.id, monotonic)
        lasting = monotonic - self._missing[1] >= MISSING_SECONDS
        return True if lasting and self._cgroups.holds_only_a_sandbox(pod) else None


class Sigkills:
    """Tells an OOM kill that the runtime reported as `Error` from any other SIGKILL in one pod.

    systemd can remove a killed container's cgroup before the runtime has read it, but the pod's cgroup keeps the
    count. Each `count` is the OOM kills that it shows at that moment.

    Such a kill is missed while the agent is down. A kill by a liveness probe passes for one, if another container of
    the pod runs out of memory in the same interval and is not reported as `OOMKilled`.
    """

    def __init__(self, pod_uid: str, count: int) -> None:
        self.pod_uid, self._first_count = pod_uid, count
        self._counts: dict[str, int] = {}
        """By container: the kills that are known not to have ended its present run."""
        self._judged: dict[str, str] = {}

    def is_new(self, container: Container) -> bool:
        return container.sigkill is not None and self._judged.get(container.name) != container.sigkill.container_id

    def note_alive(self, container: Container, count: int) -> None:
        if not self.is_new(container):
            self._counts[container.name] = count

    def was_for_memory(self, pod: Pod, container: Container, count: int) -> bool:
        """Answers once for each SIGKILL, because the kernel counts a kill before the status can show it."""
        before, self._counts[container.name] = self._counts.get(container.name, self._first_count), count
        self._judged[container.name] = container.sigkill.container_id if container.sigkill else ""
        # A victim that the status names, or that takes the other containers with it, accounts for every kill so far.
        named = container.oom_kill is not None and container.oom_kill == container.sigkill
        if (for_memory := count > before) and (named or pod.restarting_all):
            self._counts = dict.fromkeys((each.name for each in pod.sized_containers), count)
        return for_memory


def likeliest_victim_first(container: Container) -> tuple[bool, float]:
    return container.oom_kill != container.sigkill, container.sigkill.time if container.sigkill else 0
