"""A limit above the template's pledges memory that the pod has not requested. A node's pledges share one budget."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from agent.model.pod import Pod
from agent.model.quantity import MEMORY
from agent.model.size import Sizes
from agent.sizing.state.record import DaemonRecord


class Pledge(NamedTuple):
    """The memory that one container is counted with."""

    requested: int
    used: int
    most: int
    """Its request, its use, or a limit that is raised or about to be reached, whichever is highest."""


class Headroom(Struct, frozen=True):
    """What one pod's memory limits may rise into."""

    own: Mapping[str, Pledge]
    unpledged: int | None
    """Neither requested nor pledged on the node. None where requested memory may be spent."""
    unused_by_others: int
    """Pledged to other daemons, and so not as available as the kernel says."""


def pledges_of(pod: Pod, record: DaemonRecord, coming: Iterable[Sizes], now: float) -> dict[str, Pledge]:
    """`coming` are sizes that the pod or its successor is about to have."""
    template = record.template or (record.report.template if record.report else {})
    pledges, coming = {}, list(coming)
    for container in pod.sized_containers:
        name, present = container.name, [container.in_force] if pod.claims else [container.spec, container.in_force]
        sizes = [*present, *(each[name] for each in coming if name in each)]
        limit = max(size.limits.get(MEMORY, 0) for size in sizes)
        history = record.containers.get(name)
        used = history.need_bytes if history else 0
        raised = limit > template.get(name, container.spec).limits.get(MEMORY, limit)
        counts = raised or (history is not None and history.is_climbing(now))
        most = max(used, limit if counts else 0, *(size.requests.get(MEMORY, 0) for size in sizes))
        pledges[name] = Pledge(max(size.requests.get(MEMORY, 0) for size in present), used, most)
    return pledges


class Pledges:
    """Those of a node's daemons, by pod UID, during one pass."""

    def __init__(self, unrequested: int | None) -> None:
        self._unrequested = unrequested
        self._pledges: dict[str, dict[str, Pledge]] = {}

    def note(self, pod: Pod, record: DaemonRecord, coming: Iterable[Sizes], now: float) -> None:
        self._pledges[pod.uid] = pledges_of(pod, record, coming, now)

    def headroom(self, pod: Pod) -> Headroom:
        pledged = unused = 0
        for uid, containers in self._pledges.items():
            for requested, used, most in containers.values():
                pledged += most - requested
                if most > requested and uid != pod.uid:
                    unused += most - used
        unpledged = None if self._unrequested is None else self._unrequested - pledged
        return Headroom(self._pledges[pod.uid], unpledged, unused)
