"""One DaemonSet's sums and needs, fed by live pods, replayed pods or stored days. No NodeReport has to be kept."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from agent.fleet.history.day import (
    BORN,
    INCIDENT,
    NODES,
    OTHER_KIND,
    Day,
    DaySeries,
    Moment,
    PodTraits,
    Row,
    container_row,
    day_of,
    incident_peak,
    is_measured,
    needed_limits,
    needed_requests,
    pod_row,
    use_and_request,
)
from agent.fleet.learning import lasting_requests
from agent.fleet.samples import Requests
from agent.insight.savings.document import Coverage, DayFigures, Figures, Pair
from agent.insight.savings.sums import Needs, Sums, count_nodes
from agent.model.daemon_set import DaemonSet
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.quantity import DAY, MEMORY, RESOURCES, STEP, Amounts
from agent.model.reason import CHANGES
from agent.model.report import DaemonReport, NodeFacts
from agent.model.size import Sizes
from agent.model.wire import format_time

WEEK_SEEN_SECONDS = 6.9 * DAY
"""This is a week, less a margin for restarts and the ends of a range."""
OTHER = "(other)"


class By(Enum):
    """A way to break a DaemonSet's sums down."""

    INSTANCE_TYPE = auto()
    GROUP = auto()
    CONTAINER = auto()


@dataclass
class StoredDay:
    """A day of the history, with the series of one DaemonSet."""

    day: Day
    series: list[DaySeries] = field(default_factory=list)

    @cached_property
    def pods(self) -> list[DaySeries]:
        return [each for each in self.series if not each.container]


class Stretch(NamedTuple):
    """A time for which a moment of a DaemonSet's timeline held."""

    start: float
    end: float
    moment: Moment


class Census:
    """What one source says of a DaemonSet: its pods, alive or replayed, or its stored days."""

    def __init__(self, needs: list[Needs]) -> None:
        self.needs = needs
        """Each is judged alone, so that quiet days do not outvote a weekly peak."""
        self.sums: dict[By, defaultdict[str, Sums]] = {by: defaultdict(Sums) for by in By}
        self.by_type, self.by_container = self.sums[By.INSTANCE_TYPE], self.sums[By.CONTAINER]
        self.measured_nodes = 0
        self.watched = array("d")
        """The seconds for which it was watched: on each live node, or in a whole replay or history."""

    @property
    def total(self) -> Sums:
        return Sums.over(self.by_type.values())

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
        self.unsummed: Set[str] = frozenset()
        """A pod of only these containers is counted but not summed, since nobody will ask for its present figures."""
        self.lasting: defaultdict[str, list[Requests]] | None = None
        """What each live node has its pod request, by instance type. It is kept only where a split may pay."""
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
        self._needs_by_day: dict[int, Needs] = {}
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
        warm = len(measured) == len(RESOURCES)
        row = None if self.unsummed and entry.template.keys() <= self.unsummed else pod_row(self.traits, entry)
        self._count(present.by_type[node.instance_type], entry, row, weight, warm=warm)
        if group is not None:
            self._count(present.sums[By.GROUP][group], entry, row, weight, warm=warm)
        for name in entry.template if row else ():
            is_whole_pod = running is entry and len(entry.template) == 1
            present.by_container[name].add_row(row if row and is_whole_pod else container_row(entry, name), weight)
        for harm in entry.harms:
            self.harm_times.update((harm.first_at, harm.last_at))
        for name in (*entry.incident, *entry.burst) if entry.incident or entry.burst else ():
            self._note_incident(name, incident_peak(entry, name))
        if outgoing:
            return
        self.needs_now.nodes += 1
        present.measured_nodes += warm
        self.nodes_without_room += not entry.template_fits
        used, applied = use_and_request(running, MEMORY)
        self.pods_above_request += MEMORY in measured and applied is not None and (used or 0) > applied
        whole = dict.fromkeys(measured, 0)
        for name in entry.recommended:
            requests, is_init = needed_requests(entry, name), name in self.traits.init_sizes
            self.needs_now.add(name, requests, needed_limits(entry, name), RESOURCES if is_init else measured)
            for resource in measured if name in running.template else ():
                whole[resource] += requests[resource]
        self._add_point(node.allocatable, whole)
        if self.lasting is not None and entry.need:
            self.lasting[node.instance_type].append(lasting_requests(entry))
        if entry.created_at > self._newest:
            self._newest, self.template = entry.created_at, entry.template

    def add_past(self, days: Sequence[StoredDay], now: float) -> None:
        """Makes these days, the oldest first, the past that its advice rests on."""
        self.template = self.template or self.traits.template
        self.past = past = Census(list(map(self._needs_on, days)))
        # The night's few nodes, which are all that a day begins with, would make the advice swing daily.
        if len(days) > 1 and day_of(now) <= days[-1].day.number == days[-2].day.number + 1:
            past.needs[-1] = Needs.of_series(days[-2].series + days[-1].series, self.traits.init_sizes)
        past.measured_nodes = distinct_nodes(days)
        # A DaemonSet may have come during a day, and then no node has had it for longer than all of them together.
        watched = [min(own.day.seconds, sum(each.seconds for each in own.pods)) for own in days]
        if self.daemon_set and day_of(created := self.daemon_set.created_at) == days[0].day.number:
            watched[0] = min(watched[0], max(round(days[0].day.through - created), 0))
        past.watched.append(sum(watched))

    def add_mishaps(self, days: Sequence[StoredDay]) -> None:
        """Adds kills, rescues and incidents, which count however little else the history has."""
        for own in days:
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
        for own in days:
            for by, label in labels.items():
                names = [kind.labels.get(label, "") for kind in own.day.kinds]
                names[OTHER_KIND] = OTHER
                for each in own.pods:
                    members[by, names[each.kind]].append(each)
        for name in self.template:
            if series := [each for own in days for each in own.series if each.container == name]:
                members[By.CONTAINER, name] = series
        for (by, name), series in members.items():
            basis.sums[by][name].add_series(series, seconds)

    def add_past_points(self, days: Sequence[StoredDay]) -> None:
        """Adds a point for each kind of node on each day."""
        for own in days:
            by_kind: defaultdict[int, list[DaySeries]] = defaultdict(list)
            for each in own.series:
                by_kind[each.kind].append(each)
            for kind, of_kind in by_kind.items():
                self._add_point(own.day.kinds[kind].allocatable, Needs.of_series(of_kind).of_whole_pod())

    def day_figures(self, stored: StoredDay) -> DayFigures:
        sums, needs = Sums(), self._needs_on(stored)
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

    def _needs_on(self, stored: StoredDay) -> Needs:
        if (number := stored.day.number) not in self._needs_by_day:
            self._needs_by_day[number] = Needs.of_series(stored.series, self.traits.init_sizes)
        return self._needs_by_day[number]

    @staticmethod
    def _count(sums: Sums, entry: DaemonReport, row: Row | None, weight: float, *, warm: bool) -> None:
        if row:
            sums.add_row(row, weight)
        counts = sums.counts
        counts["pods"] += 1
        counts["measured"] += warm
        if entry.requested != entry.applied:
            counts["pending"] += _is_pending(entry)
        if entry.rescues or entry.kills:
            counts.update(rescues=entry.rescues, kills=entry.kills)
        if entry.reason and entry.reason not in CHANGES:
            sums.holds[entry.reason] += 1

    def _note_incident(self, container: str, peak: int) -> None:
        self.incident_peaks[container] = max(self.incident_peaks.get(container, 0), peak)

    def _add_point(self, allocatable: Amounts, needs: Amounts) -> None:
        for resource, need in needs.items():
            if size := allocatable.get(resource):
                self.points[resource][0].append(size)
                self.points[resource][1].append(need)


def distinct_nodes(days: Sequence[StoredDay]) -> int:
    """Counts the nodes that there must have been: those of one day, and all that were made after it.

    It can miss some that came and went around midnight, or while no coordinator ran.
    """
    most = later = 0
    for own in reversed(days):
        most = max(most, later + count_nodes(own.pods, NODES))
        later += count_nodes(own.pods, BORN)
    return most


def stretches_of(day: Day, moments: Sequence[Moment]) -> Iterator[Stretch]:
    times = [*(day.number * DAY + each.second for each in moments), day.through]
    for (start, end), moment in zip(pairwise(times), moments, strict=True):
        if moment.pods:
            yield Stretch(start, max(start, end), moment)


def _is_pending(entry: DaemonReport) -> bool:
    return any(
        name in entry.applied and size.requests != entry.applied[name].requests
        for name, size in entry.requested.items()
    )
