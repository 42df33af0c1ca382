"""The words and figures that the table and the page share, beginning with the lines that a report opens with."""

import shlex
from typing import NamedTuple

from agent.fleet.history.day import ROOMS
from agent.insight.savings.document import (
    NOTHING,
    UNKNOWN,
    Bill,
    Clusters,
    ContainerFigures,
    Coverage,
    DaemonSetPart,
    Figures,
    NextStep,
    Pair,
    Report,
    Risk,
    RoomBalance,
    less,
    worth,
)
from agent.model.policy import Autoscaler
from agent.model.quantity import CPU, MEMORY, Resource
from agent.model.wording import amount, count, duration
from agent.replay.input.prometheus.survey import KILLS_UNSEEN

SHOWN = {MEMORY: "Memory", CPU: "CPU"}
MEANS = ("template", "used", "need", "reserve", "requested", "applied")
HEADINGS = ("Pods", *(name.replace("_", " ").capitalize() for name in (*MEANS, *ROOMS)))
ROOM_HEADINGS = ("Freed", "Added", "daemonfit", "Net")
NO_INSTANCE_TYPE = "(no type)"
NO_LABEL = "(no label)"
LEGEND = (
    "Template to Applied are means per pod; the rest are sums against the template. Only applied sizes count as "
    "freed or added. Would free and would add take the recommended sizes, before any cap: Need, and the Reserve "
    "that is kept for bursts. CPU is in cores."
)


class Answer(NamedTuple):
    """The lines that a report opens with."""

    lines: dict[str, str]
    """These are by heading."""
    steps: list[tuple[str, str]]
    """Each step comes with the command that takes it."""
    figures: dict[str, str]
    """These are the figures to set large, by heading."""


def answer_for_report(report: Report) -> Answer:
    at_risk = _risk(report.risk, sees_kills=not any(KILLS_UNSEEN in note for note in report.notes))
    lines = _too_early(report) | {"At risk": at_risk, "To save": _saving(report.recommended, report.applied, report)}
    lines["To save"] += without_reserve(report.reserve_would_free, report.reserve_would_free_per_month)
    lines["The bill"] = _bill(report.bill, report)
    steps = [_step(step, installed=report.estimate is None) for step in report.next_steps]
    return Answer(lines, steps, _figures(report.risk, report.recommended, report.bill.acts_on_per_month))


def answer_for_clusters(clusters: Clusters) -> Answer:
    total = clusters.total
    bill = (
        f"As things stand, what node autoscalers plan with {_effect(total.acts_on, total.acts_on_per_month)}. "
        f"One change in each cluster would release {_valued(total.releases, total.releases_per_month)} more."
    )
    lines = {"At risk": _risk(clusters.risk), "To save": _saving(total.recommended, total.applied), "The bill": bill}
    lines["To save"] += without_reserve(total.reserve_would_free, total.reserve_would_free_per_month)
    figures = _figures(clusters.risk, total.recommended, total.acts_on_per_month)
    return Answer(lines, list(map(_step, clusters.next_steps)), figures)


def cells(figures: Figures, resource: Resource) -> list[str]:
    """Returns the cells in the order of `HEADINGS`."""
    return [f"{figures.pods:,}", *(amount(resource, getattr(figures, name)[resource]) for name in (*MEANS, *ROOMS))]


def money(value: float | None) -> str:
    """Words an amount in the currency of the prices."""
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"


def room(net: Pair) -> str:
    cpu = amount(CPU, net[CPU])
    return f"{amount(MEMORY, net[MEMORY])} of memory and {cpu} {'of CPU' if abs(net[CPU] or 0) <= 1000 else 'cores'}"


def breakdown(report: Report, part: DaemonSetPart) -> list[tuple[str, Figures]]:
    """Lists the figures by the label to group by, or else by instance type."""
    if report.group_by:
        return [(name or NO_LABEL, figures) for name, figures in part.groups.items()]
    types = part.instance_types
    return [(name or NO_INSTANCE_TYPE, figures) for name, figures in types.items() if name or len(types) > 1]


def container_rows(part: DaemonSetPart, resource: Resource) -> list[tuple[str, list[str]]]:
    """Returns a row under `HEADINGS` for each container, but none for a single one, which has its pod's figures."""

    def row(figures: ContainerFigures) -> list[str]:
        return ["", *(amount(resource, getattr(figures, name)[resource]) for name in MEANS), *[""] * len(ROOMS)]

    return [(f"container {name}", row(each)) for name, each in part.containers.items() if len(part.containers) > 1]


def value_headings(report: Report) -> list[str]:
    return ["Net memory", "Net CPU", *(["Monthly"] if report.prices else [])]


def value_cells(report: Report, net: Pair, per_month: float | None) -> list[str]:
    return [_signed(MEMORY, net), _signed(CPU, net), *([money(per_month)] if report.prices else [])]


def group_rows(report: Report) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """Returns the headings and the rows."""
    return ["Pods", *value_headings(report)], [
        (name or NO_LABEL, [f"{group.pods:,}", *value_cells(report, (of := group.recommended).net, of.net_per_month)])
        for name, group in report.groups.items()
    ]


def cluster_rows(clusters: Clusters) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """Returns the headings and the rows."""
    reports = {each.context: each.report for each in clusters.clusters if each.report}
    first, total, rows = next(iter(reports.values())), clusters.total, []
    for context, report in reports.items():
        value = value_cells(report, report.recommended.net, report.recommended.net_per_month)
        autoscaler = report.bill.autoscaler or "unknown"
        rows.append((context, [f"{report.nodes:,}", f"{sum(report.risk.kills.values()):,}", *value, autoscaler]))
    value = value_cells(first, total.recommended.net, total.recommended.net_per_month)
    rows.append(("Total", [f"{total.nodes:,}", f"{sum(clusters.risk.kills.values()):,}", *value, ""]))
    return ["Nodes", "OOM kills", *value_headings(first), "Autoscaler"], rows


def clusters_scope(clusters: Clusters) -> str:
    read, asked = sum(each.report is not None for each in clusters.clusters), len(clusters.clusters)
    share = "" if read == asked else f"{read} of "
    return f"{count(clusters.total.nodes, 'node')} in {share}{count(asked, 'cluster')}"


def basis(evidence: Coverage) -> str:
    if not evidence.nodes:
        return "No node has been measured yet."
    watched = "an unknown time" if evidence.seconds is None else duration(evidence.seconds)
    cycle = "a weekly cycle has been seen" if evidence.weekly_cycle_seen else "no weekly cycle has been seen yet"
    return f"Rests on {count(evidence.nodes, 'node')} over {watched}; {cycle}."


def room_rows(report: Report, resource: Resource) -> list[tuple[str, list[str]]]:
    """Returns the rows under `ROOM_HEADINGS`."""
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
    return " ".join(parts) + without_reserve(figures.reserve_would_free, None)


def without_reserve(freed: Pair, per_month: float | None) -> str:
    """Returns a sentence to append, or nothing if no reserve could be freed."""
    if freed == NOTHING:
        return ""
    value = "" if per_month is None else f", worth {money(per_month)} a month"
    return f" With no reserve for bursts (reservePercent: 0), another {room(freed)} would be freed{value}."


def _signed(resource: Resource, net: Pair) -> str:
    return ("+" if (net[resource] or 0) > 0 else "") + amount(resource, net[resource])


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")


def _figures(found: Risk, recommended: RoomBalance, acted_on: float | None) -> dict[str, str]:
    exposed = {*found.kills, *found.rescues, *found.pods_above_request, *found.nodes_without_room_for_template}
    value = recommended.net_per_month
    return {
        "At risk": count(len(exposed), "DaemonSet"),
        "To save": amount(MEMORY, recommended.net.memory_bytes) if value is None else f"{money(value)} a month",
    } | (
        {} if acted_on is None else {"The bill": f"{money(acted_on)} a month less" if acted_on > 0 else "No lower yet"}
    )


def _too_early(report: Report) -> dict[str, str]:
    totals = [part.total for part in report.daemon_sets]
    pods, measured = sum(each.pods for each in totals), sum(each.measured_pods for each in totals)
    if report.period or 2 * measured >= pods:
        return {}
    return {"Too early": f"{pods - measured:,} of {count(pods, 'pod')} are still warming up, or not running."}


def _risk(found: Risk, *, sees_kills: bool = True) -> str:
    kinds = (
        (found.kills, "OOM kill", ""),
        (found.rescues, "rescue", " from an OOM kill"),
        (found.pods_above_request, "pod", " above the memory request"),
        (found.nodes_without_room_for_template, "pod", " that could not restart at the template's size"),
    )
    sentences = [
        f"{count(sum(counts.values()), noun)}{rest}, {'led by' if len(counts) > 1 else 'in'} {next(iter(counts))}."
        for counts, noun, rest in kinds
        if counts
    ]
    if not sees_kills:
        return f"{' '.join(sentences) or 'No rescue, and no pod above its memory request.'} {KILLS_UNSEEN}."
    return " ".join(sentences) or "Nothing: no OOM kill, no rescue, and no pod above its memory request."


def _saving(recommended: RoomBalance, applied: RoomBalance, report: Report | None = None) -> str:
    so_far = "The replay" if report and report.estimate else "What is applied"
    if recommended.net_per_month is None:
        value, now = f"Recommended sizes would {_effect(recommended.net, None, '')}, net.", _effect(applied.net, None)
    else:
        value = f"The value of the room is {money(recommended.net_per_month)} a month: {room(recommended.net)}, net."
        now = f"is worth {money(applied.net_per_month)}"
    return value if report and report.estimate and applied == recommended else f"{value} {so_far} {now}."


def _bill(bill: Bill, report: Report) -> str:
    if bill.autoscaler == Autoscaler.NONE:
        text = "No node autoscaler was found, so none of this reaches the bill by itself."
    elif bill.acts_on == UNKNOWN:
        text = "It is not known which node autoscaler runs here. Karpenter plans with templates, not with resized pods."
    else:
        how = "templates or learned references" if bill.autoscaler == Autoscaler.KARPENTER else "pods as they are"
        name = "Karpenter" if bill.autoscaler == Autoscaler.KARPENTER else "Cluster Autoscaler"
        effect = _effect(bill.acts_on, bill.acts_on_per_month)
        text = f"{name} plans with {how}. As things stand that {effect}, with daemonfit's own requests."
    if bill.change:
        text += f" {bill.change} to release {_valued(bill.releases, bill.releases_per_month)}."
    left = less(report.recommended.net, bill.acts_on, bill.releases)
    if bill.autoscaler == Autoscaler.KARPENTER and worth(left, report.prices) > 0:
        text += " One size must cover the busier nodes, so the rest only lets more pods fit."
    return text


def _step(step: NextStep, *, installed: bool = True) -> tuple[str, str]:
    where = f" in {step.context}" if step.context else ""
    value = "" if step.net_per_month is None else f", worth {money(step.net_per_month)} a month"
    effect = "" if step.net == NOTHING else f" That {_effect(step.net, None)}{value}."
    context = f" --context {shlex.quote(step.context)}" if step.context else ""
    later = "" if installed else "  # once daemonfit is installed"
    return f"{step.daemon_set}{where}. {step.message}{effect}", step.how + context + later


def _effect(net: Pair, per_month: float | None, ending: str = "s") -> str:
    """Words the room with a verb in place of a sign."""
    if per_month is not None:
        return f"{'save' if per_month >= 0 else 'cost'}{ending} {money(abs(per_month))} a month"
    memory, cpu = net[MEMORY] or 0, net[CPU] or 0
    if memory * cpu < 0:
        sizes = Pair.of({MEMORY: abs(memory), CPU: abs(cpu)})
        first, second = ("free", "take") if memory > 0 else ("take", "free")
        return f"{first}{ending} {room(sizes).replace(' and ', f' and {second}{ending} ')}"
    return f"{'free' if memory + cpu >= 0 else 'take'}{ending} {room(Pair.of({MEMORY: abs(memory), CPU: abs(cpu)}))}"


def _valued(net: Pair, per_month: float | None) -> str:
    return room(net) if per_month is None else f"{money(per_month)} a month"
