"""A node's room: what is free, what its daemons keep in reserve, and who gets which.

One `NodeRoom` serves one pass. It hands out the free room in this order, and nothing ever waits for more:

1. Pods that the scheduler has placed on the node, and patches that are on their way.
2. The successors of daemons whose pod has just gone, and a missing daemon that the others can make way for.
3. The running daemons, by falling priority. Each is made an `offer`, and what it decides is `commit`ted.
4. The successors that are overdue.
5. What a successor would like for its start, and then for a surge.

The node's reserve is the memory that its daemons request and do not need. The scheduler cannot give it away, so it is
there for any daemon's burst without a resize or a live agent. Two rules keep it.

- The daemons together request what they need, their raised limits, and enough for any one of them to return to its
  template's request. The last holds where the node's applications have been seen to use their memory.
- A limit rises above the template's only into memory that no application has requested, and leaves the other daemons
  what they use, and room for any one of them to return. If all their template limits fit, they go on fitting.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import reduce
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from agent.model.node import Host, Node
from agent.model.pod import Pod, Role
from agent.model.quantity import MEMORY, MI, RESOURCES, Amounts, excess, larger, round_down, total
from agent.model.report import NodeReserve
from agent.model.size import Size, Sizes
from agent.sizing.state.record import DaemonRecord
from agent.sizing.usage.history import ContainerHistory

CRITICAL_MARGIN = 0.02
"""The kubelet kills neighbours if a critical pod turns out not to fit, so it leaves this share of the node free."""
SCHEDULER_SECONDS = 2
"""Within this time the scheduler has bound Pending pods to room that came free, and the agent has seen them."""
USED_SHARE = 0.75
"""Applications that use this much of their requests leave too little of them for a daemon's burst."""
LEAST_APPLICATIONS = 0.1
"""Applications count as requesting at least this share of the node, since a few small pods say little of the rest."""
SURPLUS_BAND, LEAST_SURPLUS_BAND = 0.05, 8 * MI
"""The daemons keep this much more than they must, give or take as much, so that they do not resize for crumbs."""


class Share(NamedTuple):
    """What the cap on all daemons' requests leaves one pod."""

    entitled: Amounts
    """Higher priorities leave it this much. It gives back anything more, down to its template's size."""
    reachable: Amounts
    """This much keeps the daemons under the cap while the others are as they are."""


class Room(Struct, frozen=True):
    """What the node offers one pod."""

    free: Amounts
    """It is negative while a resize asks for more than there is."""
    displaceable: Amounts = {}
    """Pods that this one outranks hold it."""
    quiet: bool = True
    """No pod has arrived lately, so more are unlikely to be on their way."""
    fresh: Amounts = {}
    """This has only just come free. A pod that is being bound to it would be refused if a resize came first."""
    share: Share | None = None
    surplus: int | None = None
    """The memory requests that the node's reserve can spare, or if negative, that it lacks."""
    may_rise_to: dict[str, int] = {}
    """The highest memory limit that each container may be given."""
    may_stay_at: dict[str, int] = {}
    """The highest memory limit that each container may keep."""
    promised: int = 0
    """Other daemons' raised limits have yet to use this memory, so it is not as available as the kernel says."""
    asked_back: Amounts = {}
    """A missing daemon can start if the pod gives up this much of its reserve."""

    def budget(self, pod: Pod, node: Node, *, displace: bool = False) -> Amounts:
        """Returns the most that the pod as a whole may request."""
        held = pod.reserved()
        most: Amounts = {}
        for resource in RESOURCES:
            free = self.free[resource]
            if displace:
                free += self.displaceable.get(resource, 0)
            elif pod.critical:
                free = free - int(node.allocatable[resource] * CRITICAL_MARGIN) if self.quiet else min(free, 0)
            most[resource] = held[resource] + free
        return most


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


class _Memory(NamedTuple):
    """One daemon container, as the node's reserve counts it."""

    pod_uid: str
    request: int
    """It has this request, or is about to."""
    assured: int
    """This much of it is certain to stay, and only that may stand in for another daemon's request."""
    template_request: int
    template_limit: int
    """It is 0 for a container without a limit."""
    used: int
    need: int
    """The most that it has lately used. Until it has been watched for a warm-up, it may need its whole request."""
    limit: int
    is_raised: bool
    is_climbing: bool
    was_killed: bool

    @property
    def covered(self) -> int:
        """The daemons' requests have to cover this much of it."""
        return max(self.need, self.limit) if self.is_raised else self.need

    @property
    def expected(self) -> int:
        """It may take this much at any moment."""
        return max(self.covered, self.limit) if self.is_climbing else self.covered


class NodeRoom:
    def __init__(
        self,
        node: Node,
        pods: Collection[Pod],
        now: float,
        warmup: float,
        *,
        placed: Collection[Pod],
        vacancies: Vacancies,
        memory_is_used: bool,
        spends_requested_memory: bool,
    ) -> None:
        """`pods` are bound to the node and have not finished. The `placed` ones have yet to be bound."""
        self._node, self._pods, self._now, self._warmup = node, pods, now, warmup
        self._memory_is_used, self._spends_requested_memory = memory_is_used, spends_requested_memory
        self.unrequested = free_room(node, [*pods, *placed])
        self._placed = total(pod.reserved() for pod in placed)[MEMORY]
        self.vacancies = vacancies.seeing(self.unrequested, now)
        self.free = dict(self.unrequested)
        """What is left to hand out."""
        self._pool = self.unrequested[MEMORY]
        """The memory that no application has requested."""
        self._memory: dict[str, dict[str, _Memory]] = {}
        """By pod UID and container."""
        self._outgoing: set[str] = set()
        self._share: tuple[Amounts, Amounts] | None = None
        """What the cap leaves beyond the daemons' bases, and beyond their present requests."""

    def take(self, wanted: Amounts) -> Amounts:
        """Hands out as much of it as is left."""
        given = {resource: max(min(wanted.get(resource, 0), self.free[resource]), 0) for resource in RESOURCES}
        for resource, amount in given.items():
            self.free[resource] -= amount
        return given

    def cap_daemons(self, share: float, bases: Iterable[Amounts], requests: Iterable[Amounts]) -> None:
        """Every daemon keeps its base, and the rest of their share of the node goes to them in their order."""
        cap = {resource: int(amount * share) for resource, amount in self._node.allocatable.items()}
        self._share = excess(cap, total(bases)), excess(cap, total(requests))

    def count(self, pod: Pod, record: DaemonRecord, patch: Sizes | None, *, outgoing: bool) -> None:
        """Adds a running daemon to the reserve, with any patch of its that has no answer yet."""
        if outgoing:
            self._outgoing.add(pod.uid)
        self._note(pod, record, patch)
        lasting = (each for each in pod.sized_containers if each.role != Role.INIT)
        self._pool += sum(max(_request(each.spec), _request(each.in_force)) for each in lasting)

    def count_successor(self, record: DaemonRecord, *, held: int, kept: int) -> None:
        """Adds a daemon whose pod is being replaced, so that the reserve is the same meanwhile.

        `held` is the memory that its old pod still requests, and `kept` the free memory that has been taken for it.
        """
        birth = (record.report and record.report.birth) or (record.template if held or kept else None) or {}
        sizes = {name: size for name, size in birth.items() if name in record.containers}
        memory = {name: self._memory_of(record, name, [size], _request(size)) for name, size in sizes.items()}
        self._memory[record.pod_uid] = memory
        self._pool += min(sum(each.request for each in memory.values()), held + kept) - kept

    def offer(self, pod: Pod, base: Amounts, *, quiet: bool, displaces: bool) -> Room:
        """`base` is what the daemon keeps of the daemons' share, whoever else wants room."""
        share = self._share and Share(total([base, self._share[0]]), total([pod.reserved(), self._share[1]]))
        own = self._memory[pod.uid]
        others = [each for uid, memory in self._memory.items() if uid != pod.uid for each in memory.values()]
        ceilings = {} if self._spends_requested_memory else {name: self._ceilings(name, own, others) for name in own}
        return Room(
            free=dict(self.free),
            displaceable=displaceable_by(pod, self._pods) if displaces else {},
            quiet=quiet,
            fresh=self.vacancies.fresh,
            share=share,
            surplus=self._surplus(others),
            may_rise_to={name: rise for name, (rise, _) in ceilings.items()},
            may_stay_at={name: stay for name, (_, stay) in ceilings.items()},
            promised=sum(each.expected - each.used for each in others if each.expected > each.need),
        )

    def commit(
        self, pod: Pod, record: DaemonRecord, base: Amounts, *, patch: Sizes | None, birth: Sizes, wanted: Amounts
    ) -> Amounts:
        """Takes the room for a pod's patch and for its successor, and returns how much that was.

        The two are never there together, so they take the same room. `wanted` is what the pod would request if the
        daemons' share allowed it, and is kept from those that come after it.
        """
        self._note(pod, record, patch)
        getting = [record.birth_requests, *(pod.requests(sizes) for sizes in (patch, birth) if sizes)]
        growth = excess(reduce(larger, getting), pod.reserved())
        if self._share:
            self._share = excess(self._share[0], excess(wanted, base)), excess(self._share[1], growth)
        return self.take(growth)

    @property
    def reserve(self) -> NodeReserve:
        """Returns the figures for people. What the daemons lack even now adds to the largest return."""
        kept = sum(each.request - each.covered for memory in self._memory.values() for each in memory.values())
        return NodeReserve(
            kept={MEMORY: round_down(max(kept, 0), MI)},
            largest_return={MEMORY: round_down(self._largest_return() + max(-kept, 0), MI)},
            applications_use_memory=self._memory_is_used,
        )

    def _note(self, pod: Pod, record: DaemonRecord, patch: Sizes | None) -> None:
        memory, coming = {}, [patch or {}, record.report.birth if record.report else {}]
        for container in pod.sized_containers:
            name = container.name
            sizes = [container.spec, container.in_force, *(each[name] for each in coming if name in each)]
            request = _request(patch[name] if patch and name in patch else container.spec)
            one = self._memory_of(record, name, sizes, request)
            assured = min(request, *map(_request, sizes[:2]))
            # What the old pod in a surge has to spare goes with it.
            one = one._replace(assured=min(assured, one.covered) if pod.uid in self._outgoing else assured)
            if container.role == Role.INIT:
                # It runs before the others, in room that is theirs.
                one = one._replace(request=0, assured=0, template_request=0, template_limit=0, need=0, used=0)
                one = one._replace(is_raised=False) if pod.has_completed(container) else one
            memory[name] = one
        self._memory[pod.uid] = memory

    def _memory_of(self, record: DaemonRecord, name: str, sizes: list[Size], request: int) -> _Memory:
        template = (record.template or (record.report.template if record.report else {})).get(name, sizes[0])
        limit = max(size.limits.get(MEMORY, 0) for size in sizes)
        history = record.containers.get(name) or ContainerHistory()
        estimate, template_limit = history.memory.estimate(self._now), template.limits.get(MEMORY, 0)
        is_known = estimate is not None and history.memory.observed_seconds >= self._warmup and not history.sandboxed
        return _Memory(
            pod_uid=record.pod_uid,
            request=request,
            assured=request,
            template_request=_request(template),
            template_limit=template_limit,
            used=history.need_bytes,
            need=max(history.need_bytes, estimate.seen if estimate else 0, 0 if is_known else request),
            limit=limit,
            is_raised=limit > template_limit > 0,
            is_climbing=history.is_climbing(self._now),
            was_killed=history.current_kill(self._now) is not None,
        )

    def _largest_return(self) -> int:
        """Returns the most that any one pod would take more, if it used all of its template's requests."""
        every = (each for memory in self._memory.values() for each in memory.values())
        return _most_by_pod(every, lambda one: one.template_request - one.covered)

    def _surplus(self, others: list[_Memory]) -> int | None:
        """Returns None where the reserve asks nothing of a pod beyond its own part."""
        every = [each for memory in self._memory.values() for each in memory.values()]
        if not self._memory_is_used:
            if not any(each.is_raised for each in every):
                return None
            every = [each for each in every if each.is_raised or each.request > each.need]
        required = self._largest_return() if self._memory_is_used else 0
        band = max(round(required * SURPLUS_BAND), LEAST_SURPLUS_BAND)
        if (surplus := sum(each.request - each.covered for each in every) - required) >= 0:
            assured = sum(each.assured - each.covered for each in every) - required
            return assured - band if assured > 2 * band else 0
        # A daemon with a raised limit asks for that memory itself, as far as there is room.
        theirs = sum(max(each.limit - each.request, 0) for each in others if each.is_raised)
        lack = -surplus - min(theirs, max(self.free[MEMORY], 0))
        return -(lack + band) if lack > 0 else 0

    def _ceilings(self, name: str, own: Mapping[str, _Memory], others: list[_Memory]) -> tuple[int, int]:
        """Returns the highest limit that a container may be given, and the highest that it may keep."""
        this, rest = own[name], [*others, *(each for sibling, each in own.items() if sibling != name)]

        def now(other: _Memory) -> int:
            return other.limit if other.is_climbing or other.is_raised else other.used

        # Any raise but a rescue leaves the others their peaks, so that it is not lowered again when those come back.
        takes = now if this.is_climbing else attrgetter("expected")
        # A placed pod may be waiting for its victims to go, so no limit is lowered for it yet.
        stay, rise = self._left_by(rest, now) + self._placed, self._left_by(rest, takes)
        beside_unlimited = self._left_by([each for each in rest if not each.template_limit], takes)
        limited = [each for each in rest if each.template_limit]
        if sum(each.template_limit for each in (this, *limited)) <= beside_unlimited:
            rise = min(rise, beside_unlimited - sum(max(each.template_limit, each.expected) for each in limited))
        # Containers of one pod that rise in one patch share what there is.
        rising = max(sum(each.is_climbing or each.was_killed for each in own.values()), 1)
        rise = min(rise, this.limit + (rise - this.limit) // rising)
        # The others' use wobbles, and a limit that took the last of the room would have to follow it. One that
        # free room covers need not, since that room is requested.
        steady = max(this.limit, this.request + self.free[MEMORY])
        rise = min(rise, max(stay - LEAST_SURPLUS_BAND, min(steady, stay)))
        # What a container has requested is its own, whatever the others use.
        return max(rise, this.request), max(stay, this.request)

    def _left_by(self, memories: list[_Memory], takes: Callable[[_Memory], int]) -> int:
        """Returns the memory that these containers leave, even if any one pod takes all that it is entitled to."""

        def more(one: _Memory) -> int:
            return max(one.request, one.need, one.template_request * self._memory_is_used) - takes(one)

        return self._pool - sum(map(takes, memories)) - _most_by_pod(memories, more)


def _most_by_pod(memories: Iterable[_Memory], more: Callable[[_Memory], int]) -> int:
    """Returns the most that one pod's containers would take more together."""
    by_pod = Counter[str]()
    for each in memories:
        by_pod[each.pod_uid] += max(more(each), 0)
    return max(by_pod.values(), default=0)


def _request(size: Size) -> int:
    return size.requests.get(MEMORY, 0)


def free_room(node: Node, pods: Iterable[Pod]) -> Amounts:
    taken = total(pod.reserved() for pod in pods if not pod.finished)
    return {resource: node.allocatable[resource] - taken[resource] for resource in RESOURCES}


def displaceable_by(pod: Pod, pods: Iterable[Pod]) -> Amounts:
    """Returns the requests of the pods that this one outranks. Daemons and critical pods would only come back."""
    if not pod.preempts:
        return {}
    outranked = (p for p in pods if p.priority < pod.priority and not (p.finished or p.critical or p.workload))
    return total(other.reserved() for other in outranked)


def applications_use_memory(
    node: Node, host: Host, pods: Iterable[Pod], daemons: Iterable[tuple[Pod, DaemonRecord]]
) -> bool:
    """Says whether the pods that are not daemons now use most of the memory that they request."""
    applications = [pod for pod in pods if pod.workload is None]
    if host.pods_memory_bytes is None or not applications:
        return False
    used = host.pods_memory_bytes
    for pod, record in daemons:
        histories = (record.containers.get(each.name) for each in pod.sized_containers if each.running)
        readings = [history.last_memory if history else None for history in histories]
        used -= sum(each.working_set for each in readings if each) if all(readings) else pod.reserved()[MEMORY]
    requested = sum(pod.reserved()[MEMORY] for pod in applications)
    return used >= USED_SHARE * max(requested, LEAST_APPLICATIONS * node.allocatable[MEMORY])
