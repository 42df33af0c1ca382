"""Reads one cgroup's files, as each version of the kernel's interface shows them.

A file that is missing, unreadable or malformed reads as None.
"""

import mmap
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import ClassVar, NamedTuple

from agent.model.quantity import CPU, MEMORY, Amounts
from agent.model.sample import Memory

_BUFFER_BYTES = 8192
_MOST_DIGITS = 20

_UNLIMITED = 2**62
"""cgroup v1 shows no memory limit as the largest multiple of the page size."""
_KERNEL_PARTS = (b"kernel_stack", b"pagetables", b"percpu", b"vmalloc", b"slab_reclaimable", b"slab_unreclaimable")


class Table:
    """A file of `key value` lines."""

    def __init__(self, path: str) -> None:
        words = read_words(path) or []
        self._values = dict(zip(words[::2], words[1::2], strict=False))

    def get(self, *names: bytes) -> int | None:
        """Returns the value under the first of these names that this kernel uses."""
        for name in names:
            if name in self._values:
                return number(self._values[name])
        return None


class OpenNumber:
    """A number that is read often. Reading an open file again costs a fraction of opening it.

    An open file does not keep a removed cgroup alive: the kernel detaches it, and reads then fail.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._text, self._value = b"", number(None)

    def read(self) -> int | None:
        try:
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_RDONLY)
            text = os.pread(self._descriptor, 32, 0)
        except OSError:
            text = b""
        if text != self._text:
            self._text, self._value = text, number(text.strip())
        if self._value is None:
            self.close()
        return self._value

    @property
    def descriptor(self) -> int | None:
        return self._descriptor

    def close(self) -> None:
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            os.close(descriptor)

    def __del__(self) -> None:
        self.close()


class Tripwire(NamedTuple):
    """Trips when the number in an open file reaches `low` or `high`."""

    descriptor: int
    low: float
    high: float
    unread_seconds: float


class CpuCounters(NamedTuple):
    seconds: float | None
    periods: int | None
    throttled_periods: int | None


class CpuWaits(NamedTuple):
    seconds: float | None = None
    throttled_seconds: float | None = None
    core_nanoseconds: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Cgroup(ABC):
    """Reads the files of one cgroup. On v2 the three directories are one."""

    memory_directory: str
    cpu_directory: str
    cpuacct_directory: str

    USAGE: ClassVar[str]
    PEAK: ClassVar[str]
    EVENTS: ClassVar[str]

    @property
    def usage_path(self) -> str:
        return f"{self.memory_directory}/{self.USAGE}"

    def child(self, name: str) -> "Cgroup":
        parents = (self.memory_directory, self.cpu_directory, self.cpuacct_directory)
        return type(self)(*(f"{parent}/{name}" for parent in parents))

    def memory_stat(self) -> Table:
        return Table(f"{self.memory_directory}/memory.stat")

    def cpu_stat(self) -> Table:
        return Table(f"{self.cpu_directory}/cpu.stat")

    def peak_bytes(self) -> int | None:
        return read_number(f"{self.memory_directory}/{self.PEAK}")

    def oom_kills(self) -> int | None:
        return Table(f"{self.memory_directory}/{self.EVENTS}").get(b"oom_kill")

    def limits(self) -> Amounts | None:
        """Returns None unless both limits are known, because a resource that is absent has no limit."""
        cpu, memory = self.cpu_limit(), self.memory_limit()
        return None if cpu is None or memory is None else cpu | memory

    def memory_high(self) -> int | None:
        return None

    def high_events(self) -> int | None:
        return Table(f"{self.memory_directory}/{self.EVENTS}").get(b"high")

    def cpu_waits(self, stat: Table, limited: bool) -> CpuWaits:
        return CpuWaits()

    @abstractmethod
    def memory(self, stat: Table) -> Memory | None: ...

    @abstractmethod
    def refaulted_bytes(self, stat: Table) -> int | None: ...

    @abstractmethod
    def memory_stall_seconds(self) -> float | None: ...

    @abstractmethod
    def cpu_counters(self, stat: Table | None = None) -> CpuCounters: ...

    @abstractmethod
    def cpu_limit(self) -> Amounts | None: ...

    @abstractmethod
    def memory_limit(self) -> Amounts | None: ...


class CgroupV1(Cgroup):
    USAGE = "memory.usage_in_bytes"
    PEAK = "memory.max_usage_in_bytes"
    EVENTS = "memory.oom_control"

    def memory(self, stat: Table) -> Memory | None:
        usage, inactive_file = read_number(self.usage_path), stat.get(b"total_inactive_file")
        if usage is None or inactive_file is None:
            return None
        return Memory(
            usage=usage,
            anonymous=stat.get(b"total_rss") or 0,
            shared=stat.get(b"total_shmem") or 0,
            active_file=stat.get(b"total_active_file") or 0,
            inactive_file=inactive_file,
            mapped_file=stat.get(b"total_mapped_file") or 0,
            kernel=read_number(f"{self.memory_directory}/memory.kmem.usage_in_bytes") or 0,
            swapped=stat.get(b"total_swap") or 0,
        )

    def refaulted_bytes(self, stat: Table) -> int | None:
        return _page_bytes(stat.get(b"total_workingset_refault_file", b"total_workingset_refault"))

    def memory_stall_seconds(self) -> None:
        return None

    def cpu_waits(self, stat: Table, limited: bool) -> CpuWaits:
        """`wait_sum` is there only with `kernel.sched_schedstats`, which distributions leave off."""
        if (waited := stat.get(b"wait_sum")) is not None:
            return CpuWaits(waited / 1e9)
        words = read_words(f"{self.cpuacct_directory}/cpuacct.usage_percpu") or ()
        return CpuWaits(core_nanoseconds=tuple(number(word) or 0 for word in words))

    def cpu_counters(self, stat: Table | None = None) -> CpuCounters:
        stat = stat or self.cpu_stat()
        seconds = _divided(read_number(f"{self.cpuacct_directory}/cpuacct.usage"), 1e9)
        return CpuCounters(seconds, stat.get(b"nr_periods"), stat.get(b"nr_throttled"))

    def cpu_limit(self) -> Amounts | None:
        match read_words(f"{self.cpu_directory}/cpu.cfs_quota_us"):
            case [b"-1"]:
                return {}
            case [quota]:
                return _cpu_limit(number(quota), read_number(f"{self.cpu_directory}/cpu.cfs_period_us"))
        return None

    def memory_limit(self) -> Amounts | None:
        return _memory_limit(read_number(f"{self.memory_directory}/memory.limit_in_bytes"))


class CgroupV2(Cgroup):
    USAGE = "memory.current"
    PEAK = "memory.peak"
    EVENTS = "memory.events"

    def memory(self, stat: Table) -> Memory | None:
        usage, inactive_file = read_number(self.usage_path), stat.get(b"inactive_file")
        if usage is None or inactive_file is None:
            return None
        # Linux 5.18 added `kernel`. Socket buffers are charged too, but listed apart.
        if (kernel := stat.get(b"kernel")) is None:
            kernel = sum(stat.get(part) or 0 for part in _KERNEL_PARTS)
        in_swap = read_number(f"{self.memory_directory}/memory.swap.current") or 0
        return Memory(
            usage=usage,
            anonymous=stat.get(b"anon") or 0,
            shared=stat.get(b"shmem") or 0,
            active_file=stat.get(b"active_file") or 0,
            inactive_file=inactive_file,
            mapped_file=stat.get(b"file_mapped") or 0,
            kernel=kernel + (stat.get(b"sock") or 0),
            reclaimable_slab=stat.get(b"slab_reclaimable"),
            swapped=max(in_swap - (stat.get(b"swapcached") or 0), 0),
        )

    def refaulted_bytes(self, stat: Table) -> int | None:
        return _page_bytes(stat.get(b"workingset_refault_file", b"workingset_refault"))

    def memory_stall_seconds(self) -> float | None:
        return _stalls(f"{self.memory_directory}/memory.pressure").get(b"some")

    def memory_high(self) -> int | None:
        return read_number(f"{self.memory_directory}/memory.high")

    def cpu_waits(self, stat: Table, limited: bool) -> CpuWaits:
        """`full`, from Linux 5.13, leaves out threads that wait for each other. PSI counts throttling as waiting."""
        stalls = _stalls(f"{self.cpu_directory}/cpu.pressure")
        if (waited := stalls.get(b"full", stalls.get(b"some"))) is None:
            return CpuWaits()
        # The pod has a quota too, which can run out first.
        stats = (stat, Table(f"{self.cpu_directory}/../cpu.stat")) if limited else ()
        return CpuWaits(waited, sum(each.get(b"throttled_usec") or 0 for each in stats) / 1e6)

    def cpu_counters(self, stat: Table | None = None) -> CpuCounters:
        stat = stat or self.cpu_stat()
        return CpuCounters(_divided(stat.get(b"usage_usec"), 1e6), stat.get(b"nr_periods"), stat.get(b"nr_throttled"))

    def cpu_limit(self) -> Amounts | None:
        match read_words(f"{self.cpu_directory}/cpu.max"):
            case [b"max", *_]:
                return {}
            case [quota, period]:
                return _cpu_limit(number(quota), number(period))
        return None

    def memory_limit(self) -> Amounts | None:
        match read_words(f"{self.memory_directory}/memory.max"):
            case [b"max"]:
                return {}
            case [limit]:
                return _memory_limit(number(limit))
        return None


def read_words(path: str) -> list[bytes] | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, _BUFFER_BYTES).split() or None
        finally:
            os.close(descriptor)
    except OSError:
        return None


def read_number(path: str) -> int | None:
    words = read_words(path)
    return number(words[0]) if words else None


def number(word: bytes | None) -> int | None:
    """Parses one of the kernel's counters, which are unsigned and have 64 bits."""
    return int(word) if word and word.isdigit() and len(word) <= _MOST_DIGITS else None


def await_movement(tripwires: Sequence[Tripwire], interval: float, outdated: Callable[[], bool]) -> float:
    """Blocks until a tripwire trips or its file is gone, and returns the last time at which none had.

    It polls, because a read-only cgroup tree offers no notification.
    """
    wires = [(each.descriptor, each.low, each.high, int(each.unread_seconds / interval) + 1) for each in tripwires]
    for look in count(1):
        still_at = time.monotonic()
        time.sleep(interval)
        if outdated():
            break
        try:
            for descriptor, low, high, every in wires:
                if not (look % every or low < int(os.pread(descriptor, 32, 0)) < high):
                    return still_at
        except (OSError, ValueError):
            break
    return still_at


def _stalls(path: str) -> dict[bytes, float | None]:
    """Returns the seconds in a pressure file, by the kind of stall."""
    words = read_words(path) or []
    lines = zip(words[::5], words[4::5], strict=False)
    return {kind: _divided(number(total.removeprefix(b"total=")), 1e6) for kind, total in lines}


def _cpu_limit(quota: int | None, period: int | None) -> Amounts | None:
    return {CPU: round(quota * 1000 / period)} if quota and period else None


def _memory_limit(limit: int | None) -> Amounts | None:
    if limit is None:
        return None
    return {MEMORY: limit} if limit < _UNLIMITED else {}


def _page_bytes(pages: int | None) -> int | None:
    return None if pages is None else pages * mmap.PAGESIZE


def _divided(value: int | None, by: float) -> float | None:
    return None if value is None else value / by
