"""What `daemonfit forget` takes from the stored days, and which reports the fleet may learn from meanwhile.

A day names the orders that have been applied to it. Whoever reads it applies the others, and so needs no coordinator.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from agent.fleet.history.day import OTHER_KIND, Day, DaySeries, Moment, Timeline, day_of
from agent.fleet.state import Fleet
from agent.model.control import Forget
from agent.model.pod import Workload
from agent.model.quantity import DAY
from agent.model.report import DaemonReport, ReportSpec


def is_behind(node: str, spec: ReportSpec, workload: Workload, orders: Iterable[Forget]) -> bool:
    """Says whether a node still reports figures that are to be forgotten. The fleet learns nothing from those."""
    return any(order.covers(workload, node) and order.id not in spec.orders for order in orders)


def teachers(fleet: Fleet, workload: Workload) -> list[tuple[str, DaemonReport]]:
    """Returns those of a DaemonSet's entries that the fleet may learn from, with their nodes' names."""
    entries, orders = fleet.entries_of(workload), [each for each in fleet.orders.forgets if each.workload == workload]
    if not orders:
        return entries
    return [(node, entry) for node, entry in entries if not is_behind(node, fleet.reports[node].spec, workload, orders)]


def without_stale_entries(node: str, spec: ReportSpec, orders: Sequence[Forget]) -> ReportSpec:
    if not orders:
        return spec
    return replace(spec, daemons=tuple(e for e in spec.daemons if not is_behind(node, spec, e.workload, orders)))


def touches(order: Forget, number: int) -> bool:
    return day_of(order.start) <= number <= day_of(order.since)


def due_on(day: Day, orders: Iterable[Forget]) -> list[Forget]:
    return [order for order in orders if touches(order, day.number) and order.id not in day.forgotten]


def day_without(day: Day, orders: Iterable[Forget]) -> Day:
    """A series knows neither hours nor nodes, so the DaemonSet loses them whole, on the kinds that may have them.

    Harms stay: they size nothing, and are what shows whether daemonfit has hurt.
    """
    if not (due := due_on(day, orders)):
        return day

    def is_of(order: Forget, series: DaySeries) -> bool:
        labels = day.kinds[series.kind].labels
        same_kind = all(labels.get(label) == value for label, value in order.labels.items() if label in day.labels)
        return series.workload == order.workload and (same_kind or series.kind == OTHER_KIND)

    series = tuple(each for each in day.series if not any(is_of(order, each) for order in due))
    timelines = tuple(_with_gaps(each, day, due) for each in day.timelines)
    return replace(day, series=series, timelines=timelines, forgotten=(*day.forgotten, *(order.id for order in due)))


def _with_gaps(timeline: Timeline, day: Day, orders: list[Forget]) -> Timeline:
    own, midnight = [order for order in orders if order.workload == timeline.workload], day.number * DAY
    ends = [*(midnight + each.second for each in timeline.moments[1:]), day.through]
    moments: list[Moment] = []
    for moment, end in zip(timeline.moments, ends, strict=False):
        if not any(order.start <= end and midnight + moment.second <= order.since for order in own):
            moments.append(moment)
        elif not moments or moments[-1].pods:
            moments.append(Moment(moment.second, 0))
    return replace(timeline, moments=tuple(moments))
