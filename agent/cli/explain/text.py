"""A pod's account, for people."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from agent.cli.explain.account import Account, ContainerAccount, Evidence, Next, NextPod, WireSize
from agent.cli.failures import one_line
from agent.cli.wording import plain_table
from agent.fleet.diagnosis.orders import ShownOrder
from agent.model.control import Control
from agent.model.pod import QoS, Workload
from agent.model.quantity import CPU, MEMORY, RESOURCES, Amounts, Resource, describe_quantity, parse_quantity
from agent.model.reason import Reason
from agent.model.wire import parse_time
from agent.model.wording import count, duration

REQUEST_RULES = {
    "recent-peak": "the highest use of the last day, plus headroom",
    "lasting-use": "the use that lasts, without short bursts, plus headroom",
    "daily-pattern": "the use at about this time a day ago, plus headroom",
    "weekly-pattern": "the use at about this time a week ago, plus headroom",
    "tight-node": "what its daily and weekly cycle will need, plus headroom, since freed room is likely to be taken",
    "node-rule": "the policy's rule for a node like this",
    "raised-template": "what its template was raised to, until this revision has warmed up",
    "raised-in-place": "what somebody else resized it to, for a warm-up",
    "undone": "what it had before a smaller size was followed by failures",
    "oom": "at least the size at which it was OOM-killed",
    "starved": "more than it got while it was starved of CPU",
    "waiting": "its template's, because it has had to wait for a core",
    "weight": "enough of its template's that its work is not slowed much when the cores fill up",
    "eviction-rank": "its whole working set, because the node is short of memory",
}
LIMIT_RULES = {
    "peak": "room above its peak",
    "request": "at least the request",
    "spike": "room above a spike that is over",
    "template": "back to the template's",
    "oom": "above the limit at which it was OOM-killed",
    "start": "what its start needs",
    "raised-in-place": REQUEST_RULES["raised-in-place"],
    "undone": REQUEST_RULES["undone"],
    "throttled": "above the limit at which it was throttled",
}


def print_account(out: Console, account: Account, now: float) -> None:
    for warning in account.warnings:
        out.print(Text(f"{warning}.", "yellow"), end="\n\n")
    out.print(labelled(_summary(account, now)))
    next_pod = account.next_pod or NextPod()
    for container in account.daemon.containers:
        out.print(Text(f"\nContainer {container.name}", "bold"))
        out.print(Padding.indent(_sizes(container, next_pod), 2))
        if rows := dict.fromkeys((*_reasoning(container), *_stages(container, next_pod))):
            out.print(Padding(labelled(rows), (1, 0, 0, 2), expand=False))
    if account.recent:
        out.print(Text("\nLatest decisions", "bold"))
        table = plain_table("", "", "")
        for line in account.recent:
            table.add_row(
                f"{duration(max(now - parse_time(line['time']), 0))} ago",
                str(line.get("event", "")),
                f"{line.get('reason', '')}: {line.get('message', '')}",
            )
        out.print(Padding.indent(table, 2))


def order_line(order: ShownOrder, now: float) -> str:
    return one_line(order.describe(f" ({duration(max(parse_time(order.until) - now, 0))})" if order.until else ""))


def short_of(short: Amounts) -> str:
    return " and ".join(describe_quantity(r, short[r]) + " CPU" * (r == CPU) for r in (MEMORY, CPU) if r in short)


def generated_note(source: str, workload: Workload) -> str:
    own = f"daemonfit doctor --policies {workload.name} -n {workload.namespace}"
    return f"that policy comes from ClusterSizingPolicy {source}, and an edit is undone; `{own}` prints one to edit"


def labelled(rows: Iterable[tuple[str, str]]) -> Table:
    table = plain_table("", "")
    table.columns[0].style, table.columns[0].no_wrap = "bold", True
    for row in rows:
        table.add_row(*row)
    return table


def _summary(account: Account, now: float) -> Iterator[tuple[str, str]]:
    daemon = account.daemon
    traits = [f"of {daemon.daemon_set}", daemon.qos_class, daemon.critical and "system-critical"]
    yield "Pod", f"{daemon.namespace}/{daemon.pod} on {account.node} ({', '.join(each for each in traits if each)})"
    if daemon.policy:
        yield "Policy", f"{daemon.policy.name}, updateMode {daemon.policy.update_mode}"
    elif account.source == "Agent":
        yield "Policy", "none"
    if account.cluster_policy:
        yield "Note", generated_note(account.cluster_policy, Workload(daemon.namespace, daemon.daemon_set))
    yield from (("Order", order_line(order, now)) for order in account.orders)
    if account.control != Control.RUNNING and all(order.daemon_set for order in account.orders):
        yield "Fleet", account.control
    if account.dry_run:
        yield "Agent", "runs with --dry-run, and changes nothing"
    if daemon.decision:
        yield "Now", f"{daemon.decision.reason}: {daemon.decision.message}"
    if daemon.next:
        yield "Next", _when(daemon.next, now)
    if daemon.qos_class == QoS.GUARANTEED and daemon.decision and daemon.decision.reason == Reason.WARMING_UP:
        yield "Note", "a Guaranteed pod shrinks only with allowLimitsBelowTemplate; `daemonfit doctor` has the lines"
    next_pod = account.next_pod or NextPod()
    if hold := next_pod.left_alone:
        yield "Next pod", f"keeps the template's size. {hold.reason}: {hold.message}"
    for note in (*daemon.notes, *next_pod.notes):
        yield "Note", note
    if daemon.template_fits is False:
        yield "Note", "the template's size no longer fits here, so a new pod needs the webhook in order to start"


def _when(upcoming: Next, now: float) -> str:
    if upcoming.at is None:
        return upcoming.what
    wait = parse_time(upcoming.at) - now
    return (
        f"in {duration(wait)}, at {upcoming.at[:19]}Z, {upcoming.what}" if wait >= 1 else f"about now, {upcoming.what}"
    )


def _sizes(container: ContainerAccount, next_pod: NextPod) -> Table:
    table = plain_table("", "CPU REQUEST", "CPU LIMIT", "MEMORY REQUEST", "MEMORY LIMIT")
    wished = container.birth or container.template
    rows: list[tuple[str, WireSize]] = [
        ("template", container.template),
        ("recommended", container.recommended),
        ("requested", container.requested),
        ("applied", container.applied),
        ("next pod", next_pod.sizes.get(container.name, container.template) if next_pod.sizes else wished),
    ]
    for label, size in rows:
        cells = (rounded(r, (size or {}).get(kind, {}).get(r)) for r in RESOURCES for kind in ("requests", "limits"))
        table.add_row(label, *cells)
    return table


def _reasoning(container: ContainerAccount) -> Iterator[tuple[str, str]]:
    usage = container.usage or {}
    current = {CPU: usage.get("cpuMillicores"), MEMORY: (usage.get("memoryBytes") or {}).get("need")}
    for resource, evidence in container.evidence.items():
        name = "CPU" if resource == CPU else "Memory"
        yield f"{name} evidence", _evidence(resource, evidence, current[resource])
        if evidence.rule and evidence.rule != "none":
            yield f"{name} rule", _glossed(evidence.rule, REQUEST_RULES)
        if evidence.limit_rule and evidence.limit_rule != "unchanged":
            yield f"{name} limit rule", _glossed(evidence.limit_rule, LIMIT_RULES)
        if evidence.withheld:
            yield f"{name} waits", _remedy(evidence.withheld)
        for cap in evidence.caps:
            held = f"{cap.on} {rounded(resource, cap.wanted)} is held at {rounded(resource, cap.allowed)}"
            yield f"{name} cap", f"{held} by {_remedy(cap.reason)}"
    if container.oom_kills:
        yield "Kills", count(container.oom_kills, "OOM kill")


def _stages(container: ContainerAccount, next_pod: NextPod) -> Iterator[tuple[str, str]]:
    for resource, name in ((CPU, "CPU"), (MEMORY, "Memory")):
        own = (each for each in next_pod.set_by if (each.container, each.resource) == (container.name, resource))
        if parts := [f"{each.kind} set by {each.stage}" + (f" ({each.reason})" if each.reason else "") for each in own]:
            yield f"{name} of next pod", ", ".join(parts)


def _evidence(resource: Resource, evidence: Evidence, current: float | None) -> str:
    parts = [
        evidence.seen and f"use to cover {rounded(resource, evidence.seen)}",
        evidence.peak and f"peak {rounded(resource, evidence.peak)}",
        current is not None and f"now {describe_quantity(resource, current)}",
        evidence.observed_seconds and f"watched for {duration(evidence.observed_seconds)}",
    ]
    return ", ".join(part for part in parts if part) or "none yet"


def _glossed(rule: str, glossary: dict[str, str]) -> str:
    return f"{rule}: {glossary[rule]}" if rule in glossary else rule


def _remedy(reason: str) -> str:
    remedy = _glossed(reason, {str(known): known.explanation for known in Reason})
    lets_limits_fall = reason in (Reason.TEMPLATE_LIMIT, Reason.QOS_CLASS)
    return remedy + ", with minAllowed.cpu so that the CPU limit has a floor" * lets_limits_fall


def rounded(resource: Resource, quantity: str | None) -> str:
    return "-" if quantity is None else describe_quantity(resource, parse_quantity(resource, quantity))
