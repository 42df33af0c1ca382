"""The words and figures that the table and the page share."""

from agent.fleet.savings.document import Clusters, ContainerFigures, Coverage, DaemonSetPart, Figures, Pair, Report
from agent.fleet.savings.tally import MEANS, ROOMS
from agent.model.quantity import CPU, MEMORY, Resource
from agent.model.wording import amount, count, duration

SHOWN = {MEMORY: "Memory", CPU: "CPU"}
HEADINGS = ("Pods", *(name.replace("_", " ").capitalize() for name in (*MEANS, *ROOMS)))
ROOM_HEADINGS = ("Freed", "Added", "daemonfit", "Net")
NO_INSTANCE_TYPE = "(no type)"
NO_LABEL = "(no label)"
LEGEND = (
    "Template to Applied are means per pod; the rest are sums against the template. Only applied sizes count as "
    "freed or added. Would free and would add take the recommended sizes, before any cap. CPU is in cores."
)


def cells(figures: Figures, resource: Resource) -> list[str]:
    """In the order of `HEADINGS`."""
    return [f"{figures.pods:,}", *(amount(resource, getattr(figures, name)[resource]) for name in (*MEANS, *ROOMS))]


def money(value: float | None) -> str:
    """In the currency of the prices."""
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"


def room(net: Pair) -> str:
    cpu = amount(CPU, net[CPU])
    return f"{amount(MEMORY, net[MEMORY])} of memory and {cpu} {'of CPU' if abs(net[CPU] or 0) <= 1000 else 'cores'}"


def breakdown(report: Report, part: DaemonSetPart) -> list[tuple[str, Figures]]:
    """By the label to group by, or else by instance type."""
    if report.group_by:
        return [(name or NO_LABEL, figures) for name, figures in part.groups.items()]
    types = part.instance_types
    return [(name or NO_INSTANCE_TYPE, figures) for name, figures in types.items() if name or len(types) > 1]


def container_rows(part: DaemonSetPart, resource: Resource) -> list[tuple[str, list[str]]]:
    """In the order of `HEADINGS`. A single container has its pod's figures."""

    def row(figures: ContainerFigures) -> list[str]:
        return ["", *(amount(resource, getattr(figures, name)[resource]) for name in MEANS), *[""] * len(ROOMS)]

    return [(f"container {name}", row(each)) for name, each in part.containers.items() if len(part.containers) > 1]


def value_headings(report: Report) -> list[str]:
    return ["Net memory", "Net CPU", *(["Monthly"] if report.prices else [])]


def value_cells(report: Report, net: Pair, per_month: float | None) -> list[str]:
    return [_signed(MEMORY, net), _signed(CPU, net), *([money(per_month)] if report.prices else [])]


def group_rows(report: Report) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """Headings, and rows."""
    return ["Pods", *value_headings(report)], [
        (name or NO_LABEL, [f"{group.pods:,}", *value_cells(report, (of := group.recommended).net, of.net_per_month)])
        for name, group in report.groups.items()
    ]


def cluster_rows(clusters: Clusters) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """Headings, and rows."""
    reports = {each.context: each.report for each in clusters.clusters if each.report}
    first, total, rows = next(iter(reports.values())), clusters.total, []
    for context, report in reports.items():
        value = value_cells(report, report.recommended.net, report.recommended.net_per_month)
        autoscaler = (report.bill and report.bill.autoscaler) or "unknown"
        rows.append((context, [f"{report.nodes:,}", f"{sum(report.risk.kills.values()):,}", *value, autoscaler]))
    value = value_cells(first, total.recommended.net, total.recommended.net_per_month)
    rows.append(("Total", [f"{total.nodes:,}", f"{sum(clusters.risk.kills.values()):,}", *value, ""]))
    return ["Nodes", "OOM kills", *value_headings(first), "Autoscaler"], rows


def clusters_scope(clusters: Clusters) -> str:
    read, asked = sum(each.report is not None for each in clusters.clusters), len(clusters.clusters)
    share = "" if read == asked else f"{read} of "
    return f"{count(clusters.total.nodes, 'node')} in {share}{count(asked, 'cluster')}"


def basis(evidence: Coverage | None) -> str:
    if not evidence or not evidence.nodes:
        return "No node has been measured yet."
    watched = "an unknown time" if evidence.seconds is None else duration(evidence.seconds)
    cycle = "a weekly cycle has been seen" if evidence.weekly_cycle_seen else "no weekly cycle has been seen yet"
    return f"Rests on {count(evidence.nodes, 'node')} over {watched}; {cycle}."


def room_rows(report: Report, resource: Resource) -> list[tuple[str, list[str]]]:
    """In the order of `ROOM_HEADINGS`."""
    labels = ("as replayed" if report.estimate else "as applied", "if recommended")
    return [
        (
            label,
            [amount(resource, pair[resource]) for pair in (room.freed, room.added, report.own_cost.requests)]
            + [_signed(resource, room.net)],
        )
        for label, room in zip(labels, (report.applied, report.recommended), strict=True)
    ]


def title(report: Report) -> str:
    return "daemonfit estimate" if report.estimate else "daemonfit report"


def scope(report: Report) -> str:
    text = f"{count(len(report.daemon_sets), 'DaemonSet')} on {count(report.nodes, 'node')}"
    if replayed := report.estimate:
        span = f"{_minute(replayed.start)} to {_minute(replayed.end)} UTC"
        return f"{text}, replayed from {span} in steps of {duration(replayed.step_seconds)}"
    if period := report.period:
        return f"{text} ({period.mean_nodes:,g} at a time), from {_minute(period.start)} to {_minute(period.end)} UTC"
    return f"{text}, {_minute(report.time)} UTC"


def own_cost(report: Report) -> str:
    pods = f"{count(report.own_cost.agents, 'agent')} and {count(report.own_cost.coordinators, 'coordinator')}"
    return f"Net room is after the requests of {pods}."


def governance(report: Report, part: DaemonSetPart) -> str:
    if report.estimate:
        return "replayed with a default policy"
    return f"policy {part.policy}, {part.mode}" if part.policy else "no policy"


def events(figures: Figures) -> str:
    parts = [f"Rescues: {figures.rescues:,}.", f"OOM kills: {figures.kills:,}."]
    if figures.pending_pods:
        parts.append(f"Requested but not applied: {count(figures.pending_pods, 'pod')}.")
    if figures.holds:
        parts.append(f"Holds: {', '.join(f'{reason} {pods:,}' for reason, pods in figures.holds.items())}.")
    return " ".join(parts)


def _signed(resource: Resource, net: Pair) -> str:
    return ("+" if (net[resource] or 0) > 0 else "") + amount(resource, net[resource])


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")
