"""What the machine says of itself."""

from pathlib import Path

import psutil

from agent.host.cgroup_files import number
from agent.host.cgroups import Cgroups
from agent.model.node import Host
from agent.model.quantity import KI

_UNRECLAIMABLE = (b"SUnreclaim", b"VmallocUsed", b"Percpu", b"KernelStack", b"PageTables")
_UNREADABLE = (OSError, psutil.Error, ValueError, LookupError)
_BusyAndTotal = tuple[float, float]


class HostReader:
    def __init__(
        self, cgroups: Cgroups, meminfo: Path = Path("/proc/meminfo"), stat: Path = Path("/proc/stat")
    ) -> None:
        self._cgroups = cgroups
        self._meminfo, self._stat = meminfo, stat
        self._cpu_times: _BusyAndTotal | None = None
        self._core_times: dict[int, _BusyAndTotal] = {}

    def read(self) -> Host:
        (total, available), pods = _machine_memory(), self._cgroups.pods_memory()
        return Host(
            cpu_count=psutil.cpu_count(),
            cpu_busy_share=self._cpu_busy_share(),
            core_busy_shares=self._core_busy_shares() if self._cgroups.version == 1 else {},
            memory_total_bytes=total,
            memory_available_bytes=_available_to_pods(available, pods),
            pods_memory_bytes=pods[0] if pods else None,
            unreclaimable_kernel_bytes=self._unreclaimable_kernel_bytes(),
        )

    def memory_available_bytes(self) -> int | None:
        return _available_to_pods(_machine_memory()[1], self._cgroups.pods_memory())

    def _cpu_busy_share(self) -> float | None:
        before = self._cpu_times
        self._cpu_times = now = _busy_and_total_seconds()
        return _busy_share(before, now)

    def _core_busy_shares(self) -> dict[int, float]:
        before, self._core_times = self._core_times, _core_ticks(self._stat)
        shares = ((core, _busy_share(before.get(core), now)) for core, now in self._core_times.items())
        return {core: share for core, share in shares if share is not None}

    def _unreclaimable_kernel_bytes(self) -> int | None:
        try:
            lines = (line.partition(b":") for line in self._meminfo.read_bytes().splitlines())
            kibibytes = {name: number(value.split()[0]) for name, _, value in lines if name in _UNRECLAIMABLE}
        except _UNREADABLE:
            return None
        if b"SUnreclaim" not in kibibytes or None in kibibytes.values():
            return None
        return sum(filter(None, kibibytes.values())) * KI


def _available_to_pods(on_machine: int | None, pods: tuple[int, int | None] | None) -> int | None:
    working_set, limit = pods or (0, None)
    if limit is None:
        return on_machine
    room = max(limit - working_set, 0)
    return room if on_machine is None else min(room, on_machine)


def _machine_memory() -> tuple[int | None, int | None]:
    try:
        memory = psutil.virtual_memory()
    except _UNREADABLE:
        return None, None
    return memory.total, memory.available


def _busy_share(before: _BusyAndTotal | None, now: _BusyAndTotal | None) -> float | None:
    if before is None or now is None or now[1] <= before[1]:
        return None
    return min(max((now[0] - before[0]) / (now[1] - before[1]), 0.0), 1.0)


def _core_ticks(stat: Path) -> dict[int, _BusyAndTotal]:
    """psutil drops the cores' numbers, and those have gaps where a core is offline."""
    cores: dict[int, _BusyAndTotal] = {}
    try:
        for line in stat.read_bytes().splitlines():
            if line.startswith(b"cpu") and line[3:4].isdigit():
                core, *ticks = map(int, line[3:].split()[:9])
                cores[core] = (sum(ticks) - ticks[3] - ticks[4], sum(ticks))
    except _UNREADABLE:
        return {}
    return cores


def _busy_and_total_seconds() -> _BusyAndTotal | None:
    try:
        times = psutil.cpu_times()._asdict()
    except _UNREADABLE:
        return None
    # Linux counts a guest's time under `user` or `nice` as well.
    total = sum(seconds for name, seconds in times.items() if not name.startswith("guest"))
    return total - times["idle"] - times.get("iowait", 0.0), total
