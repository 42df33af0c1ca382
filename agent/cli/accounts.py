"""How `daemonfit explain` prints a pod, a DaemonSet and a node. Harm comes first in each."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from agent.cli.failures import one_line
from agent.cli.render import LEVEL_STYLES, ago, changes_line, harm_style, order_line, plain_table, stranded_line
from agent.insight.account import (
    LIMIT_RULES,
    REQUEST_RULES,
    UNKNOWN_RULE,
    Account,
    ContainerAccount,
    Evidence,
    Next,
    NextPod,
    WireSize,
)
from agent.insight.canary import Baseline, Canary
from agent.insight.findings import Level
from agent.insight.harm import RESTORES, Harms
from agent.insight.node import NodeAccount
from agent.insight.overview import StrandedPod
from agent.insight.spread import (
    HURT,
    KILLED,
    LACKS_RESERVE,
    UNMET,
    DaemonSetAccount,
    NodeStanding,
    SizeSpread,
)
from agent.model.control import Control
from agent.model.harm import describe_harms
from agent.model.pod import QoS, Workload
from agent.model.quantity import (
    CPU,
    MEMORY,
    RESOURCES,
    Amounts,
    Resource,
    describe_quantity,
    excess,
    parse_quantity,
    total,
)
from agent.model.reason import Reason, kind_of
from agent.model.report import NodeReserve
from agent.model.wire import from_wire, parse_time
from agent.model.wording import count, cpu_and_memory, duration, memory_and_cpu, some
from agent.sizing.split import describe_freeable, describe_node_reserve

ROWS_SHOWN = 10


def print_account(out: Console, account: Account, now: float) -> None:
    for warning in account.warnings:
        out.print(Text(f"{warning}.", "yellow"), end="\n\n")
    _print_harm(out, account.harm, now)
    out.print(_labelled(_pod_summary(account, now)))
    next_pod = account.next_pod or NextPod()
    for container in account.daemon.containers:
        _section(out, f"Container {container.name}", _sizes(container, next_pod))
        if rows := dict.fromkeys(
            (*_reasoning(container, may_advise_less=not account.failed_shrink), *_stages(container, next_pod))
        ):
            out.print(Padding(_labelled(rows), (1, 0, 0, 2), expand=False))
    if account.recent:
        table = plain_table("", "", "")
        for line in account.recent:
            said = f"{_with_kind(str(line.get('reason', '')))}: {line.get('message', '')}"
            table.add_row(ago(line["time"], now), str(line.get("event", "")), said)
        _section(out, "Latest decisions", table)


def _print_harm(out: Console, harms: Harms | None, now: float, stranded: Sequence[StrandedPod] = ()) -> None:
    """A table would break the commands that are to be pasted."""
    margin = " " * len("Harm  ")

    def say(words: str, style: str = "", lead: str = margin, indent: str = "") -> None:
        lines = Text(one_line(words), style).wrap(out, max(out.width - len(margin + indent), 20))
        for number, line in enumerate(lines):
            line.rstrip()
            out.print(Text.assemble((margin if number else lead, "bold"), indent, line), soft_wrap=True)

    say(harms.summary if harms else "not known, as no NodeReport could be read", lead="Harm  ")
    for each in harms.daemon_sets if harms else ():
        say(f"{each.daemon_set}: {each.describe(now)}", harm_style(each))
        say(each.verdict + (f" ({each.evidence})" if each.evidence else ""), indent="  ")
        if each.stop:
            out.print(Text.assemble(f"{margin}  to stop it: ", (each.stop, "cyan")), soft_wrap=True)
    if harms and any(each.stop for each in harms.daemon_sets):
        say(f"`restore` {RESTORES}", "dim")
    for pod in stranded[:ROWS_SHOWN]:
        say(stranded_line(pod, now), LEVEL_STYLES[Level.PROBLEM])
    out.print()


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
    freeable = [each.freeable for each in daemon.containers if each.reserve and each.freeable is not None]
    if freeable and not account.failed_shrink:
        yield "Reserve", describe_freeable(total(from_wire(freeable, list[Amounts])))
    if account.node_reserve:
        yield "Node reserve", describe_node_reserve(from_wire(account.node_reserve, NodeReserve))
    is_warming_up = daemon.decision and daemon.decision.reason == Reason.WARMING_UP
    if daemon.qos_class == QoS.GUARANTEED and is_warming_up and not account.failed_shrink:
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
    parts = {"need": container.need, "reserve": container.reserve} if container.reserve else {}
    rows: list[tuple[str, WireSize]] = [
        ("template", container.template),
        *((label, {"requests": requests or {}}) for label, requests in parts.items()),
        ("recommended", container.recommended),
        ("requested", container.requested),
        ("applied", container.applied),
        ("next pod", next_pod.sizes.get(container.name, container.template) if next_pod.sizes else wished),
    ]
    for label, size in rows:
        cells = (_rounded(r, (size or {}).get(kind, {}).get(r)) for r in RESOURCES for kind in ("requests", "limits"))
        table.add_row(label, *cells)
    return table


def _reasoning(container: ContainerAccount, *, may_advise_less: bool) -> Iterator[tuple[str, str]]:
    usage = container.usage or {}
    current = {CPU: usage.get("cpuMillicores"), MEMORY: (usage.get("memoryBytes") or {}).get("need")}
    for resource, evidence in container.evidence.items():
        name = "CPU" if resource == CPU else "Memory"
        limit = (container.applied or {}).get("limits", {}).get(resource)
        yield f"{name} evidence", _evidence(resource, evidence, current[resource], limit)
        if evidence.rule and evidence.rule != "none":
            reserve = (container.reserve or {}).get(resource)
            kept = f", and a reserve of {_rounded(resource, reserve)} for bursts" if reserve else ""
            rule = REQUEST_RULES.get(evidence.rule, UNKNOWN_RULE) + kept
            is_overruled = evidence.withheld or any(cap.on == "request" for cap in evidence.caps)
            yield f"{name} request", f"would be {rule}" if is_overruled else rule
        if evidence.limit_rule and evidence.limit_rule != "unchanged":
            yield f"{name} limit", LIMIT_RULES.get(evidence.limit_rule, UNKNOWN_RULE)
        if evidence.withheld:
            yield f"{name} waits", _remedy(evidence.withheld)
        for cap in evidence.caps:
            held = f"{cap.on} {_rounded(resource, cap.wanted)} is held at {_rounded(resource, cap.allowed)}"
            is_a_floor = parse_quantity(resource, cap.allowed) > parse_quantity(resource, cap.wanted)
            why = _with_kind(cap.reason) if is_a_floor and not may_advise_less else _remedy(cap.reason)
            yield f"{name} {'floor' if is_a_floor else 'cap'}", f"{held} by {why}"
    if container.oom_kills:
        yield "Kills", f"{count(container.oom_kills, 'OOM kill')} ever"


def _stages(container: ContainerAccount, next_pod: NextPod) -> Iterator[tuple[str, str]]:
    for resource, name in ((CPU, "CPU"), (MEMORY, "Memory")):
        own = (each for each in next_pod.set_by if (each.container, each.resource) == (container.name, resource))
        if parts := [f"the {each.kind} {each.describe()}" for each in own]:
            yield f"{name} of next pod", "; ".join(parts)


def _evidence(resource: Resource, evidence: Evidence, current: float | None, limit: str | None) -> str:
    is_above = evidence.peak and limit and parse_quantity(resource, evidence.peak) > parse_quantity(resource, limit)
    inferred = " (it counts what the limit held back)" if is_above and resource == MEMORY else ""
    parts = [
        evidence.seen and f"use to cover {_rounded(resource, evidence.seen)}",
        evidence.peak and f"peak {_rounded(resource, evidence.peak)}{inferred}",
        current is not None and f"now {describe_quantity(resource, current)}",
        evidence.observed_seconds and f"watched for {duration(evidence.observed_seconds)}",
    ]
    return ", ".join(part for part in parts if part) or "none yet"


def _remedy(reason: str) -> str:
    remedy = f"{_with_kind(reason)}: {Reason(reason).explanation}" if kind_of(reason) else reason
    lets_limits_fall = reason in (Reason.TEMPLATE_LIMIT, Reason.QOS_CLASS)
    return remedy + ", with minAllowed.cpu so that the CPU limit has a floor" * lets_limits_fall


def print_daemon_set(out: Console, account: DaemonSetAccount, now: float, *, wide: bool) -> None:
    _print_harm(out, account.harm, now, account.stranded or ())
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
    if account.canary:
        yield from _canary(account.canary, now)
    for changed in account.changes:
        yield "Last day", changes_line(changed, now, 0)
    has_reserve = any(each.of == "reserve" for each in account.spread)
    if account.freeable is not None and has_reserve and not account.failed_shrink:
        yield "Reserve", f"{describe_freeable(account.freeable)} on these nodes"
    orders = account.orders or []
    yield from (("Order", order_line(each, now)) for each in (orders if wide else orders[:ROWS_SHOWN]))
    if not wide and len(orders) > ROWS_SHOWN:
        yield "Order", f"and {len(orders) - ROWS_SHOWN:,} more, which -o wide lists"
    if silent := account.nodes_without_report:
        yield "No report", f"from {some(silent, len(silent) if wide else ROWS_SHOWN)}"
    yield from (("Unchecked", gap) for gap in account.unchecked)


def _canary(canary: Canary, now: float) -> Iterator[tuple[str, str]]:
    yield "Canary", canary.message
    yield (
        "",
        f"{count(canary.sized.nodes, 'sized node')}, in {duration(now - canary.since_at)}: {canary.sized.describe()}",
    )
    is_before = canary.baseline == Baseline.TIME_BEFORE
    others = "before they were sized" if is_before else f"{count(canary.others.nodes, 'other node')}, in that time"
    yield "", f"{others}: {canary.others.describe()}"


def print_node(out: Console, account: NodeAccount, now: float) -> None:
    _print_harm(out, account.harm, now, account.stranded or ())
    out.print(_labelled(_node_summary(account, now)))
    for resource, title in ((MEMORY, "Daemons' memory"), (CPU, "Daemons' CPU")) if account.daemons else ():
        table = plain_table("DAEMONSET", "TEMPLATE", "USED", "NEED", "RESERVE", "REQUEST", "LIMIT")
        for each in account.daemons:
            figures = (each.template, each.used, each.need, each.reserve, each.requests, each.limits)
            cells = (describe_quantity(resource, x[resource]) if x.get(resource) else "-" for x in figures)
            table.add_row(each.daemon_set, *cells)
        _section(out, title, table)
    if account.daemons:
        rows = ((each.daemon_set, one_line(f"{_with_kind(each.reason)}: {each.message}")) for each in account.daemons)
        _section(out, "Reasons", _labelled(rows))
    if account.changes:
        rows = ((each.daemon_set, changes_line(each, now, 0)) for each in account.changes)
        _section(out, "Changed in the last day", _labelled(rows))


def _node_summary(account: NodeAccount, now: float) -> Iterator[tuple[str, str]]:
    yield "Node", f"{account.node}, with {count(len(account.daemons), 'daemon')}"
    for label, amounts in (
        ("Allocatable", account.allocatable),
        ("Requested", account.requested),
        ("Free", account.free),
    ):
        yield label, "not known" if amounts is None else memory_and_cpu(amounts) or "nothing"
    if running := [each for each in account.daemons if any(each.requests.values())]:
        requests, templates = total(each.requests for each in running), total(each.template for each in running)
        effects = (("saves", excess(templates, requests)), ("costs", excess(requests, templates)))
        said = ", and ".join(f"{verb} {memory_and_cpu(each)}" for verb, each in effects if any(each.values()))
        effect = f"against their templates, that {said}" if said else "that is as in their templates"
        yield "Daemons", f"request {memory_and_cpu(requests)}; {effect}"
    if account.node_reserve:
        yield "Reserve", describe_node_reserve(from_wire(account.node_reserve, NodeReserve))
    yield from (("Order", order_line(each, now)) for each in (account.orders or [])[:ROWS_SHOWN])
    yield from (("Unchecked", gap) for gap in account.unchecked)


def _nodes(standings: list[NodeStanding]) -> Table:
    table = plain_table("NODE", "POD", "CPU / MEMORY", "REASON", "STANDS OUT FOR")
    for each in standings:
        details = {
            HURT: describe_harms(each.harms),
            UNMET: f"{memory_and_cpu(each.short)} short",
            LACKS_RESERVE: f"lacks {memory_and_cpu(each.lacking_reserve)} of reserve",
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
    own = f"daemonfit doctor --policies {workload}"
    return f"that policy comes from ClusterSizingPolicy {source}, and an edit is undone; `{own}` prints one to edit"


def _labelled(rows: Iterable[tuple[str, str]]) -> Table:
    table = plain_table("", "")
    table.columns[0].style, table.columns[0].no_wrap = "bold", True
    for row in rows:
        table.add_row(*row)
    return table


def _rounded(resource: Resource, quantity: str | None) -> str:
    return "-" if quantity is None else describe_quantity(resource, parse_quantity(resource, quantity))
