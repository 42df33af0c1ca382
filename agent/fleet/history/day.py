"""One UTC day of the fleet, and what one pod's entry in a NodeReport adds to its sums.

A day is a stored format. Its amounts are in millicores and mebibytes.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Annotated, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from agent.model.daemon_set import DaemonSet
from agent.model.harm import Harm
from agent.model.namespace import LimitRange, rules_in
from agent.model.node import INSTANCE_TYPE_LABEL, POOL_LABELS
from agent.model.pod import WHOLE_POD, Container, Pod, Role, Workload, with_defaults
from agent.model.quantity import CPU, DAY, HOUR, MEMORY, RESOURCES, Amounts, Resource
from agent.model.reason import Reason
from agent.model.report import DaemonReport
from agent.model.size import Size, Sizes
from agent.sizing.weight import WEIGHT_SHARE

HISTORY_FORMAT = 1
KEPT_DAYS = 30
"""So many days are kept besides today."""
STALE_SECONDS = HOUR
"""A history that ends longer ago than this lacks the present."""
KIND_LABELS = (INSTANCE_TYPE_LABEL, "karpenter.sh/nodepool", *POOL_LABELS)
OTHER_KIND = 0
"""A node counts under this kind if its own came when the day was full."""
MOST_SERIES, MOST_HARM_SERIES, MOST_MOMENTS = 3000, 3000, 4000
"""A day has at most so many."""
MOST_NEIGHBOURS = 16
TRUSTED_SHARE = 0.95
"""This share of nodes is believed. What the highest of the others report may be a lie."""

EVERY_NODE = Workload("", "")
"""Its series count the nodes themselves."""
NODES, BORN = "nodes", "born"
"""Peaks with the one bin 1: the nodes that were measured, and those of them that were made that day."""
INCIDENT = "incident"
"""A container's peaks of memory in incidents, which its needs leave out. Only nodes that had one are in them."""

BIN_BITS = 5
"""A bin is 3% to 6% wide."""

Histogram = dict[int, int]
"""It counts nodes by an amount. A stored one has only the upper edges of bins, so it does not grow with the fleet."""
Count = Annotated[int, Meta(ge=0, lt=2**62)]
Name = Annotated[str, Meta(max_length=571)]
Totals = Annotated[dict[Name, dict[Resource, tuple[Count, Count]]], Meta(max_length=32)]
"""By the name of a figure: its amount times seconds, and those seconds."""


class NodeKind(Struct, frozen=True, omit_defaults=True):
    labels: Annotated[dict[Name, Name], Meta(max_length=256)] = {}
    allocatable: dict[Resource, Annotated[int, Meta(ge=0, le=2**63 - 1)]] = {}
    """This is the first such node's, in millicores and bytes."""


class DaySeries(Struct, kw_only=True, rename="camel", omit_defaults=True):
    """One container of a DaemonSet on one kind of node or, without a container, the whole pod."""

    namespace: Name
    daemon_set: Name
    container: Name = ""
    kind: Count
    seconds: Count = 0
    """This and the next are summed over pods."""
    measured_seconds: Count = 0
    rescues: Count = 0
    kills: Count = 0
    totals: Totals = {}
    peaks: Annotated[dict[Name, Annotated[dict[Count, Count], Meta(max_length=512)]], Meta(max_length=32)] = {}
    """Histograms of each node's highest value: its `needed_requests` by resource, and see `limit_of`."""

    @property
    def workload(self) -> Workload:
        return Workload(self.namespace, self.daemon_set)


class HarmSeries(Struct, kw_only=True, rename="camel", omit_defaults=True):
    """The pods of a DaemonSet that were alike in these three flags, which are those of a `HarmRecord`."""

    namespace: Name
    daemon_set: Name
    sized: bool = False
    shrunk: bool = False
    suspect: bool = False
    seconds: Count = 0
    """This is summed over the pods whose agents count harms. A suspect series leaves it to the other one."""
    harms: dict[Harm, Count] = {}
    standing: dict[Harm, Count] = {}
    """The part of `harms` that the cluster still shows, and that the next leader must not count again."""
    first: dict[Harm, Count] = {}
    last: dict[Harm, Count] = {}
    """Each kind first and last came then, in seconds since 1970."""
    neighbours: Annotated[tuple[Workload, ...], Meta(max_length=MOST_NEIGHBOURS)] = ()
    """The sizes of these other DaemonSets may be the cause."""
    hurt_pods: Count = 0
    standing_pods: Count = 0
    """The series that is neither shrunk nor suspect counts the hurt pods for all that are sized as it is."""

    @property
    def suspects(self) -> set[Workload]:
        is_own = self.suspect and self.shrunk and any(kind != Harm.DISRUPTION for kind in self.harms)
        return {*self.neighbours, *[self.workload] * is_own}

    @property
    def workload(self) -> Workload:
        return Workload(self.namespace, self.daemon_set)


class Levels(Struct, frozen=True, array_like=True, gc=False):
    """One resource of whole pods. The recommended request is `need` and `reserve` together."""

    used: Count = 0
    need: Count = 0
    reserve: Count = 0
    request: Count = 0
    limit: Count = 0
    """A pod adds nothing to this unless each of its containers has a limit."""
    template: Count = 0
    """This is the template's request."""


class Moment(Struct, frozen=True, array_like=True, gc=False):
    """A DaemonSet from this second of the day until its next moment, or `Day.through`, at its highest in that time."""

    second: Annotated[int, Meta(ge=0, le=DAY)]
    pods: Count
    """Without any, nothing is known of that time."""
    cpu: Levels = Levels()
    memory: Levels = Levels()
    """These two are the fleet's totals."""
    highest_cpu: Levels = Levels()
    highest_memory: Levels = Levels()
    """Each figure of these two is that of the node where it is highest."""


class Timeline(Struct, frozen=True, kw_only=True, rename="camel"):
    namespace: Name
    daemon_set: Name
    moments: tuple[Moment, ...] = ()
    """They lie close together where much changed, and far apart where little did."""

    @property
    def workload(self) -> Workload:
        return Workload(self.namespace, self.daemon_set)


class Day(Struct, frozen=True, kw_only=True, rename="camel"):
    format: int = HISTORY_FORMAT
    number: Annotated[int, Meta(ge=0, lt=10**6)]
    """Days are counted from 1970."""
    through: float = 0
    """When it was last added to."""
    seconds: Count = 0
    """The fleet was watched for so long."""
    labels: Annotated[tuple[Name, ...], Meta(max_length=256)] = KIND_LABELS
    """These labels tell kinds apart."""
    kinds: Annotated[tuple[NodeKind, ...], Meta(max_length=MOST_SERIES)] = (NodeKind(),)
    forgotten: tuple[str, ...] = ()
    """The IDs of the orders to forget that have been applied to it."""
    harms: Annotated[tuple[HarmSeries, ...], Meta(max_length=MOST_HARM_SERIES)] = ()
    timelines: Annotated[tuple[Timeline, ...], Meta(max_length=MOST_MOMENTS)] = ()
    """A day that 0.2.0 stored has neither."""
    series: Annotated[tuple[DaySeries, ...], Meta(max_length=MOST_SERIES)] = ()
    """It is the last field, so that it can be written piece by piece."""

    def __post_init__(self) -> None:
        if not self.kinds or any(each.kind >= len(self.kinds) for each in self.series):
            raise ValueError("a series names a kind of node that is not listed")

    def check(self) -> None:
        """Raises ValueError for a day that no coordinator has stored. One is saved a last time after its end."""
        if not 0 <= self.through <= (self.number + 2) * DAY:
            raise ValueError(f"through: {self.through:.0f} is not a time of day {self.number}, in seconds since 1970")
        if self.seconds > 2 * DAY:
            raise ValueError(f"seconds: {self.seconds} is more than a day has")
        if sum(len(each.moments) for each in self.timelines) > MOST_MOMENTS:
            raise ValueError(f"timelines: there are more than {MOST_MOMENTS} moments")


def incident_peak(entry: DaemonReport, container: str) -> int:
    """Returns the memory that it reached in a recent incident, or has reached in what may be one."""
    under_way = entry.used.get(container, {}).get(MEMORY, 0) if container in entry.burst else 0
    return max(entry.incident.get(container, {}).get(MEMORY, 0), under_way)


def day_of(time: float) -> int:
    return int(time // DAY)


def limit_of(resource: Resource) -> str:
    """Names the peaks of recommended limits. They have only nodes that needed more than the template's."""
    return f"{resource}Limit"


def upper_edge(amount: int, bits: int = BIN_BITS) -> int:
    """Rounds up to this many significant bits. The edges of fewer bits are edges of more, too."""
    dropped = max(amount.bit_length() - bits, 0)
    return -(-amount >> dropped) << dropped


def covering(histogram: Mapping[int, int], share: float, nodes: int | None = None) -> int:
    """Returns the least amount that is enough for this share of nodes. Any of `nodes` that it lacks count as zero."""
    nodes = sum(histogram.values()) if nodes is None else nodes
    spare = nodes - math.ceil(share * nodes)
    for edge in sorted(histogram, reverse=True):
        if (spare := spare - histogram[edge]) < 0:
            return edge
    return 0


def joined(parts: Iterable[Mapping[int, int]]) -> Histogram:
    """Adds up histograms of different nodes."""
    whole: Counter[int] = Counter()
    for part in parts:
        whole.update(part)
    return {edge: nodes for edge, nodes in sorted(whole.items()) if nodes}


def overlaid(first: Mapping[int, int], second: Mapping[int, int]) -> Histogram:
    """Merges histograms of nodes that may be the same.

    At or above each edge the result has as many nodes as either, and so counts none twice.
    """
    whole: Histogram = {}
    in_first = in_second = counted = 0
    for edge in sorted(first.keys() | second.keys(), reverse=True):
        in_first, in_second = in_first + first.get(edge, 0), in_second + second.get(edge, 0)
        if more := max(in_first, in_second) - counted:
            whole[edge], counted = more, counted + more
    return whole


T = TypeVar("T")

MEANS = ("template", "used", "recommended", "requested", "applied")
ROOMS = ("freed", "added", "would_free", "would_add")
RESERVE, RESERVE_ROOM = "reserve", "reserve_would_free"
"""The part of `recommended` that is kept for bursts, and the room that it takes. A pod without any leaves them out."""

Part = tuple[str, Resource, int]
"""The name of one of those figures, and what a pod adds to it."""
COLUMNS = tuple((name, r) for r in RESOURCES for name in (*MEANS, RESERVE, *ROOMS, RESERVE_ROOM))
Row = tuple[int | None, ...]
"""What a pod adds to each of `COLUMNS`, or None where it has no such figure."""
_NO_ROOM = (None,) * (len(ROOMS) + 1)
_NO_SIZE = Size()
_NOT_RUNNING = str(Reason.NOT_RUNNING)


class PodTraits(Struct, frozen=True, dict=True):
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

    @cached_property
    def init_sizes(self) -> Sizes:
        """Returns the init containers' sizes. An entry has one only once it has run out of memory."""
        return {each.name: each.spec for each in self.pod.containers if each.role == Role.INIT}

    @cached_property
    def init_floor(self) -> Amounts | None:
        """Returns what the pod takes however small its running containers are, if it takes their sum otherwise."""
        roles = [each.role for each in self.pod.containers]
        if self.pod.pod_level or Role.INIT in roles[roles.count(Role.INIT) :]:
            return None
        return replace(self.pod_with({}), overhead={}).requests()

    def running(self, entry: DaemonReport) -> DaemonReport:
        """Returns the entry without init containers, which never get past a warm-up."""
        if not (inits := self.init_sizes) or inits.keys().isdisjoint(entry.template):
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
    return _parts(pod_row(traits, entry))


def container_parts(entry: DaemonReport, name: str) -> list[Part]:
    return _parts(container_row(entry, name))


def pod_row(traits: PodTraits, entry: DaemonReport) -> Row:
    """Returns the pod's means, and its room as the scheduler counts it."""
    running = traits.running(entry)
    floor = traits.init_floor if running is entry else None
    row: Row = ()
    for r in RESOURCES:
        means = template, _, recommended, _, applied, reserve = _means(running, r)
        if floor is None:
            before, now, then, needed = _as_scheduled(traits, entry, r)
        else:
            least, then = floor[r], recommended or 0
            before, now, needed = template or 0, (template or 0) if applied is None else applied, then - (reserve or 0)
            if least:
                before, now, then, needed = (max(each, least) for each in (before, now, then, needed))
        if not (recommended and _is_warm(running, r)):
            then = needed = now
        freed, would_free = before - now, before - then
        row += (
            *means,
            freed if freed > 0 else None,
            None if freed > 0 else -freed,
            would_free if would_free > 0 else None,
            None if would_free > 0 else -would_free,
            then - needed if then > needed else None,
        )
    return row


def container_row(entry: DaemonReport, name: str) -> Row:
    narrowed = _narrowed(entry, [name])
    row: Row = ()
    for resource in RESOURCES:
        row += _means(narrowed, resource) + _NO_ROOM
    return row


def is_measured(entry: DaemonReport, resource: Resource) -> bool:
    """Tells whether the pod runs and is past its warm-up."""
    return _is_warm(entry, resource) and recommended_request(entry, resource) is not None


def recommended_request(entry: DaemonReport, resource: Resource) -> int | None:
    """Returns None unless every container has a recommendation: a missing one is not zero."""
    whole = 0
    try:
        for name in entry.template:
            whole += entry.recommended[name].requests[resource]
    except KeyError:
        return None
    return whole or None


def use_and_request(entry: DaemonReport, resource: Resource) -> tuple[int | None, int | None]:
    """Returns what its containers use, and what is in force. An entry outlives its pod, which then has nothing."""
    used = None
    for amounts in entry.used.values():
        if resource in amounts:
            used = amounts[resource] + (used or 0)
    return used, None if entry.reason == _NOT_RUNNING else _requests(entry.applied, resource)


def needed_requests(entry: DaemonReport, container: str) -> Amounts:
    """Returns the recommended requests without what follows from the template, so that they outlast a change to it."""
    needs, template = _less_reserve(entry, container), entry.template.get(container, _NO_SIZE)
    if container in entry.burst:
        needs = _less(needs, entry.burst[container].requests)
    # A CPU weight is a share of the template, and a reserve takes its place.
    if container in entry.reserve and 0 < needs.get(CPU, 0) <= WEIGHT_SHARE * template.requests.get(CPU, 0):
        return needs | {CPU: min(needs[CPU], entry.need.get(container, {}).get(CPU) or needs[CPU])}
    return needs


def needed_limits(entry: DaemonReport, container: str) -> Amounts:
    """Returns the recommended limits without what an incident has added."""
    limits = entry.recommended[container].limits
    return _less(limits, entry.burst[container].limits) if container in entry.burst else limits


def _less(amounts: Amounts, part: Amounts) -> Amounts:
    return {resource: max(amount - part.get(resource, 0), 0) for resource, amount in amounts.items()}


def _less_reserve(entry: DaemonReport, container: str) -> Amounts:
    requests = entry.recommended[container].requests
    if not (reserve := entry.reserve.get(container)):
        return requests
    return _less(requests, reserve)


def _parts(row: Row) -> list[Part]:
    return [(name, r, amount) for (name, r), amount in zip(COLUMNS, row, strict=True) if amount is not None]


def _is_warm(entry: DaemonReport, resource: Resource) -> bool:
    for name in entry.template:
        if resource not in entry.need.get(name, ()):
            return False
    return entry.reason != _NOT_RUNNING


def _means(entry: DaemonReport, resource: Resource) -> Row:
    """Gives `MEANS` and the reserve. It sums the entry's containers, so that requests compare with what is used."""
    recommended, kept = recommended_request(entry, resource), 0
    for name, amounts in entry.reserve.items():
        if name in entry.template:
            kept += amounts.get(resource, 0)
    used, applied = use_and_request(entry, resource)
    template, requested = _requests(entry.template, resource) or 0, _requests(entry.requested, resource)
    return template, used, recommended, requested, applied, min(kept, recommended) if kept and recommended else None


def _as_scheduled(traits: PodTraits, entry: DaemonReport, resource: Resource) -> list[int]:
    """Returns the whole pod's request with the template's, the applied, the recommended and the needed sizes."""
    advised = _only(entry.recommended, entry.template)
    needed = {name: Size(_less_reserve(entry, name)) for name in advised}
    applied = entry.applied if entry.applied and entry.reason != _NOT_RUNNING else entry.template
    every = entry.template, applied, entry.template | advised, entry.template | needed
    return [traits.pod_with(sizes).requests()[resource] for sizes in every]


def _requests(sizes: Sizes, resource: Resource) -> int | None:
    whole = 0
    for size in sizes.values():
        whole += size.requests.get(resource, 0)
    return whole if sizes else None


def _narrowed(entry: DaemonReport, names: Collection[str]) -> DaemonReport:
    return replace(entry, **{field: _only(getattr(entry, field), names) for field in MEANS})


def _only(by_container: dict[str, T], names: Iterable[str]) -> dict[str, T]:
    return {name: by_container[name] for name in names if name in by_container}
