"""Finds the cgroups of pods and containers, and reads their use and the limits that the kernel holds them to."""

import logging
import os
import re
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from agent.host.cgroup_files import Cgroup, CgroupV1, CgroupV2, OpenNumber, Table
from agent.model.errors import UserError
from agent.model.pod import Pod
from agent.model.quantity import CPU, MEMORY, Amounts
from agent.model.sample import Memory, PodReading, Reading

log = logging.getLogger(__name__)

SEARCH_DEPTH = 10
SEARCH_DIRECTORIES = 5000
SEARCH_INTERVAL = 60.0

_CONTAINER_NAMES = ("cri-containerd-{}.scope", "{}", "crio-{}.scope", "crio-{}", "docker-{}.scope")
_CONTAINER_ID = re.compile(r"[0-9a-f]{64}")
_STRAY = ":cri-containerd:"
"""Under a systemd kubelet, a cgroupfs containerd makes `POD.slice:cri-containerd:ID` near its own cgroup."""
_STRAY_PARENTS = (".", "system.slice", "system.slice/containerd.service")


class Layout:
    """Several nodes' trees can be visible, as with kind or k3d. Ours is the one that holds our pods' UIDs."""

    def __init__(self, hierarchy: Path) -> None:
        self._hierarchy = hierarchy
        self._trees: list[str] = []
        self._stray_parents = list(_STRAY_PARENTS)
        self._own_tree: str | None = None
        self._searched_at: float | None = None

    def pods_tree(self) -> str | None:
        """Finds the kubepods cgroup. Among several, none is ours until a pod has been found in it."""
        trees = self._candidates()
        return self._own_tree or (trees[0] if len(trees) == 1 else None)

    def pod(self, uid: str) -> str | None:
        for tree, pod in self._pod_directories(uid):
            self._own_tree = self._own_tree or tree
            return pod
        return None

    def container(self, uid: str, container_id: str) -> str | None:
        if not _is_name(container_id):
            return None
        for tree, pod in self._pod_directories(uid):
            stray = f"{pod.rpartition('/')[2]}{_STRAY}{container_id}"
            places = [f"{pod}/{name.format(container_id)}" for name in _CONTAINER_NAMES]
            places += [f"{parent}/{stray}" for parent in (pod, *self._stray_parents)]
            if found := next((place for place in places if _exists(self._hierarchy, place)), None):
                self._own_tree = tree
                return found
        return None

    def container_ids(self, uid: str) -> set[str]:
        """Returns the IDs of the cgroups below the pod's own, its sandbox included."""
        if (place := self.pod(uid)) is None:
            return set()
        names = _subdirectories(f"{self._hierarchy}/{place}")
        return {found[0] for name in names if (found := _CONTAINER_ID.search(name))}

    def in_hierarchy(self, hierarchy: Path, place: str) -> str:
        """Returns the full path. On v1, containerd's own cgroup, and so a stray's, can differ between controllers."""
        if _STRAY in place and not _exists(hierarchy, place):
            others = (f"{parent}/{place.rpartition('/')[2]}" for parent in self._stray_parents)
            place = next((other for other in others if _exists(hierarchy, other)), place)
        return f"{hierarchy}/{place}"

    def _pod_directories(self, uid: str) -> Iterator[tuple[str, str]]:
        if not _is_name(uid):
            return
        for tree in self._candidates():
            for pod in _pod_places(tree, uid):
                if _exists(self._hierarchy, pod):
                    yield tree, pod

    def _candidates(self) -> list[str]:
        if self._own_tree and not _exists(self._hierarchy, self._own_tree):
            self._own_tree = self._searched_at = None
        due = self._searched_at is None or time.monotonic() - self._searched_at >= SEARCH_INTERVAL
        if self._own_tree is None and due:
            self._search()
        return sorted(self._trees, key=lambda tree: tree != self._own_tree)

    def _search(self) -> None:
        trees, stray_parents = [], dict.fromkeys(_STRAY_PARENTS)
        for parent, name in _walk(self._hierarchy):
            if _STRAY in name:
                stray_parents[parent] = None
            elif name in ("kubepods", "kubepods.slice") or name.endswith("-kubepods.slice"):
                trees.append(f"{parent}/{name}")
        if not trees and (self._trees or self._searched_at is None):
            log.warning("no kubepods cgroup under %s; it must be the host's cgroup tree", self._hierarchy)
        self._trees, self._stray_parents, self._searched_at = trees, list(stray_parents), time.monotonic()


def _pod_places(tree: str, uid: str) -> list[str]:
    """Lists a pod's place in every QoS class, since pod-level resources can override what its containers suggest."""
    if not tree.endswith(".slice"):
        return [f"{tree}/burstable/pod{uid}", f"{tree}/pod{uid}", f"{tree}/besteffort/pod{uid}"]
    prefix, pod = tree.rpartition("/")[2].removesuffix(".slice"), f"pod{uid.replace('-', '_')}.slice"
    classes = [f"{tree}/{prefix}-{qos}.slice/{prefix}-{qos}-{pod}" for qos in ("burstable", "besteffort")]
    return [*classes, f"{tree}/{prefix}-{pod}"]


def _walk(hierarchy: Path) -> Iterator[tuple[str, str]]:
    """Each directory as parent and name, shallow ones first."""
    queue = deque([(".", 1)])
    for _ in range(SEARCH_DIRECTORIES):
        if not queue:
            return
        parent, depth = queue.popleft()
        for name in _subdirectories(f"{hierarchy}/{parent}"):
            yield parent, name
            if depth < SEARCH_DEPTH:
                queue.append((f"{parent}/{name}", depth + 1))


def _subdirectories(path: str) -> list[str]:
    try:
        with os.scandir(path) as entries:
            return sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
    except OSError:
        return []


def _is_name(text: str) -> bool:
    """Anything else would make no path, or that of another cgroup."""
    return text not in ("", ".", "..") and "/" not in text and "\0" not in text


def _exists(hierarchy: Path, place: str) -> bool:
    return os.access(f"{hierarchy}/{place}", os.F_OK)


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
