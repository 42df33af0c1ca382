"""Readings from the kernel. A value that the kernel does not offer is None."""

from msgspec import Struct

from agent.model.quantity import Amounts


class Memory(Struct, frozen=True, kw_only=True, gc=False):
    """What a cgroup's memory consists of, in bytes."""

    usage: int
    anonymous: int = 0
    shared: int = 0
    """tmpfs and shared memory: listed as cache, but not reclaimable."""
    active_file: int = 0
    inactive_file: int = 0
    mapped_file: int = 0
    kernel: int = 0
    """All kernel memory, reclaimable slab included."""
    reclaimable_slab: int | None = None
    """cgroup v1 does not tell."""
    swapped: int = 0
    """Only in swap, and so no part of `usage`."""

    @property
    def file_cache(self) -> int:
        return self.active_file + self.inactive_file

    @property
    def working_set(self) -> int:
        """The kubelet's figure."""
        return max(self.usage - self.inactive_file, 0)


class Reading(Struct, frozen=True, kw_only=True):
    """One look at a container's cgroup. Counters run from the cgroup's creation."""

    memory: Memory | None = None
    limits: Amounts | None = None
    """A resource without a limit is absent."""
    cpu_seconds: float | None = None
    periods: int | None = None
    throttled_periods: int | None = None
    refaulted_bytes: int | None = None
    """File pages that were evicted and read again."""
    memory_stall_seconds: float | None = None
    """PSI `some`."""
    oom_kills: int | None = None
    cpu_wait_seconds: float | None = None
    """With work to do, and no core."""
    throttled_seconds: float | None = None
    """The part of that which a CPU limit caused."""
    core_nanoseconds: tuple[int, ...] = ()
    """Its use of each core, where waiting is not measured."""
    memory_high: int | None = None
    """Above this the kernel slows it down."""
    high_events: int | None = None


class PodReading(Struct, frozen=True):
    """One look at a pod's own cgroup, which outlives its containers'."""

    limits: Amounts
    peak_bytes: int | None = None


class Sample(Struct, frozen=True, kw_only=True, gc=False):
    """A container's use during the `seconds` that end at `time`."""

    time: float
    seconds: float
    cpu_millicores: float | None = None
    memory: Memory | None = None
    throttled_share: float | None = None
    """Of the periods in which it ran."""
    refaulted_bytes: int | None = None
    memory_stall_share: float | None = None
    cpu_seconds: float | None = None
    """Since the cgroup was made, in a run's first sample alone."""
    cpu_wait_share: float | None = None
    """Of the time: behind other containers, and not at its own limit."""
    core_millicores: dict[int, float] = {}
    """Of the cores that it ran on."""
    throttled_at_bytes: int | None = None
    """Its `memory.high`, if it ran into that."""


class KernelLimits(Struct, frozen=True):
    """The limits that the kernel enforces on a pod and on those of its containers that have a cgroup."""

    pod: Amounts
    containers: dict[str, Amounts]
