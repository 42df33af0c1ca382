"""Cgroups for nodes, made below the caller's own so that they stay inside the caller's limits."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.testbed.errors import Unavailable

MOUNT = Path("/sys/fs/cgroup")
PREFIX = "daemonfit-testbed-"
V2_CONTROLLERS = ("cpu", "cpuset", "memory", "pids")
# Cgroup v2 hands controllers down only from a cgroup that holds no process. While any cluster runs, the
# processes of the caller's cgroup wait in this child of it, under the same limits as before.
CALLERS_LEAF = "daemonfit-callers"
NODE_LEAF = "system"


@dataclass(frozen=True)
class Hierarchy:
    controllers: str  # as in /proc/self/cgroup: "cpu,cpuacct", "name=systemd", or "" for v2
    own: Path

    @property
    def is_v2(self) -> bool:
        return not self.controllers


def hierarchies() -> list[Hierarchy]:
    """Where the caller is: one entry on a v2 host, and one for each mounted v1 hierarchy otherwise."""
    memberships = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if (MOUNT / "cgroup.controllers").exists():
        own = _locate(MOUNT, memberships[""])
        return [Hierarchy("", own.parent if own.name == CALLERS_LEAF else own)]
    mounts = {controllers: MOUNT / controllers.removeprefix("name=") for controllers in memberships if controllers}
    return [Hierarchy(name, _locate(mount, memberships[name])) for name, mount in mounts.items() if mount.is_dir()]


def check() -> None:
    found = hierarchies()
    if found and found[0].is_v2:
        _check_v2(found[0].own)
    else:
        mounted = {controller for hierarchy in found for controller in hierarchy.controllers.split(",")}
        if missing := {"cpu", "cpuacct", "cpuset", "devices", "memory", "pids"} - mounted:
            raise Unavailable(f"these cgroup controllers are not mounted in {MOUNT}: {', '.join(sorted(missing))}")
    for hierarchy in found:
        if not os.access(hierarchy.own, os.W_OK):
            raise Unavailable(f"the cgroup {hierarchy.own} is not writable; a container has to be privileged")


def create(name: str) -> list[Path]:
    """Make the empty cgroup `name` in every hierarchy."""
    groups = []
    for hierarchy in hierarchies():
        group = hierarchy.own / name
        with _exclusive(hierarchy.own):
            if hierarchy.is_v2 and not _is_machine_root(hierarchy.own):
                hand_down_controllers(hierarchy.own, CALLERS_LEAF)
            group.mkdir()
        if "cpuset" in hierarchy.controllers.split(","):
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (group / setting).write_text((hierarchy.own / setting).read_text())
        groups.append(group)
    return groups


def favour(groups: list[Path], times: int) -> None:
    """When CPU is short, give these new cgroups `times` the share of an ordinary sibling."""
    for group in groups:
        for weight in (group / "cpu.shares", group / "cpu.weight"):
            if weight.exists():
                weight.write_text(str(int(weight.read_text()) * times))


def hand_down_controllers(group: Path, leaf_name: str) -> Path:
    """Cgroup v2: move `group`'s processes to a leaf, so that its children can have controllers."""
    leaf = group / leaf_name
    leaf.mkdir(exist_ok=True)
    for _ in _attempts(f"empty the cgroup {group}"):
        with suppress(OSError):  # a process forked in between
            _move_processes(group, leaf)
            (group / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in V2_CONTROLLERS))
            break
    return leaf


def remove(pattern: str) -> None:
    """Remove the matching cgroups, whose processes have been killed. The last cluster undoes the callers' leaf."""
    for hierarchy in hierarchies():
        with _exclusive(hierarchy.own):
            for group in hierarchy.own.glob(pattern):
                _remove_tree(group)
            if (hierarchy.own / CALLERS_LEAF).exists() and not any(hierarchy.own.glob(f"{PREFIX}*")):
                _take_back_controllers(hierarchy.own)


def _check_v2(own: Path) -> None:
    if _is_machine_root(own):
        # Enabling a controller at the top would change every other cgroup there.
        offered = own / "cgroup.subtree_control"
        remedy = f"enable them in {offered}"
    else:
        offered = own / "cgroup.controllers"
        remedy = "put `systemd-run --scope --property Delegate=yes` before the command, as the Makefile does"
    if missing := set(V2_CONTROLLERS) - set(offered.read_text().split()):
        raise Unavailable(f"the cgroup {own} lacks the controllers {', '.join(sorted(missing))}; {remedy}")


def _locate(mount: Path, membership: str) -> Path:
    """A container without a cgroup namespace is told its full path, but has only that subtree mounted."""
    mounts = (line.split() for line in reversed(Path("/proc/self/mountinfo").read_text().splitlines()))
    mounted_root = next((fields[3] for fields in mounts if fields[4] == str(mount.resolve())), "/")
    return mount / membership.removeprefix(mounted_root).lstrip("/")


def _is_machine_root(group: Path) -> bool:
    """The real root may hold processes. The root of a cgroup namespace may not, and has this file."""
    return not (group / "cgroup.type").exists()


def _take_back_controllers(own: Path) -> None:
    (own / "cgroup.subtree_control").write_text(" ".join(f"-{name}" for name in V2_CONTROLLERS))
    for _ in _attempts(f"move processes back to the cgroup {own}"):
        with suppress(OSError):
            _move_processes(own / CALLERS_LEAF, own)
            (own / CALLERS_LEAF).rmdir()
            break


def _move_processes(source: Path, target: Path) -> None:
    for pid in (source / "cgroup.procs").read_text().split():
        with suppress(ProcessLookupError):
            (target / "cgroup.procs").write_text(pid)


def _remove_tree(group: Path) -> None:
    for _ in _attempts(f"remove the cgroup {group}"):
        with suppress(OSError):  # killed processes take a moment to leave
            for directory, _, _ in os.walk(group, topdown=False):
                Path(directory).rmdir()
            break


def _attempts(goal: str, seconds: float = 30) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
        time.sleep(0.05)
    raise TimeoutError(f"could not {goal} in {seconds:g} s")


@contextmanager
def _exclusive(group: Path) -> Iterator[None]:
    descriptor = os.open(group, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
