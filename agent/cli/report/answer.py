"""The lines that a report opens with."""

import shlex
from typing import NamedTuple

from agent.cli.report.wording import money, room
from agent.fleet.savings.bill import NOTHING, UNKNOWN
from agent.fleet.savings.document import Bill, Clusters, NextStep, Pair, Report, Risk, RoomBalance
from agent.fleet.savings.money import less, worth
from agent.model.policy import Autoscaler
from agent.model.quantity import CPU, MEMORY
from agent.model.wording import amount, count
from agent.replay.input.prometheus.survey import KILLS_UNSEEN


class Answer(NamedTuple):
    lines: dict[str, str]
    """By heading."""
    steps: list[tuple[str, str]]
    """Each with how to take it."""
    figures: dict[str, str]
    """The one to set large, by heading."""


def of_report(report: Report) -> Answer:
    at_risk = risk(report.risk, sees_kills=not any(KILLS_UNSEEN in note for note in report.notes))
    lines = _too_early(report) | {"At risk": at_risk, "To save": _saving(report.recommended, report.applied, report)}
    if report.bill:
        lines["The bill"] = _bill(report.bill, report)
    acted_on = report.bill.acts_on_per_month if report.bill else None
    steps = [_step(step, installed=report.estimate is None) for step in report.next_steps]
    return Answer(lines, steps, _figures(report.risk, report.recommended, acted_on))


def of_clusters(clusters: Clusters) -> Answer:
    total = clusters.total
    bill = (
        f"As things stand, what node autoscalers plan with {_effect(total.acts_on, total.acts_on_per_month)}. "
        f"One change in each cluster would release {_valued(total.releases, total.releases_per_month)} more."
    )
    lines = {"At risk": risk(clusters.risk), "To save": _saving(total.recommended, total.applied), "The bill": bill}
    figures = _figures(clusters.risk, total.recommended, total.acts_on_per_month)
    return Answer(lines, list(map(_step, clusters.next_steps)), figures)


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


def risk(found: Risk, sees_kills: bool = True) -> str:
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


def _step(step: NextStep, installed: bool = True) -> tuple[str, str]:
    where = f" in {step.context}" if step.context else ""
    value = "" if step.net_per_month is None else f", worth {money(step.net_per_month)} a month"
    effect = "" if step.net == NOTHING else f" That {_effect(step.net, None)}{value}."
    context = f" --context {shlex.quote(step.context)}" if step.context else ""
    later = "" if installed else "  # once daemonfit is installed"
    return f"{step.daemon_set}{where}. {step.message}{effect}", step.how + context + later


def _effect(net: Pair, per_month: float | None, ending: str = "s") -> str:
    """With a verb in place of a sign."""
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
