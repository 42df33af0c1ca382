"""Reads what pods and containers use, and the limits that the kernel holds them to."""

import os
from pathlib import Path

from msgspec.structs import replace

from agent.host.cgroup_files import Cgroup, CgroupV1, CgroupV2, OpenNumber, Table
from agent.host.cgroup_layout import Layout
from agent.model.errors import UserError
from agent.model.pod import Pod
from agent.model.quantity import CPU, MEMORY, Amounts
from agent.model.sample import Memory, PodReading, Reading

_CO_MOUNTS = ("cpu,cpuacct", "cpuacct,cpu")


class ContainerCgroup:
    """One run of a container. A restart has a new ID, and so a new cgroup."""

    def __init__(self, cgroup: Cgroup) -> None:
        self._cgroup = cgroup
        self._usage = OpenNumber(cgroup.usage_path)
        # crun runs the processes one level down. Usage adds up to the parent, but limits can be set on either.
        child = cgroup.child("container")
        self._child = child if os.access(child.memory_directory, os.F_OK) else None

    def read(self) -> Reading | None:
        """Returns None once the cgroup has vanished."""
        cgroup = self._cgroup
        (memory, stat), limits = self._memory_and_stat(), self.limits()
        cpu_stat, limited, high = cgroup.cpu_stat(), CPU in (limits or ()), self.memory_high()
        cpu, waits = cgroup.cpu_counters(cpu_stat), cgroup.cpu_waits(cpu_stat, limited)
        throttling = cpu
        oom_kills, stall_seconds = cgroup.oom_kills(), cgroup.memory_stall_seconds()
        if self._child:
            # Chosen by where the quota lies, so that the counters always come from the same file.
            if self._child.cpu_limit():
                cpu_stat = self._child.cpu_stat()
                throttling, waits = self._child.cpu_counters(cpu_stat), self._child.cpu_waits(cpu_stat, limited)
            oom_kills = max((n for n in (oom_kills, self._child.oom_kills()) if n is not None), default=None)
        if not os.access(cgroup.memory_directory, os.F_OK):
            self._usage.close()
            return None
        return Reading(
            memory=memory,
            limits=limits,
            cpu_seconds=cpu.seconds,
            periods=throttling.periods,
            throttled_periods=throttling.throttled_periods,
            refaulted_bytes=cgroup.refaulted_bytes(stat),
            memory_stall_seconds=stall_seconds,
            oom_kills=oom_kills,
            cpu_wait_seconds=waits.seconds,
            throttled_seconds=waits.throttled_seconds,
            core_nanoseconds=waits.core_nanoseconds,
            memory_high=high,
            high_events=None if high is None else cgroup.high_events(),
        )

    def memory(self) -> Memory | None:
        return self._memory_and_stat()[0]

    def limits(self) -> Amounts | None:
        limits = self._cgroup.limits()
        if limits is not None and self._child:
            for resource, limit in (self._child.limits() or {}).items():
                limits[resource] = min(limit, limits.get(resource, limit))
        return limits

    def memory_high(self) -> int | None:
        return (self._child and self._child.memory_high()) or self._cgroup.memory_high()

    def usage_bytes(self) -> int | None:
        """Takes one system call, on a descriptor that is closed when the cgroup or this object goes."""
        return self._usage.read()

    @property
    def usage_descriptor(self) -> int | None:
        return self._usage.descriptor

    def is_same(self, other: "ContainerCgroup") -> bool:
        return self._cgroup == other._cgroup

    def _memory_and_stat(self) -> tuple[Memory | None, Table]:
        """Cache that came or went between the total and its parts would pass for the processes' own memory."""
        before = self._usage.read()
        stat = self._cgroup.memory_stat()
        memory = self._cgroup.memory(stat)
        if memory and before is not None and before < memory.usage:
            memory = replace(memory, usage=before)
        return memory, stat


class Cgroups:
    def __init__(self, root: Path) -> None:
        if os.access(root / "cgroup.controllers", os.F_OK):
            self.version = 2
            self._hierarchies = (root, root, root)
        elif os.access(root / "memory", os.X_OK):
            self.version = 1
            self._hierarchies = (root / "memory", _hierarchy(root, "cpu"), _hierarchy(root, "cpuacct"))
        else:
            raise UserError(
                f"{root} is not a cgroup mount: it has neither cgroup.controllers (v2) nor memory/ (v1). "
                "Mount the host's /sys/fs/cgroup read-only, and give its path as --cgroup-root"
            )
        self._layout = Layout(self._hierarchies[0])

    def container(self, pod: Pod, container_id: str) -> ContainerCgroup | None:
        """A pod that is sized as a whole goes by its own UID."""
        if pod.pod_level and container_id == pod.uid:
            return self.whole(pod)
        place = self._layout.container(pod.uid, container_id) if container_id else None
        return ContainerCgroup(self._at(place)) if place else None

    def whole(self, pod: Pod) -> ContainerCgroup | None:
        place = self._layout.pod(pod.uid)
        return ContainerCgroup(self._at(place)) if place else None

    def holds_only_a_sandbox(self, pod: Pod) -> bool:
        """Tells whether a sandbox hides the containers. Kata's may even lie elsewhere, and declare an overhead."""
        ids = self._layout.container_ids(pod.uid)
        has_sandbox = bool(ids or (pod.overhead and self._layout.pod(pod.uid)))
        return has_sandbox and ids.isdisjoint(container.id for container in pod.containers)

    def unreported(self, pod: Pod) -> list[ContainerCgroup]:
        """Returns the cgroups that the pod's status does not name: the sandbox, and containers just started."""
        ids = self._layout.container_ids(pod.uid) - {container.id for container in pod.containers}
        return [cgroup for container_id in sorted(ids) if (cgroup := self.container(pod, container_id))]

    def pod(self, pod: Pod) -> PodReading | None:
        if not (place := self._layout.pod(pod.uid)):
            return None
        cgroup = self._at(place)
        limits = cgroup.limits()
        return None if limits is None else PodReading(limits, cgroup.peak_bytes())

    def pod_oom_kills(self, pod: Pod) -> int:
        """Counts the kills in all its containers, also those that are gone. Cgroup v1 keeps no such count."""
        place = self._layout.pod(pod.uid) if self.version == 2 else None
        return (self._at(place).oom_kills() or 0) if place else 0

    def pods_memory(self) -> tuple[int, int | None] | None:
        """Returns the working set and the limit of all the node's pods together."""
        if not (place := self._layout.pods_tree()):
            return None
        cgroup = self._at(place)
        memory = cgroup.memory(cgroup.memory_stat())
        return None if memory is None else (memory.working_set, (cgroup.memory_limit() or {}).get(MEMORY))

    def _at(self, place: str) -> Cgroup:
        directories = (self._layout.in_hierarchy(hierarchy, place) for hierarchy in self._hierarchies)
        return CgroupV2(*directories) if self.version == 2 else CgroupV1(*directories)


def _hierarchy(root: Path, controller: str) -> Path:
    mounts = (root / name for name in (*_CO_MOUNTS, controller))
    return next((mount for mount in mounts if os.access(mount, os.F_OK)), root / controller)
