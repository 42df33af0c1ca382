"""The words and figures that the table and the page share."""

from agent.fleet.savings.document import DaemonSetPart, Figures, Pair, Report
from agent.fleet.savings.tally import MEANS, ROOMS
from agent.fleet.wording import long_count
from agent.model.quantity import CPU, GI, MEMORY, MI, Resource
from agent.replay.output.wording import duration

SHOWN = {MEMORY: "Memory", CPU: "CPU"}
HEADINGS = ("Pods", *(name.replace("_", " ").capitalize() for name in (*MEANS, *ROOMS)))
ROOM_HEADINGS = ("Freed", "Added", "daemonfit", "Net")
NO_INSTANCE_TYPE = "(no type)"
LEGEND = (
    "Template to Applied are means per pod; the rest are sums against the template. Only applied sizes count as "
    "freed or added. Would free and would add take the recommended sizes, before any cap. CPU is in cores."
)


def amount(resource: Resource, value: float | None) -> str:
    """Rounded to fit a narrow column."""
    if value is None or value == 0:
        return "-" if value is None else "0"
    units = (("m", 1), ("", 1000)) if resource == CPU else (("Mi", MI), ("Gi", GI), ("Ti", 1024 * GI))
    suffix, unit = next((each for each in reversed(units) if abs(value) >= each[1]), units[0])
    scaled = value / unit
    digits = 0 if unit == units[0][1] or abs(scaled) >= 100 else 1 if abs(scaled) >= 10 else 2
    return f"{round(scaled, digits) or 0:g}{suffix}"


def cells(figures: Figures, resource: Resource) -> list[str]:
    """In the order of `HEADINGS`."""
    return [f"{figures.pods:,}", *(amount(resource, getattr(figures, name)[resource]) for name in (*MEANS, *ROOMS))]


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
    text = f"{long_count(len(report.daemon_sets), 'DaemonSet')} on {long_count(report.nodes, 'node')}"
    if replayed := report.estimate:
        span = f"{_minute(replayed.start)} to {_minute(replayed.end)} UTC"
        return f"{text}, replayed from {span} in steps of {duration(replayed.step_seconds)}"
    return f"{text}, {_minute(report.time)} UTC"


def own_cost(report: Report) -> str:
    pods = (
        f"{long_count(report.own_cost.agents, 'agent')} and {long_count(report.own_cost.coordinators, 'coordinator')}"
    )
    return f"Net room is after the requests of {pods}."


def governance(report: Report, part: DaemonSetPart) -> str:
    if report.estimate:
        return "replayed with a default policy"
    return f"policy {part.policy}, {part.mode}" if part.policy else "no policy"


def events(figures: Figures) -> str:
    parts = [f"Rescues: {figures.rescues:,}.", f"OOM kills: {figures.kills:,}."]
    if figures.pending_pods:
        parts.append(f"Requested but not applied: {long_count(figures.pending_pods, 'pod')}.")
    if figures.holds:
        parts.append(f"Holds: {', '.join(f'{reason} {pods:,}' for reason, pods in figures.holds.items())}.")
    return " ".join(parts)


def _signed(resource: Resource, net: Pair) -> str:
    return ("+" if (net[resource] or 0) > 0 else "") + amount(resource, net[resource])


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")
