"""What `daemonfit forget` takes from the stored days, and which reports the fleet may learn from meanwhile.

A day names the orders that have been applied to it. Whoever reads it applies the others, and so needs no coordinator.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from agent.fleet.history.day import OTHER_KIND, Day, DaySeries, day_of
from agent.fleet.state import Fleet
from agent.model.control import Forget
from agent.model.pod import Workload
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

    Harms and timelines stay: they say what happened, and no size comes from them.
    """
    if not (due := due_on(day, orders)):
        return day

    def is_of(order: Forget, series: DaySeries) -> bool:
        labels = day.kinds[series.kind].labels
        same_kind = all(labels.get(label) == value for label, value in order.labels.items() if label in day.labels)
        return series.workload == order.workload and (same_kind or series.kind == OTHER_KIND)

    series = tuple(each for each in day.series if not any(is_of(order, each) for order in due))
    return replace(day, series=series, forgotten=(*day.forgotten, *(order.id for order in due)))
