"""Adds the nodes' reports to the day that is under way, going on from what another replica has stored of it."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from agent.fleet.history.day import (
    BORN,
    EVERY_NODE,
    INCIDENT,
    MEANS,
    MOST_SERIES,
    NODES,
    OTHER_KIND,
    RESERVE,
    RESERVE_ROOM,
    ROOMS,
    TRUSTED_SHARE,
    Day,
    DaySeries,
    NodeKind,
    Part,
    PodTraits,
    Totals,
    container_parts,
    covering,
    day_of,
    incident_peak,
    is_measured,
    joined,
    limit_of,
    needed_limits,
    needed_requests,
    overlaid,
    pod_parts,
    upper_edge,
)
from agent.fleet.history.harms import HarmTally
from agent.fleet.history.timeline import Timelines, levels_of
from agent.model.node import Node
from agent.model.pod import WHOLE_POD, Workload
from agent.model.quantity import DAY, MEMORY, RESOURCES, STEP, Amounts, Resource
from agent.model.reason import Reason
from agent.model.report import DaemonReport, ReportSpec

DETAILED_SERIES = 2000
"""After so many in a day, further kinds of node are counted together."""
CEILING_TIMES = 4
"""In sums, a pod counts for at most this many times what is enough for the trusted share of nodes."""
MOST_EVENTS = 100
"""One pod can add so many kills, and so many rescues, in a day."""
_FIGURES = {figure: place for place, figure in enumerate(product((*MEANS, *ROOMS, RESERVE, RESERVE_ROOM), RESOURCES))}


class Incident(Struct, frozen=True):
    workload: Workload
    rescues: int
    kills: int


def incidents(before: ReportSpec, after: ReportSpec) -> list[Incident]:
    """Finds what has been added to a report's counters. One that falls was reset."""
    if not any(entry.rescues or entry.kills for entry in after.daemons):
        return []
    earlier, found = _first_entries(before), []
    for workload, entry in _first_entries(after).items():
        old = earlier.get(workload)
        rescues, kills = entry.rescues - (old.rescues if old else 0), entry.kills - (old.kills if old else 0)
        if rescues > 0 or kills > 0:
            found.append(Incident(workload, max(rescues, 0), max(kills, 0)))
    return found


class _Open:
    """A series that is being added to. There are thousands, so its sums are packed."""

    def __init__(self, stored: DaySeries) -> None:
        self.series = replace(stored, totals={})
        self._amounts, self._seconds = array("d", [0] * len(_FIGURES)), array("d", [0] * len(_FIGURES))
        for (name, resource), place in _FIGURES.items():
            self._amounts[place], self._seconds[place] = stored.totals.get(name, {}).get(resource, (0, 0))
        self.again: defaultdict[str, Counter[int]] = defaultdict(Counter)
        """The peaks of nodes that the stored ones may have already."""
        self.new: defaultdict[str, Counter[int]] = defaultdict(Counter)

    def add(self, parts: list[Part], ceilings: Amounts, seconds: int) -> None:
        self.series.seconds += seconds
        for name, resource, amount in parts:
            self._amounts[_FIGURES[name, resource]] += min(amount, ceilings[resource]) / STEP[resource] * seconds
            self._seconds[_FIGURES[name, resource]] += seconds

    def closed(self) -> DaySeries:
        totals: Totals = {}
        for (name, resource), place in _FIGURES.items():
            if self._seconds[place]:
                totals.setdefault(name, {})[resource] = round(self._amounts[place]), round(self._seconds[place])
        stored = self.series.peaks
        peaks = {
            name: joined([overlaid(stored.get(name, {}), self.again[name]), self.new[name]])
            for name in sorted({*stored, *self.again, *self.new})
        }
        return replace(self.series, totals=totals, peaks=peaks)


class _Seen(Struct, gc=False):
    """One node, today."""

    kind: int
    is_new: bool
    values: "array[int]"
    """Its peaks and counts, at the places that the recorder gives them."""


class Recorder:
    def __init__(self, stored: Day, now: float) -> None:
        self._started = self._ticked = int(now)
        self._summed: dict[str, int] = {}
        """Up to when each node is in the sums, by UID."""
        self._ceilings: dict[Workload, Amounts] = {}
        self._largest: defaultdict[tuple[Workload, Resource], Counter[int]] = defaultdict(Counter)
        self.timelines = Timelines()
        self.begin(stored)

    def begin(self, stored: Day) -> None:
        """Turns to this day."""
        self.stored, self._seconds, self._kinds = (
            replace(stored, harms=(), timelines=(), series=()),
            stored.seconds,
            list(stored.kinds),
        )
        self._kind_of = {_key(kind.labels): index for index, kind in enumerate(self._kinds) if index != OTHER_KIND}
        self._open = {(each.workload, each.container, each.kind): _Open(each) for each in stored.series}
        self._seen: dict[str, _Seen] = {}
        self._places: dict[tuple[Workload, str, str], int] = {}
        self.harms = HarmTally(stored)
        self.timelines.begin(stored, self._ticked)
        self.has_news = False
        """A peak or a count has changed. Sums change all the time."""

    def so_far(self, now: float) -> tuple[Day, Iterator[DaySeries]]:
        """Returns the day without its series, which are made as they are read."""
        self._seconds = min(self._seconds + max(int(now) - self._ticked, 0), 2 * DAY)
        self._ticked = int(now)
        series = (self._open[key].closed() for key in sorted(self._open))
        day = replace(self.stored, through=now, seconds=self._seconds, kinds=tuple(self._kinds))
        return replace(day, harms=self.harms.so_far(now), timelines=self.timelines.so_far()), series

    def end_round(self, living: Collection[str]) -> None:
        """Every node has had a visit, which shows what is usual. `living` has their UIDs."""
        self._ceilings = {}
        for (workload, resource), histogram in self._largest.items():
            usual = covering(histogram, TRUSTED_SHARE)
            self._ceilings.setdefault(workload, {})[resource] = CEILING_TIMES * usual
        self._largest.clear()
        self._summed = {uid: at for uid, at in self._summed.items() if uid in living}
        self.timelines.keep_only(living)

    def visit(
        self, node: Node, spec: ReportSpec, daemon_sets: Mapping[Workload, PodTraits], now: float, last: bool = False
    ) -> None:
        """A node has a say only about DaemonSets and containers that exist, and within what it could hold."""
        seen, seconds = self._see(node), 0
        # Until it is known what is usual, the time is left for the next visit.
        if self._ceilings or last:
            since = self._summed.get(node.uid, max(self._started, int(node.created_at)))
            seconds, self._summed[node.uid] = max(int(now) - since, 0), max(int(now), since)
        if itself := self._series(EVERY_NODE, "", seen):
            itself.series.seconds += seconds
            self._count_node(itself, seen, node)
        for entry, parts in self.glance(node, spec, daemon_sets):
            self._add_pod(node, seen, entry, daemon_sets[entry.workload], parts, seconds)
            self.harms.add_time(entry, seconds)
        if last:
            self.timelines.put(node.uid, {})
            self.has_news |= self.harms.leave(node.uid)

    def glance(
        self, node: Node, spec: ReportSpec, daemon_sets: Mapping[Workload, PodTraits]
    ) -> list[tuple[DaemonReport, list[Part]]]:
        """Takes in what cannot wait for the node's next visit, and returns each pod's parts."""
        self.count_harms(node, spec, daemon_sets)
        pods = [(e, pod_parts(daemon_sets[w], e)) for w, e in _first_entries(spec).items() if w in daemon_sets]
        running = (each for each in pods if each[0].reason != Reason.NOT_RUNNING)
        self.timelines.put(node.uid, {e.workload: levels_of(e, parts, node.allocatable) for e, parts in running})
        return pods

    def count_harms(self, node: Node, spec: ReportSpec, daemon_sets: Collection[Workload]) -> None:
        if any(entry.harms for entry in spec.daemons):
            entries = [entry for workload, entry in _first_entries(spec).items() if workload in daemon_sets]
            self.has_news |= self.harms.count_node(node.uid, entries, node.created_at)

    def count(self, node: Node, incident: Incident) -> None:
        seen = self._see(node)
        if pod := self._series(incident.workload, "", seen):
            pod.series.rescues += self._allowed(seen, pod, "rescues", incident.rescues)
            pod.series.kills += self._allowed(seen, pod, "kills", incident.kills)

    def _add_pod(
        self, node: Node, seen: _Seen, entry: DaemonReport, traits: PodTraits, parts: list[Part], seconds: int
    ) -> None:
        workload = entry.workload
        if not (pod := self._series(workload, "", seen)):
            return
        usual = self._ceilings.get(workload, {})
        room = {r: node.allocatable.get(r, 0) for r in RESOURCES}
        for resource in RESOURCES:
            largest = max(amount for _, each, amount in parts if each == resource)
            self._largest[workload, resource][upper_edge(min(largest, room[resource]))] += 1
        ceilings = {r: min(room[r], usual.get(r) or room[r]) for r in RESOURCES}
        pod.add(parts, ceilings, seconds)
        pod.series.measured_seconds += seconds * all(is_measured(traits.running(entry), r) for r in RESOURCES)
        for name in (WHOLE_POD, *(container.name for container in traits.pod.containers)):
            if name in entry.template and (container := self._series(workload, name, seen)):
                container.add(container_parts(entry, name), ceilings, seconds)
                for peak, resource, amount in _peaks(entry, name, name in traits.init_sizes):
                    steps = -(-min(amount, room[resource]) // STEP[resource])
                    self._raise(seen, container, peak, upper_edge(min(steps, 2**31)))
                    self._count_node(pod, seen, node)

    def _see(self, node: Node) -> _Seen:
        """A node keeps its kind for the day, or it could fill the day by changing its labels."""
        if node.uid not in self._seen:
            labels = {label: node.labels[label] for label in self.stored.labels if label in node.labels}
            if _key(labels) not in self._kind_of and len(self._open) < DETAILED_SERIES:
                self._kind_of[_key(labels)] = len(self._kinds)
                self._kinds.append(NodeKind(labels, node.allocatable))
            kind = self._kind_of.get(_key(labels), OTHER_KIND)
            self._seen[node.uid] = _Seen(kind, node.created_at > self.stored.through, array("I"))
        return self._seen[node.uid]

    def _series(self, workload: Workload, container: str, seen: _Seen) -> _Open | None:
        has_room = (workload, "", seen.kind) in self._open or len(self._open) < DETAILED_SERIES
        kind = seen.kind if has_room else OTHER_KIND
        if (key := (workload, container, kind)) not in self._open and len(self._open) < MOST_SERIES:
            empty = DaySeries(namespace=workload.namespace, daemon_set=workload.name, container=container, kind=kind)
            self._open[key] = _Open(empty)
        return self._open.get(key)

    def _count_node(self, pod: _Open, seen: _Seen, node: Node) -> None:
        self._raise(seen, pod, NODES, 1)
        if day_of(node.created_at) == self.stored.number:
            self._raise(seen, pod, BORN, 1)

    def _raise(self, seen: _Seen, into: _Open, peak: str, edge: int) -> None:
        place = self._place(seen, into, peak)
        if edge > (before := seen.values[place]):
            histogram = (into.new if seen.is_new else into.again)[peak]
            if before:
                histogram[before] -= 1
            histogram[edge] += 1
            seen.values[place], self.has_news = edge, True

    def _allowed(self, seen: _Seen, pod: _Open, counter: str, claimed: int) -> int:
        place = self._place(seen, pod, counter)
        if allowed := min(claimed, MOST_EVENTS - seen.values[place]):
            seen.values[place] += allowed
            self.has_news = True
        return allowed

    def _place(self, seen: _Seen, of: _Open, name: str) -> int:
        place = self._places.setdefault((of.series.workload, of.series.container, name), len(self._places))
        if place >= len(seen.values):
            seen.values.extend([0] * (len(self._places) - len(seen.values)))
        return place


def _key(labels: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(labels.items()))


def _first_entries(spec: ReportSpec) -> dict[Workload, DaemonReport]:
    """Picks one entry for each DaemonSet: in a surge, that of the newer pod."""
    return {entry.workload: entry for entry in reversed(spec.daemons)}


def _peaks(entry: DaemonReport, container: str, is_init: bool) -> Iterator[Part]:
    """Yields the needed sizes, even of a pod that has stopped, as on a node that was drained before it went."""
    if peak := incident_peak(entry, container):
        yield INCIDENT, MEMORY, peak
    if container in entry.recommended:
        limits = needed_limits(entry, container)
        for resource, request in needed_requests(entry, container).items():
            if is_init or resource in entry.need.get(container, ()):
                yield str(resource), resource, request
                # A limit that is merely the template's would outlast a person's decision to lower it.
                if limits.get(resource, 0) > entry.template[container].limits.get(resource, 0):
                    yield limit_of(resource), resource, limits[resource]
