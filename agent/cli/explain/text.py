"""A pod's or a DaemonSet's account, for people."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from agent.cli.failures import one_line
from agent.cli.render import ago, order_line, plain_table, short_of
from agent.insight.account import Account, ContainerAccount, Evidence, Next, NextPod, WireSize
from agent.insight.spread import KILLED, UNMET, DaemonSetAccount, NodeStanding, SizeSpread
from agent.model.control import Control
from agent.model.pod import QoS, Workload
from agent.model.quantity import CPU, MEMORY, RESOURCES, Resource, describe_quantity, parse_quantity, total
from agent.model.reason import Reason, kind_of
from agent.model.wire import parse_time
from agent.model.wording import count, cpu_and_memory, duration, some

ROWS_SHOWN = 10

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
    out.print(_labelled(_pod_summary(account, now)))
    next_pod = account.next_pod or NextPod()
    for container in account.daemon.containers:
        _section(out, f"Container {container.name}", _sizes(container, next_pod))
        if rows := dict.fromkeys((*_reasoning(container), *_stages(container, next_pod))):
            out.print(Padding(_labelled(rows), (1, 0, 0, 2), expand=False))
    if account.recent:
        table = plain_table("", "", "")
        for line in account.recent:
            said = f"{_with_kind(str(line.get('reason', '')))}: {line.get('message', '')}"
            table.add_row(ago(line["time"], now), str(line.get("event", "")), said)
        _section(out, "Latest decisions", table)


def _pod_summary(account: Account, now: float) -> Iterator[tuple[str, str]]:
    daemon = account.daemon
    traits = [f"of {daemon.daemon_set}", daemon.qos_class, daemon.critical and "system-critical"]
    yield "Pod", f"{daemon.namespace}/{daemon.pod} on {account.node} ({', '.join(each for each in traits if each)})"
    if daemon.policy:
        yield "Policy", f"{daemon.policy.name}, updateMode {daemon.policy.update_mode}"
    elif account.source == "Agent":
        yield "Policy", "none"
    if account.cluster_policy:
        yield "Note", _generated_note(account.cluster_policy, Workload(daemon.namespace, daemon.daemon_set))
    yield from (("Order", order_line(order, now)) for order in account.orders)
    if account.control != Control.RUNNING and all(order.daemon_set for order in account.orders):
        yield "Fleet", account.control
    if account.dry_run:
        yield "Agent", "runs with --dry-run, and changes nothing"
    if daemon.decision:
        yield "Now", f"{_with_kind(daemon.decision.reason)}: {daemon.decision.message}"
    if daemon.next:
        yield "Next", _when(daemon.next, now)
    if daemon.qos_class == QoS.GUARANTEED and daemon.decision and daemon.decision.reason == Reason.WARMING_UP:
        yield "Note", "a Guaranteed pod shrinks only with allowLimitsBelowTemplate; `daemonfit doctor` has the lines"
    next_pod = account.next_pod or NextPod()
    if hold := next_pod.left_alone:
        yield "Next pod", f"keeps the template's size. {_with_kind(hold.reason)}: {hold.message}"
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
        cells = (_rounded(r, (size or {}).get(kind, {}).get(r)) for r in RESOURCES for kind in ("requests", "limits"))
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
            held = f"{cap.on} {_rounded(resource, cap.wanted)} is held at {_rounded(resource, cap.allowed)}"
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
        evidence.seen and f"use to cover {_rounded(resource, evidence.seen)}",
        evidence.peak and f"peak {_rounded(resource, evidence.peak)}",
        current is not None and f"now {describe_quantity(resource, current)}",
        evidence.observed_seconds and f"watched for {duration(evidence.observed_seconds)}",
    ]
    return ", ".join(part for part in parts if part) or "none yet"


def _glossed(rule: str, glossary: dict[str, str]) -> str:
    return f"{rule}: {glossary[rule]}" if rule in glossary else rule


def _remedy(reason: str) -> str:
    remedy = f"{_with_kind(reason)}: {Reason(reason).explanation}" if kind_of(reason) else reason
    lets_limits_fall = reason in (Reason.TEMPLATE_LIMIT, Reason.QOS_CLASS)
    return remedy + ", with minAllowed.cpu so that the CPU limit has a floor" * lets_limits_fall


def print_daemon_set(out: Console, account: DaemonSetAccount, now: float, *, wide: bool) -> None:
    out.print(_labelled(_daemon_set_summary(account, now, wide=wide)))
    if not account.nodes:
        return
    outliers = [each for each in account.nodes if each.outlier]
    shown = account.nodes if wide else outliers[:ROWS_SHOWN]
    if shown:
        _section(out, "Nodes, outliers first" if wide else "Outliers", _nodes(shown))
    else:
        out.print("\nNo node stands out.")
    if not wide and len(shown) < len(account.nodes):
        more = f"and {len(outliers) - len(shown):,} more; " if len(outliers) > len(shown) else ""
        out.print(Text(f"  {more}-o wide lists every node", "dim"))
    for container in dict.fromkeys(each.container for each in account.spread):
        _section(out, f"Container {container}", _spread([x for x in account.spread if x.container == container]))
    reasons = plain_table("REASON", "NODES", "FOR EXAMPLE")
    for each in account.reasons:
        reasons.add_row(_with_kind(each.reason), f"{each.nodes:,}", one_line(f"{each.node}: {each.message}"))
    _section(out, "Reasons", reasons)


def _section(out: Console, title: str, table: Table) -> None:
    out.print(Text(f"\n{title}", "bold"))
    out.print(Padding.indent(table, 2))


def _daemon_set_summary(account: DaemonSetAccount, now: float, *, wide: bool) -> Iterator[tuple[str, str]]:
    workload, pods = Workload(account.namespace, account.name), ""
    if account.desired_pods is not None:
        pods = f"{account.ready_pods:,} of {count(account.desired_pods, 'pod')} Ready, "
    yield "DaemonSet", f"{workload}: {pods}reported by {count(len(account.nodes), 'node')}"
    if governance := account.governance:
        yield "Policy", f"{governance.policy}, updateMode {governance.update_mode}" if governance.policy else "none"
        if governance.cluster_policy:
            yield "Note", _generated_note(governance.cluster_policy, workload)
        if governance.message:
            yield "Not sized", f"{_with_kind(governance.state)}: {governance.message}"
        if governance.shrink_stop:
            yield "Note", f"shrinking has stopped: {governance.shrink_stop}"
    orders = account.orders or []
    yield from (("Order", order_line(each, now)) for each in (orders if wide else orders[:ROWS_SHOWN]))
    if not wide and len(orders) > ROWS_SHOWN:
        yield "Order", f"and {len(orders) - ROWS_SHOWN:,} more, which -o wide lists"
    if silent := account.nodes_without_report:
        yield "No report", f"from {some(silent, len(silent) if wide else ROWS_SHOWN)}"
    yield from (("Unchecked", gap) for gap in account.unchecked)


def _nodes(standings: list[NodeStanding]) -> Table:
    table = plain_table("NODE", "POD", "CPU / MEMORY", "REASON", "STANDS OUT FOR")
    for each in standings:
        details = {
            UNMET: f"{short_of(each.short)} short",
            KILLED: f"{count(each.kills, 'OOM kill')} ever",
        }
        requests = cpu_and_memory(total(size.requests for size in each.applied.values()))
        table.add_row(
            each.node, each.pod, requests, _with_kind(each.reason), ", ".join(details.get(x, x) for x in each.why)
        )
    return table


def _spread(spreads: list[SizeSpread]) -> Table:
    table = plain_table("", "TEMPLATE", "MIN", "MEDIAN", "P95", "MAX")
    for each in spreads:
        amounts = (each.template, each.min, each.median, each.p95, each.max)
        table.add_row(f"{each.resource} {each.of}", *(_rounded(each.resource, amount) for amount in amounts))
    return table


def _with_kind(reason: str) -> str:
    """Puts the reason's kind after it, unless only another version knows the reason."""
    return f"{reason} ({kind})" if (kind := kind_of(reason)) else reason


def _generated_note(source: str, workload: Workload) -> str:
    own = f"daemonfit doctor --policies {workload.name} -n {workload.namespace}"
    return f"that policy comes from ClusterSizingPolicy {source}, and an edit is undone; `{own}` prints one to edit"


def _labelled(rows: Iterable[tuple[str, str]]) -> Table:
    table = plain_table("", "")
    table.columns[0].style, table.columns[0].no_wrap = "bold", True
    for row in rows:
        table.add_row(*row)
    return table


def _rounded(resource: Resource, quantity: str | None) -> str:
    return "-" if quantity is None else describe_quantity(resource, parse_quantity(resource, quantity))
