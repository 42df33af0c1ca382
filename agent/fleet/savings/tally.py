"""Running sums over pods, so that no NodeReport has to be kept."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct

from agent.fleet.savings.document import Figures, Pair
from agent.model.pod import Pod
from agent.model.quantity import RESOURCES, Amounts, Resource
from agent.model.reason import Reason
from agent.model.report import DaemonReport, NodeFacts
from agent.model.size import Size, Sizes
from agent.sizing.constraints.bounds import Slot

MEANS = ("template", "used", "recommended", "requested", "applied")
ROOMS = ("freed", "added", "would_free", "would_add")
CHANGES = frozenset(
    {Reason.GROW, Reason.SHRINK, Reason.RESCUE, Reason.OOM_KILLED, Reason.REFERENCE, Reason.RESTORE, ""}
)
"""Every other reason is a hold."""


class PodTraits(Struct, frozen=True):
    """What a DaemonSet's template tells, and its entries do not."""

    critical: bool = False
    init_requests: Amounts = {}
    """A pod takes at least this much of its node, however small its running containers get."""
    pod_level: bool = False
    """It sets `spec.resources`."""

    @classmethod
    def of(cls, pod: Pod, critical: bool) -> "PodTraits":
        return cls(critical, pod.requests(dict.fromkeys(pod.spec_sizes, Size())), pod.pod_level is not None)


class Sums:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.holds: Counter[str] = Counter()
        self.amounts: defaultdict[tuple[str, Resource], int] = defaultdict(int)
        self.known: defaultdict[tuple[str, Resource], int] = defaultdict(int)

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

    def add(self, name: str, resource: Resource, amount: int | None) -> None:
        if amount is not None:
            key = name, resource
            self.amounts[key] += amount
            self.known[key] += 1

    def figures(self) -> Figures:
        means = {
            name: Pair.of({r: self.amounts[name, r] // n for r in RESOURCES if (n := self.known[name, r])})
            for name in MEANS
        }
        rooms = {name: Pair.of({r: self.amounts[name, r] for r in RESOURCES}) for name in ROOMS}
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


class DaemonSetTally:
    """One DaemonSet."""

    def __init__(self, traits: PodTraits) -> None:
        self.traits = traits
        self.by_instance_type: defaultdict[str, Sums] = defaultdict(Sums)
        self.template: Sizes = {}
        """Of the newest pod."""
        self.requests: defaultdict[Slot, array[float]] = defaultdict(lambda: array("d"))
        """Recommended, on each node that is past its warm-up."""
        self.highest_limits: dict[Slot, int] = {}
        self.points = {resource: (array("d"), array("d")) for resource in RESOURCES}
        """Those nodes' allocatable, and their pods' recommended requests."""
        self._newest = -float("inf")

    def add(self, node: NodeFacts, entry: DaemonReport) -> None:
        sums = self.by_instance_type[node.instance_type]
        measured = [self._add_resource(sums, node, entry, resource) for resource in RESOURCES]
        counts = sums.counts
        counts["pods"] += 1
        counts["measured"] += all(measured)
        counts["pending"] += _is_pending(entry)
        counts["rescues"] += entry.rescues
        counts["kills"] += entry.kills
        if entry.reason not in CHANGES:
            sums.holds[entry.reason] += 1
        if entry.created_at > self._newest:
            self._newest, self.template = entry.created_at, entry.template

    def _add_resource(self, sums: Sums, node: NodeFacts, entry: DaemonReport, resource: Resource) -> bool:
        """Returns whether the warm-up is over."""
        # An entry outlives its pod.
        running = entry.reason != Reason.NOT_RUNNING
        template = _requests(entry.template, resource) or 0
        applied = _requests(entry.applied, resource) if running else None
        recommended = _recommended(entry, resource)
        used = [amounts[resource] for amounts in entry.used.values() if resource in amounts]
        sums.add("template", resource, template)
        sums.add("used", resource, sum(used) if used else None)
        sums.add("recommended", resource, recommended)
        sums.add("requested", resource, _requests(entry.requested, resource))
        sums.add("applied", resource, applied)

        floor = self.traits.init_requests.get(resource, 0)
        before, now = max(template, floor), max(template if applied is None else applied, floor)
        sums.add("freed" if now < before else "added", resource, abs(before - now))
        measured = running and all(resource in entry.need.get(name, ()) for name in entry.template)
        if not measured or recommended is None:
            sums.add("would_free" if now < before else "would_add", resource, abs(before - now))
            return False
        then = max(recommended, floor)
        sums.add("would_free" if then < before else "would_add", resource, abs(before - then))
        self._keep_recommendation(entry, resource)
        if allocatable := node.allocatable.get(resource):
            self.points[resource][0].append(allocatable)
            self.points[resource][1].append(recommended)
        return True

    def _keep_recommendation(self, entry: DaemonReport, resource: Resource) -> None:
        for name, size in entry.recommended.items():
            if resource in size.requests:
                slot = Slot(name, resource)
                self.requests[slot].append(size.requests[resource])
                if size.limits.get(resource, 0) > self.highest_limits.get(slot, 0):
                    self.highest_limits[slot] = size.limits[resource]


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
