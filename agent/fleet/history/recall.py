"""Puts stored days into a report's tallies, in place of the nodes that are alive."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from agent.fleet.history.day import (
    BORN,
    EVERY_NODE,
    KEPT_DAYS,
    NODES,
    OTHER_KIND,
    TRUSTED_SHARE,
    Day,
    DaySeries,
    add_totals,
    day_of,
    limit_of,
)
from agent.fleet.history.histogram import Histogram, covering, joined
from agent.fleet.savings.document import DayFigures, Pair, Period
from agent.fleet.savings.suggestion import COVERED_SHARE, MEASURED_SHARE
from agent.fleet.savings.summary import FleetTally
from agent.fleet.savings.tally import DaemonSetTally, PodTraits, Recalled, Sums
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.pod import Workload
from agent.model.quantity import DAY, RESOURCES, STEP, Amounts
from agent.model.wire import format_time
from agent.sizing.fit import Slot

OTHER = "(other)"
STALE_SECONDS = 3600
NOT_RECORDED = "The history has too little of it, so its figures are those of the nodes that are alive."

_Days = list[tuple[Day, list[DaySeries]]]
"""Of one DaemonSet, the oldest first."""


def within(days: Iterable[Day], now: float, seconds: float = KEPT_DAYS * DAY) -> list[Day]:
    """Those that overlap the last so many seconds, the oldest first."""
    # The coordinator's clock may be ahead of this one.
    wanted = range(day_of(now - seconds), day_of(now + STALE_SECONDS) + 1)
    return sorted((day for day in days if day.number in wanted and day.seconds), key=lambda day: day.number)


def add_trends(fleet: FleetTally, days: Sequence[Day]) -> None:
    for workload, own in _by_workload(days).items():
        if tally := fleet.tallies.get(workload):
            tally.days = [_day_figures(day, series) for day, series in own]


def recall(fleet: FleetTally, days: Sequence[Day], now: float) -> None:
    """`days` are from `within`, and at least one."""
    by_workload, seconds = _by_workload(days), sum(day.seconds for day in days)
    stale = now - days[-1].through > STALE_SECONDS
    for workload, each in fleet.traits.items():
        if workload in by_workload and workload not in fleet.tallies and fleet.namespace in (None, workload.namespace):
            fleet.tallies[workload] = DaemonSetTally(each)
    for workload, tally in fleet.tallies.items():
        own = by_workload.get(workload, [])
        has_sums = any(each.seconds for _, series in own for each in series)
        if not has_sums or _distinct_nodes(own) < MEASURED_SHARE * tally.nodes:
            tally.caveats.append(NOT_RECORDED)
            continue
        tally.template = tally.template or tally.traits.template
        tally.recalled = _recalled(own, tally.traits, day_of(now), stale)
        _replace_sums(tally, own, seconds, fleet.group_by)
        _add_points(tally, own)
    nodes = by_workload.get(EVERY_NODE, [])
    if not any(tally.recalled for tally in fleet.tallies.values()):
        return
    fleet.nodes = max(fleet.nodes, _distinct_nodes(nodes))
    fleet.period = Period(
        start=format_time(max(days[0].number * DAY, days[0].through - days[0].seconds)),
        end=format_time(days[-1].through),
        seconds=seconds,
        mean_nodes=round(sum(each.seconds for _, series in nodes for each in series) / seconds, 1),
    )
    if stale:
        fleet.notes.append("The history ends over an hour ago; see whether the coordinator runs.")


def _by_workload(days: Sequence[Day]) -> dict[Workload, _Days]:
    found: defaultdict[Workload, _Days] = defaultdict(list)
    for day in days:
        for series in day.series:
            own = found[series.workload]
            if not own or own[-1][0] is not day:
                own.append((day, []))
            own[-1][1].append(series)
    return dict(found)


def _peaks(series: Iterable[DaySeries], container: str, name: str) -> Histogram:
    return joined(each.peaks.get(name, {}) for each in series if each.container == container)


def _distinct_nodes(days: _Days) -> int:
    """At least so many: those of one day, and all that were made after it."""
    most = later = 0
    for _, series in reversed(days):
        most = max(most, later + sum(_peaks(series, "", NODES).values()))
        later += sum(_peaks(series, "", BORN).values())
    return most


def _recalled(days: _Days, traits: PodTraits, today: int, stale: bool) -> Recalled:
    """Each day is judged alone, so that quiet days do not outvote a weekly peak."""
    samples = [series for _, series in days]
    # The night's few nodes, which are all that a day begins with, would make the advice swing daily.
    if len(days) > 1 and days[-1][0].number >= today and days[-2][0].number == days[-1][0].number - 1:
        samples[-1] = samples[-2] + samples[-1]
    requests: dict[Slot, int] = {}
    limits: dict[Slot, int] = {}
    medians: dict[Slot, int] = {}
    for series in samples:
        for slot in {Slot(each.container, r) for each in series if each.container for r in RESOURCES}:
            if needs := _peaks(series, slot.container, slot.resource):
                raised, step = _peaks(series, slot.container, limit_of(slot.resource)), STEP[slot.resource]
                # Where an init container is not reported, it has enough.
                nodes = sum((_peaks(series, "", NODES) if slot.container in traits.init_sizes else needs).values())
                requests[slot] = max(requests.get(slot, 0), step * covering(needs, COVERED_SHARE, nodes))
                limits[slot] = max(limits.get(slot, 0), step * covering(raised, TRUSTED_SHARE, nodes))
                medians[slot] = max(medians.get(slot, 0), step * covering(needs, 0.5, nodes))
    # A DaemonSet may have come during a day, and then no node has had it for longer than all of them together.
    watched = (min(day.seconds, sum(each.seconds for each in series if not each.container)) for day, series in days)
    return Recalled(_distinct_nodes(days), sum(watched), requests, limits, medians, stale)


def _replace_sums(tally: DaemonSetTally, days: _Days, seconds: int, group_by: str | None) -> None:
    """Amounts become means over the time. Holds and pending resizes stay those of the present."""
    groupings = [(tally.by_instance_type, INSTANCE_TYPE_LABEL), *([(tally.by_group, group_by)] if group_by else [])]
    for by_name, label in groupings:
        members: defaultdict[str, list[DaySeries]] = defaultdict(list)
        for day, series in days:
            for each in series:
                if not each.container:
                    name = OTHER if each.kind == OTHER_KIND else day.kinds[each.kind].labels.get(label, "")
                    members[name].append(each)
        for name in by_name.keys() | members.keys():
            present, by_name[name] = by_name[name], _sums(members[name], seconds)
            by_name[name].holds, by_name[name].counts["pending"] = present.holds, present.counts["pending"]
    every = [each for _, series in days for each in series]
    for name in {each.container for each in every} & tally.template.keys():
        tally.by_container[name] = _sums([each for each in every if each.container == name], seconds)


def _sums(series: Sequence[DaySeries], seconds: int) -> Sums:
    sums = Sums()
    for each in series:
        add_totals(sums, each.totals, 1 / seconds)
        sums.counts.update(rescues=each.rescues, kills=each.kills)
    lived, measured = sum(each.seconds for each in series), sum(each.measured_seconds for each in series)
    sums.counts.update(pods=round(lived / seconds), measured=round(measured / seconds))
    return sums


def _covering_pod(series: Sequence[DaySeries]) -> Amounts:
    names = {each.container for each in series} - {""}
    steps = {r: sum(covering(_peaks(series, name, r), COVERED_SHARE) for name in names) for r in RESOURCES}
    return {resource: count * STEP[resource] for resource, count in steps.items() if count}


def _add_points(tally: DaemonSetTally, days: _Days) -> None:
    """One for each kind of node and day."""
    for day, series in days:
        by_kind: defaultdict[int, list[DaySeries]] = defaultdict(list)
        for each in series:
            by_kind[each.kind].append(each)
        for kind, of_kind in by_kind.items():
            for resource, need in _covering_pod(of_kind).items():
                if allocatable := day.kinds[kind].allocatable.get(resource):
                    tally.points[resource][0].append(allocatable)
                    tally.points[resource][1].append(need)


def _day_figures(day: Day, series: list[DaySeries]) -> DayFigures:
    figures = _sums([each for each in series if not each.container], day.seconds).figures()
    return DayFigures(
        date=format_time(day.number * DAY)[:10],
        nodes=sum(_peaks(series, "", NODES).values()),
        template=figures.template,
        recommended=figures.recommended,
        applied=figures.applied,
        covering=Pair.of(_covering_pod(series)),
        rescues=figures.rescues,
        kills=figures.kills,
    )
