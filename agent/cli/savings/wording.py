"""The words and figures that the table and the page share, beginning with the lines that a report opens with."""

import shlex
from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from agent.fleet.history.day import ROOMS
from agent.insight.savings.assessment import autoscaler_name
from agent.insight.savings.document import (
    NOTHING,
    UNKNOWN,
    Bill,
    Choice,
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
)
from agent.model.harm import Harm, describe_harms
from agent.model.policy import Autoscaler
from agent.model.quantity import CPU, MEMORY, Resource
from agent.model.wire import parse_time
from agent.model.wording import amount, count, duration, some
from agent.replay.input.prometheus.survey import KILLS_UNSEEN

SHOWN = {MEMORY: "Memory", CPU: "CPU"}
MEANS = ("template", "used", "need", "reserve", "requested", "applied")
HEADINGS = ("Pods", *(name.replace("_", " ").capitalize() for name in (*MEANS, *ROOMS)))
ROOM_HEADINGS = ("Freed", "Added", "daemonfit", "Net")
NO_INSTANCE_TYPE = "(no type)"
NO_LABEL = "(no label)"
CHOICES = {
    Choice.TEMPLATE: "committing one size",
    Choice.LEARNED: "referenceSize: Learned",
    Choice.SPLIT: "a size for each class of node (`daemonfit split`)",
}
LEGEND = (
    "Template to Applied are means per pod; the rest are sums against the template. Only applied sizes count as "
    "freed or added. Would free and would add take the recommended sizes, before any cap: Need, and the Reserve "
    "that is kept for bursts. CPU is in cores."
)


class Hurt(NamedTuple):
    daemon_set: str
    what: str
    verdict: str
    is_ongoing: bool


class Answer(NamedTuple):
    """The lines that a report opens with."""

    harm: str
    """This sentence leads. An estimate has none."""
    hurt: list[Hurt]
    lines: dict[str, str]
    """These are by heading."""
    steps: list[tuple[str, str]]
    """Each step comes with the command that takes it."""
    figures: dict[str, str]
    """These are the figures to set large, by heading."""


def answer_for_report(report: Report) -> Answer:
    risk = replace(report.risk, kills={}) if report.counts_harm else report.risk
    at_risk = _risk(
        risk, tells_kills=not report.counts_harm, sees_kills=not any(KILLS_UNSEEN in n for n in report.notes)
    )
    lines = _too_early(report) | {"At risk": at_risk, "To save": _saving(report.recommended, report.applied, report)}
    if not report.may_have_hurt:
        lines["To save"] += without_reserve(report.reserve_would_free, report.reserve_would_free_per_month)
    lines["The bill"] = _bill(report.bill)
    steps = [_step(step, installed=report.estimate is None) for step in report.next_steps]
    figures = _figures(risk, report.recommended, report.bill.acts_on_per_month)
    return Answer(report.harm.summary if report.harm else "", _hurt(report), lines, steps, figures)


def answer_for_clusters(clusters: Clusters) -> Answer:
    total = clusters.total
    bill = (
        f"As things stand, what node autoscalers plan with {_effect(total.acts_on, total.acts_on_per_month)}. "
        f"One change in each cluster would {_effect(total.releases, total.releases_per_month, '')} more."
    )
    reports = {each.context: each.report for each in clusters.clusters if each.report}
    counts_harm = all(each.counts_harm for each in reports.values())
    risk = replace(clusters.risk, kills={}) if counts_harm else clusters.risk
    lines = {
        "At risk": _risk(risk, tells_kills=not counts_harm),
        "To save": _saving(total.recommended, total.applied),
        "The bill": bill,
    }
    if not any(each.may_have_hurt for each in reports.values()):
        lines["To save"] += without_reserve(total.reserve_would_free, total.reserve_would_free_per_month)
    figures = _figures(risk, total.recommended, total.acts_on_per_month)
    by_summary: defaultdict[str, list[str]] = defaultdict(list)
    for context, report in sorted(reports.items(), key=lambda item: not _hurt(item[1])):
        by_summary[report.harm.summary if report.harm else ""].append(context)
    harm = ". ".join(f"In {some(contexts)}: {summary}" for summary, contexts in by_summary.items())
    hurt = [each for context, report in reports.items() for each in _hurt(report, f" in {context}")]
    hurt.sort(key=lambda each: not each.is_ongoing)
    return Answer(harm, hurt, lines, list(map(_step, clusters.next_steps)), figures)


def cells(figures: Figures, resource: Resource) -> list[str]:
    """Returns the cells in the order of `HEADINGS`."""
    return [f"{figures.pods:,}", *(amount(resource, getattr(figures, name)[resource]) for name in (*MEANS, *ROOMS))]


def money(value: float | None) -> str:
    """Words an amount in the currency of the prices."""
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"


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
    return ["Memory", "CPU", *(["Monthly"] if report.prices else [])]


def value_cells(report: Report, net: Pair, per_month: float | None) -> list[str]:
    return [_room_cell(MEMORY, net), _room_cell(CPU, net), *([_money_cell(per_month)] if report.prices else [])]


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
        autoscaler = autoscaler_name(report.bill.autoscaler)
        rows.append((context, [f"{report.nodes:,}", f"{_kills(report):,}", *value, autoscaler]))
    value = value_cells(first, total.recommended.net, total.recommended.net_per_month)
    rows.append(("Total", [f"{total.nodes:,}", f"{sum(map(_kills, reports.values())):,}", *value, ""]))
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
            + [_room_cell(resource, room.net)],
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
    return f"Net is after the requests of {pods}."


def governance(report: Report, part: DaemonSetPart) -> str:
    if report.estimate:
        return "replayed with a default policy"
    return f"policy {part.policy}, {part.mode}" if part.policy else "no policy"


def harms(report: Report, part: DaemonSetPart) -> str:
    """Returns a few words for what has hurt the DaemonSet, or nothing."""
    if hurt := report.harm_of(part):
        return describe_harms(hurt.counts)
    return count(part.total.kills, "OOM kill") if part.total.kills > 0 and not report.counts_harm else ""


def events(report: Report, part: DaemonSetPart) -> str:
    figures, hurt = part.total, report.harm_of(part)
    parts = [f"Harm: {describe_harms(hurt.counts)}."] if hurt else []
    parts += [f"Rescues: {figures.rescues:,}.", *([] if report.counts_harm else [f"OOM kills: {figures.kills:,}."])]
    if figures.pending_pods:
        parts.append(f"Requested but not applied: {count(figures.pending_pods, 'pod')}.")
    if figures.holds:
        parts.append(f"Pods by reason: {', '.join(f'{reason} {pods:,}' for reason, pods in figures.holds.items())}.")
    return (
        " ".join(parts)
        + _choices(part.bill)
        + ("" if report.may_have_hurt else without_reserve(figures.reserve_would_free, None))
    )


def without_reserve(freed: Pair, per_month: float | None) -> str:
    """Returns a sentence to append, or nothing if no reserve could be freed."""
    if freed == NOTHING:
        return ""
    return f" Keeping no reserve for bursts (reservePercent: 0) would {_priced(freed, per_month, '')} more."


def _hurt(report: Report, where: str = "") -> list[Hurt]:
    return [
        Hurt(
            each.daemon_set + where,
            each.describe(parse_time(report.time)),
            each.verdict + (f" ({each.evidence})" if each.evidence else ""),
            each.ongoing,
        )
        for each in (report.harm.daemon_sets if report.harm else ())
    ]


def _kills(report: Report) -> int:
    if report.harm and report.counts_harm:
        return sum(each.counts.get(Harm.OOM_KILL, 0) for each in report.harm.daemon_sets)
    return sum(report.risk.kills.values())


def _verb(saved: float, ending: str = "s") -> str:
    return ("cost" if saved < 0 else "save") + ending


def _room_cell(resource: Resource, net: Pair) -> str:
    saved = net[resource]
    return f"{_verb(saved)} {amount(resource, abs(saved))}" if saved else amount(resource, saved)


def _money_cell(saved: float | None) -> str:
    return f"{_verb(saved)} {money(abs(saved))}" if saved else money(saved)


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")


def _figures(found: Risk, recommended: RoomBalance, acted_on: float | None) -> dict[str, str]:
    exposed = {*found.kills, *found.rescues, *found.pods_above_request, *found.nodes_without_room_for_template}
    value, memory = recommended.net_per_month, recommended.net.memory_bytes or 0
    saving = amount(MEMORY, memory) if value is None else f"{money(value)} a month"
    return {
        "At risk": count(len(exposed), "DaemonSet"),
        "To save": saving if (memory if value is None else value) > 0 else "Nothing",
    } | (
        {} if acted_on is None else {"The bill": f"{money(acted_on)} a month less" if acted_on > 0 else "No lower yet"}
    )


def _too_early(report: Report) -> dict[str, str]:
    totals = [part.total for part in report.daemon_sets]
    pods, measured = sum(each.pods for each in totals), sum(each.measured_pods for each in totals)
    if report.period or 2 * measured >= pods:
        return {}
    return {"Too early": f"{pods - measured:,} of {count(pods, 'pod')} are still warming up, or not running."}


def _risk(found: Risk, *, tells_kills: bool, sees_kills: bool = True) -> str:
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
    no_kill = "no OOM kill, " if tells_kills else ""
    return " ".join(sentences) or f"Nothing: {no_kill}no rescue, and no pod above its memory request."


def _saving(recommended: RoomBalance, applied: RoomBalance, report: Report | None = None) -> str:
    so_far = "The replay" if report and report.estimate else "What is applied"
    value = f"Recommended sizes would {_priced(recommended.net, recommended.net_per_month, '')}."
    now = _effect(applied.net, applied.net_per_month)
    return value if report and report.estimate and applied == recommended else f"{value} {so_far} {now}."


def _bill(bill: Bill) -> str:
    if bill.autoscaler == Autoscaler.NONE:
        text = "No node autoscaler was found, so none of this reaches the bill by itself."
    elif bill.acts_on == UNKNOWN:
        text = "It is not known which node autoscaler runs here. Karpenter plans with templates, not with resized pods."
    else:
        how = "templates or reference sizes" if bill.autoscaler == Autoscaler.KARPENTER else "pods as they are"
        name = autoscaler_name(bill.autoscaler)
        effect = _effect(bill.acts_on, bill.acts_on_per_month)
        text = f"{name} plans with {how}. As things stand that {effect}, with daemonfit's own requests."
    if bill.change:
        text += f" {bill.change} to {_effect(bill.releases, bill.releases_per_month, '')}."
    return text + _choices(bill)


def _choices(bill: Bill) -> str:
    """Returns a sentence to append, or nothing if there is no choice to make."""
    ways = [f"{CHOICES[way]} would {_effect(each.net, each.net_per_month, '')}" for way, each in bill.choices.items()]
    return f" Against today's templates, {'; '.join(ways)}." if ways else ""


def _step(step: NextStep, *, installed: bool = True) -> tuple[str, str]:
    where = f" in {step.context}" if step.context else ""
    effect = "" if step.net == NOTHING else f" That {_priced(step.net, step.net_per_month)}."
    context = f" --context {shlex.quote(step.context)}" if step.context and "--context" not in step.how else ""
    later = "" if installed else "  # once daemonfit is installed"
    return f"{step.daemon_set}{where}. {step.message}{effect}", step.how + context + later


def _effect(net: Pair, per_month: float | None, ending: str = "s") -> str:
    """Says what is saved or what it costs: in money if there are prices, and else in room."""
    if per_month is not None:
        return f"{_verb(per_month, ending)} {money(abs(per_month))} a month"
    memory, cpu = net[MEMORY] or 0, net[CPU] or 0
    of_memory = f"{amount(MEMORY, abs(memory))} of memory"
    of_cpu = f"{amount(CPU, abs(cpu))} {'of CPU' if abs(cpu) <= 1000 else 'cores'}"
    if memory * cpu < 0:
        return f"{_verb(memory, ending)} {of_memory} and {_verb(cpu, ending)} {of_cpu}"
    named = [words for words, saved in ((of_memory, memory), (of_cpu, cpu)) if saved]
    return f"{_verb(memory + cpu, ending)} {' and '.join(named) or 'nothing'}"


def _priced(net: Pair, per_month: float | None, ending: str = "s") -> str:
    """Gives the room, and its money where there are prices."""
    in_room = _effect(net, None, ending)
    if per_month is None:
        return in_room
    if (net[MEMORY] or 0) * (net[CPU] or 0) < 0:
        return f"{in_room}, and in all {_effect(net, per_month, ending)}"
    return f"{in_room} ({money(abs(per_month))} a month)"
