"""One DaemonSet's sums and needs, fed by live pods, replayed pods or stored days. No NodeReport has to be kept."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from agent.fleet.history.day import (
    BORN,
    INCIDENT,
    MEANS,
    NODES,
    OTHER_KIND,
    RESERVE,
    RESERVE_ROOM,
    ROOMS,
    TRUSTED_SHARE,
    Day,
    DaySeries,
    HarmSeries,
    Histogram,
    Moment,
    Part,
    PodTraits,
    container_parts,
    covering,
    day_of,
    incident_peak,
    is_measured,
    limit_of,
    needed_limits,
    needed_requests,
    pod_parts,
)
from agent.insight.savings.document import Coverage, DayFigures, Figures, Pair
from agent.model.daemon_set import DaemonSet
from agent.model.harm import Harm
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.quantity import DAY, MEMORY, RESOURCES, STEP, Amounts, Resource
from agent.model.reason import CHANGES
from agent.model.report import DaemonReport, NodeFacts
from agent.model.size import Size, Sizes
from agent.model.wire import format_time
from agent.sizing.fit import Slot

COVERED_SHARE = 0.9
"""A template covers this share of nodes. It is what a pod gets without the webhook, so it should seldom be short."""
WEEK_SEEN_SECONDS = 6.9 * DAY
"""This is a week, less a margin for restarts and the ends of a range."""
OTHER = "(other)"


class By(Enum):
    """A way to break a DaemonSet's sums down."""

    INSTANCE_TYPE = auto()
    GROUP = auto()
    CONTAINER = auto()


class StoredDay(NamedTuple):
    """A day of the history, with the series of one DaemonSet."""

    day: Day
    series: list[DaySeries]
    harms: list[HarmSeries]

    @property
    def pods(self) -> list[DaySeries]:
        return [each for each in self.series if not each.container]


class Stretch(NamedTuple):
    """A time for which a moment of a DaemonSet's timeline held."""

    start: float
    end: float
    moment: Moment


class Sums:
    """Counts of pods, and their amounts weighed by the share of the time that each pod lived."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.holds: Counter[str] = Counter()
        self.amounts: defaultdict[tuple[str, Resource], float] = defaultdict(int)
        self.weights: defaultdict[tuple[str, Resource], float] = defaultdict(int)

    @classmethod
    def over(cls, parts: Iterable["Sums"]) -> "Sums":
        whole = cls()
        for part in parts:
            whole.counts.update(part.counts)
            whole.holds.update(part.holds)
            for key, amount in part.amounts.items():
                whole.amounts[key] += amount
                whole.weights[key] += part.weights[key]
        return whole

    def add_pod(self, parts: Iterable[Part], weight: float) -> None:
        self.counts["pods"] += 1
        for name, resource, amount in parts:
            key = name, resource
            self.amounts[key] += amount * weight
            self.weights[key] += weight

    def add_series(self, series: Sequence[DaySeries], seconds: int) -> None:
        """Adds stored series as their mean over so many seconds."""
        scale = 1 / seconds
        for each in series:
            self.counts.update(rescues=each.rescues, kills=each.kills)
            for name, by_resource in each.totals.items():
                for resource, (amount, known_seconds) in by_resource.items():
                    self.amounts[name, resource] += amount * STEP[resource] * scale
                    self.weights[name, resource] += known_seconds * scale
        lived, measured = sum(each.seconds for each in series), sum(each.measured_seconds for each in series)
        self.counts.update(pods=round(lived / seconds), measured=round(measured / seconds))

    @property
    def mean_pods(self) -> float:
        return self.weights["template", MEMORY]

    def figures(self, present: "Sums | None" = None) -> Figures:
        """Works out the figures. Holds and pending resizes are not stored, so the past takes the `present`'s."""
        present = present or self
        means = {
            name: Pair.of({r: _mean(self.amounts[name, r], n) for r in RESOURCES if (n := self.weights[name, r])})
            for name in MEANS
        }
        rooms = {name: Pair.of({r: round(self.amounts[name, r]) for r in RESOURCES}) for name in (*ROOMS, RESERVE_ROOM)}
        # A pod or a day without a reserve counts as having none.
        recommended = {r: n for r in RESOURCES if (n := self.weights["recommended", r])}
        reserve = {r: _mean(self.amounts[RESERVE, r], n) for r, n in recommended.items()}
        return Figures(
            pods=self.counts["pods"],
            measured_pods=self.counts["measured"],
            pending_pods=present.counts["pending"],
            rescues=self.counts["rescues"],
            kills=self.counts["kills"],
            holds=dict(sorted(present.holds.items(), key=lambda item: (-item[1], item[0]))),
            need=Pair.of({r: (means["recommended"][r] or 0) - kept for r, kept in reserve.items()}),
            reserve=Pair.of(reserve),
            **means,
            **rooms,
        )


class Needs:
    """Nodes counted by what they need before any reserve: exact amounts of pods, or the bins of a stored day."""

    def __init__(self, init_containers: Collection[str], trusted_share: float) -> None:
        self._init_containers, self._trusted_share = init_containers, trusted_share
        self.nodes = 0
        self.requests: defaultdict[Slot, Histogram] = defaultdict(lambda: defaultdict(int))
        self._limits: defaultdict[Slot, Histogram] = defaultdict(lambda: defaultdict(int))

    @classmethod
    def of_series(cls, series: Sequence[DaySeries], init_containers: Collection[str] = ()) -> "Needs":
        needs = cls(init_containers, TRUSTED_SHARE)
        needs.nodes = _count_nodes(series, NODES)
        for each in series:
            for resource in RESOURCES if each.container else ():
                for by_slot, peak in (needs.requests, resource), (needs._limits, limit_of(resource)):
                    if bins := each.peaks.get(peak):
                        histogram, step = by_slot[Slot(each.container, resource)], STEP[resource]
                        for edge, nodes in bins.items():
                            histogram[edge * step] += nodes
        return needs

    def add(self, container: str, size: Size, resources: Iterable[Resource]) -> None:
        for resource in resources:
            if resource in size.requests:
                slot = Slot(container, resource)
                self.requests[slot][size.requests[resource]] += 1
                if limit := size.limits.get(resource):
                    self._limits[slot][limit] += 1

    def measured_nodes(self, slot: Slot) -> int:
        return sum(self.requests.get(slot, {}).values())

    def request(self, slot: Slot, share: float) -> int:
        """Returns the least request that is enough for this share of nodes."""
        return self._covering(self.requests, slot, share)

    def limit(self, slot: Slot) -> int:
        """Returns the least limit that is enough for every node that is believed."""
        return self._covering(self._limits, slot, self._trusted_share)

    def of_whole_pod(self) -> Amounts:
        """Adds up the requests that cover the usual share of nodes."""
        amounts = {r: sum(self.request(s, COVERED_SHARE) for s in self.requests if s.resource == r) for r in RESOURCES}
        return {resource: amount for resource, amount in amounts.items() if amount}

    def _covering(self, by_slot: Mapping[Slot, Mapping[int, int]], slot: Slot, share: float) -> int:
        # Where an init container is not reported, it has enough.
        nodes = self.nodes if slot.container in self._init_containers else self.measured_nodes(slot)
        return covering(by_slot.get(slot, {}), share, nodes)


class Census:
    """What one source says of a DaemonSet: its pods, alive or replayed, or its stored days."""

    def __init__(self, needs: list[Needs]) -> None:
        self.needs = needs
        """Each is judged alone, so that quiet days do not outvote a weekly peak."""
        self.sums: dict[By, defaultdict[str, Sums]] = {by: defaultdict(Sums) for by in By}
        self.measured_nodes = 0
        self.watched = array("d")
        """The seconds for which it was watched: on each live node, or in a whole replay or history."""

    @property
    def total(self) -> Sums:
        return Sums.over(self.sums[By.INSTANCE_TYPE].values())

    @property
    def coverage(self) -> Coverage:
        watched = median(self.watched) if self.watched else None
        return Coverage(
            nodes=self.measured_nodes,
            seconds=None if watched is None else round(watched),
            weekly_cycle_seen=(watched or 0) >= WEEK_SEEN_SECONDS,
        )


class DaemonSetTally:
    """All that is known of one DaemonSet.

    Its advice rests on the past if it has one, and else on the present. Its figures are of the past only if asked for.
    """

    def __init__(self, traits: PodTraits, daemon_set: DaemonSet | None = None) -> None:
        self.traits, self.daemon_set = traits, daemon_set
        self.template: Sizes = {}
        """This is the newest pod's."""
        self.needs_now = Needs(traits.init_sizes, trusted_share=1)
        self.present = Census([self.needs_now])
        self.past: Census | None = None
        self.basis = self.present
        """The figures come from this."""
        self.shrink_failed = False
        self.past_events: Counter[str] = Counter()
        """These are the kills and rescues that the history has."""
        self.incident_peaks: dict[str, int] = {}
        """This is the most memory that each container took in an incident."""
        self.is_past_stale = False
        """The past ends too long ago to speak for the present."""
        self.pods_above_request = 0
        """These pods use more memory than they request."""
        self.nodes_without_room = 0
        """A pod of the template's size could not start on these nodes."""
        self.points = {resource: (array("d"), array("d")) for resource in RESOURCES}
        """These pair the allocatable of measured nodes with the requests that their pods need."""
        self.days: list[DayFigures] = []
        self.stretches: list[Stretch] = []
        self.harm_times: set[float] = set()
        """Its pods were hurt at these times, by the reports of the nodes that are alive."""
        self.caveats: list[str] = []
        """These sentences say what its figures cannot show."""
        self._newest = -math.inf

    @property
    def stated(self) -> PodTraits:
        """Returns the template that advice is for. Until a rollout has begun, even the newest pod has an older one."""
        return self.traits if self.daemon_set else PodTraits(self.traits.critical, self.traits.pod_with(self.template))

    @property
    def evidence(self) -> Coverage:
        return (self.past or self.present).coverage

    def total(self) -> Figures:
        return self.basis.total.figures(self.present.total)

    def figures(self, by: By) -> dict[str, Figures]:
        present, basis = self.present.sums[by], self.basis.sums[by]
        # A container that the history lacks has its present figures, but a kind of node that it lacks has no share.
        lacking = present if by == By.CONTAINER else dict.fromkeys(present, Sums())
        return {name: sums.figures(present.get(name)) for name, sums in (lacking | basis).items()}

    def add_pod(
        self, node: NodeFacts, entry: DaemonReport, *, outgoing: bool, weight: float = 1, group: str | None = None
    ) -> None:
        """Adds a pod to the present. The outgoing pod of a surge takes room, but the other speaks for their node.

        `weight` is the share of the time that the node lived. It weighs means and room, not counts or suggestions.
        """
        running, present = self.traits.running(entry), self.present
        measured = [resource for resource in RESOURCES if is_measured(running, resource)]
        parts, warm = pod_parts(self.traits, entry), len(measured) == len(RESOURCES)
        for by, name in (By.INSTANCE_TYPE, node.instance_type), (By.GROUP, group):
            if name is not None:
                sums = present.sums[by][name]
                sums.add_pod(parts, weight)
                sums.counts.update(measured=warm, pending=_is_pending(entry), rescues=entry.rescues, kills=entry.kills)
                if entry.reason and entry.reason not in CHANGES:
                    sums.holds[entry.reason] += 1
        for name in entry.template:
            present.sums[By.CONTAINER][name].add_pod(container_parts(entry, name), weight)
        for harm in entry.harms:
            self.harm_times.update((harm.first_at, harm.last_at))
        for name in (*entry.incident, *entry.burst):
            self._note_incident(name, incident_peak(entry, name))
        if outgoing:
            return
        self.needs_now.nodes += 1
        present.measured_nodes += warm
        self.nodes_without_room += not entry.template_fits
        memory = {name: amount for name, resource, amount in parts if resource == MEMORY}
        self.pods_above_request += MEMORY in measured and memory.get("used", 0) > memory.get("applied", math.inf)
        init_containers = self.traits.init_sizes
        needs = {name: Size(needed_requests(entry, name), needed_limits(entry, name)) for name in entry.recommended}
        for name, size in needs.items():
            self.needs_now.add(name, size, RESOURCES if name in init_containers else measured)
        self._add_point(
            node.allocatable, {r: sum(needs[name].requests[r] for name in running.template) for r in measured}
        )
        if entry.created_at > self._newest:
            self._newest, self.template = entry.created_at, entry.template

    def add_past(self, days: Sequence[StoredDay], now: float) -> None:
        """Makes these days, the oldest first, the past that its advice rests on."""
        self.template = self.template or self.traits.template
        self.past = past = Census([Needs.of_series(series, self.traits.init_sizes) for series in _samples(days, now)])
        past.measured_nodes = distinct_nodes(days)
        # A DaemonSet may have come during a day, and then no node has had it for longer than all of them together.
        watched = [min(own.day.seconds, sum(each.seconds for each in own.pods)) for own in days]
        if self.daemon_set and day_of(created := self.daemon_set.created_at) == days[0].day.number:
            watched[0] = min(watched[0], max(round(days[0].day.through - created), 0))
        past.watched.append(sum(watched))

    def add_mishaps(self, days: Sequence[StoredDay]) -> None:
        """Adds failed shrinks and incidents, which count however little else the history has."""
        for own in days:
            self.shrink_failed |= any(map(_tells_of_a_failed_shrink, own.harms))
            for each in own.series:
                if each.kills or each.rescues:
                    self.past_events.update(kills=each.kills, rescues=each.rescues)
                if peaks := each.peaks.get(INCIDENT):
                    self._note_incident(each.container, max(peaks) * STEP[MEMORY])

    def add_past_figures(self, days: Sequence[StoredDay], seconds: int, group_by: str | None) -> None:
        """Makes its figures the means of these days. The whole fleet was watched for so many `seconds` of them."""
        self.basis = basis = Census([])
        labels = {By.INSTANCE_TYPE: INSTANCE_TYPE_LABEL} | ({By.GROUP: group_by} if group_by else {})
        members: defaultdict[tuple[By, str], list[DaySeries]] = defaultdict(list)
        for day, series, _ in days:
            by_kind: defaultdict[int, list[DaySeries]] = defaultdict(list)
            for each in series:
                by_kind[each.kind].append(each)
                if not each.container:
                    for by, label in labels.items():
                        name = OTHER if each.kind == OTHER_KIND else day.kinds[each.kind].labels.get(label, "")
                        members[by, name].append(each)
                elif each.container in self.template:
                    members[By.CONTAINER, each.container].append(each)
            for kind, of_kind in by_kind.items():
                self._add_point(day.kinds[kind].allocatable, Needs.of_series(of_kind).of_whole_pod())
        for (by, name), series in members.items():
            basis.sums[by][name].add_series(series, seconds)

    def _note_incident(self, container: str, peak: int) -> None:
        self.incident_peaks[container] = max(self.incident_peaks.get(container, 0), peak)

    def _add_point(self, allocatable: Amounts, needs: Amounts) -> None:
        for resource, need in needs.items():
            if size := allocatable.get(resource):
                self.points[resource][0].append(size)
                self.points[resource][1].append(need)


def distinct_nodes(days: Sequence[StoredDay]) -> int:
    """Counts the nodes that there must have been: those of one day, and all that were made after it."""
    most = later = 0
    for _, series, _ in reversed(days):
        most = max(most, later + _count_nodes(series, NODES))
        later += _count_nodes(series, BORN)
    return most


def day_figures(stored: StoredDay) -> DayFigures:
    sums, needs = Sums(), Needs.of_series(stored.series)
    sums.add_series(stored.pods, stored.day.seconds)
    figures = sums.figures()
    return DayFigures(
        date=format_time(stored.day.number * DAY)[:10],
        nodes=needs.nodes,
        template=figures.template,
        need=figures.need,
        recommended=figures.recommended,
        applied=figures.applied,
        covering=Pair.of(needs.of_whole_pod()),
        rescues=figures.rescues,
        kills=figures.kills,
    )


def stretches_of(day: Day, moments: Sequence[Moment]) -> Iterator[Stretch]:
    times = [*(day.number * DAY + each.second for each in moments), day.through]
    for (start, end), moment in zip(pairwise(times), moments, strict=True):
        if moment.pods:
            yield Stretch(start, max(start, end), moment)


def _tells_of_a_failed_shrink(series: HarmSeries) -> bool:
    blamed = set(Harm) - {Harm.DISRUPTION} if series.suspect and series.shrunk else {Harm.UNDONE_SHRINK}
    return any(map(series.harms.get, blamed))


def _samples(days: Sequence[StoredDay], now: float) -> list[list[DaySeries]]:
    """Returns the series of each day, but joins yesterday's to today's."""
    samples, numbers = [each.series for each in days], [each.day.number for each in days]
    # The night's few nodes, which are all that a day begins with, would make the advice swing daily.
    if len(days) > 1 and numbers[-1] >= day_of(now) and numbers[-2] == numbers[-1] - 1:
        samples[-1] = samples[-2] + samples[-1]
    return samples


def _count_nodes(series: Iterable[DaySeries], peak: str) -> int:
    return sum(sum(each.peaks.get(peak, {}).values()) for each in series if not each.container)


def _mean(amount: float, weight: float) -> int:
    # Rounded first, or weights that do not add up exactly would take one from an amount that every pod has.
    return int(round(amount / weight, 3))


def _is_pending(entry: DaemonReport) -> bool:
    return any(
        name in entry.applied and size.requests != entry.applied[name].requests
        for name, size in entry.requested.items()
    )
