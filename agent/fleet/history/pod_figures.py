"""What one pod's entry in a NodeReport adds to the fleet's sums, in the recorded days and in a report alike."""

from collections.abc import Collection, Iterable
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agent.model.daemon_set import DaemonSet
from agent.model.namespace import LimitRange, rules_in
from agent.model.pod import WHOLE_POD, Container, Pod, Role, with_defaults
from agent.model.quantity import RESOURCES, Resource
from agent.model.reason import Reason
from agent.model.report import DaemonReport
from agent.model.size import Sizes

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
    def of_daemon_set(cls, daemon_set: DaemonSet, ranges: Iterable[LimitRange]) -> "PodTraits":
        rules = rules_in(daemon_set.workload.namespace, ranges)
        return cls(daemon_set.critical, with_defaults(daemon_set.pod, rules))

    @property
    def template(self) -> Sizes:
        """Returns the template as the entry of a new pod would have it."""
        return {WHOLE_POD: self.pod.pod_level} if self.pod.pod_level else self.pod.spec_sizes

    @property
    def init_sizes(self) -> Sizes:
        """Returns the init containers' sizes. An entry has one only once it has run out of memory."""
        return {each.name: each.spec for each in self.pod.containers if each.role == Role.INIT}

    def running(self, entry: DaemonReport) -> DaemonReport:
        """Returns the entry without init containers, which never get past a warm-up."""
        if (inits := self.init_sizes).keys().isdisjoint(entry.template):
            return entry
        return _narrowed(entry, entry.template.keys() - inits.keys())

    def pod_with(self, sizes: Sizes) -> Pod:
        """Returns the whole pod with these running containers. One that the template lacks was injected."""
        known = {each.name: each for each in self.pod.containers if each.name in sizes or each.role == Role.INIT}
        if WHOLE_POD in sizes:
            return replace(self.pod, pod_level=sizes[WHOLE_POD])
        for name, size in sizes.items():
            known[name] = Container(name, size, known[name].role if name in known else Role.APP)
        return replace(self.pod, containers=tuple(known.values()))


def pod_parts(traits: PodTraits, entry: DaemonReport) -> list[Part]:
    """Returns the pod's means, and its room as the scheduler counts it."""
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


def is_measured(entry: DaemonReport, resource: Resource) -> bool:
    """Tells whether the pod runs and is past its warm-up."""
    warm = all(resource in entry.need.get(name, ()) for name in entry.template)
    return entry.reason != Reason.NOT_RUNNING and warm and recommended_request(entry, resource) is not None


def recommended_request(entry: DaemonReport, resource: Resource) -> int | None:
    """Returns None unless every container has a recommendation: a missing one is not zero."""
    try:
        return sum([entry.recommended[name].requests[resource] for name in entry.template]) or None
    except KeyError:
        return None


def _means(entry: DaemonReport) -> list[Part]:
    """Sums the containers that the entry has, so that their requests compare with what is used."""
    parts: list[Part] = []
    for resource in RESOURCES:
        used = [amounts[resource] for amounts in entry.used.values() if resource in amounts]
        amounts = (
            _requests(entry.template, resource) or 0,
            sum(used) if used else None,
            recommended_request(entry, resource),
            _requests(entry.requested, resource),
            _requests(_applied(entry), resource),
        )
        parts += [(name, resource, amount) for name, amount in zip(MEANS, amounts, strict=True) if amount is not None]
    return parts


def _requests(sizes: Sizes, resource: Resource) -> int | None:
    return sum([size.requests.get(resource, 0) for size in sizes.values()]) if sizes else None


def _applied(entry: DaemonReport) -> Sizes:
    """Returns nothing for a pod that has gone, since an entry outlives its pod."""
    return {} if entry.reason == Reason.NOT_RUNNING else entry.applied


def _narrowed(entry: DaemonReport, names: Collection[str]) -> DaemonReport:
    return replace(entry, **{field: _only(getattr(entry, field), names) for field in MEANS})


def _only(by_container: dict[str, T], names: Iterable[str]) -> dict[str, T]:
    return {name: by_container[name] for name in names if name in by_container}
