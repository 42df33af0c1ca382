"""Where kubelets and runtimes put the cgroups of pods and containers. Paths are relative to a hierarchy's root."""

import logging
import os
import re
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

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
