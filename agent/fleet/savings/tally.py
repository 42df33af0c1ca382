"""Running sums over pods, so that no NodeReport has to be kept."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agent.fleet.savings.document import DayFigures, Figures, Pair
from agent.model.daemon_set import DaemonSet
from agent.model.namespace import LimitRange, rules_in
from agent.model.pod import WHOLE_POD, Container, Pod, Role, with_defaults
from agent.model.quantity import MEMORY, RESOURCES, Resource
from agent.model.reason import CHANGES, Reason
from agent.model.report import DaemonReport, NodeFacts
from agent.model.size import Sizes
from agent.sizing.fit import Slot

T = TypeVar("T")

MEANS = ("template", "used", "recommended", "requested", "applied")
ROOMS = ("freed", "added", "would_free", "would_add")

Part = tuple[str, Resource, int]
"""One of `MEANS` or `ROOMS`, and what a pod adds to it."""


class PodTraits(Struct, frozen=True):
    """What a DaemonSet's template tells, and its entries do not."""

    critical: bool = False
    pod: Pod = Pod(namespace="", name="", uid="", containers=())

    @classmethod
    def of(cls, pod: Pod, critical: bool) -> "PodTraits":
        return cls(critical, pod)

    @classmethod
    def of_daemon_set(cls, daemon_set: DaemonSet, ranges: Iterable[LimitRange]) -> "PodTraits":
        rules = rules_in(daemon_set.workload.namespace, ranges)
        return cls(daemon_set.critical, with_defaults(daemon_set.pod, rules))

    @property
    def template(self) -> Sizes:
        """As an entry of a new pod would have it."""
        return {WHOLE_POD: self.pod.pod_level} if self.pod.pod_level else self.pod.spec_sizes

    @property
    def init_sizes(self) -> Sizes:
        """An entry has one of these only once it has run out of memory."""
        return {each.name: each.spec for each in self.pod.containers if each.role == Role.INIT}

    def running(self, entry: DaemonReport) -> DaemonReport:
        """Without init containers, which never get past a warm-up."""
        if (inits := self.init_sizes).keys().isdisjoint(entry.template):
            return entry
        return _narrowed(entry, entry.template.keys() - inits.keys())

    def pod_with(self, sizes: Sizes) -> Pod:
        """The whole pod, with these as its running containers. One that the template lacks was injected."""
        known = {each.name: each for each in self.pod.containers if each.name in sizes or each.role == Role.INIT}
        if WHOLE_POD in sizes:
            return replace(self.pod, pod_level=sizes[WHOLE_POD])
        for name, size in sizes.items():
            known[name] = Container(name, size, known[name].role if name in known else Role.APP)
        return replace(self.pod, containers=tuple(known.values()))


class Sums:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.holds: Counter[str] = Counter()
        self.amounts: defaultdict[tuple[str, Resource], float] = defaultdict(int)
        self.known: defaultdict[tuple[str, Resource], float] = defaultdict(int)

    @classmethod
    def over(cls, parts: Iterable["Sums"]) -> "Sums":
        whole = cls()
        for part in parts:
            whole.counts.update(part.counts)
            whole.holds.update(part.holds)
            for key, amount in part.amounts.items():
                whole.amounts[key] += amount
                whole.known[key] += part.known[key]
        return whole

    def add(self, name: str, resource: Resource, amount: int | None, weight: float = 1) -> None:
        if amount is not None:
            key = name, resource
            self.amounts[key] += amount * weight
            self.known[key] += weight

    def add_pod(self, parts: Iterable[Part], weight: float) -> None:
        self.counts["pods"] += 1
        for name, resource, amount in parts:
            self.add(name, resource, amount, weight)

    @property
    def mean_pods(self) -> float:
        """Over the time."""
        return self.known["template", MEMORY]

    def figures(self) -> Figures:
        means = {
            name: Pair.of({r: _mean(self.amounts[name, r], n) for r in RESOURCES if (n := self.known[name, r])})
            for name in MEANS
        }
        rooms = {name: Pair.of({r: round(self.amounts[name, r]) for r in RESOURCES}) for name in ROOMS}
        return Figures(
            pods=self.counts["pods"],
            measured_pods=self.counts["measured"],
            pending_pods=self.counts["pending"],
            rescues=self.counts["rescues"],
            kills=self.counts["kills"],
            holds=dict(sorted(self.holds.items(), key=lambda item: (-item[1], item[0]))),
            **means,
            **rooms,
        )


class Recalled(Struct, frozen=True):
    """What the history says of a DaemonSet's need. Each size is that of the day that asked for most."""

    nodes: int
    seconds: int
    requests: dict[Slot, int]
    limits: dict[Slot, int]
    medians: dict[Slot, int]
    stale: bool
    """It lacks the present."""


class DaemonSetTally:
    """One DaemonSet."""

    def __init__(self, traits: PodTraits) -> None:
        self.traits = traits
        self.by_instance_type: defaultdict[str, Sums] = defaultdict(Sums)
        self.by_group: defaultdict[str, Sums] = defaultdict(Sums)
        self.by_container: defaultdict[str, Sums] = defaultdict(Sums)
        self.nodes = self.measured_nodes = 0
        self.short = 0
        """Pods that use more memory than they request."""
        self.misfits = 0
        """Nodes where a pod of the template's size could not start."""
        self.template: Sizes = {}
        """Of the newest pod."""
        self.requests: defaultdict[Slot, array[float]] = defaultdict(lambda: array("d"))
        """Recommended, on each node that is past its warm-up."""
        self.highest_limits: dict[Slot, int] = {}
        self.points = {resource: (array("d"), array("d")) for resource in RESOURCES}
        """Those nodes' allocatable, and their pods' recommended requests."""
        self.watched = array("d")
        """Seconds for which each node has had both its agent and this DaemonSet."""
        self.caveats: list[str] = []
        """What its figures cannot show, in sentences."""
        self.recalled: Recalled | None = None
        self.days: list[DayFigures] = []
        self._newest = -float("inf")

    def add(
        self, node: NodeFacts, entry: DaemonReport, outgoing: bool = False, weight: float = 1, group: str | None = None
    ) -> None:
        """The outgoing pod of a surge takes room, but the other pod speaks for their node.

        `weight` is the share of the time that the node lived. It weighs means and room, not counts or suggestions.
        """
        running = self.traits.running(entry)
        measured = [resource for resource in RESOURCES if is_measured(running, resource)]
        parts, warm = pod_parts(self.traits, entry), len(measured) == len(RESOURCES)
        for sums in (self.by_instance_type[node.instance_type], *([] if group is None else [self.by_group[group]])):
            sums.add_pod(parts, weight)
            sums.counts.update(measured=warm, pending=_is_pending(entry), rescues=entry.rescues, kills=entry.kills)
            if entry.reason and entry.reason not in CHANGES:
                sums.holds[entry.reason] += 1
        for name in entry.template:
            self.by_container[name].add_pod(container_parts(entry, name), weight)
        if outgoing:
            return
        self.nodes += 1
        self.measured_nodes += warm
        self.misfits += not entry.template_fits
        memory = {name: amount for name, resource, amount in parts if resource == MEMORY}
        self.short += MEMORY in measured and memory.get("used", 0) > memory.get("applied", math.inf)
        for resource in measured:
            self._keep_recommendation(node, running, resource)
        for resource in RESOURCES:
            self._keep_sizes(_only(entry.recommended, self.traits.init_sizes), resource)
        if entry.created_at > self._newest:
            self._newest, self.template = entry.created_at, entry.template

    def _keep_recommendation(self, node: NodeFacts, entry: DaemonReport, resource: Resource) -> None:
        if allocatable := node.allocatable.get(resource):
            self.points[resource][0].append(allocatable)
            self.points[resource][1].append(_recommended(entry, resource) or 0)
        self._keep_sizes(entry.recommended, resource)

    def _keep_sizes(self, recommended: Sizes, resource: Resource) -> None:
        for name, size in recommended.items():
            if resource in size.requests:
                slot = Slot(name, resource)
                self.requests[slot].append(size.requests[resource])
                if size.limits.get(resource, 0) > self.highest_limits.get(slot, 0):
                    self.highest_limits[slot] = size.limits[resource]


def pod_parts(traits: PodTraits, entry: DaemonReport) -> list[Part]:
    """Room is as the scheduler counts it."""
    running = traits.running(entry)
    parts, applied = _means(running), _applied(entry)
    before = traits.pod_with(entry.template).requests()
    recommended = traits.pod_with(entry.template | _only(entry.recommended, entry.template)).requests()
    now = traits.pod_with(applied).requests() if applied else before
    for r in RESOURCES:
        then = recommended[r] if is_measured(running, r) else now[r]
        parts.append(("freed" if now[r] < before[r] else "added", r, abs(before[r] - now[r])))
        parts.append(("would_free" if then < before[r] else "would_add", r, abs(before[r] - then)))
    return parts


def container_parts(entry: DaemonReport, name: str) -> list[Part]:
    return _means(_narrowed(entry, [name]))


def _narrowed(entry: DaemonReport, names: Collection[str]) -> DaemonReport:
    fields = ("template", "used", "recommended", "requested", "applied")
    return replace(entry, **{field: _only(getattr(entry, field), names) for field in fields})


def _only(by_container: dict[str, T], names: Iterable[str]) -> dict[str, T]:
    return {name: by_container[name] for name in names if name in by_container}


def _applied(entry: DaemonReport) -> Sizes:
    """An entry outlives its pod."""
    return {} if entry.reason == Reason.NOT_RUNNING else entry.applied


def _mean(amount: float, weight: float) -> int:
    # Rounded first, or weights that do not add up exactly would take one from an amount that every pod has.
    return int(round(amount / weight, 3))


def _means(entry: DaemonReport) -> list[Part]:
    """Of the running containers, so that they compare with what is used."""
    parts: list[Part] = []
    for resource in RESOURCES:
        used = [amounts[resource] for amounts in entry.used.values() if resource in amounts]
        amounts = (
            _requests(entry.template, resource) or 0,
            sum(used) if used else None,
            _recommended(entry, resource),
            _requests(entry.requested, resource),
            _requests(_applied(entry), resource),
        )
        parts += [(name, resource, amount) for name, amount in zip(MEANS, amounts, strict=True) if amount is not None]
    return parts


def is_measured(entry: DaemonReport, resource: Resource) -> bool:
    """The pod runs, and is past its warm-up."""
    warm = all(resource in entry.need.get(name, ()) for name in entry.template)
    return entry.reason != Reason.NOT_RUNNING and warm and _recommended(entry, resource) is not None


def _requests(sizes: Sizes, resource: Resource) -> int | None:
    return sum([size.requests.get(resource, 0) for size in sizes.values()]) if sizes else None


def _recommended(entry: DaemonReport, resource: Resource) -> int | None:
    """None unless every container has a recommendation: a missing one is not zero."""
    try:
        return sum([entry.recommended[name].requests[resource] for name in entry.template]) or None
    except KeyError:
        return None


def _is_pending(entry: DaemonReport) -> bool:
    return any(
        name in entry.applied and size.requests != entry.applied[name].requests
        for name, size in entry.requested.items()
    )
