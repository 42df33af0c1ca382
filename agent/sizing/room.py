"""A node's three budgets: its free room, the daemons' share of it, and the memory that raised limits may use."""

from collections.abc import Collection, Container, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from agent.model.node import Node
from agent.model.pod import Pod
from agent.model.quantity import MEMORY, RESOURCES, Amounts, excess, fits, total
from agent.model.size import Sizes
from agent.sizing.state.record import DaemonRecord

CRITICAL_MARGIN = 0.02
"""Of allocatable. The kubelet kills neighbours if a critical pod turns out not to fit, so it leaves this much."""
SCHEDULER_SECONDS = 2
"""Within this time the scheduler has bound Pending pods to room that came free, and the agent has seen them."""


class Room(Struct, frozen=True):
    free: Amounts
    """Negative while a deferred resize asks for more than there is."""
    displaceable: Amounts = {}
    """Held by pods that this one outranks."""
    quiet: bool = True
    """No pod has arrived lately, so more are unlikely to be on their way."""
    fresh: Amounts = {}
    """What has only just come free. A pod that is being bound to it would be refused if a resize came first."""


class Vacancies(Struct, frozen=True):
    """How the free room has grown over the latest passes."""

    free: Amounts | None = None
    gains: tuple[tuple[float, Amounts], ...] = ()

    def seeing(self, free: Amounts, now: float) -> "Vacancies":
        gain = {} if self.free is None else excess(free, self.free)
        recent = tuple(each for each in self.gains if abs(now - each[0]) < SCHEDULER_SECONDS)
        return Vacancies(free, (*recent, (now, gain)) if any(gain.values()) else recent)

    @property
    def fresh(self) -> Amounts:
        return total(gain for _, gain in self.gains)


def free_room(node: Node, pods: Iterable[Pod]) -> Amounts:
    taken = total(pod.reserved() for pod in pods if not pod.finished)
    return {resource: node.allocatable[resource] - taken[resource] for resource in RESOURCES}


def with_claims(node: Node, pods: Collection[Pod], claimants: Container[str]) -> list[Pod]:
    """Marks those of the `claimants`, by UID, whose resize the kubelet cannot grant. They hold none of that room."""
    marked = [replace(pod, claims=True) if pod.uid in claimants else pod for pod in pods]
    free = excess(free_room(node, marked), {})
    return [
        pod if mark is pod or fits(excess(pod.reserved(), mark.reserved()), free) else mark
        for pod, mark in zip(pods, marked, strict=True)
    ]


def displaceable_by(pod: Pod, pods: Iterable[Pod]) -> Amounts:
    """Daemons and critical pods are left out: they would only come back."""
    if not pod.preempts:
        return {}
    outranked = (p for p in pods if p.priority < pod.priority and not (p.finished or p.critical or p.workload))
    return total(other.reserved() for other in outranked)


def budget(pod: Pod, node: Node, room: Room, displace: bool = False) -> Amounts:
    """The most that the pod as a whole may request."""
    held = pod.reserved()
    most: Amounts = {}
    for resource in RESOURCES:
        free = room.free[resource]
        if displace:
            free += room.displaceable.get(resource, 0)
        elif pod.critical:
            free = free - int(node.allocatable[resource] * CRITICAL_MARGIN) if room.quiet else min(free, 0)
        most[resource] = held[resource] + free
    return most


class Ledger:
    """Hands out the free room during one pass over the node's daemons."""

    def __init__(self, free: Amounts) -> None:
        self.free = dict(free)

    def take(self, wanted: Amounts) -> Amounts:
        """As much of it as is left."""
        given = {resource: max(min(wanted.get(resource, 0), self.free[resource]), 0) for resource in RESOURCES}
        for resource, amount in given.items():
            self.free[resource] -= amount
        return given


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


class Allowance(Struct, frozen=True):
    """Bounds on one pod's requests as a whole."""

    entitled: Amounts
    """What higher priorities leave it. It gives back anything more, down to its template's size."""
    reachable: Amounts
    """What keeps the daemons under the cap while the others are as they are."""


class Share:
    """Every daemon keeps its base; the rest of the cap goes to them in the order in which they ask."""

    def __init__(self, cap: Amounts, bases: Iterable[Amounts], reserved: Iterable[Amounts]) -> None:
        self._unspent = excess(cap, total(bases))
        self._headroom = excess(cap, total(reserved))

    def allowance(self, base: Amounts, reserved: Amounts) -> Allowance:
        return Allowance(total([base, self._unspent]), total([reserved, self._headroom]))

    def spend(self, base: Amounts, reserved: Amounts, wanted: Amounts, getting: Amounts) -> None:
        self._unspent = excess(self._unspent, excess(wanted, base))
        self._headroom = excess(self._headroom, excess(getting, reserved))


def base_of(reserved: Amounts, template: Amounts) -> Amounts:
    return {resource: min(reserved[resource], template[resource]) for resource in RESOURCES}
